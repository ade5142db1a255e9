//! Ordinary files of every kind give the right table, or a message with the line and the cause.

mod files;
mod keys;
mod totals;
mod types;

use std::io::Write;
use std::sync::Arc;

use arrow_array::{
    ArrayRef, Float32Array, Float64Array, Int8Array, Int32Array, Int64Array, RecordBatch,
    StringArray,
};
use fastrand::Rng;
use parquet::arrow::ArrowWriter;
use parquet::data_type::{Int96, Int96Type};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use serde_json::json;

use crate::support::files::{gzip, npy, npy_in_order, parquet, read_parquet};
use crate::support::graph::{FEAT, Graph, LABEL, replace_group};
use crate::support::reference::tensor_file;
use crate::support::{Invocation, Sandbox};

fn integers(values: &[i64]) -> ArrayRef {
    Arc::new(Int64Array::from(values.to_vec()))
}

fn with_files(files: &[(&str, &[u8])]) -> Sandbox {
    let sandbox = Sandbox::new();
    files.iter().for_each(|(name, contents)| sandbox.write(name, contents));
    sandbox
}

/// Builds a graph of one edge table, and writes its edges and ids.
fn build(sandbox: &Sandbox, table: &str) -> Invocation {
    sandbox.stages(&format!(
        "stages.graph = {{ op = 'build_graph', edges = [{{ {table} }}] }}
        stages.edges = {{ op = 'write', inputs.rows = 'graph.edges', out = 'edges.out.csv' }}
        stages.ids = {{ op = 'write', inputs.rows = 'graph.ids', out = 'ids.out.csv' }}"
    ))
}

/// The edges under the user's ids, as `a>b c>d`.
#[track_caller]
fn edges(sandbox: &Sandbox, table: &str) -> String {
    build(sandbox, table).threads(2).hooks(json!({"piece": 9, "batch": 64})).succeeds();
    let ids = sandbox.text("ids.out.csv");
    let ids: Vec<_> = ids.lines().skip(1).map(|line| line.rsplit_once(',').unwrap().0).collect();
    let named =
        |line: &str| Vec::from_iter(line.split(',').map(|id| ids[id.parse::<usize>().unwrap()]));
    let edges = sandbox.text("edges.out.csv");
    Vec::from_iter(edges.lines().skip(1).map(|line| named(line).join(">"))).join(" ")
}

#[test]
fn one_graph_in_every_format_and_layout() {
    let plain = b"1 2\n2 3\n3 1\n";
    let mut bzip2 = bzip2::write::BzEncoder::new(Vec::new(), Default::default());
    bzip2.write_all(plain).unwrap();
    let floats = Arc::new(Float64Array::from(vec![2.0, 3.0, 1.0]));
    let files: [(&str, &[u8]); 20] = [
        ("e.txt.gz", &gzip(plain)),
        ("e.txt.bz2", &bzip2.finish().unwrap()),
        ("e.zst", &zstd::encode_all(&plain[..], 1).unwrap()),
        ("e.jsonl", b"{\"w\": 0.5, \"dst\": 2, \"src\": \"1\"}\n\n{\"src\": 2, \"dst\": 3.0}\r\n{\"src\": 3, \"dst\": 1}"),
        ("e.npy", &npy("<i4", &[3, 2], &[1, 2, 2, 3, 3, 1])),
        ("index.npy", &npy("<i8", &[2, 3], &[1i64, 2, 3, 2, 3, 1])),
        ("fortran.npy", &npy_in_order("|u1", &[2, 3], true, &[1, 2, 2, 3, 3, 1])),
        ("e.parquet", &parquet(vec![("target", floats), ("source", integers(&[1, 2, 3]))])),
        ("e.mtx", b"%%MatrixMarket matrix coordinate real general\n% c\n3 3 3\n1 2 .5\n2 3 1\n3 1 2\n"),
        ("out.e", b"% asym unweighted\n% 3 3 3\n1 2 \n2 3 \n3 1 \n"),
        ("e.graph", plain),
        ("e.edgelist", b"1 2 {'weight': 4, 'a': 'b'}\n2 3 {}\n3 1 {'weight': 1}\n"),
        ("excel.csv", b"sep=;\r\nVon;Nach\r\n1;2\r\n2;3\r\n3;1\r\n"),
        ("named.csv", b"edge_id,Source Node,Target Node\n7,1,2\n8,2,3\n9,3,1\n"),
        ("indexed.csv", b",src,dst\n0,1,2.0\n1,2,3.0\n2,3,1.0\n"),
        ("joined.csv", b"\xef\xbb\xbfa,b\n1,2\n\xef\xbb\xbfa,b\n2,3\nA,B\n3,1\n"),
        ("mail.csv", b"subject,from,to,object\na,1,2,b\nc,2,3,d\ne,3,1,f\n"),
        ("cited.csv", b"source,src,dst\nweb,1,2\nweb,2,3\nbook,3,1\n"),
        ("friends.csv", b"id,friend,w\n1,2,1\n2,3,1\n3,1e+00,1\n"),
        ("commas.csv", b"1;2;0,5\n2;3;1,25\n3;1;2,0\n"),
    ];
    let sandbox = with_files(&files);
    for (name, _) in files {
        assert_eq!(edges(&sandbox, &format!("path = '{name}'")), "1>2 2>3 3>1", "{name}");
    }
}

