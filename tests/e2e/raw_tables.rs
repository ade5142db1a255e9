//! From tables with the user's own ids to partitions, and back.

mod ends;
mod nulls;

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Int64Array};
use fastrand::Rng;
use serde_json::json;

use crate::support::files::{npy, parquet, read_npy, read_parquet};
use crate::support::graph::Graph;
use crate::support::reference::tensor_file;
use crate::support::{Invocation, Sandbox, assert_same};

fn edge_list(sandbox: &Sandbox, arguments: &str) -> Invocation {
    sandbox.run("edge-list.toml", "--set edges=edges.txt --set parts=3 --set out=out --set format=numpy --set method=random").args(arguments)
}

/// The edges of a graph of one node type under the user's ids, by edge type and in input order.
fn edges_back(sandbox: &Sandbox, node_type: &str) -> Vec<[String; 2]> {
    let map = read_parquet(&sandbox.snapshot(&format!("out/raw_id_mappings/{node_type}")));
    assert!(
        map["new"]
            .as_primitive::<Int64Type>()
            .values()
            .iter()
            .copied()
            .eq(0..map.num_rows() as i64)
    );
    let raw = arrow_cast::cast(&map["orig"], &arrow_schema::DataType::Utf8).unwrap();
    let index = sandbox.json("out/metadata.json");
    let load = |part: usize, name: &str| {
        read_npy::<usize>(&sandbox.read(&format!("out/part{part}/{name}.npy"))).1
    };
    let nodes: Vec<usize> = (0..3).flat_map(|part| load(part, "orig_nids-0")).collect();
    let mut edges = Vec::new();
    for part in 0..3 {
        let local: Vec<_> = load(part, "orig_nids-0")
            .into_iter()
            .chain(load(part, "halo").into_iter().map(|id| nodes[id]))
            .collect();
        let ids = (0..index["etypes"].as_object().unwrap().len()).flat_map(|at| {
            load(part, &format!("orig_eids-{at}")).into_iter().map(move |id| (at, id))
        });
        let ends = load(part, "edge_index");
        let name = |at: usize| raw.as_string::<i32>().value(local[ends[at]]).to_owned();
        edges.extend(ids.enumerate().map(|(at, id)| (id, [name(at), name(ends.len() / 2 + at)])));
    }
    edges.sort();
    edges.into_iter().map(|(_, ends)| ends).collect()
}

#[test]
fn string_ids_map_back_to_exactly_the_edges_on_any_number_of_ranks() {
    let sandbox = Sandbox::new();
    let mut rng = Rng::with_seed(5);
    let mut id = || match rng.u8(..4) {
        0 => "hub".to_owned(),
        1 => format!("{:03}", rng.u8(..40)),
        2 => rng.u8(..40).to_string(),
        _ => format!("用户 {}", rng.u16(..900)),
    };
    let edges: Vec<[String; 2]> = (0..3000).map(|_| [id(), id()]).collect();
    sandbox.write("edges.txt", edges.iter().map(|edge| edge.join(",") + "\n").collect::<String>());
    let run = edge_list(&sandbox, "--set header=false");
    run.clone().threads(1).succeeds();
    assert!(edges_back(&sandbox, "_N") == edges);
    let expected = sandbox.snapshot("out");
    for run in [run.clone().threads(3).cramped(), run.mpi(2)] {
        sandbox.forget();
        run.succeeds();
        assert_same(&sandbox.snapshot("out"), &expected);
    }
}

#[test]
fn a_list_of_numbers_needs_no_settings() {
    let edges = [["7", "007"], ["9223372036854775807", "7"], ["1", "1"]]
        .map(|edge| edge.map(str::to_owned));
    let text = |start: &str, between: &str, end: &str| {
        edges.iter().fold(start.to_owned(), |text, edge| text + &edge.join(between) + end)
    };
    for contents in [
        text("", ",", "\n"),
        text("\u{feff}from,to\r\n", ", ", "\r\n"),
        text("# A graph, with a comma\n#From\tTo\n", "\t", "\n\n"),
        text("% made by hand\nsource target\n", "   ", " \n"),
        text("\"a\";\"b\";\"weight\"\n", ";", ";0.5\n"),
    ] {
        let sandbox = Sandbox::new();
        sandbox.write("edges.txt", &contents);
        edge_list(&sandbox, "").succeeds();
        assert_eq!(edges_back(&sandbox, "_N"), edges, "{contents:?}");
    }
    let sandbox = Sandbox::new();
    let ids = |ids: [i64; 2]| Arc::new(Int64Array::from(ids.to_vec())) as ArrayRef;
    sandbox.write("edges.txt", parquet(vec![("a", ids([i64::MIN, 5])), ("b", ids([5, 6]))]));
    edge_list(&sandbox, "--set reverse=true").succeeds();
    assert_eq!(
        edges_back(&sandbox, "_N")[1..],
        [["5", "6"], ["5", "-9223372036854775808"], ["6", "5"]]
    );
    assert!(
        read_parquet(&sandbox.snapshot("out/raw_id_mappings"))["orig"].data_type().is_integer()
    );
}

