//! No null becomes a NaN, a zero or a member of a mask unasked.

use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, Float32Array, Int8Array, Int64Array};

use super::node_features;
use crate::support::Sandbox;
use crate::support::files::parquet;
use crate::support::graph::{Graph, replace_group};
use crate::support::reference::tensor_file;

#[test]
fn a_null_in_a_feature_is_refused_with_its_line_unless_it_is_filled_or_a_label() {
    let sandbox = Sandbox::new();
    sandbox.write("n.csv", "id,size,topic\n0,1.5,3\n1,,\n2,2.5,-1\n");
    let run = |features: &str, more: &str| {
        let keys = format!("nodes = [{{ path = 'n.csv', features = '{features}' }}]\n{more}");
        node_features(&sandbox, &keys).threads(2).cramped()
    };
    let advice = ["n.csv, line 3", "`fill_nulls`", "`labels`", "`imputer`"];
    run("size", "").fails(3, &advice);
    run("topic", "split = [1, 0, 0]").fails(3, &advice);
    for (features, more, rows) in [
        ("size,topic", "fill_nulls = 7", "size,topic\n1.5,3\n7.0,7\n2.5,-1\n"),
        ("size,topic", "fill_nulls = 'nan'", "size,topic\n1.5,3.0\nNaN,NaN\n2.5,-1.0\n"),
        (
            "topic",
            "labels = 'topic'\nsplit = [1, 0, 0]",
            "topic,train_mask,val_mask,test_mask\n\
             3.0,true,false,false\nNaN,false,false,false\n-1.0,false,false,false\n",
        ),
    ] {
        run(features, more).succeeds();
        assert_eq!(sandbox.text("out.csv"), rows);
    }
    run("size,topic", "fill_nulls = 'nan'").succeeds();
    run("size,topic", "").fails(3, &advice);

    let ids: ArrayRef = Arc::new(Int64Array::from(vec![0, 1]));
    let sizes: ArrayRef = Arc::new(Float32Array::from(vec![1.0, f32::NAN]));
    sandbox.write("n.csv", parquet(vec![("id", ids), ("size", sizes)]));
    run("size", "").fails(3, &["n.csv, row 1", "null or NaN"]);
}

#[test]
fn a_null_in_an_edge_that_is_dropped_does_not_count() {
    let sandbox = Sandbox::new();
    sandbox.write("n.csv", "id\n1\n2\n");
    let run = |edges: &str| {
        sandbox.write("e.csv", edges);
        sandbox.stages(
            "stages.out = { op = 'write', inputs.rows = 'graph.edge_features', out = 'out.csv' }
            [stages.graph]\nop = 'build_graph'\nmissing = 'drop'
            nodes = [{ path = 'n.csv' }]\nedges = [{ path = 'e.csv', features = 'w' }]",
        )
    };
    run("src,dst,w\n1,9,\n1,2,5\n").succeeds();
    assert_eq!(sandbox.text("out.csv"), "w\n5\n");
    run("src,dst,w\n1,9,\n1,2,5\n2,1,\n").fails(3, &["e.csv, line 4", "feature `w`"]);
}

#[test]
fn a_null_in_a_mask_is_zero() {
    let sandbox = Sandbox::new();
    sandbox.write("n.csv", "id,train_mask,val_mask,test_mask\n0,1,,NaN\n1,,true,1.0\n");
    let keys = "nodes = [{ path = 'n.csv', features = 'train_mask,val_mask,test_mask' }]";
    node_features(&sandbox, &format!("{keys}\nfill_nulls = -1")).succeeds();
    assert_eq!(sandbox.text("out.csv"), "train_mask,val_mask,test_mask\n1,false,0\n0,true,1\n");

    let sandbox = Graph::shop(1).saved();
    let marks = || (0..41).map(|row| (row % 2 == 0).then_some(true));
    let masks: [(&str, ArrayRef); 3] = [
        ("train_mask", Arc::new(Int8Array::from_iter(marks().map(|mark| mark.map(i8::from))))),
        ("val_mask", Arc::new(BooleanArray::from_iter(marks()))),
        ("held", Arc::new(Float32Array::from_iter(marks().map(|mark| mark.map(f32::from))))),
    ];
    for (name, marks) in &masks {
        let file = [parquet(vec![(name, marks.clone())])];
        replace_group(
            &sandbox,
            &["node_data", "user", name],
            &format!("{name}.parquet"),
            "",
            &file,
        );
    }
    sandbox.edit_json("graph/metadata.json", |meta| {
        meta["graph_info"] = serde_json::json!({"ntype_to_label_masks": {"user": ["held"]}});
    });
    sandbox.dispatch("").succeeds();
    let features = tensor_file(&sandbox, "out/part0/node_feat.dgl");
    for (name, _) in masks {
        let nonzero =
            features[&format!("user/{name}")].integers().into_iter().map(|bits| bits != 0);
        assert!(nonzero.eq(marks().map(|mark| mark.is_some())), "{name}");
    }
}

