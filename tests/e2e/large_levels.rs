//! What `mincut` does on graphs of many millions of nodes, on small ones by the `committee` hook.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::partition::{assert_balanced, assigned, counts, cut, partition};
use crate::support::graph::{EdgeType, Graph, NodeType};
use crate::support::{Invocation, Outcome, Sandbox, assert_same};

fn graph(nodes: usize, pairs: Vec<[usize; 2]>) -> Graph {
    let nodes = NodeType { name: "n".to_owned(), owners: vec![0; nodes], features: Vec::new() };
    let edges = EdgeType { name: "n:to:n".to_owned(), ends: [0, 0], pairs, features: Vec::new() };
    Graph { parts: 1, nodes: vec![nodes], edges: vec![edges] }
}

/// Runs on one rank, on one host, on uneven hosts and sharded, and requires one result.
fn on_any_ranks(sandbox: &Sandbox, run: &Invocation, committee: u64) -> Outcome {
    let with = |mut hooks: Value| {
        hooks["committee"] = committee.into();
        hooks["hot_sweeps"] = 2.into();
        run.clone().hooks(hooks)
    };
    let outcome = with(json!({})).threads(1).args("--log-level debug").succeeds();
    let expected = sandbox.snapshot("out");
    let others = [
        with(json!({})).threads(2),
        with(json!({"hosts": 2})).mpi(3),
        with(json!({"sharded": true, "batch": 16384})).threads(2),
    ];
    for other in others {
        sandbox.forget();
        other.succeeds();
        assert_same(&sandbox.snapshot("out"), &expected);
    }
    outcome
}

#[test]
fn growing_rounds_and_many_committees_find_planted_communities_on_any_ranks() {
    // Rounds grow from 128 times 16 committees' nodes.
    const NODES: usize = 17_920;
    let mut rng = Rng::with_seed(5);
    let pair = |edge: usize| {
        let other = if rng.u8(..20) == 0 { rng.usize(..64) } else { edge % 64 };
        [edge % 64, other].map(|community| community + 64 * rng.usize(..NODES / 64))
    };
    let graph = graph(NODES, (0..6 * NODES).map(pair).collect());
    let sandbox = graph.saved();
    let run = partition(&sandbox, "--set parts=4 --set coarsest_nodes=2000 --until assignment");
    on_any_ranks(&sandbox, &run, 8);
    let found = assigned(&sandbox, &graph);
    assert_balanced(counts(4, found.nodes[0].owners.iter().copied()));
    // The planted cut is 3/4 of 5%.
    assert!(cut(&found) < 0.045, "{}", cut(&found));
}

#[test]
fn the_leaves_of_a_hub_crowd_one_committee_and_are_still_coarsened() {
    let graph = graph(6000, (1..5000).map(|leaf| [0, leaf]).collect());
    let sandbox = graph.saved();
    let run = partition(
        &sandbox,
        "--set parts=2 --set coarsest_nodes=1500 --set balance=nodes --until assignment",
    );
    let outcome = on_any_ranks(&sandbox, &run, 64);
    let levels = &outcome.stage("owners")["facts"]["levels"];
    assert!(levels[1].as_u64().unwrap() < 2000, "{levels}");
    let found = assigned(&sandbox, &graph);
    assert_balanced(counts(2, found.nodes[0].owners.iter().copied()));
    // No cut is below 0.382, and one committee finds 0.43.
    assert!(cut(&found) < 0.44, "{}", cut(&found));
}

#[test]
fn repair_moves_more_nodes_a_sweep_on_a_large_level() {
    // Equal ranges give all edges to the first partition.
    let graph = graph(16_000, (0..8000).map(|edge| [edge, edge % 4000]).collect());
    let sandbox = graph.saved();
    let arguments = "--set parts=4 --set method=range --set balance=edges --until assignment";
    let outcome = on_any_ranks(&sandbox, &partition(&sandbox, arguments), 16);
    let owners = assigned(&sandbox, &graph).nodes.remove(0).owners;
    assert_balanced(counts(4, owners.iter().copied()));
    assert_balanced(counts(4, graph.edges[0].pairs.iter().map(|pair| owners[pair[1]])));
    // Over 5,000 nodes must move, and a sweep without committees moves 64.
    let sweeps = outcome.stderr.matches("a sweep of repair").count();
    assert!((1..60).contains(&sweeps), "{sweeps}");
}
