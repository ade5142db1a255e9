//! Wide tables, long rows and swollen plans keep within their memory.

use std::sync::Arc;

use arrow_array::builder::{ListBuilder, StringBuilder};
use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Int64Type};
use arrow_array::{
    ArrayRef, BooleanArray, FixedSizeListArray, Float64Array, Int64Array, RecordBatch, StringArray,
    UInt32Array,
};
use parquet::basic::Compression;
use serde_json::json;

use crate::support::files::{parquet_with, read_parquet};
use crate::support::{Invocation, Outcome, Sandbox};

/// Reads `input`, and passes it through a stage called `stage` to `out`.
fn through(sandbox: &Sandbox, input: &str, stage: &str, out: &str) -> Invocation {
    sandbox.forget();
    sandbox.stages(&format!(
        "[stages]
        rows = {{ op = 'read', path = '{input}' }}
        stage = {{ {stage}, inputs.rows = 'rows', keep = true }}
        write = {{ op = 'write', inputs.rows = 'stage', {out} }}
        {}",
        if sandbox.exists("table.csv") {
            "table = { op = 'read', path = 'table.csv' }"
        } else {
            ""
        }
    ))
}

/// Runs with this budget for each of `ranks` threads, and checks the peaks.
#[track_caller]
fn within(run: Invocation, ranks: u64, budget_mib: u64) -> Outcome {
    within_beside_long_rows(run, ranks, budget_mib, 0)
}

/// The manual asks for 16 times the longest row, which a smaller budget cannot hold.
#[track_caller]
fn within_beside_long_rows(run: Invocation, ranks: u64, budget_mib: u64, row_mib: u64) -> Outcome {
    let outcome = run.args(&format!("--ranks {ranks} --memory {budget_mib}MiB")).succeeds();
    for stage in ["stage", "write"] {
        outcome.stays_within(stage, ranks * budget_mib.max(16 * row_mib));
    }
    outcome
}

fn csv(header: &str, rows: impl Iterator<Item = String>) -> String {
    rows.fold(format!("{header}\n"), |text, row| text + &row + "\n")
}

fn integers(batch: &RecordBatch, name: &str) -> Vec<i64> {
    batch[name].as_primitive::<Int64Type>().values().to_vec()
}

/// `id`, `key`, and columns of every kind, some with nulls.
fn wide_table(sandbox: &Sandbox, rows: i64, columns: i64) -> RecordBatch {
    let column = |at: i64| -> ArrayRef {
        let cells = (0..rows).map(|row| (row % 11 != at % 13).then_some(row * 31 + at));
        match at % 6 {
            0 => Arc::new(Int64Array::from_iter_values((0..rows).map(|row| row - at))),
            1 => Arc::new(Float64Array::from_iter(cells.map(|cell| Some(cell? as f64 / -7.0)))),
            2 => Arc::new(StringArray::from_iter(cells.map(|cell| Some(format!("é{}", cell?))))),
            3 => Arc::new(BooleanArray::from_iter(cells.map(|cell| Some(cell? % 2 == 0)))),
            4 => {
                let width = if at == 4 { 200 } else { 2 };
                let lists = cells.map(|cell| Some(vec![Some(cell.unwrap_or(0) as f32); width]));
                let width = width as i32;
                Arc::new(FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(lists, width))
            }
            _ => {
                let mut lists = ListBuilder::new(StringBuilder::new());
                lists.extend(cells.map(|cell| Some(vec![Some("a"); cell? as usize % 3])));
                Arc::new(lists.finish())
            }
        }
    };
    let names: Vec<_> = (0..columns).map(|at| format!("c{at}")).collect();
    let mut all: Vec<(&str, ArrayRef)> = vec![
        ("id", Arc::new(Int64Array::from_iter_values(0..rows))),
        ("key", Arc::new(Int64Array::from_iter_values((0..rows).map(|row| row * 7 % 5)))),
    ];
    all.extend(names.iter().zip(0..).map(|(name, at)| (name.as_str(), column(at))));
    sandbox.write("in/rows.parquet", parquet_with(all, 40, Compression::UNCOMPRESSED, None));
    read_parquet(&sandbox.snapshot("in"))
}

