//! Keys and ids, in whichever type a file has them.

use std::sync::Arc;

use arrow_array::{ArrayRef, Decimal128Array, FixedSizeBinaryArray, Float64Array, Int64Array};

use super::types::through;
use super::{build, edges, integers, with_files};
use crate::support::files::parquet;
use crate::support::{Invocation, Sandbox};

fn join(sandbox: &Sandbox) -> Invocation {
    sandbox.stages(
        "stages.left = { op = 'read', path = 'left' }
        stages.right = { op = 'read', path = 'right' }
        stages.both = { op = 'join', inputs = { left = 'left', right = 'right' }, on = 'k' }
        stages.write = { op = 'write', inputs.rows = 'both', out = 'out.csv' }",
    )
}

#[test]
fn keys_from_text_meet_by_their_spelling_and_nulls_meet_nothing() {
    for (left, right, expected) in [
        ("250.1,a\n250.10,b\n", "250.10,c\n3.5,d\n", "250.10,b,c\n"),
        ("10115,a\n80331,b\n", "01067,c\n10115,d\n", "10115,a,d\n"),
        ("10115,a\n80331,b\n", "SW1A,c\n80331,d\n", "80331,b,d\n"),
        ("1.0,a\n2.0,b\n", "1.0,c\n2.1b,d\n", "1.0,a,c\n"),
        ("1,a\n2.5,b\n", "1,c\n2.1b,d\n", "1.0,a,c\n"),
        ("+49,a\n49,b\n", "+49,c\n", "+49,a,c\n"),
        (",a\nx,b\n", ",c\n x ,d\n", "x,b,d\n"),
        (",a\n,b\n", "x,c\n", ""),
    ] {
        let [left, right] = [format!("k,l\n{left}"), format!("k,r\n{right}")];
        let sandbox = with_files(&[("left", left.as_bytes()), ("right", right.as_bytes())]);
        join(&sandbox).threads(2).succeeds();
        assert_eq!(sandbox.text("out.csv"), format!("k,l,r\n{expected}"));
    }
    let sandbox = with_files(&[("rows", b"k,l\n250.1,a\n250.10,b\n250.1,c\n")]);
    through(&sandbox, "", "op = 'reduce', by = 'k', compute.n = 'count'").succeeds();
    assert_eq!(sandbox.text("out.csv"), "k,n\n250.1,2\n250.10,1\n");
    through(&sandbox, "", "op = 'distinct', by = 'k'").succeeds();
    assert_eq!(sandbox.text("out.csv"), "k,l\n250.1,a\n250.10,b\n");
}

#[test]
fn one_spelling_is_one_node_from_a_file_and_from_a_stage() {
    let sandbox = with_files(&[("edges", b"src,dst\n1.0,2.0\n2.0,2.5\n")]);
    assert_eq!(edges(&sandbox, "path = 'edges'"), "1.0>2.0 2.0>2.5");
    for (text, ids) in [("1.10,1.1\n2.0,2\n", 4), ("1.0,2\n2.0,1\n", 2), ("1.0,2.0\n2.0,2.5\n", 3)]
    {
        sandbox.write("edges", format!("src,dst\n{text}"));
        let run = sandbox.stages(
            "stages.rows = { op = 'read', path = 'edges' }
            stages.graph = { op = 'build_graph', edges = [{ rows = 'rows' }] }
            stages.ids = { op = 'write', inputs.rows = 'graph.ids', out = 'ids.csv' }",
        );
        run.succeeds();
        assert_eq!(sandbox.text("ids.csv").lines().count(), 1 + ids, "{text}");
    }
}

#[test]
fn a_float_that_has_lost_digits_is_no_key() {
    let rounded = parquet(vec![("k", Arc::new(Float64Array::from(vec![7.0, 2f64.powi(60)])))]);
    let sandbox = with_files(&[("left", &rounded), ("right", b"k,r\n7,a\n")]);
    join(&sandbox).fails(3, &["left", "row 1", "lost digits"]);
    sandbox.write("left", "k,l\n7,a\n1.23457E+11,b\n");
    join(&sandbox).fails(3, &["left, line 3", "1.23457E+11"]);
}