#[test]
fn published_graphs_keep_their_numbering_their_lone_nodes_and_both_halves() {
    let sandbox = with_files(&[
        ("a.mtx", b"%%MatrixMarket matrix coordinate pattern symmetric\n4 4 2\n3 1\n3 3\n"),
        ("a.graph", b"% c\r\n4 2 11\r\n7 3 1\r\n7\r\n% c\r\n7 1 1 4 2\r\n7 3 2\r\n"),
        ("b.graph", b"4 1\n3\n\n1\n\n"),
        ("c.graph", b"4 3\n2 3\n1 3\n1 2\n\n"),
    ]);
    for (name, expected) in [
        ("a.mtx", "3>1 1>3 3>3"),
        ("a.graph", "1>3 3>1 3>4 4>3"),
        ("b.graph", "1>3 3>1"),
        ("c.graph", "1>2 1>3 2>1 2>3 3>1 3>2"),
    ] {
        assert_eq!(edges(&sandbox, &format!("path = '{name}'")), expected);
        assert_eq!(sandbox.text("ids.out.csv"), "orig,new\n1,0\n2,1\n3,2\n4,3\n");
    }
}

#[test]
fn a_doubt_names_the_line_that_raised_it() {
    let late = |line: &str| format!("a,b\n{}{line}\n", "1,2\n".repeat(5000)).into_bytes();
    let cases: [(&str, &[u8], &[&str]); _] = [
        ("e.csv", b"person,firm,from,to\n1,2,1999,2004\n", &["two times", "`source`"]),
        ("e.csv", b"u1,034545104X\nu2,155061224\nu3,446520802\n", &["line 1", "`header`"]),
        ("e.csv", b"1,2\n3,1.23457E+11\n", &["line 2", "rounded"]),
        ("e.csv", b"src,dst\n1,2\ndst,src\n3,4\n", &["line 3", "another order"]),
        ("e.csv", b"src,dst\n\"a \\\"b\\\" c\",d\n", &["line 2", "backslash"]),
        ("e.json", b"{\"src\":{\"0\":1},\"dst\":{\"0\":2}}", &["line 1", "orient"]),
        ("e.npy", &npy("|u1", &[5, 5], &[1u8; 25]), &["5 columns", "matrix"]),
        ("e.csv", b"0,1,2,3\n1,2,3,0\n", &["4 columns", "edge_index"]),
        ("e.txt", b"\"a\" \"b\"\n\"1\" 5 6\n\"2\" 6 7\n", &["line 1", "row names"]),
        ("e.tsv", b"1\t2\n2\t\\N\n3\t\\N\n", &["line 2", "missing value", "`text_ids`"]),
        ("e.csv", &late("NA,2"), &["line 5002", "`missing`", "`text_ids`"]),
        ("e.csv", &late("from,to"), &["line 5002", "\"from\" is a word"]),
        ("e.csv", &late("3,4 5"), &["line 5002", "separator"]),
        ("e.csv", b"a,b\nid,id\n1,2\n2,3\n", &["line 2", "is a word"]),
        ("e.csv", b"1,2\n2,3\nTotal,5\n", &["line 3", "totals"]),
        ("e.csv", b"1,2.0\n2,1.4142135623730952e+18\n", &["line 2", "rounded"]),
        ("e.csv", b"src,dst\nann,bob\nsrc,dst\n", &["line 3", "header stands here again"]),
        ("e.txt", b"1 2 0,5\n2 3 1,5\n", &["line 1", "`delimiter`"]),
        ("e.tsv", b"src\tdst\n1\t\"a\n2\tb\n3\t7\"\n", &["line 2", "quote", "`quotes`"]),
        ("e.txt", b"0 1 2 3 4 5\n1 2 3 4 5 0\n", &["6 columns", "edge_index"]),
        ("e.csv", b"id,user,item\n1,2,3\n", &["`id`", "`source` and `destination`"]),
        ("out.e", b"% bip unweighted\n1 1\n", &["`source_type`"]),
        (
            "e.mtx",
            b"%%MatrixMarket matrix coordinate pattern general\n3 3 2\n1 2\n",
            &["promises 2"],
        ),
        (
            "e.mtx",
            b"%%MatrixMarket matrix coordinate pattern general\n3 3 1\n1 4\n",
            &["line 3", "1 to 3"],
        ),
        ("e.txt", b"4 6 0\n2 3 4\n1 3 4\n1 2 4\n1 2 3\n", &["line 1", "METIS"]),
        ("e.csv", "1,2\n2,\u{ff13}\n3,1\n".as_bytes(), &["line 2", "other digits"]),
        ("e.xz", b"\xfd7zXZ\0", &["xz"]),
        (
            "e.csv",
            &b",".repeat(4 << 20).into_iter().chain(*b"a").collect::<Vec<_>>(),
            &["limit of 16384"],
        ),
    ];
    for (name, contents, words) in cases {
        build(&with_files(&[(name, contents)]), &format!("path = '{name}'"))
            .fails(3, words)
            .says(&[name]);
    }
    let sandbox = with_files(&[("a.tsv", b"1\tNA\n2\t3\n"), ("b.tsv", b"1\t\"a\n2\tb\"\n")]);
    for titled in
        ["Exported today\n\na;b\n1;2\n", "Report,\nsrc,dst\n1,2\n", r#"[{"src": 1, "dst": 2}]"#]
    {
        sandbox.write("c.csv", titled);
        assert_eq!(edges(&sandbox, "path = 'c.csv'"), "1>2");
    }
    sandbox.write("c.csv", "src,w,dst\n1,5,2\n");
    assert_eq!(edges(&sandbox, "path = 'c.csv', source = 'src'"), "1>2");
    assert_eq!(edges(&sandbox, "path = 'a.tsv', text_ids = true"), "1>NA 2>3");
    assert_eq!(edges(&sandbox, "path = 'b.tsv', quotes = false"), r#"1>"""a" 2>"b""""#);
}

#[test]
fn the_files_of_a_folder_may_be_empty_or_of_other_widths() {
    let narrow = |value: i32| Arc::new(Int32Array::from(vec![value])) as ArrayRef;
    let sandbox = with_files(&[
        ("text/part-0.csv", b"who,whom\n"),
        ("text/part-1.csv", b"who,whom\n1,2\n2,3\n"),
        ("text/part-2.csv", b""),
        ("hive/day=1/a.parquet", &parquet(vec![("a", narrow(1)), ("b", narrow(2))])),
        ("hive/day=2/a.parquet", &parquet(vec![("a", integers(&[2])), ("b", integers(&[3]))])),
        ("hive/_SUCCESS", b""),
        ("json/part-0.json", b"{\"src\":1,\"w\":0.25,\"dst\":2}\n"),
        ("json/part-1.json", b"{\"src\":2,\"dst\":3}\n"),
    ]);
    for folder in ["text", "hive", "json"] {
        let table = format!("path = '{folder}', source_type = 'n', destination_type = 'n'");
        assert_eq!(edges(&sandbox, &table), "1>2 2>3");
    }
    for (entry, word) in [
        ("_delta_log/0.json", "Delta"),
        ("metadata/00001-a.metadata.json", "Iceberg"),
        ("_temporary/0/a.parquet", "has not finished"),
        ("old/a.parquet", "`column=value`"),
    ] {
        sandbox.write(&format!("hive/{entry}"), "");
        build(&sandbox, "path = 'hive'").fails(3, &[word]);
        sandbox.remove(&format!("hive/{}", entry.split('/').next().unwrap()));
    }
    sandbox.write("hive/_delta_log/0.json", "");
    build(&sandbox, "path = 'hive/*/*.parquet'").fails(3, &["_delta_log"]);
}

fn sort(sandbox: &Sandbox, input: &str, arguments: &str) -> Invocation {
    let settings = format!("--set input={input} --set key=k --set out=out.csv {arguments}");
    sandbox.run("sort.toml", &settings).threads(2).hooks(json!({"piece": 9, "batch": 64}))
}

#[test]
fn folders_give_their_columns() {
    let sandbox = with_files(&[
        ("t/city=K%C3%B6ln/year=2020/a.csv", b"k\n3\n1\n"),
        ("t/city=__HIVE_DEFAULT_PARTITION__/year=2021/a.csv", b"k\n2\n"),
    ]);
    for input in ["t", "t/*/*/*.csv"] {
        sort(&sandbox, input, "").succeeds();
        assert_eq!(sandbox.text("out.csv"), "k,city,year\n1,Köln,2020\n2,,2021\n3,Köln,2020\n");
    }
}

#[test]
fn values_do_not_change_in_passing_and_still_sort_as_numbers() {
    let rows = ["9.50,1.10,9007199254740993,NA,+49", "10.00,1.1,0.5,7,1", "100.25,1.9,1,N/A,2"];
    let text = |order: [usize; 3]| format!("k,a,b,c,d\n{}\n", order.map(|at| rows[at]).join("\n"));
    let sandbox = with_files(&[("in.csv", text([2, 0, 1]).as_bytes())]);
    sort(&sandbox, "in.csv", "").succeeds().says(&[
        "in.csv, line 3",
        "column `b`",
        "makes it text",
    ]);
    assert_eq!(sandbox.text("out.csv"), text([0, 1, 2]));
    sort(&sandbox, "in.csv", "--set out=typed").succeeds().says(&["`k`", "spelling"]);
    let typed = read_parquet(&sandbox.snapshot("typed"));
    assert_eq!((typed.num_columns(), typed["c"].null_count()), (5, 2));
    assert!(typed["k"].data_type().is_floating());

    sandbox.write("short.csv", "k\n1.23457E+11\n1\n");
    sort(&sandbox, "short.csv", "").succeeds();
    assert_eq!(sandbox.text("out.csv"), "k\n1\n1.23457E+11\n");

    sandbox
        .write("in.jsonl", "{\"k\": 2, \"a\": \"7\", \"b\": 1.10}\n{\"k\": 1, \"a\": \"x\\\"\"}\n");
    sort(&sandbox, "in.jsonl", "").succeeds();
    assert_eq!(sandbox.text("out.csv"), "k,a,b\n1,\"x\"\"\",\n2,7,1.10\n");
}

#[test]
fn a_key_that_only_looks_like_numbers_is_refused_until_it_is_settled() {
    let sandbox = with_files(&[("in.csv", b"k;a\n12,5;x\n9,25;y\n100,5;z\n")]);
    sort(&sandbox, "in.csv", "--set decimal=.").fails(3, &["in.csv, line 2", "\"12,5\""]);
    sort(&sandbox, "in.csv", "").succeeds();
    assert_eq!(sandbox.text("out.csv"), "k,a\n\"9,25\",y\n\"12,5\",x\n\"100,5\",z\n");
    sandbox.write("in.csv", "K\n$10\n$9\n");
    sort(&sandbox, "in.csv", "").fails(3, &["line 2", "\"$10\""]);
    sandbox.write("in.csv", "k\nkg\n10\n9\n");
    sort(&sandbox, "in.csv", "").fails(3, &["line 2", "\"kg\""]);
    sort(&sandbox, "in.csv", r#"--set types={"k":"string"}"#).succeeds();
    assert_eq!(sandbox.text("out.csv"), "k\n10\n9\nkg\n");
}

#[test]
fn any_strings_come_back_from_quoted_text_however_it_is_cut() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..8 {
        let mut text = "k,a,b\n".to_owned();
        let alphabet: &[_] =
            if rng.bool() { &["x", ",", "\"", " ", "é"] } else { &["x", "\n", "\r\n", "\""] };
        for row in 0..40 {
            let mut field = || {
                let field = (0..rng.usize(..6))
                    .fold("y".to_owned(), |text, _| text + rng.choice(alphabet).unwrap());
                match field.contains([',', '"', '\n']) || field.ends_with(' ') {
                    true => format!("\"{}\"", field.replace('"', "\"\"")),
                    false => field,
                }
            };
            text += &format!("{row},{},{}\n", field(), field());
        }
        let text = text.into_bytes();
        let sandbox = with_files(&[("in.csv", &text)]);
        sort(&sandbox, "in.csv", "").succeeds();
        assert_eq!(sandbox.text("out.csv"), String::from_utf8(text).unwrap());
    }
}

#[test]
fn sparks_times_keep_their_year_and_their_nanoseconds() {
    let file = |days: &[u32]| {
        let schema = parquet::schema::parser::parse_message_type("message m { required int96 k; }");
        let mut writer =
            SerializedFileWriter::new(Vec::new(), Arc::new(schema.unwrap()), Default::default())
                .unwrap();
        let mut group = writer.next_row_group().unwrap();
        let mut column = group.next_column().unwrap().unwrap();
        let nanoseconds = u32::from(days.len() == 1);
        let times: Vec<_> =
            days.iter().map(|day| Int96::from(vec![nanoseconds, 0, *day])).collect();
        column.typed::<Int96Type>().write_batch(&times, None, None).unwrap();
        column.close().unwrap();
        group.close().unwrap();
        writer.into_inner().unwrap()
    };
    let sandbox =
        with_files(&[("far", &file(&[5_373_484, 2_440_588])), ("near", &file(&[2_440_588]))]);
    sort(&sandbox, "far", "").succeeds();
    assert_eq!(sandbox.text("out.csv"), "k\n1970-01-01T00:00:00\n9999-12-31T00:00:00\n");
    sort(&sandbox, "near", "").succeeds();
    assert_eq!(sandbox.text("out.csv"), "k\n1970-01-01T00:00:00.000000001\n");
}

fn parquet_of(
    columns: Vec<(&str, ArrayRef)>,
    pandas: &str,
    properties: WriterProperties,
) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let note = std::collections::HashMap::from([("pandas".to_owned(), pandas.to_owned())]);
    let schema = batch.schema().as_ref().clone().with_metadata(note);
    let mut writer = ArrowWriter::try_new(Vec::new(), schema.into(), Some(properties)).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

#[test]
fn long_strings_at_the_end_of_a_parquet_file_stay_within_the_budget() {
    let long = |row: usize| format!("{row:0100}").repeat(1000);
    for repeated in [false, true] {
        let strings = (0..300_000).map(|row| match row {
            ..298_000 => "short".to_owned(),
            _ => long(if repeated { 0 } else { row }),
        });
        let properties = WriterProperties::builder()
            .set_write_batch_size(8)
            .set_compression(parquet::basic::Compression::SNAPPY);
        let strings = Arc::new(StringArray::from_iter_values(strings));
        let file = parquet_of(vec![("text", strings)], "", properties.build());
        let run = with_files(&[("in.parquet", &file)]);
        let outcome = run.stages("stages.rows = { op = 'read', path = 'in.parquet' }");
        let outcome = outcome.threads(1).args("--memory 64MiB").succeeds();
        assert!(outcome.stage("rows")["bytes_written"].as_u64().unwrap() > 200_000_000);
        outcome.stays_within("rows", 64);
    }
}

#[test]
fn chunked_edges_go_by_position_unless_their_header_contradicts_it() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "graph.json",
        json!({
            "graph_name": "g",
            "node_type": ["n"],
            "num_nodes_per_type": [9],
            "edge_type": ["n:r:n"],
            "num_edges_per_type": [1],
            "edges": {"n:r:n": {"format": {"name": "parquet"}, "data": ["e.parquet"]}},
        })
        .to_string(),
    );
    let read = |names: &str| {
        let columns = names.split(',').zip(1..).map(|(name, id)| (name, integers(&[id])));
        sandbox.forget();
        sandbox.write("e.parquet", parquet(columns.collect()));
        sandbox.stages(
            "stages.edges = { op = 'read_edges', graph = 'graph.json' }
            stages.write = { op = 'write', inputs.rows = 'edges', out = 'out.csv' }",
        )
    };
    for names in ["eid,src,dst", "src,weight,dst", "time,src_int_id,dst_int_id", "edge_id,u,v"] {
        let outcome = read(names).fails(3, &["e.parquet", "save the ends first"]);
        assert!(outcome.stages("ran").is_empty());
    }
    for names in ["dst_int_id,src_int_id", "src,dst,eid", "user,item,source", "src,dst,from,to"] {
        read(names).succeeds();
        assert_eq!(sandbox.text("out.csv"), "src,dst\n1,2\n", "{names}");
    }
}