#[test]
fn a_node_that_a_table_lacks_has_nulls_there_like_any_other() {
    let sandbox = Sandbox::new();
    sandbox.write("n.csv", "id\n0\n1\n2\n");
    let lacking = "id,x,kind,train_mask\n2,1,a,1\n0,5,b,1\n";
    let run = |later: &str, keys: &str| {
        sandbox.write("later.csv", later);
        let tables = format!("nodes = [{{ path = 'n.csv' }}, {{ path = 'later.csv', {keys} }}]");
        node_features(&sandbox, &tables).threads(3).cramped()
    };
    run(lacking, "features = 'x'").fails(3, &["later.csv", "have no row here", "`fill_nulls`"]);
    run(lacking, "transforms.x = {}").fails(3, &["later.csv", "the node \"1\"", "`imputer`"]);

    let transforms = "transforms = { x = { transform = 'standard', imputer = 'mean', out_dtype = 'float64' }, \
        raw = { columns = 'x', keep_nan = true }, \
        kind = { transform = 'to_categorical', null_category = 'none' }, train_mask = {} }";
    let rows = format!(
        "x_0,raw_0,kind_0,kind_1,kind_2,train_mask\n\
         {},5.0,0,1,0,1\n{},NaN,0,0,1,0\n{},1.0,1,0,0,1\n",
        5.0 / 9.0,
        3.0 / 9.0,
        1.0 / 9.0
    );
    for later in [lacking, &format!("{lacking}1,,,\n")] {
        run(later, transforms).succeeds();
        assert_eq!(sandbox.text("out.csv"), rows);
    }

    sandbox.write("n.csv", "id,x\n0,4\n");
    let keys = "missing = 'add'\nnodes = [{ path = 'n.csv', transforms.x.imputer = 'median' }]";
    node_features(&sandbox, keys).succeeds();
    assert_eq!(sandbox.text("out.csv"), "x_0\n4.0\n4.0\n");
}

#[test]
fn a_label_that_one_table_of_a_relation_lacks_is_float64_in_all() {
    let sandbox = Sandbox::new();
    sandbox.write("old.csv", "src,dst,y\n1,2,5\n");
    sandbox.write("new.csv", "src,dst,y\n2,3,\n3,4,6\n");
    let run = sandbox.stages(
        "stages.out = { op = 'write', inputs.rows = 'graph.edge_features', out = 'out.csv' }
        [stages.graph]\nop = 'build_graph'\nsplit = [1, 0, 0]\nsplit_on = 'edges'
        edges = [{ path = 'old.csv', features = 'y' }, { path = 'new.csv', features = 'y' }]",
    );
    run.threads(2).succeeds();
    let rows = "y,train_mask,val_mask,test_mask\n\
                5.0,true,false,false\nNaN,false,false,false\n6.0,true,false,false\n";
    assert_eq!(sandbox.text("out.csv"), rows);
}

#[test]
fn an_edge_with_a_null_end_takes_its_features_with_it_where_nodes_are_added() {
    let sandbox = Sandbox::new();
    sandbox.write("e.csv", "src,dst,w,v\n1,2,5,50\n2,,6,60\n3,1,7,70\n");
    let run = sandbox.stages(
        "stages.out = { op = 'write', inputs.rows = 'graph.edge_features', out = 'out.csv' }
        [stages.graph]\nop = 'build_graph'\nmissing = 'add'
        edges = [{ path = 'e.csv', features = 'w', transforms.v = {} }]",
    );
    run.succeeds();
    assert_eq!(sandbox.text("out.csv"), "w,v_0\n5,50.0\n7,70.0\n");
}
