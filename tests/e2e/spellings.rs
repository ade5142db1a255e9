//! Files as people really save them give the same bytes as clean ones.

use std::sync::Arc;

use arrow_array::types::Float32Type;
use arrow_array::{ArrayRef, Float32Array, Int8Array, Int64Array, ListArray};
use arrow_schema::DataType;
use parquet::basic::Compression;
use serde_json::{Value, json};

use crate::support::files::{gzip, npy_in_order, parquet, parquet_with};
use crate::support::graph::{BUYS, FEAT, Graph, LABEL, lines, replace_group};
use crate::support::reference::{Tensor, tensor_file};
use crate::support::{Sandbox, assert_same};

#[track_caller]
fn same_as_clean(graph: &Graph, respell: impl FnOnce(&Sandbox)) {
    let sandbox = graph.saved();
    sandbox.dispatch("--ranks 1").succeeds();
    let expected = sandbox.snapshot("out");
    respell(&sandbox);
    for run in [
        sandbox.dispatch("--ranks 1"),
        sandbox.dispatch("--ranks 3").hooks(json!({"batch": 64, "piece": 13})),
    ] {
        sandbox.forget();
        run.succeeds();
        assert_same(&sandbox.snapshot("out"), &expected);
    }
}

#[test]
fn edges_as_text() {
    let graph = Graph::shop(3);
    let text = |line: fn(usize, usize) -> String| lines(&graph.edges[0].pairs, line);
    let plain = text(|a, b| format!("{a} {b}\n"));
    for (delimiter, contents) in [
        (",", format!("\u{feff}src,dst\r\n{}", text(|a, b| format!("{a},{b}\r\n")))),
        (" ", format!("\u{feff}{plain}")),
        ("\t", text(|a, b| format!("{a}\t{b}\r"))),
        (" ", format!("# made by hand\n\n{}", text(|a, b| format!("  {a}   {b} \n\n# \"next\n")))),
        (";", text(|a, b| format!("\"{a}\";\"{b}\"\n;\n"))),
        (",", text(|a, b| format!("{a}, {b}, 0.5\n"))),
        (" ", text(|a, b| format!("{:.18e} {b}.0\n", a as f64))),
        ("|", text(|a, b| format!("{a:012}|+{b}\n"))),
        (" ", plain.trim_end().to_owned()),
    ] {
        println!("{:?}", &contents[..40]);
        same_as_clean(&graph, |sandbox| {
            replace_group(sandbox, BUYS, "buys.csv", delimiter, &[&contents, "", "\n"])
        });
    }
    let members = [gzip(&plain[..100]), gzip(&plain[100..])].concat();
    same_as_clean(&graph, |sandbox| replace_group(sandbox, BUYS, "buys.csv.gz", " ", &[members]));
    same_as_clean(&graph, |sandbox| {
        sandbox.write(
            "assignment/user.txt",
            format!(
                "\u{feff}part\r\n{}",
                sandbox.text("assignment/user.txt").replace('\n', ".0\r\n")
            ),
        );
    });
}

#[test]
fn edges_as_parquet_of_any_width_and_codec() {
    let graph = Graph::shop(3);
    let ids = |end: usize, data_type| {
        arrow_cast::cast(
            &Int64Array::from_iter_values(graph.edges[0].pairs.iter().map(|pair| pair[end] as i64)),
            data_type,
        )
        .unwrap()
    };
    for (data_type, codec) in [
        (&DataType::Int8, Compression::ZSTD(Default::default())),
        (&DataType::UInt16, Compression::GZIP(Default::default())),
        (&DataType::UInt32, Compression::LZ4_RAW),
        (&DataType::UInt64, Compression::BROTLI(Default::default())),
        (&DataType::Float64, Compression::UNCOMPRESSED),
    ] {
        let file = parquet_with(
            vec![("dst", ids(0, data_type)), ("src", ids(1, data_type))],
            11,
            codec,
            None,
        );
        same_as_clean(&graph, |sandbox| replace_group(sandbox, BUYS, "buys.parquet", "", &[file]));
    }
}