#[test]
fn uuids_and_whole_decimals_are_the_ids_that_a_text_has() {
    let uuid = |last: u128| (0xab << 120 | last).to_be_bytes();
    let uuids = FixedSizeBinaryArray::try_from_iter([uuid(1), uuid(2)].into_iter()).unwrap();
    let decimals = |values: [i128; 2]| -> ArrayRef {
        Arc::new(Decimal128Array::from(values.to_vec()).with_precision_and_scale(38, 2).unwrap())
    };
    let file = |ends| parquet(vec![("src", Arc::new(uuids.clone())), ("dst", decimals(ends))]);
    let sandbox = with_files(&[("edges", &file([700, 800]))]);
    let start = "ab000000-0000-0000-0000-00000000000";
    assert_eq!(edges(&sandbox, "path = 'edges'"), format!("{start}1>7 {start}2>8"));
    sandbox.write("edges", file([700, 850]));
    build(&sandbox, "path = 'edges'").fails(3, &["row 1", "8.50", "whole"]);
}

#[test]
fn ends_are_taken_by_name_or_must_be_named() {
    for (header, expected) in [
        ("weight,a,b", "2>3"),
        ("id,from_node,to_node", "2>3"),
        (":START_ID(P),cost,:END_ID(P)", "1>3"),
        ("user_id,stars,friend_id", "1>3"),
    ] {
        let sandbox = with_files(&[("edges", format!("{header}\n1,2,3\n").as_bytes())]);
        assert_eq!(edges(&sandbox, "path = 'edges'"), expected, "{header}");
    }
    let sandbox = with_files(&[("edges", b"caller,minutes,callee\n1,2,3\n")]);
    build(&sandbox, "path = 'edges'").fails(3, &["3 columns", "`source` and `destination`"]);
}

#[test]
fn missing_covers_null_ends() {
    let ends: ArrayRef = Arc::new(Int64Array::from(vec![Some(1), None, Some(0), None]));
    let stored = parquet(vec![("src", integers(&[0, 1, 2, 2])), ("dst", ends)]);
    for (file, place) in [(&stored[..], "row 1"), (b"src,dst\n0,1\n1,\n2,0\n2,\\N\n", "line 3")] {
        let sandbox = with_files(&[("edges", file), ("nodes", b"id\n0\n1\n2\n")]);
        for nodes in ["", "nodes = [{ path = 'nodes' }],", "numbering = 'sorted',"] {
            let build = |missing: &str| {
                sandbox.stages(&format!(
                    "stages.graph = {{ op = 'build_graph', missing = '{missing}', {nodes} edges = [{{ path = 'edges' }}] }}
                    stages.edges = {{ op = 'write', inputs.rows = 'graph.edges', out = 'edges.csv' }}
                    stages.ids = {{ op = 'write', inputs.rows = 'graph.ids', out = 'ids.csv' }}"
                ))
            };
            for run in [build("drop").threads(1), build("add").threads(3).cramped()] {
                sandbox.forget();
                run.succeeds().says(&["dropped 2 edges"]);
                assert_eq!(sandbox.text("edges.csv"), "src,dst\n0,1\n2,0\n");
                assert_eq!(sandbox.text("ids.csv"), "orig,new\n0,0\n1,1\n2,2\n");
            }
            build("error").threads(1).fails(3, &[place, "`missing`"]);
        }
    }
}

#[test]
fn a_graphs_tables_take_types_and_ids_from_a_stage_keep_their_spelling() {
    let nodes = b"code,score\n250.1,1\n250.10,2\n";
    let sandbox = with_files(&[("nodes", nodes), ("edges", b"src,dst\n250.10,250.1\n")]);
    for table in ["path = 'nodes', types.score = 'float32'", "rows = 'nodes'"] {
        let run = sandbox.stages(&format!(
            "stages.nodes = {{ op = 'read', path = 'nodes', types.score = 'float32' }}
            stages.graph = {{ op = 'build_graph', nodes = [{{ {table}, id = 'code', features = 'score' }}], edges = [{{ path = 'edges' }}] }}
            stages.edges = {{ op = 'write', inputs.rows = 'graph.edges', out = 'edges.csv' }}
            stages.scores = {{ op = 'write', inputs.rows = 'graph.node_features', out = 'scores.csv' }}"
        ));
        run.succeeds();
        assert_eq!(sandbox.text("edges.csv"), "src,dst\n1,0\n");
        assert_eq!(sandbox.text("scores.csv"), "score\n1.0\n2.0\n");
    }
}

#[test]
fn types_that_differ_only_in_capitals_or_blanks_are_refused() {
    let sandbox = with_files(&[("edges", b"1,2\n")]);
    let table = "path = 'edges', source_type = 'web page', destination_type = 'WebPage'";
    build(&sandbox, table).fails(2, &["\"web page\"", "\"WebPage\""]);
    let tables = "path = 'edges', relation = 'cites' }, { path = 'edges', relation = 'Cites'";
    build(&sandbox, tables).fails(2, &["\"cites\"", "\"Cites\""]);
}
