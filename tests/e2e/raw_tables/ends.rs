//! What the two ends of an edge are: one kind of thing or two, with a direction or without.

use serde_json::json;

use super::{edge_list, edges_back};
use crate::support::Sandbox;

#[test]
fn ends_that_are_named_like_two_kinds_and_share_an_id_need_a_word_from_the_plan() {
    let sandbox = Sandbox::new();
    sandbox.write("edges.txt", "userId,movieId,rating\n3,7,4\n1,1,5\n2,1,3\n");
    let words = ["edges.txt, line 3", "\"1\"", "`movieId`", "`source_type`", "`homogeneous`"];
    edge_list(&sandbox, "").fails(3, &words);
    edge_list(&sandbox, "--set source_type=user").fails(3, &words);
    for (settings, nodes) in [
        (
            "--set source_type=user --set destination_type=movie",
            json!({"user": [[0, 3]], "movie": [[3, 5]]}),
        ),
        ("--set source_type=thing --set destination_type=thing", json!({"thing": [[0, 4]]})),
        ("--set homogeneous=true", json!({"_N": [[0, 4]]})),
    ] {
        sandbox.forget();
        edge_list(&sandbox, "--set parts=1").args(settings).succeeds();
        assert_eq!(sandbox.json("out/metadata.json")["node_map"], nodes);
    }
    for harmless in ["userId,movieId\n1,7\n2,8\n3,7\n", "follower,followee\n1,2\n2,3\n3,1\n"] {
        sandbox.write("edges.txt", harmless);
        edge_list(&sandbox, "").succeeds();
        assert_eq!(edges_back(&sandbox, "_N").len(), 3);
    }
}

#[test]
fn undirected_files_give_each_direction_once_with_and_without_reverse() {
    let konect = "% sym weighted\n% 3 3 3\n2 1 0.5\n3 2 1\n3 3 2\n";
    let matrix = "%%MatrixMarket matrix coordinate pattern symmetric\n3 3 3\n2 1\n3 2\n3 3\n";
    let expected = [["2", "1"], ["1", "2"], ["3", "2"], ["2", "3"], ["3", "3"]];
    for contents in [konect, matrix] {
        let sandbox = Sandbox::new();
        sandbox.write("edges.txt", contents);
        for reverse in [false, true] {
            edge_list(&sandbox, &format!("--set reverse={reverse}")).threads(2).succeeds();
            assert_eq!(edges_back(&sandbox, "_N"), expected);
        }
    }
    let sandbox = Sandbox::new();
    sandbox.write("sym", konect);
    sandbox.write("asym", konect.replace("sym", "asym"));
    sandbox.write("lists.graph", "3 2\n2\n1 3\n2\n");
    let build = |tables: &str| {
        sandbox.stages(&format!(
            "stages.graph = {{ op = 'build_graph', reverse = true, edges = [{tables}] }}
            stages.edges = {{ op = 'write', inputs.rows = 'graph.edges', out = 'edges.csv' }}
            stages.weights = {{ op = 'write', inputs.rows = 'graph.edge_features', out = 'out', format = 'csv' }}"
        ))
    };
    build("{ path = 'lists.graph' }").succeeds();
    assert_eq!(sandbox.text("edges.csv"), "src,dst\n0,1\n1,0\n1,2\n2,1\n");
    build("{ path = 'sym', features.w = '2' }").succeeds();
    assert!(sandbox.snapshot("out").values().any(|rows| rows == b"w\n0.5\n0.5\n1.0\n1.0\n2.0\n"));
    for mixed in ["{ path = 'sym' }, { path = 'asym' }", "{ path = ['sym', 'asym'] }"] {
        build(mixed).fails(3, &["undirected edges and", "different relations"]);
    }
}