fn feature_values(graph: &Graph) -> Vec<f32> {
    bytemuck::pod_collect_to_vec(&graph.nodes[0].features[0].rows.concat())
}

#[test]
fn features_in_fortran_order_and_big_endian() {
    let mut graph = Graph::shop(3);
    graph.nodes[0].features[0].shape = vec![2, 3];
    let values = feature_values(&graph);
    let transposed = (0..138).map(|at| values[at % 23 * 6 + at / 23 % 2 * 3 + at / 46]);
    let file = npy_in_order(
        ">f4",
        &[23, 2, 3],
        true,
        &transposed.flat_map(f32::to_be_bytes).collect::<Vec<_>>(),
    );
    same_as_clean(&graph, |sandbox| replace_group(sandbox, FEAT, "feat.npy", "", &[file]));
}

#[test]
fn features_as_parquet_lists_and_columns() {
    let mut graph = Graph::shop(3);
    let values = feature_values(&graph);
    let lists = ListArray::from_iter_primitive::<Float32Type, _, _>(
        values.chunks(6).map(|row| Some(row.iter().copied().map(Some))),
    );
    let as_type = |data_type: DataType, rows: std::ops::Range<usize>| {
        parquet(vec![(
            "feat",
            arrow_cast::cast(&lists.slice(rows.start, rows.len()), &data_type).unwrap(),
        )])
    };
    let files = [
        as_type(DataType::new_list(DataType::Float32, true), 0..9),
        as_type(DataType::new_large_list(DataType::Float32, true), 9..9),
        as_type(DataType::new_large_list(DataType::Float32, true), 9..12),
        as_type(DataType::new_fixed_size_list(DataType::Float32, 6, true), 12..23),
    ];
    same_as_clean(&graph, |sandbox| replace_group(sandbox, FEAT, "feat.parquet", "", &files));

    let column = |at: usize| {
        Arc::new(Float32Array::from_iter_values(values[at..].iter().step_by(6).copied()))
            as ArrayRef
    };
    let columns = || {
        ["f", "e", "d", "c", "b", "a"]
            .into_iter()
            .zip((0..6).map(column))
            .chain([("__index_level_0__", column(0))])
            .collect()
    };
    same_as_clean(&graph, |sandbox| {
        replace_group(sandbox, FEAT, "feat.parquet", "", &[parquet(columns())])
    });
    graph.nodes[0].features[0].shape = vec![3, 2];
    let shaped = parquet_with(columns(), 5, Compression::SNAPPY, Some("(23, 3, 2)"));
    same_as_clean(&graph, |sandbox| replace_group(sandbox, FEAT, "feat.parquet", "", &[shaped]));
}

#[test]
fn features_as_text_are_floats_if_any_value_is() {
    let mut graph = Graph::shop(3);
    let rows: Vec<[f64; 2]> =
        (0..23).map(|row| [f64::from(row), if row == 20 { 0.25 } else { -1.0 }]).collect();
    let feature = &mut graph.nodes[0].features[0];
    feature.descriptor = "<f8";
    feature.shape = vec![2];
    feature.rows = rows.iter().map(|row| bytemuck::bytes_of(row).to_vec()).collect();
    let text = |rows: &[[f64; 2]]| {
        rows.iter().fold("x,y\n".to_owned(), |text, [x, y]| text + &format!("{x},{y}\n"))
    };
    same_as_clean(&graph, |sandbox| {
        replace_group(sandbox, FEAT, "feat.csv", ",", &[text(&rows[..8]), text(&rows[8..])])
    });
}