#[test]
fn a_doubtful_list_is_refused_with_the_setting_that_settles_it() {
    for (contents, words, setting, edges) in [
        (
            "alice,bob\nbob,carol\n",
            &["line 1", "\"alice,bob\"", "`header`"][..],
            "--set header=false",
            2,
        ),
        ("a,b\n#rust,c\n", &["line 2", "`comments`"], "--set comments=false", 2),
        ("1 likes 2\n2 likes 3\n", &["`source` and `destination`"], "--set destination=2", 2),
    ] {
        let sandbox = Sandbox::new();
        let header = if setting.contains("comments") { "--set header=false" } else { "" };
        sandbox.write("edges.txt", contents);
        edge_list(&sandbox, header).fails(3, words);
        edge_list(&sandbox, header).args(setting).succeeds();
        assert_eq!(edges_back(&sandbox, "_N").len(), edges);
    }
    let sandbox = Sandbox::new();
    sandbox.write("edges.txt", "1,2.0\n2,1.000e+00\n");
    edge_list(&sandbox, "").succeeds();
    assert_eq!(edges_back(&sandbox, "_N"), [["1", "2"], ["2", "1"]]);
    sandbox.write("edges.txt", "1,2\n#REF!,3\n");
    edge_list(&sandbox, "").fails(3, &["line 2", "spreadsheet"]);
    sandbox.write("edges.txt", "1,2\n3,\n");
    edge_list(&sandbox, "").fails(3, &["edges.txt, line 2", "is empty"]);
}

#[test]
fn relations_become_edge_types_under_names_that_dgl_serves() {
    let sandbox = Sandbox::new();
    sandbox.write("edges.txt", "1\t/a/b\t2\n2\t_a_b\t3\n3\t/a/b\t1\n");
    edge_list(&sandbox, "--set destination=2 --set relation_column=1 --set reverse=true")
        .succeeds();
    let index = sandbox.json("out/metadata.json");
    let types: Vec<_> = index["etypes"].as_object().unwrap().keys().collect();
    assert_eq!(
        types,
        ["node:_a_b_2:node", "node:_a_b:node", "node:_a_b_2-rev:node", "node:_a_b-rev:node"]
    );
    assert_eq!(index["shuffle"]["renamed_relations"], serde_json::json!({"_a_b_2": "/a/b"}));
    assert_eq!(
        edges_back(&sandbox, "node"),
        [["1", "2"], ["3", "1"], ["2", "3"], ["2", "1"], ["1", "3"], ["3", "2"]]
    );
}

/// Builds a graph of users and items, and writes each output as CSV.
fn shop_tables(sandbox: &Sandbox, settings: &str) -> Invocation {
    let outputs = ["edges", "node_features", "edge_features"].map(|name| format!("stages.{name} = {{ op = 'write', inputs.rows = 'graph.{name}', out = '{name}', format = 'csv' }}\n"));
    sandbox.stages(&format!(
        "{}[stages.graph]\nop = 'build_graph'\n{settings}
        nodes = [{{ type = 'user', path = 'users.csv', id = 'name', features.size = ['height', 'weight'] }}, {{ type = 'user', path = 'labels.csv', features = 'label' }}]
        edges = [{{ path = 'buys.csv', source = 'who', destination = 'what', source_type = 'user', relation = 'buys', destination_type = 'item', features = 'price' }}]",
        outputs.concat()
    ))
}