#[test]
fn pandas_index_is_no_feature_but_may_hold_the_ids() {
    let sandbox = Graph::shop(1).saved();
    let columns: Vec<(_, ArrayRef)> = vec![
        ("x", Arc::new(Float32Array::from(vec![0.5; 23]))),
        ("y", Arc::new(Int8Array::from(vec![3; 23]))),
        ("item", integers(&[9; 23])),
    ];
    let file = parquet_of(columns, r#"{"index_columns": ["item"]}"#, Default::default());
    replace_group(&sandbox, FEAT, "feat.parquet", "", &[file]);
    let labels = [npy("|i1", &[40], &[1i8; 40]), npy("<i4", &[1], &[70_000])];
    replace_group(&sandbox, LABEL, "label.npy", "", &labels);
    sandbox.dispatch("").succeeds();
    let features = tensor_file(&sandbox, "out/part0/node_feat.dgl");
    assert_eq!(
        features["item/feat"].bytes,
        bytemuck::cast_slice::<f32, u8>(&[0.5, 3.0].repeat(23))
    );
    assert_eq!(features["user/label"].integers()[39..], [1, 70_000]);

    let range = r#"{"index_columns": [{"kind": "range", "name": "k", "start": 10, "stop": 4, "step": -2}]}"#;
    sandbox.write(
        "in.parquet",
        parquet_of(vec![("x", integers(&[1, 2, 3]))], range, Default::default()),
    );
    sort(&sandbox, "in.parquet", "").succeeds();
    assert_eq!(sandbox.text("out.csv"), "x,k\n3,6\n2,8\n1,10\n");
    build(&sandbox, "path = 'in.parquet'").fails(3, &["index `k`", "`source`"]);

    sandbox.write("e.csv", "src,dst\n2,3\n");
    for (first, ids) in
        [("user_id", "orig,new\n1,0\n2,1\n3,2\n"), ("age", "orig,new\n10,0\n8,1\n6,2\n")]
    {
        let nodes = parquet_of(vec![(first, integers(&[1, 2, 3]))], range, Default::default());
        sandbox.write("n.parquet", nodes);
        sandbox.stages(
            "stages.graph = { op = 'build_graph', missing = 'drop', nodes = [{ path = 'n.parquet' }], edges = [{ path = 'e.csv' }] }
            stages.ids = { op = 'write', inputs.rows = 'graph.ids', out = 'ids.csv' }",
        ).succeeds();
        assert_eq!(sandbox.text("ids.csv"), ids);
    }
}
