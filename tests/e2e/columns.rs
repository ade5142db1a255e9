//! The column stages against plain computations.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type};
use arrow_array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray};
use fastrand::Rng;

use crate::support::files::{npy, parquet, parquet_with, read_npy, read_parquet};
use crate::support::graph::{Feature, Graph};
use crate::support::{Invocation, Sandbox, Snapshot, assert_same, reference};

#[derive(Clone)]
struct Row {
    id: i64,
    key: i64,
    word: Option<String>,
    value: Option<f64>,
}

/// Saves random rows as `rows.parquet`.
fn table(count: i64) -> (Sandbox, Vec<Row>) {
    let sandbox = Sandbox::new();
    let mut rng = Rng::with_seed(count as u64);
    let row = |id| Row {
        id,
        key: if rng.bool() { 7 } else { rng.i64(-20..20) << (rng.u32(0..2) * 40) },
        word: (rng.u8(..) > 20).then(|| format!("a long shared prefix {}", rng.u8(..30))),
        value: (id < 200 || rng.u8(..) > 9).then(|| (rng.f64() - 0.5) * 10f64.powi(rng.i32(-8..8))),
    };
    let rows: Vec<Row> = (0..count).map(row).collect();
    let columns: Vec<(&str, ArrayRef)> = vec![
        ("id", Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.id)))),
        ("key", Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.key)))),
        ("word", Arc::new(StringArray::from_iter(rows.iter().map(|row| row.word.clone())))),
        ("value", Arc::new(Float64Array::from_iter(rows.iter().map(|row| row.value)))),
    ];
    sandbox.write(
        "rows.parquet",
        parquet_with(columns, 300, parquet::basic::Compression::SNAPPY, None),
    );
    (sandbox, rows)
}

/// The output, which must be the same on one rank, on cramped threads and on MPI.
fn everywhere(sandbox: &Sandbox, run: &Invocation) -> Snapshot {
    sandbox.forget();
    run.clone().threads(1).succeeds();
    let expected = sandbox.snapshot("out");
    for run in [
        run.clone()
            .threads(3)
            .hooks(serde_json::json!({"batch": 2048, "piece": 999, "sharded": true})),
        run.clone().mpi(2),
    ] {
        sandbox.forget();
        run.succeeds();
        assert_same(&sandbox.snapshot("out"), &expected);
    }
    expected
}

/// Reads `rows.parquet`, applies one stage, and writes `out`.
fn through(sandbox: &Sandbox, stage: &str) -> Invocation {
    sandbox.stages(&format!(
        "[stages.rows]\nop = 'read'\npath = 'rows.parquet'\n[stages.work]\ninputs.rows = 'rows'\n{stage}
        [stages.write]\nop = 'write'\ninputs.rows = 'work'\nout = 'out'\nrows_per_file = 700"
    ))
}

fn integers(batch: &RecordBatch, name: &str) -> Vec<i64> {
    batch[name].as_primitive::<Int64Type>().values().to_vec()
}

fn floats(batch: &RecordBatch, name: &str) -> Vec<Option<f64>> {
    batch[name].as_primitive::<Float64Type>().iter().collect()
}

#[test]
fn sort_is_stable_for_every_kind_of_key() {
    let (sandbox, rows) = table(9000);
    let check = |arguments: &str, order: &dyn Fn(&Row, &Row) -> std::cmp::Ordering| {
        let run =
            sandbox.run("sort.toml", "--set input=rows.parquet --set out=out").args(arguments);
        let sorted = read_parquet(&everywhere(&sandbox, &run));
        let mut expected = rows.clone();
        expected.sort_by(order);
        assert!(
            integers(&sorted, "id") == expected.iter().map(|row| row.id).collect::<Vec<_>>(),
            "{arguments}"
        );
        assert!(
            floats(&sorted, "value") == expected.iter().map(|row| row.value).collect::<Vec<_>>()
        );
    };
    check("--set key=key", &|a, b| a.key.cmp(&b.key));
    check("--set key=key --set descending=true", &|a, b| b.key.cmp(&a.key));
    check("--set key=value", &|a, b| {
        a.value.unwrap_or(f64::MAX).total_cmp(&b.value.unwrap_or(f64::MAX))
    });
    check("--set key=word,key", &|a, b| {
        (a.word.is_none(), &a.word, a.key).cmp(&(b.word.is_none(), &b.word, b.key))
    });
}

#[test]
fn zeros_and_nans_of_either_sign_sort_as_equals() {
    let sandbox = Sandbox::new();
    let keys: ArrayRef =
        Arc::new(Float64Array::from(vec![f64::NAN, 0.0, -f64::NAN, -0.0, f64::INFINITY, -1.0]));
    sandbox.write(
        "rows.parquet",
        parquet(vec![("key", keys), ("id", Arc::new(Int64Array::from_iter_values(0..6)))]),
    );
    assert_eq!(
        integers(
            &read_parquet(&everywhere(&sandbox, &through(&sandbox, "op = 'sort'\nkey = 'key'"))),
            "id"
        ),
        [5, 1, 3, 4, 0, 2]
    );
}

