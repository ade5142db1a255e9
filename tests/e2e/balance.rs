//! What the shipped plans balance by default, and that every partition gets each type.

use fastrand::Rng;

use crate::partition::{assert_balanced, assigned, counts, partition};
use crate::support::graph::{EdgeType, Feature, Graph, NodeType};
use crate::support::{Sandbox, assert_same, reference};

const METHODS: [&str; 3] = ["mincut", "random", "range"];

fn mask(name: &str, marks: impl Iterator<Item = bool>) -> Feature {
    let rows = marks.map(|marked| vec![u8::from(marked)]).collect();
    Feature { name: name.to_owned(), descriptor: "|b1", shape: Vec::new(), rows }
}

fn node_type(name: &str, count: usize, features: Vec<Feature>) -> NodeType {
    NodeType { name: name.to_owned(), owners: vec![0; count], features }
}

fn edge_type(name: &str, ends: [usize; 2], pairs: Vec<[usize; 2]>) -> EdgeType {
    EdgeType { name: name.to_owned(), ends, pairs, features: Vec::new() }
}

/// The partitions of a type's edges.
fn edge_owners(graph: &Graph, edges: &EdgeType) -> Vec<usize> {
    edges.pairs.iter().map(|pair| graph.nodes[edges.ends[1]].owners[pair[1]]).collect()
}

fn marked(owners: &[usize], mask: &Feature) -> impl Iterator<Item = usize> {
    owners.iter().zip(&mask.rows).filter(|(_, row)| row[0] == 1).map(|(part, _)| *part)
}

/// Checks the nodes, the edges, each type, and each feature as a mask.
#[track_caller]
fn assert_all_balanced(graph: &Graph) {
    let parts = graph.parts;
    assert_balanced(counts(parts, graph.nodes.iter().flat_map(|nodes| nodes.owners.clone())));
    // A node's edges move as one lump, so a few may be left over.
    let edges = counts(parts, graph.edges.iter().flat_map(|edges| edge_owners(graph, edges)));
    let most = edges.iter().sum::<usize>() * 103 / 100 / parts + 32;
    assert!(edges.iter().all(|count| *count <= most), "{edges:?}");
    for nodes in &graph.nodes {
        assert_balanced(counts(parts, nodes.owners.iter().copied()));
        for mask in &nodes.features {
            assert_balanced(counts(parts, marked(&nodes.owners, mask)));
        }
    }
    for edges in &graph.edges {
        for mask in &edges.features {
            assert_balanced(counts(parts, marked(&edge_owners(graph, edges), mask)));
        }
    }
}

/// A recursive matrix of users, whose hubs have the low ids, and all that is trained on.
fn skewed() -> Graph {
    let mut rng = Rng::with_seed(1);
    let follow = |_| {
        let mut pair = [0, 0];
        for bit in 0..11 {
            let draw = rng.u8(..100);
            let quadrant = [57, 76, 95].partition_point(|bound| *bound <= draw);
            pair = [pair[0] | ((quadrant >> 1) << bit), pair[1] | ((quadrant & 1) << bit)];
        }
        pair
    };
    let mut follows = edge_type("user:follows:user", [0, 0], (0..16_000).map(follow).collect());
    follows.features =
        vec![mask("link_train_mask", follows.pairs.iter().map(|pair| pair[1] % 4 == 3))];
    let likes = (0..2000).map(|at| [at % 64, at % 400]).collect();
    Graph {
        parts: 1,
        nodes: vec![
            node_type("user", 2048, vec![mask("train_mask", (0..2048).map(|user| user < 240))]),
            node_type("page", 400, vec![mask("train_mask_page", (0..400).map(|page| page < 48))]),
        ],
        edges: vec![follows, edge_type("user:likes:page", [0, 1], likes)],
    }
}

#[test]
fn a_skewed_graph_is_balanced_in_every_way_unless_the_nodes_alone_are_asked_for() {
    let sandbox = skewed().saved();
    for method in METHODS {
        let run = partition(&sandbox, &format!("--set method={method} --until assignment"));
        assert!(!run.clone().threads(2).succeeds().stderr.contains("warning"));
        assert_all_balanced(&assigned(&sandbox, &skewed()));

        run.args("--set balance=nodes").threads(2).succeeds();
        let graph = assigned(&sandbox, &skewed());
        assert_balanced(counts(8, graph.nodes.iter().flat_map(|nodes| nodes.owners.clone())));
        let edges = counts(8, edge_owners(&graph, &graph.edges[0]).into_iter());
        assert!(edges.iter().any(|count| *count > 2200), "{method}: {edges:?}");
        assert_eq!(graph.nodes[0].owners.is_sorted(), method == "range");
    }
}

