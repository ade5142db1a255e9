//! Broken graphs are refused with the file, the place and the cause, and nothing is published.

use std::sync::Arc;

use arrow_array::types::Float32Type;
use arrow_array::{ArrayRef, Float64Array, Int64Array, ListArray, StringArray, UInt64Array};
use serde_json::{Value, json};

use crate::support::Sandbox;
use crate::support::files::{gzip, npy, parquet, parquet_with};
use crate::support::graph::{BUYS, FEAT, Graph, LABEL, replace_group};

/// `early` faults must be found before any stage runs.
#[track_caller]
fn refused(early: bool, words: &[&str], damage: impl FnOnce(&Sandbox)) {
    let sandbox = Graph::shop(4).saved();
    damage(&sandbox);
    let outcome = sandbox.dispatch("--ranks 3").hooks(json!({"piece": 64})).fails(3, words);
    assert!(!sandbox.exists("out/metadata.json"));
    assert_eq!(outcome.stages("failed").len(), 1);
    assert!(!early || outcome.stages("ran").is_empty(), "{words:?} was found late");
}

fn with_line(sandbox: &Sandbox, name: &str, number: usize, line: &str) {
    let mut lines: Vec<_> = sandbox.text(name).lines().map(str::to_owned).collect();
    lines[number - 1] = line.to_owned();
    sandbox.write(name, lines.join("\n"));
}

#[test]
fn bad_ids_in_text_are_named_by_line() {
    for (line, cause) in [
        ("3 23", "destination id 23 is out of range"),
        ("41 0", "source id 41 is out of range"),
        ("-1 2", "source id -1 is negative"),
        ("1.5 2", "\"1.5\" is not a whole number"),
        ("1 99999999999999999999999", "\"99999999999999999999999\" is too large"),
        ("18446744073709551617 1", "\"18446744073709551617\" is too large"),
        ("1 nan", "\"nan\" is not a whole number"),
        ("src dst", "\"src\" is not a number"),
        ("7", "expected 2 fields"),
        ("1 2 3", "has 3"),
        ("\"1 2", "quote is not closed"),
    ] {
        refused(false, &["buys-0.csv, line 57", cause], |sandbox| {
            with_line(sandbox, "graph/buys-0.csv", 57, line)
        });
    }
    refused(false, &["line 1", "\"x\" is not a number"], |sandbox| {
        with_line(sandbox, "graph/buys-0.csv", 1, "x 3")
    });
    refused(false, &["user.txt, line 9", "partition 4 is out of range"], |sandbox| {
        with_line(sandbox, "assignment/user.txt", 9, "4")
    });
    refused(false, &["buys-0.csv.gz, line 3", "id 77"], |sandbox| {
        replace_group(sandbox, BUYS, "buys.csv.gz", " ", &[gzip("# comment\n1 1\n77 1\n")]);
    });
}

#[test]
fn text_that_is_not_what_the_metadata_says_is_refused_early() {
    for (text, cause) in
        [(&b"1,2\n3,4\n"[..], "separated by \" \""), (b"1\0 \x002\0\n\0", "not UTF-8")]
    {
        refused(true, &["buys-0.csv, line 1", cause], |sandbox| {
            sandbox.write("graph/buys-0.csv", text)
        });
    }
    refused(true, &["buys-0.csv, line 1", "row index"], |sandbox| {
        replace_group(sandbox, BUYS, "buys.csv", ",", &[",src,dst\n0,1,2\n"])
    });
    refused(true, &["user.txt", "2 columns"], |sandbox| {
        sandbox.write("assignment/user.txt", "0 1\n1 1\n")
    });
    refused(true, &["buys-0.csv", "limit of 16 MiB"], |sandbox| {
        sandbox.write("graph/buys-0.csv", vec![b'1'; 17 << 20])
    });
}