#[test]
fn shuffle_puts_equal_keys_in_one_bucket_in_input_order() {
    let (sandbox, rows) = table(2000);
    for by in ["hash", "range"] {
        let files = everywhere(
            &sandbox,
            &through(&sandbox, &format!("op = 'shuffle'\nby = '{by}'\nkey = 'word'\nbuckets = 5")),
        );
        let buckets = files
            .into_iter()
            .filter(|(name, _)| !name.ends_with("_SUCCESS"))
            .map(|file| integers(&read_parquet(&[file].into()), "id"));
        let buckets: Vec<_> = buckets.collect();
        let mut homes = BTreeMap::new();
        assert!(
            buckets.len() == 5
                && buckets.concat().len() == 2000
                && buckets.iter().all(|ids| !ids.is_empty() && ids.is_sorted())
        );
        for (bucket, id) in buckets
            .iter()
            .enumerate()
            .flat_map(|(bucket, ids)| ids.iter().map(move |id| (bucket, *id)))
        {
            let word = &rows[id as usize].word;
            assert_eq!(*homes.entry((word.is_none(), word)).or_insert(bucket), bucket);
        }
        assert_eq!(homes.values().is_sorted(), by == "range");
    }
    through(&sandbox, "op = 'shuffle'\nby = 'column'\nkey = 'id'\nbuckets = 1999")
        .fails(3, &["`id`, row 1999"]);
    let (sandbox, _) = table(12);
    let files = everywhere(
        &sandbox,
        &through(&sandbox, "op = 'shuffle'\nby = 'column'\nkey = 'id'\nbuckets = 13"),
    );
    assert_eq!((files.len(), integers(&read_parquet(&files), "id")), (14, (0..12).collect()));
}

#[test]
fn a_random_shuffle_is_a_permutation_that_the_seed_fixes() {
    let (sandbox, _) = table(2000);
    let order = |seed| {
        integers(
            &read_parquet(&everywhere(
                &sandbox,
                &through(&sandbox, &format!("op = 'shuffle'\nby = 'random'\nseed = {seed}")),
            )),
            "id",
        )
    };
    let mut first = order(1);
    let second = order(2);
    assert!(
        first != second
            && (800..1200).contains(&first.windows(2).filter(|pair| pair[0] < pair[1]).count())
    );
    first.sort();
    assert_eq!(first, (0..2000).collect::<Vec<_>>());
}

#[test]
fn reduce_over_all_rows_and_by_key() {
    let (sandbox, rows) = table(30_000);
    let compute = "op = 'reduce'\ncompute = { n = 'count', known = 'count(value)', ids = 'sum(id)', low = 'min(key)', high = 'max(value)', total = 'sum(value)', mean = 'mean(value)' }";
    for keyed in [false, true] {
        let result = read_parquet(&everywhere(
            &sandbox,
            &through(&sandbox, &format!("{compute}\nby = '{}'", if keyed { "word" } else { "" })),
        ));
        let mut groups: BTreeMap<_, Vec<&Row>> = BTreeMap::new();
        rows.iter().for_each(|row| {
            groups.entry(keyed.then_some((row.word.is_none(), &row.word))).or_default().push(row)
        });
        assert_eq!(result.num_rows(), groups.len());
        for (at, group) in groups.values().enumerate() {
            let values: Vec<f64> = group.iter().filter_map(|row| row.value).collect();
            let expected = [
                group.len() as i64,
                values.len() as i64,
                group.iter().map(|row| row.id).sum(),
                group.iter().map(|row| row.key).min().unwrap(),
            ];
            assert_eq!(
                ["n", "known", "ids", "low"].map(|name| integers(&result, name)[at]),
                expected
            );
            let [high, total, mean] =
                ["high", "total", "mean"].map(|name| floats(&result, name)[at].unwrap());
            let sum = values.iter().sum::<f64>();
            assert_eq!(high, values.iter().copied().fold(f64::MIN, f64::max));
            assert!((total / sum - 1.0).abs() < 1e-9 && mean == total / values.len() as f64);
        }
    }
}

#[test]
fn the_sum_plan_sums_down_the_rows_and_refuses_overflow() {
    let sandbox = Sandbox::new();
    let sum = sandbox.run("sum.toml", "--set input=rows*.npy --set out=out/total.npy");
    sandbox.write(
        "rows.npy",
        npy("<f4", &[20_000, 3], &(0..60_000).map(|at| (at % 3) as f32 + 0.5).collect::<Vec<_>>()),
    );
    everywhere(&sandbox, &sum);
    let (header, total) = read_npy::<f64>(&sandbox.read("out/total.npy"));
    assert!(
        header.contains("'<f8'")
            && header.contains("(3,)")
            && total == [10_000.0, 30_000.0, 50_000.0],
        "{header} {total:?}"
    );

    sandbox.write("rows.npy", npy("<i8", &[3], &[i64::MAX, 5, -6]));
    sum.succeeds();
    assert_eq!(read_npy::<i64>(&sandbox.read("out/total.npy")).1, [i64::MAX - 1]);
    sandbox.write("rows2.npy", npy("<i8", &[1], &[2i64]));
    sum.fails(3, &["9223372036854775808 overflows int64"]);
}