#[test]
fn the_demo_and_a_plan_that_wires_all_features_find_the_training_mask() {
    let sandbox = Sandbox::new();
    let sizes = "--set nodes=3000 --set edges=20000 --set parts=8";
    let own = "stages.graph = { op = 'generate', nodes = 3000, edges = 20000 }
        stages.parts = { plan = 'partitions', prefix = false, inputs = { edges = 'graph.edges', masks = 'graph.features' } }";
    for run in [sandbox.run("demo.toml", sizes), sandbox.stages(own)] {
        let quality = run.args("--until quality").threads(2).succeeds().stage("quality");
        let balance = quality["facts"]["quality"]["balance"].as_object().unwrap();
        assert_eq!(balance.len(), 3);
        for name in ["nodes", "edges", "mask train_mask"] {
            assert!(balance[name]["value"].as_f64().unwrap() <= 1.03, "{balance:?}");
        }
    }
}

#[test]
fn seventy_types_and_twenty_masks_are_balanced_on_any_ranks() {
    // Each type is a community, which a cut would keep whole.
    let mut graph = Graph { parts: 1, nodes: Vec::new(), edges: Vec::new() };
    for at in 0..70 {
        let masks = (at < 20).then(|| mask(&format!("train_mask_{at}"), (0..24).map(|n| n < 8)));
        graph.nodes.push(node_type(&format!("t{at}"), 24, Vec::from_iter(masks)));
        let pairs = (0..48).map(|edge| [(edge * 7 + edge / 24) % 24, edge % 24]).collect();
        graph.edges.push(edge_type(&format!("t{at}:r{at}:t{at}"), [at, at], pairs));
    }
    let sandbox = graph.saved();
    let run = partition(&sandbox, "--set parts=4 --until assignment");
    run.clone().threads(1).succeeds();
    assert_all_balanced(&assigned(&sandbox, &graph));
    let expected = sandbox.snapshot("out");
    sandbox.forget();
    run.threads(2).succeeds();
    assert_same(&sandbox.snapshot("out"), &expected);
}

#[test]
fn a_hub_with_more_edges_than_a_partition_may_have_unbalances_nothing_else() {
    let mut graph = skewed();
    graph.edges[0].features.clear();
    graph.edges[0].pairs.iter_mut().step_by(2).for_each(|pair| pair[1] = 0);
    let hub = graph.edges[0].pairs.iter().filter(|pair| pair[1] == 0).count();
    let sandbox = graph.saved();
    for method in METHODS {
        let run = partition(&sandbox, &format!("--set method={method} --until assignment"));
        let outcome = run.threads(2).succeeds();
        outcome.says(&["the edges could not be balanced", &format!("one node alone has {hub}")]);
        assert!(!outcome.stderr.contains("the nodes"), "{}", outcome.stderr);
        let found = assigned(&sandbox, &graph);
        for nodes in &found.nodes {
            assert_balanced(counts(8, nodes.owners.iter().copied()));
            assert_balanced(counts(8, marked(&nodes.owners, &nodes.features[0])));
        }
        let edges = counts(8, found.edges.iter().flat_map(|edges| edge_owners(&found, edges)));
        assert!(edges.iter().all(|count| *count < hub * 5 / 4), "{method}: {edges:?}");
    }
}

/// Four communities. Only so many nodes of the first are the destinations of a featured relation.
fn with_rare_relation(destinations: usize) -> Graph {
    let mut rng = Rng::with_seed(4);
    let link = |edge: usize| [(); 2].map(|()| edge % 4 * 100 + rng.usize(..100));
    let links = edge_type("n:links:n", [0, 0], (0..4000).map(link).collect());
    let mut rare =
        edge_type("n:rare:n", [0, 0], (0..12).map(|at| [9, at % destinations]).collect());
    rare.features = vec![Feature::random(&mut rng, "weight", "<f4", &[], 12)];
    let features = vec![Feature::random(&mut rng, "feat", "<f4", &[3], 400)];
    Graph { parts: 1, nodes: vec![node_type("n", 400, features)], edges: vec![links, rare] }
}

#[test]
fn every_partition_gets_an_edge_of_a_rare_relation() {
    let graph = with_rare_relation(4);
    let sandbox = graph.saved();
    for settings in ["balance=nodes", "method=mincut", "method=random", "method=range"] {
        partition(&sandbox, &format!("--set parts=4 --set {settings}")).threads(2).succeeds();
        let found = assigned(&sandbox, &graph);
        assert_eq!(counts(4, edge_owners(&found, &found.edges[1]).into_iter()), [3; 4]);
        assert_balanced(counts(4, found.nodes[0].owners.iter().copied()));
        reference::check(&sandbox, &found, "coo");
    }
}

#[test]
fn a_featured_type_that_is_too_rare_is_refused_before_anything_is_written() {
    let sandbox = with_rare_relation(3).saved();
    let run = partition(&sandbox, "--set parts=4");
    let refused = run.fails(3, &["edge type `n:rare:n` has features", "`parts`", "`format`"]);
    assert_eq!(refused.stages("failed"), ["edge_owners"]);
    assert!(!refused.stages("ran").iter().any(|stage| stage.starts_with("write")));
    assert!(!sandbox.exists("out/assignment/n.txt") && !sandbox.exists("out/part0"));
    assert_eq!(run.args("--set format=numpy").succeeds().stage("owners")["status"], "reused");

    let refused = partition(&sandbox, "--set parts=13").fails(3, &["only 12 members for 13"]);
    assert!(refused.stages("ran").is_empty());
}
