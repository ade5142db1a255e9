//! `read` and `write`.

use std::sync::Arc;

use arrow_array::Int64Array;
use parquet::basic::Compression;

use crate::support::files::{gzip, npy, parquet, parquet_with, read_parquet};
use crate::support::{Invocation, Sandbox};

fn copy(sandbox: &Sandbox, read: &str, write: &str) -> Invocation {
    sandbox.stages(&format!("[stages.rows]\nop = 'read'\n{read}\n[stages.write]\nop = 'write'\ninputs.rows = 'rows'\n{write}"))
}

#[test]
fn text_as_people_save_it_reads_alike() {
    let clean = "name,count,share\n#1,7,0.5\n\"b, \"\"c\"\"\nd\",,2.0\ne,-3,\n";
    for contents in [
        clean.as_bytes().to_vec(),
        gzip(clean),
        b"\xef\xbb\xbfname;count;share\r\n#1;7;0.5\r\n\"b, \"\"c\"\"\nd\";;2\r\n;;\r\ne;-3;"
            .to_vec(),
        b"# exported\n\nname\t count\tshare\n#1\t 7\t5e-1\n\n\"b, \"\"c\"\"\nd\"\t\t2\ne\t-3\t\n"
            .to_vec(),
    ] {
        let sandbox = Sandbox::new();
        sandbox.write("in.txt", contents);
        copy(&sandbox, "path = 'in.txt'", "out = 'out.csv'")
            .threads(3)
            .hooks(serde_json::json!({"piece": 5, "batch": 32}))
            .succeeds();
        assert_eq!(sandbox.text("out.csv"), clean);
    }
}

#[test]
fn types_follow_from_all_values_and_lose_nothing() {
    let sandbox = Sandbox::new();
    let ordinary: String = (0..500).map(|row| format!("{row},{row},{row},true,{row}\n")).collect();
    sandbox.write("in.csv", format!("a,b,c,d,e\n{ordinary}1,0.5,007,False,1\n"));
    let run = copy(&sandbox, "path = 'in.csv'\ntypes.e = 'int16'", "out = 'out'")
        .threads(2)
        .hooks(serde_json::json!({"piece": 300}));
    run.succeeds();
    let schema = read_parquet(&sandbox.snapshot("out")).schema();
    assert_eq!(
        schema.fields().iter().map(|field| field.data_type().to_string()).collect::<Vec<_>>(),
        ["Int64", "Float64", "Utf8", "Boolean", "Int16"]
    );
}

#[test]
fn patterns_are_read_in_natural_order_and_fewer_files_leave_none_stale() {
    let sandbox = Sandbox::new();
    for number in [10, 9, 100, 1] {
        sandbox.write(
            &format!("in [x]/part{number}.parquet"),
            parquet(vec![("n", Arc::new(Int64Array::from(vec![number])))]),
        );
    }
    sandbox.write("in [x]/_SUCCESS", "");
    for (path, rows, files) in [("in [x]/part*.parquet", 1, 5), ("in [x]", 9, 2)] {
        copy(
            &sandbox,
            &format!("path = '{path}'"),
            &format!("out = 'out'\nformat = 'csv'\nrows_per_file = {rows}"),
        )
        .succeeds();
        assert_eq!(sandbox.snapshot("out").len(), files);
    }
    assert_eq!(sandbox.text("out/part-000000.csv"), "n\n1\n9\n10\n100\n");
}

#[test]
fn tensors_go_to_text_and_back_to_numpy() {
    let sandbox = Sandbox::new();
    sandbox.write("in.npy", npy("<f4", &[2, 2], &[0.1f32, 2.0, 3.0, 4.5]));
    copy(&sandbox, "path = 'in.npy'\nrename.values = 'x'", "out = 'out.tsv'").succeeds();
    assert_eq!(sandbox.text("out.tsv"), "x_0\tx_1\n0.1\t2.0\n3.0\t4.5\n");
    copy(&sandbox, "path = 'out.tsv'", "out = 'back.npy'")
        .fails(2, &["`columns` must choose among `x_0`, `x_1`"]);
    copy(&sandbox, "path = 'out.tsv'", "out = 'back.npy'\ncolumns = 'x_1'").succeeds();
    assert_eq!(crate::support::files::read_npy::<f64>(&sandbox.read("back.npy")).1, [2.0, 4.5]);
}