#[test]
fn scan_runs_through_all_rows() {
    let (sandbox, rows) = table(140_000);
    let scanned = |stage: &str| {
        read_parquet(&everywhere(
            &sandbox,
            &through(&sandbox, &format!("op = 'scan'\ninto = 'result'\n{stage}")),
        ))
    };
    assert!(
        integers(&scanned("column = 'id'\nexclusive = true"), "result")
            == (0..140_000).map(|id| id * (id - 1) / 2).collect::<Vec<_>>()
    );
    let mut sum = 0.0;
    for (found, row) in floats(&scanned("column = 'value'"), "result").into_iter().zip(&rows) {
        sum += row.value.unwrap_or(0.0);
        assert!((found.unwrap() - sum).abs() < 1e-3);
    }
    sandbox.write(
        "rows.parquet",
        parquet(vec![("id", Arc::new(Int64Array::from(vec![3, i64::MAX, 1])))]),
    );
    assert_eq!(integers(&scanned("column = 'id'\nfunction = 'min'"), "result"), [3, 3, 1]);
    through(&sandbox, "op = 'scan'\ninto = 'result'\ncolumn = 'id'").fails(3, &["overflows int64"]);
}

#[test]
fn lookup_gives_the_same_rows_copied_sharded_and_joined() {
    let (sandbox, rows) = table(40_000);
    let mut rng = Rng::with_seed(1);
    let ids: Vec<i32> =
        (0..5000).map(|_| if rng.bool() { 5 } else { rng.i32(0..40_000) }).collect();
    sandbox.write("ids.npy", npy("<i4", &[5000], &ids));
    let run = sandbox.stages(
        "stages.ids = { op = 'read', path = 'ids.npy' }\nstages.table = { op = 'read', path = 'rows.parquet' }
        stages.found = { op = 'lookup', inputs = { rows = 'ids', table = 'table' }, id = 'values' }
        stages.write = { op = 'write', inputs = { rows = 'found' }, out = 'out', format = 'csv' }",
    );
    let expected = everywhere(&sandbox, &run);
    for (line, id) in sandbox.text("out/part-000000.csv").lines().skip(1).zip(&ids) {
        let row = &rows[*id as usize];
        assert!(
            line.starts_with(&format!(
                "{id},{id},{},{},",
                row.key,
                row.word.as_deref().unwrap_or("")
            )),
            "{line}"
        );
    }
    sandbox.forget();
    run.clone()
        .args("--memory 2MiB --ranks 2 --log-level debug")
        .succeeds()
        .says(&["joined by sorting"]);
    assert_same(&sandbox.snapshot("out"), &expected);
    sandbox.write("ids.npy", npy("<i4", &[2], &[1, -1]));
    run.fails(3, &["row 1: -1 is not from 0 to below 40000"]);
}

#[test]
fn degrees_become_a_node_feature() {
    let mut graph = Graph::shop(3);
    let sandbox = graph.saved();
    everywhere(
        &sandbox,
        &sandbox.run(
            "degrees.toml",
            "--set graph=graph/metadata.json --set assignment=assignment --set out=out",
        ),
    );
    for (type_id, nodes) in graph.nodes.iter_mut().enumerate() {
        let degree = |node| {
            graph.edges[0]
                .pairs
                .iter()
                .filter(|pair| type_id == 0 && pair[1] == node)
                .count()
                .to_le_bytes()
                .to_vec()
        };
        nodes.features.push(Feature {
            name: "in_degree".to_owned(),
            descriptor: "<i8",
            shape: Vec::new(),
            rows: (0..nodes.owners.len()).map(degree).collect(),
        });
    }
    reference::check(&sandbox, &graph, "coo");
}

#[test]
fn bench_times_every_collective() {
    let bench = Sandbox::new()
        .shuffle("bench collectives --sizes 1KiB --repeats 1 --json")
        .mpi(4)
        .succeeds()
        .summary();
    let results = bench["results"].as_array().unwrap();
    let variants = |name: &str| {
        results
            .iter()
            .filter(|result| result["collective"] == name)
            .map(|result| result["variant"].as_str().unwrap())
            .collect::<Vec<_>>()
    };
    assert_eq!(variants("scan")[..2], ["tree-2", "flat"]);
    assert!(variants("all_to_all").contains(&"mpi"));
    assert!(results.iter().all(|result| result["seconds"].as_f64().unwrap() > 0.0));
}