#[test]
fn features_join_by_id_and_missing_nodes_are_refused_dropped_or_added() {
    let sandbox = Sandbox::new();
    sandbox.write("users.csv", "height,name,weight\n1.5,ann,50\n1.8,bob,80\n1.7,cy,70\n");
    sandbox.write("labels.csv", "name,label\ncy,2\nann,0\n");
    sandbox.write("buys.csv", "who,what,price\nbob,pen,3\n\ndee,ink,4\nann,pen,5\n");
    let table = |name: &str| sandbox.text(&format!("{name}/part-000000.csv"));
    shop_tables(&sandbox, "").fails(3, &["buys.csv, line 4", "\"dee\"", "`missing`"]);

    let dropped = shop_tables(&sandbox, "missing = 'drop'").threads(2).cramped().succeeds();
    assert_eq!(dropped.stage("graph")["facts"]["dropped_edges"], 1);
    assert_eq!(
        [table("edges/user:buys:item"), table("edge_features/user:buys:item")],
        ["src,dst\n1,0\n0,0\n", "price\n3\n5\n"]
    );
    assert_eq!(
        table("node_features/user"),
        "size_0,size_1,label\n1.5,50.0,0.0\n1.8,80.0,NaN\n1.7,70.0,2.0\n"
    );

    shop_tables(&sandbox, "missing = 'add'\nfill_nulls = -1")
        .succeeds()
        .says(&["added 1 nodes of type `user`"]);
    assert_eq!(table("edges/user:buys:item"), "src,dst\n1,0\n3,1\n0,0\n");
    assert_eq!(
        table("node_features/user"),
        "size_0,size_1,label\n1.5,50.0,0\n1.8,80.0,-1\n1.7,70.0,2\n-1.0,-1.0,-1\n"
    );

    sandbox.write("labels.csv", "name,label\ncy,2\nann,0\ncy,1\n");
    shop_tables(&sandbox, "missing = 'add'\nfill_nulls = 0")
        .fails(3, &["labels.csv, line 4", "\"cy\" stands twice"]);
    sandbox.write("users.csv", "height,name,weight\n1,ann,5\n1,ann,8\n");
    shop_tables(&sandbox, "missing = 'add'\nfill_nulls = 0")
        .fails(3, &["users.csv, line 3", "\"ann\" stands twice"]);
}

#[test]
fn masks_split_the_nodes_by_the_shares() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "edges.txt",
        (0..2000).map(|node| format!("{node} {}\n", node + 2000)).collect::<String>(),
    );
    edge_list(&sandbox, "--set parts=1 --set split=[0.7,0.2,0.1]").succeeds();
    let masks = [0, 1, 2]
        .map(|at| read_npy::<u8>(&sandbox.read(&format!("out/part0/node_feat-{at}.npy"))).1);
    assert!((0..4000).all(|node| masks.iter().map(|mask| mask[node]).sum::<u8>() == 1));
    for (mask, expected) in masks.iter().zip([2800, 800, 400]) {
        assert!(mask.iter().filter(|flag| **flag == 1).count().abs_diff(expected) < 100);
    }
}

#[test]
fn rows_in_partition_order_go_back_to_input_order_or_under_the_users_ids() {
    let sandbox = Graph::shop(3).saved();
    sandbox.dispatch("").succeeds();
    let embed = |node_type: &str| {
        for part in 0..3 {
            let ids = tensor_file(&sandbox, &format!("out/part{part}/orig_nids.dgl"))[node_type]
                .integers();
            sandbox.write(
                &format!("emb/part{part}.npy"),
                npy("<i8", &[ids.len()], &ids.iter().map(|id| 10 * id).collect::<Vec<_>>()),
            );
        }
    };
    let restore = |arguments: &str| {
        sandbox
            .run(
                "restore-order.toml",
                "--set partitions=out --set rows=emb/*.npy --set out=back.npy",
            )
            .args(arguments)
    };
    embed("user");
    restore("--set type=user").mpi(2).cramped().succeeds();
    assert_eq!(
        read_npy::<usize>(&sandbox.read("back.npy")).1,
        (0..41).map(|id| 10 * id).collect::<Vec<_>>()
    );
    restore("--set type=item").fails(3, &["41 rows", "23 of type `item`"]);

    sandbox.write("edges.txt", "from,to\n30,007\n007,9\n4,30\n");
    edge_list(&sandbox, "--set format=coo").succeeds();
    embed("_N");
    restore("--set keyed=true --set out=back.csv").succeeds();
    assert_eq!(sandbox.text("back.csv"), "id,values\n30,0\n007,10\n4,20\n9,30\n");
}