#[test]
fn bad_ids_in_binary_files_are_named_by_row() {
    let cases: [(ArrayRef, &str); 5] = [
        (Arc::new(Int64Array::from_iter((0..90).map(|row| (row != 31).then_some(1)))), "is null"),
        (
            Arc::new(Int64Array::from_iter_values(
                (0..90).map(|row| if row == 31 { -5 } else { 1 }),
            )),
            "-5 is negative",
        ),
        (
            Arc::new(Int64Array::from_iter_values(
                (0..90).map(|row| if row == 31 { 1 << 32 } else { 1 }),
            )),
            "4294967296 is out of range",
        ),
        (
            Arc::new(UInt64Array::from_iter_values(
                (0..90).map(|row| if row == 31 { u64::MAX } else { 1 }),
            )),
            "18446744073709551615 is out of range",
        ),
        (
            Arc::new(Float64Array::from_iter_values(
                (0..90).map(|row| if row == 31 { 2.5 } else { 1.0 }),
            )),
            "2.5 is not a whole number",
        ),
    ];
    for (ids, cause) in cases {
        let file = parquet(vec![("src", ids.clone()), ("dst", ids)]);
        refused(false, &["buys-0.parquet, row 31", cause], |sandbox| {
            replace_group(sandbox, BUYS, "buys.parquet", "", &[file])
        });
    }
    let ids: Vec<i16> = (0..180).map(|at| if at == 63 { 23 } else { 0 }).collect();
    refused(false, &["buys-0.npy, row 31", "destination id 23"], |s| {
        replace_group(s, BUYS, "buys.npy", "", &[npy("<i2", &[90, 2], &ids)])
    });
    refused(true, &["buys-0.npy", "[2, 90]"], |s| {
        replace_group(s, BUYS, "buys.npy", "", &[npy("<i2", &[2, 90], &ids)])
    });
}

#[test]
fn counts_that_disagree_are_refused() {
    refused(false, &["buys-0.csv has 89", "calls for 90"], |sandbox| {
        with_line(sandbox, "graph/buys-0.csv", 5, "")
    });
    refused(false, &["user.txt has 42", "calls for 41"], |sandbox| {
        with_line(sandbox, "assignment/user.txt", 5, "1\n1")
    });
    refused(true, &["feat-0.npy has 22", "calls for 23"], |sandbox| {
        sandbox.write("graph/feat-0.npy", npy("<f4", &[22], &[0f32; 22]))
    });
}

#[test]
fn damaged_and_unfit_feature_files_are_refused_early() {
    let floats = |rows: usize, width: usize| npy("<f4", &[rows, width], &vec![0f32; rows * width]);
    let strings: ArrayRef = Arc::new(StringArray::from_iter_values((0..23).map(|_| "x")));
    let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(0..23));
    let misshapen =
        parquet_with(vec![("a", numbers)], 9, parquet::basic::Compression::SNAPPY, Some("(23, 2)"));
    for (name, files, cause) in [
        ("feat.npy", vec![floats(23, 2)[..200].to_vec()], "promises 184 bytes"),
        ("feat.npy", vec![npy("<f4", &[1 << 60, 4], &[0f32; 4])], "but 16 follow"),
        ("feat.npy", vec![npy("<f4", &[0, 1 << 40], &[0f32; 0])], "limit"),
        ("feat.npy", vec![b"1 2 3".to_vec()], "not a NumPy"),
        ("feat.npy", vec![floats(20, 2), floats(3, 4)], "float32 [4], but"),
        ("feat.npy", vec![floats(20, 2), npy("<f8", &[3, 2], &[0f64; 6])], "float64 [2], but"),
        ("feat.npy", vec![npy("<U1", &[23], &[0u32; 23])], "\"<U1\""),
        ("feat.npy", vec![npy("<u4", &[23], &[0u32; 23])], "no uint32"),
        ("feat.npy", vec![floats(23, 0)], "are empty"),
        ("feat.parquet", vec![parquet(vec![("name", strings)])], "`name` is Utf8"),
        ("feat.parquet", vec![misshapen], "\"(23, 2)\" does not fit"),
        ("feat.parquet", vec![b"PAR1 and then nothing".to_vec()], "Parquet"),
    ] {
        refused(true, &[&name.replace('.', "-0."), cause], |sandbox| {
            replace_group(sandbox, FEAT, name, "", &files)
        });
    }
    refused(true, &["label-0.npy", "No such file"], |sandbox| sandbox.remove("graph/label-0.npy"));
    refused(true, &["item.txt", "No such file"], |sandbox| sandbox.remove("assignment/item.txt"));
}