#[test]
fn a_wide_table_keeps_every_cell_and_takes_one_file_a_rank() {
    let sandbox = Sandbox::new();
    let table = wide_table(&sandbox, 100, 60);
    let key = |row: &i64| row * 7 % 5;
    let sorted = |order: &dyn Fn(&i64) -> i64| {
        let mut rows = Vec::from_iter(0..100);
        rows.sort_by_key(order);
        rows
    };
    let stages = [
        ("op = 'sort', key = 'key'", sorted(&key)),
        ("op = 'sort', key = 'key,c0', descending = true", sorted(&|row| -100 * key(row) - row)),
        ("op = 'shuffle', by = 'column', key = 'key', buckets = 6", sorted(&key)),
        ("op = 'lookup', id = 'key', prefix = 'of_', inputs.table = 'rows'", sorted(&|row| *row)),
    ];
    for (stage, expected) in stages {
        for hooks in [json!({}), json!({"batch": 64, "sharded": true})] {
            let run = through(&sandbox, "in/rows.parquet", stage, "out = 'out'");
            run.hooks(hooks).threads(2).succeeds();
            let found = read_parquet(&sandbox.snapshot("out"));
            let is_lookup = stage.contains("lookup");
            let rows = expected.iter().map(|row| if is_lookup { key(row) } else { *row } as u32);
            let rows = UInt32Array::from_iter_values(rows);
            let wanted = arrow_select::take::take_record_batch(&table, &rows).unwrap();
            assert!(
                found.columns()[if is_lookup { 62 } else { 0 }..] == *wanted.columns(),
                "{stage}"
            );
            let packs = sandbox.stored_files(".shuffle/plan", "stage", "rows");
            assert!((1..=2).contains(&packs.len()), "{stage}: {} files", packs.len());
        }
    }
}

#[test]
fn two_thousand_columns_are_reduced_by_key_within_the_budget() {
    let sandbox = Sandbox::new();
    let line = |cell: &dyn Fn(usize) -> String| Vec::from_iter((0..2000).map(cell)).join(",");
    let header = format!("key,{}", line(&|at| format!("c{at}")));
    let rows = (0..90).map(|row| format!("{},{}", row % 3, line(&|at| (row + at).to_string())));
    sandbox.write("rows.csv", csv(&header, rows));
    let sums = line(&|at| format!("c{at} = 'sum(c{at})'"));
    let stage = format!("op = 'reduce', by = 'key', compute = {{ {sums} }}");
    within(through(&sandbox, "rows.csv", &stage, "out = 'out/sums.csv'"), 1, 64);
    let sum = |key: usize, at: usize| (key..90).step_by(3).map(|row| row + at).sum::<usize>();
    let expected = (0..3).map(|key| format!("{key},{}", line(&|at| sum(key, at).to_string())));
    assert!(sandbox.text("out/sums.csv") == csv(&header, expected));
    assert_eq!(sandbox.stored_files(".shuffle/plan", "stage", "rows").len(), 1);
}

#[test]
fn one_long_string_is_looked_up_many_times_copied_sharded_and_joined() {
    let sandbox = Sandbox::new();
    let text = |row: usize| if row == 7 { "x".repeat(1_000_000) } else { format!("t{row}") };
    sandbox.write("table.csv", csv("n,text", (0..5000).map(|row| format!("{row},{}", text(row)))));
    let wanted = |row: usize| if row.is_multiple_of(4) { row } else { 7 };
    sandbox.write("rows.csv", csv("id", (0..240).map(|row| wanted(row).to_string())));
    let lines = (0..240).map(wanted).map(|row| format!("{row},{row},{}", text(row)));
    let expected = csv("id,n,text", lines);
    let stage = "op = 'lookup', id = 'id', inputs.table = 'table'";
    for (ranks, budget, sharded) in [(1, 64, false), (3, 16, true), (1, 2, false)] {
        let run = through(&sandbox, "rows.csv", stage, "out = 'out/rows.csv'");
        let run = run.hooks(json!({"sharded": sharded})).args("--log-level debug");
        let outcome = within_beside_long_rows(run, ranks, budget, 1);
        assert_eq!(outcome.stderr.contains("joined by sorting"), budget == 2);
        assert!(sandbox.text("out/rows.csv") == expected);
    }
}