/// The feature `f` that these columns of a node table make.
fn node_feature(nodes: &str, columns: &str) -> Vec<i64> {
    let sandbox = Sandbox::new();
    sandbox.write("nodes.csv", nodes);
    sandbox.write("edges.csv", "7,8\n");
    let stages = format!(
        "[stages.graph]\nop = 'build_graph'\nfill_nulls = -1\nedges = [{{ path = 'edges.csv' }}]
        nodes = [{{ path = 'nodes.csv', features.f = {columns} }}]
        [stages.write]\nop = 'write'\ninputs.rows = 'graph.node_features'\nout = 'f.npy'"
    );
    sandbox.stages(&stages).succeeds();
    read_npy(&sandbox.read("f.npy")).1
}

#[test]
fn a_column_that_is_named_by_a_number_is_not_taken_for_that_position() {
    assert_eq!(node_feature("id,0,1\n7,10,11\n8,20,21\n", "['0', '1']"), [10, 11, 20, 21]);
    assert_eq!(node_feature("id,a,b\n7,10,11\n8,20,21\n", "['2']"), [11, 21]);
}

#[test]
fn a_feature_may_be_empty_for_longer_than_the_forecast_looks() {
    let unlabelled: String = (9..100_000).map(|id| format!("{id},\n")).collect();
    let labels = node_feature(&format!("id,label\n{unlabelled}7,3\n8,4\n"), "['label']");
    assert_eq!(labels[labels.len() - 3..], [-1, 3, 4]);
}

fn node_features(sandbox: &Sandbox, settings: &str) -> Invocation {
    sandbox.write("edges.csv", "0,1\n");
    sandbox.stages(&format!(
        "[stages.graph]\nop = 'build_graph'\nedges = [{{ path = 'edges.csv' }}]\n{settings}
        [stages.write]\nop = 'write'\ninputs.rows = 'graph.node_features'\nout = 'out.csv'"
    ))
}

#[test]
fn features_in_text_may_be_vectors_and_have_gaps() {
    let sandbox = Sandbox::new();
    sandbox.write("n.csv", b"id,v,h\n0,\"[0.5, 1]\",NA\n1,2 3e1,1.5\n");
    let run = node_features(
        &sandbox,
        "fill_nulls = 'nan'\nnodes = [{ path = 'n.csv', features = 'v,h' }]",
    );
    run.succeeds().says(&["`h` of `_N` has 1 nulls"]);
    assert_eq!(sandbox.text("out.csv"), "v_0,v_1,h\n0.5,1.0,NaN\n2.0,30.0,1.5\n");
    for (cell, cause) in
        [("tall", "is not a number"), ("\"1,5\"", "`decimal`"), ("9007199254740993", "float64")]
    {
        sandbox.write("n.csv", format!("id,v,h\n0,1 2,0.5\n1,3 4,{cell}\n"));
        run.fails(3, &["n.csv, line 3", "column `h`", cause]);
    }
}

#[test]
fn nodes_without_a_label_are_in_no_mask() {
    let rows: String = (0..300).map(|id| format!("{id},{}\n", ["", "4", "NA"][id % 3])).collect();
    for (name, settings) in [("label", ""), ("topic", "labels = 'topic'\nfill_nulls = -1")] {
        let sandbox = Sandbox::new();
        sandbox.write("n.csv", format!("id,{name}\n{rows}"));
        let nodes = format!("nodes = [{{ path = 'n.csv', features = '{name}' }}]");
        node_features(&sandbox, &format!("{nodes}\nsplit = [0.8, 0.1, 0.1]\n{settings}"))
            .succeeds();
        let masks = sandbox.text("out.csv");
        let masks: Vec<_> =
            masks.lines().skip(1).map(|line| line.matches("true").count()).collect();
        assert_eq!(masks, [0, 1, 0].repeat(100));
    }
}

