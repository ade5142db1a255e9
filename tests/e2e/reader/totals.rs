//! Rows of totals, which would double a sum or become a node.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, StringArray};
use parquet::basic::Compression;
use serde_json::json;

use crate::support::files::{gzip, parquet_with};
use crate::support::{Invocation, Sandbox};

/// Writes the count of rows and the sum of the column `n` to `out.csv`.
fn sum(sandbox: &Sandbox, path: &str, settings: &str) -> Invocation {
    sandbox.forget();
    sandbox.stages(&format!(
        "stages.sum = {{ op = 'reduce', inputs.rows = 'chosen', compute = {{ rows = 'count', n = 'sum(n)' }} }}
        stages.chosen = {{ op = 'select', inputs.rows = 'rows', columns = 'n' }}
        stages.write = {{ op = 'write', inputs.rows = 'sum', out = 'out.csv' }}
        [stages.rows]\nop = 'read'\npath = '{path}'\n{settings}"
    ))
}

#[test]
fn a_row_of_totals_is_refused_however_it_is_marked() {
    let sandbox = Sandbox::new();
    for (text, line) in [
        ("k,n\na,1\nb,2\nTotal,3\n", 4),
        ("k,n\na,10\nb,-25\nc,40\nSumme:,25\n\n\n", 5),
        ("k,n\na,10\nb,20\n,30\n", 4),
        ("k,n\n7,10\n9,20\nYhteensä,30\n", 4),
        ("k,n,mean\na,0.33,5\nb,0.33,7\nc,0.33,9\nAll,1.00,7\n", 5),
        ("k,n,cost\na,1,\"$1,200.50\"\nb,1,$900.00\nGrand Total,,\"$2,100.50\"\n", 4),
        ("k,n\na,12\nb,7\nc,31\nd,9\nYhteensä,59\n", 6),
        ("m,n\n11,5\n4,17\n9,8\n24,30\n", 5),
        ("k,n\nTotal,30\na,10\nb,20\n", 2),
        ("k,n\na,10\nb,20\nSubtotal,30\nc,7\n", 4),
        ("{\"k\": \"a\", \"n\": 14}\n{\"k\": \"b\", \"n\": 15}\n{\"n\": 29}\n", 3),
    ] {
        sandbox.write("in.txt", text);
        let words = [&format!("in.txt, line {line}"), "row of totals", "`totals` to false"];
        sum(&sandbox, "in.txt", "").threads(1).fails(3, &words);
        sum(&sandbox, "in.txt", "").threads(3).hooks(json!({"piece": 3})).fails(3, &words);
    }
}

#[test]
fn ordinary_rows_that_add_up_are_read() {
    let sandbox = Sandbox::new();
    for (text, expected) in [
        ("n\n1\n2\n3\n", "3,6"),
        ("k,n\na,1\nb,2\nc,3\n", "3,6"),
        ("m,n\n10,100\n20,200\n30,300\n", "3,600"),
        ("k,n\na,5\nb,5\n", "2,10"),
        ("n\n1\n1\n2\n4\n8\n", "5,16"),
        ("n,x\n0,1.0\n0,1.0\n0,2.0\n0,4.0\n0,8.0\n", "5,0"),
        ("k,n\na,1\nb,2\n,3\n", "3,6"),
        ("k,n\na,0\nb,0\nc,0\n,0\n", "4,0"),
        ("k,n\na,1\n,2\n,3\n", "3,6"),
        ("k,n\nShell,40\nBP,30\nTotal,50\n", "3,120"),
    ] {
        sandbox.write("in.csv", text);
        assert!(!sum(&sandbox, "in.csv", "").succeeds().stderr.contains("totals"));
        assert_eq!(sandbox.text("out.csv"), format!("rows,n\n{expected}\n"));
    }
}

#[test]
fn the_setting_leaves_the_row_out_or_keeps_it_in_any_format() {
    let sandbox = Sandbox::new();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut values = Vec::from_iter((0..500).map(|_| rng.i64(0..1000)));
    let total: i64 = values.iter().sum();
    values.push(total);
    let names = Vec::from_iter((0..values.len()).map(|row| format!("row {row}")));
    let lines = Vec::from_iter(names.iter().zip(&values).map(|(k, n)| format!("{k},{n}\n")));
    let text = |lines: &[String]| format!("k,n\n{}", lines.concat());
    let columns: Vec<(_, ArrayRef)> =
        vec![("k", Arc::new(StringArray::from(names))), ("n", Arc::new(Int64Array::from(values)))];
    sandbox.write("in.csv", text(&lines));
    sandbox.write("in.csv.gz", gzip(text(&lines)));
    sandbox.write("quoted.csv", text(&lines).replace("row 499", "\"row\n499\""));
    for rows in [100, 1000] {
        let file = parquet_with(columns.clone(), rows, Compression::SNAPPY, None);
        sandbox.write(&format!("{rows}.parquet"), file);
    }
    for path in ["in.csv", "in.csv.gz", "quoted.csv", "100.parquet", "1000.parquet"] {
        sum(&sandbox, path, "").threads(2).fails(3, &[path, "`totals` to true"]);
        sum(&sandbox, path, "totals = true").threads(2).succeeds();
        assert_eq!(sandbox.text("out.csv"), format!("rows,n\n500,{total}\n"));
        sum(&sandbox, path, "totals = false").succeeds();
        assert_eq!(sandbox.text("out.csv"), format!("rows,n\n501,{}\n", 2 * total));
    }
    sandbox.write("parts/0.csv", text(&lines[..300]));
    sandbox.write("parts/1.csv", text(&lines[300..]));
    sum(&sandbox, "parts", "").threads(2).fails(3, &["1.csv, line 202", "remove it"]);
}

#[test]
fn a_row_of_totals_does_not_become_a_node() {
    let sandbox = Sandbox::new();
    sandbox.write("people.csv", "id,spend\nann,10\nbob,25\nTotal,35\n");
    sandbox.write("knows.csv", "src,dst\nann,bob\n");
    let build = |settings: &str| {
        sandbox.stages(&format!(
            "stages.ids = {{ op = 'write', inputs.rows = 'graph.ids', out = 'out.csv' }}
            [stages.graph]
            op = 'build_graph'
            nodes = [{{ path = 'people.csv', id = 'id' {settings} }}]
            edges = [{{ path = 'knows.csv' }}]"
        ))
    };
    build("").fails(3, &["people.csv, line 4", "`spend`", "`totals`"]);
    build(", totals = true").succeeds();
    assert_eq!(sandbox.text("out.csv").lines().skip(1).collect::<Vec<_>>(), ["ann,0", "bob,1"]);
}