#[test]
fn doubtful_and_broken_tables_are_refused() {
    for (contents, settings, words) in [
        (&b"1,2\n3,4\n"[..], "", &["in.csv, line 1", "set `header`"][..]),
        (b"a,b\n1,2\n3\n", "", &["in.csv, line 3", "expected 2 fields"]),
        (b"a,a\n1,2\n", "", &["two columns are named `a`"]),
        (b"a,b\n1,\"2\n3,4\n", "", &["line 2", "quote is not closed"]),
        (b"a,b\n1,caf\xe9\n", "", &["line 2", "not UTF-8"]),
        (
            b"a,b\n1,2\n3,x\n",
            "types.b = 'int8'",
            &["line 3", "column `b`: \"x\" is not of type int8"],
        ),
        (b"name\nx\n", "columns = 'nmae'", &["in.csv", "did you mean `name`"]),
        (b"", "", &["in.csv", "empty"]),
    ] {
        let sandbox = Sandbox::new();
        sandbox.write("in.csv", contents);
        copy(&sandbox, &format!("path = 'in.csv'\n{settings}"), "out = 'out.parquet'")
            .fails(3, words);
        assert!(!sandbox.exists("out.parquet"));
    }
    let sandbox = Sandbox::new();
    copy(&sandbox, "path = 'in*.csv'", "out = 'out'").fails(3, &["no files match"]);
    sandbox.write("in1.csv", "a,b\nx,y\n");
    sandbox.write("in2.csv", "b,c\nx,y\n");
    copy(&sandbox, "path = 'in*.csv'", "out = 'out'")
        .fails(3, &["in2.csv: there is no column `a`"]);
    copy(&sandbox, "path = 'in1.csv'", "out = 'in1.csv'").fails(2, &["would write over"]);
}

#[test]
fn a_checkpoint_that_was_freed_is_made_again_when_a_rewritten_file_calls_for_it() {
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", "id\n1\n0\n");
    let run = sandbox.stages(
        "stages.rows = { op = 'read', path = 'in.csv' }
        stages.save = { op = 'write', inputs.rows = 'rows', out = 'saved.csv' }
        stages.load = { op = 'read', path = 'saved.csv', after = 'save' }
        stages.join = { op = 'lookup', inputs = { rows = 'rows', table = 'load' }, id = 'id', prefix = 'of_' }
        stages.write = { op = 'write', inputs.rows = 'join', out = 'out.csv' }",
    );
    run.succeeds();
    run.args("--force save").succeeds();
    assert_eq!(sandbox.text("out.csv"), "id,of_id\n1,0\n0,1\n");
}

#[test]
fn an_ending_that_promises_compression_is_refused() {
    copy(&Sandbox::new(), "path = 'in.csv'", "out = 'out.csv.gz'").fails(2, &["not compressed"]);
}

#[test]
fn the_pages_of_a_wide_parquet_file_count_towards_the_least_budget() {
    let sandbox = Sandbox::new();
    let names = Vec::from_iter((0..100).map(|at| format!("c{at}")));
    let column = Arc::new(Int64Array::from_iter_values(0..10_000));
    let columns = names.iter().map(|name| (name.as_str(), column.clone() as _)).collect();
    sandbox.write("in.parquet", parquet_with(columns, 10_000, Compression::SNAPPY, None));
    let read = |columns: &str| {
        let stage =
            format!("stages.rows = {{ op = 'read', path = 'in.parquet', columns = '{columns}' }}");
        sandbox.stages(&stage).args("--memory 8MiB")
    };
    read("").fails(7, &["stage `rows`"]);
    read("c1,c2").succeeds();
}