#[test]
fn metadata_in_its_other_forms() {
    let edit = |edit: fn(&mut Value)| {
        same_as_clean(&Graph::shop(3), |sandbox| sandbox.edit_json("graph/metadata.json", edit))
    };
    edit(|meta| {
        meta["num_nodes_per_type"] = Value::Null;
        meta["num_nodes_per_chunk"] = json!([[20, 3], [41]]);
        meta["num_edges_per_chunk"] = json!([[45, 45]]);
    });
    edit(|meta| meta["edges"]["user:buys:item"]["data"] = json!([["buys-0.csv", 0, 90]]));
    edit(|meta| {
        meta["node_data"]["item"]["unused"] = json!({"format": {"name": "numpy"}, "data": []})
    });
    edit(|meta| {
        meta["node_data"] =
            json!({"user": meta["node_data"]["user"], "item": meta["node_data"]["item"]})
    });
    edit(|meta| drop(meta.as_object_mut().unwrap().remove("num_edges_per_type")));
    same_as_clean(&Graph::shop(3), |s| {
        s.write(
            "graph/metadata.json",
            format!("\u{feff}{}", s.text("graph/metadata.json").replace('\n', "\r\n")),
        )
    });

    let mut bare = Graph::shop(3);
    bare.edges[0].features.clear();
    same_as_clean(&bare, |s| {
        s.edit_json("graph/metadata.json", |meta| {
            drop(meta.as_object_mut().unwrap().remove("edge_data"))
        })
    });
}

/// The shop in one partition as GSProcessing writes it, with a null label in its second file.
fn gsprocessing(arguments: &str) -> (std::collections::BTreeMap<String, Tensor>, String) {
    let sandbox = Graph::shop(1).saved();
    let labels = |rows: std::ops::Range<i64>| {
        parquet(vec![(
            "label",
            Arc::new(Int64Array::from_iter(rows.map(|row| (row != 30).then_some(row)))),
        )])
    };
    replace_group(&sandbox, LABEL, "label.parquet", "", &[labels(0..20), labels(20..41)]);
    let flags = [parquet(vec![("flag", Arc::new(Int8Array::from(vec![1; 41])))])];
    for name in ["train_mask", "age"] {
        replace_group(&sandbox, &["node_data", "user", name], "flags.parquet", "", &flags);
    }
    sandbox.edit_json("graph/metadata.json", |meta| {
        meta["graph_info"] = json!({"ntype_label": ["user"], "ntype_label_property": ["label"]})
    });
    let outcome = sandbox.dispatch(arguments).threads(2).succeeds();
    (tensor_file(&sandbox, "out/part0/node_feat.dgl"), outcome.stderr)
}

#[test]
fn labels_and_masks_are_flat_and_a_null_is_nan_in_every_file() {
    let (features, log) = gsprocessing("");
    let shapes =
        ["label", "train_mask", "age"].map(|name| features[&format!("user/{name}")].shape.clone());
    assert_eq!(shapes, [vec![41], vec![41], vec![41, 1]]);
    let labels: Vec<f64> = bytemuck::pod_collect_to_vec(&features["user/label"].bytes);
    assert!(labels.iter().zip(0..).all(|(label, row)| if row == 30 {
        label.is_nan()
    } else {
        *label == f64::from(row)
    }));
    assert!(log.contains("feature `label` of `user` has 1 nulls; they became NaN"), "{log}");
}

#[test]
fn a_null_can_be_filled_so_that_labels_stay_integers() {
    let (features, log) = gsprocessing("--set fill_nulls=-1");
    let labels: Vec<i64> = bytemuck::pod_collect_to_vec(&features["user/label"].bytes);
    assert_eq!(labels, (0..41).map(|row| if row == 30 { -1 } else { row }).collect::<Vec<_>>());
    assert!(log.contains("they became -1"), "{log}");
}

#[test]
fn a_null_among_fractions_is_nan_however_the_text_is_cut() {
    let sandbox = Graph::shop(1).saved();
    let text = |last: &str| format!("1,\n{}{last}\n", "2,3\n".repeat(21));
    replace_group(&sandbox, FEAT, "feat.csv", ",", &[text("0.5,4")]);
    let run = sandbox.dispatch("--set fill_nulls=-1 --ranks 2").hooks(json!({"piece": 13}));
    run.succeeds();
    let feature = &tensor_file(&sandbox, "out/part0/node_feat.dgl")["item/feat"];
    let values: Vec<f64> = bytemuck::pod_collect_to_vec(&feature.bytes);
    assert!(values[0] == 1.0 && values[1].is_nan() && values[44] == 0.5, "{values:?}");

    replace_group(&sandbox, FEAT, "feat.csv", ",", &[text("0.5,9007199254740993")]);
    run.fails(3, &["line 23", "9007199254740993 does not fit float64"]);
}