#[test]
fn bad_rows_of_features_are_named() {
    let lists = (0..23).map(|row| Some(vec![Some(1.0); if row == 17 { 2 } else { 3 }]));
    let ragged = parquet(vec![(
        "feat",
        Arc::new(ListArray::from_iter_primitive::<Float32Type, _, _>(lists)),
    )]);
    refused(false, &["feat-0.parquet, row 17", "2 values, but others have 3"], |s| {
        replace_group(s, FEAT, "feat.parquet", "", &[ragged])
    });
    refused(false, &["label-0.csv, line 3", "\"cat\" is not a number"], |s| {
        replace_group(s, LABEL, "label.csv", ",", &["1\n2\ncat\n"])
    });
}

#[test]
fn faults_in_the_metadata_are_named_by_line_and_key() {
    let cases: [(&str, Value, &[&str]); 10] = [
        ("/edge_type/0", json!("user:buys:itme"), &["metadata.json:12", "did you mean `item`"]),
        ("/edge_type/0", json!("buys"), &["source:relation:destination"]),
        ("/node_type/0", json!("user"), &["`user` stands twice"]),
        ("/node_type/0", json!("../item"), &["cannot name a node type"]),
        ("/num_nodes_per_type", json!([23]), &["1 counts for the 2 types"]),
        ("/num_nodes_per_type/1", json!(-41), &["metadata.json:9", "-41"]),
        ("/num_edges_per_type/0", json!(u64::MAX), &["above the limit"]),
        ("/edges/user:buys:item/format/name", json!("cvs"), &["did you mean `csv`"]),
        ("/node_data", json!({"shop": {}}), &["unknown node type `shop`"]),
        ("/graph_name", json!("a/b"), &["DGL cannot serve the graph name"]),
    ];
    for (pointer, value, words) in cases {
        refused(true, words, |sandbox| {
            sandbox.edit_json("graph/metadata.json", |meta| {
                *meta.pointer_mut(pointer).unwrap() = value
            })
        });
    }
    let edit = |from: &'static str, to: &'static str| {
        move |s: &Sandbox| {
            s.write("graph/metadata.json", s.text("graph/metadata.json").replacen(from, to, 1))
        }
    };
    refused(true, &["`node_type` stands twice"], edit("\"edge_type\"", "\"node_type\""));
    refused(true, &["DGL cannot serve the feature name \"a~b\""], edit("\"feat\"", "\"a~b\""));
    refused(
        true,
        &["sums to 22", "says 23"],
        edit("{", "{\"num_nodes_per_chunk\": [[20, 2], [41]],"),
    );
    refused(
        true,
        &["holds rows 0..23", "says 1..24"],
        edit("\"feat-0.npy\"", "[\"feat-0.npy\", 1, 24]"),
    );
    refused(true, &["partition_meta.json:1", "limits of 1 to 65536"], |s| {
        s.write("assignment/partition_meta.json", "{\"num_parts\": 0}")
    });
}

#[test]
fn a_spreadsheets_error_is_not_taken_for_a_comment() {
    let sandbox = Graph::shop(2).saved();
    sandbox.write("graph/buys-0.csv", sandbox.text("graph/buys-0.csv") + "#N/A 1\n");
    sandbox.dispatch("").fails(3, &["buys-0.csv, line 91", "\"#N/A\" is not a number"]);
}