#[test]
fn both_directions_of_an_edge_are_in_the_same_mask() {
    let forward: String = (0..500).map(|node| format!("{node} {}\n", node + 500)).collect();
    let backward: String = (0..500).map(|node| format!("{} {node}\n", node + 500)).collect();
    let sandbox = Sandbox::new();
    sandbox.write("e.txt", forward + &backward);
    let settings = "--set edges=e.txt --set parts=1 --set out=out --set split=[0.6,0.2,0.2]";
    sandbox.run("edge-list.toml", settings).args("--set split_on=edges").succeeds();
    let masks = tensor_file(&sandbox, "out/part0/edge_feat.dgl");
    let test = &masks["_N:_E:_N/test_mask"].bytes;
    assert_eq!(test[..500], test[500..]);
    assert!((70..130).contains(&test[..500].iter().filter(|flag| **flag == 1).count()));
}

#[test]
fn the_two_ends_may_both_count_from_one() {
    let sandbox = Sandbox::new();
    sandbox.write("out.e", b"% bip\n1 1\n2 1\n3 2\n");
    let types = "--set source_type=user --set destination_type=item --set relation=buys";
    sandbox
        .run("edge-list.toml", "--set edges=out.e --set parts=1 --set out=out")
        .args(types)
        .succeeds();
    let index = sandbox.json("out/metadata.json");
    assert_eq!(index["node_map"], json!({"user": [[0, 3]], "item": [[3, 5]]}));
    assert_eq!(index["etypes"], json!({"user:buys:item": 0}));
    let items = read_parquet(&sandbox.snapshot("out/raw_id_mappings/item"));
    assert!(items["orig"].as_string::<i32>().iter().flatten().eq(["1", "2"]));
}

#[test]
fn a_guess_about_the_graph_is_not_held_against_other_inputs_on_a_fresh_work_directory() {
    let sandbox = Sandbox::new();
    sandbox.write("edges.txt", "1 likes 2\n2 likes 3\n3 hates 1\n");
    let metadata = json!({
        "graph_name": "g", "node_type": ["node"], "num_nodes_per_type": [3],
        "edge_type": [], "num_edges_per_type": [], "edges": {},
    });
    sandbox.write("metadata.json", metadata.to_string());
    sandbox.write("given/partition_meta.json", r#"{"num_parts": 2}"#);
    sandbox.write("given/node.txt", "1\n0\n1\n");
    let run = sandbox.stages(
        "[stages]
        graph = { op = 'build_graph', edges = [{ path = 'edges.txt', source = '0', destination = '2', RELATION }] }
        owners = { op = 'read_assignment', graph = 'metadata.json', assignment = 'given' }
        likes = { op = 'write', inputs.rows = 'graph.edges', table = 'node:likes:node', out = 'likes.csv' }
        parts = { plan = 'partitions', inputs = { edges = 'graph.edges', owners = 'owners' }, params.out = 'out' }",
    );
    let plan = sandbox.text("plan.toml");
    for (relation, likes) in
        [("relation = 'likes'", "0,1\n1,2\n2,0\n"), ("relation_column = '1'", "0,1\n1,2\n")]
    {
        sandbox.forget();
        sandbox.write("plan.toml", plan.replace("RELATION", relation));
        run.succeeds();
        assert_eq!(sandbox.json("out/metadata.json")["node_map"]["node"], json!([[0, 1], [1, 3]]));
        assert_eq!(sandbox.text("likes.csv"), format!("src,dst\n{likes}"));
    }
    sandbox.forget();
    sandbox.write("edges.txt", "1 likes 2\n3 likes 4\n");
    run.fails(3, &["the graph has 4 nodes of type `node`"]);
}

#[test]
fn the_purchases_plan_runs_on_the_tables_that_come_with_it_and_writes_no_nan() {
    let sandbox = Sandbox::new();
    sandbox.shuffle("init purchases").succeeds();
    sandbox.run("purchases.toml", "").succeeds();
    let mut spends = Vec::new();
    for part in 0..8 {
        let features = tensor_file(&sandbox, &format!("partitions/part{part}/node_feat.dgl"));
        let profiles: Vec<f64> = bytemuck::pod_collect_to_vec(&features["user/profile"].bytes);
        assert!(profiles.iter().all(|value| value.is_finite()));
        spends.extend(profiles.chunks(3).map(|profile| profile[2]));
    }
    assert_eq!((spends.len(), spends.iter().filter(|spend| **spend == 0.0).count()), (16, 4));
}