#[test]
fn long_keys_that_differ_only_at_their_ends_are_sorted_and_cut_into_equal_ranges() {
    let sandbox = Sandbox::new();
    let start = "k".repeat(500_000);
    let rank = |row: i64| row * 37 % 120;
    let rows = (0..120).map(|row| format!("{},{start}{:03}", rank(row), rank(row)));
    sandbox.write("rows.csv", csv("rank,key", rows));
    let run = |stage| through(&sandbox, "rows.csv", stage, "out = 'out', columns = 'rank'");
    within(run("op = 'sort', key = 'key'"), 3, 16);
    assert_eq!(integers(&read_parquet(&sandbox.snapshot("out")), "rank"), Vec::from_iter(0..120));

    within(run("op = 'shuffle', by = 'range', key = 'key', buckets = 4"), 2, 16);
    let expected: Vec<_> = (0..4)
        .map(|bucket| Vec::from_iter((0..120).map(rank).filter(|rank| rank / 30 == bucket)))
        .collect();
    let files = sandbox.snapshot("out").into_iter().filter(|(name, _)| name.extension().is_some());
    let found: Vec<_> = files.map(|file| integers(&read_parquet(&[file].into()), "rank")).collect();
    assert_eq!(found, expected);
}

#[test]
fn a_few_long_rows_among_many_short_ones_are_counted_and_sorted() {
    let sandbox = Sandbox::new();
    let long = "y".repeat(1_000_000);
    let text = |row: usize| if row >= 99_880 { long.as_str() } else { "y" };
    let rows = (0..100_000).map(|row| format!("{},{}", 100_000 - row, text(row)));
    sandbox.write("rows.csv", csv("key,text", rows));
    let count = "op = 'reduce', compute.texts = 'count(text)'";
    within(through(&sandbox, "rows.csv", count, "out = 'out/count.csv'"), 1, 16);
    assert_eq!(sandbox.text("out/count.csv"), "texts\n100000\n");

    let sort = "op = 'sort', key = 'key'";
    within(through(&sandbox, "rows.csv", sort, "out = 'out/rows.csv'"), 1, 16);
    let rows = (0..100_000).rev().map(|row| format!("{},{}", 100_000 - row, text(row)));
    assert!(sandbox.text("out/rows.csv") == csv("key,text", rows));
}

/// `validate` has no summary, so the system enforces the bound on memory.
#[track_caller]
fn refused_in_little_memory(name: &str, plan: &str, words: &[&str]) {
    let sandbox = Sandbox::new();
    sandbox.write(name, plan);
    let limited = ["sh", "-c", "ulimit -d 700000 && exec \"$@\"", "sh"];
    sandbox.shuffle("validate").arg(name).under(&limited).fails(2, words);
}

#[test]
fn a_plan_is_refused_before_it_swells() {
    let stage = "[stages.s]\nop = 'generate'\n";
    let tenfold =
        (1..12).map(|at| format!("p{at} = [{}]\n", format!("'${{p{}}}',", at - 1).repeat(10)));
    let plan = format!("version = 1\n[params]\np0 = 1\n{}{stage}", String::from_iter(tenfold));
    refused_in_little_memory("p.toml", &plan, &["params.p6", "limit of 500000 values"]);

    let too_many = ["limit of 500000 keys and values"];
    let ones = "1,".repeat(7_000_000);
    refused_in_little_memory("p.toml", &format!("version = 1\nparams.a = [{ones}]"), &too_many);
    refused_in_little_memory("p.json", &format!("{{\"params\": [{ones}1]}}"), &too_many);
    refused_in_little_memory("p.toml", &"\n".repeat(16_000_000), &["limit of 2500000 words"]);
    let names = "a,".repeat(7_000_000);
    let plan = format!("version = 1\n[stages.s]\nop = 'sort'\nkey = '{names}'");
    refused_in_little_memory("p.toml", &plan, &["stages.s.key", "limit of 500000 values"]);
    let broken = "'${nothing}',".repeat(400_000);
    let plan = format!("version = 1\nparams.{} = [{broken}]\n{stage}", "k".repeat(100_000));
    refused_in_little_memory("p.toml", &plan, &["unknown parameter `nothing`", "and many more"]);
}

#[test]
fn metadata_with_too_many_values_is_refused() {
    let sandbox = crate::support::graph::Graph::shop(2).saved();
    sandbox.write("graph/metadata.json", format!("{{\n\"a\": [{}0]}}", "0,".repeat(3_000_000)));
    sandbox.dispatch("").fails(3, &["metadata.json:2", "limit of 2000000 keys and values"]);
}
