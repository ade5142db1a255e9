//! Computing the assignment, and measuring one.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::json;

use crate::support::graph::{EdgeType, Feature, Graph, NodeType};
use crate::support::{Invocation, Sandbox, assert_same, reference};

pub fn partition(sandbox: &Sandbox, arguments: &str) -> Invocation {
    sandbox.run("partition.toml", "--set graph=graph/metadata.json --set out=out").args(arguments)
}

/// The graph with the assignment that was written.
pub fn assigned(sandbox: &Sandbox, graph: &Graph) -> Graph {
    let mut graph = Graph {
        parts: sandbox.json("out/assignment/partition_meta.json")["num_parts"].as_u64().unwrap()
            as usize,
        ..graph.clone()
    };
    for nodes in &mut graph.nodes {
        nodes.owners = sandbox
            .text(&format!("out/assignment/{}.txt", nodes.name))
            .lines()
            .map(|line| line.parse().unwrap())
            .collect();
    }
    graph
}

pub fn counts(parts: usize, owners: impl Iterator<Item = usize>) -> Vec<usize> {
    let mut counts = vec![0; parts];
    owners.for_each(|part| counts[part] += 1);
    counts
}

#[track_caller]
pub fn assert_balanced(counts: Vec<usize>) {
    let total: usize = counts.iter().sum();
    let limit = total.div_ceil(counts.len()).max(total * 103 / 100 / counts.len());
    assert!(counts.iter().all(|count| *count <= limit), "{counts:?}");
}

pub fn cut(graph: &Graph) -> f64 {
    let crossing = graph.edges.iter().flat_map(|edges| {
        edges.pairs.iter().map(|pair| {
            graph.nodes[edges.ends[0]].owners[pair[0]] != graph.nodes[edges.ends[1]].owners[pair[1]]
        })
    });
    crossing.clone().filter(|crosses| *crosses).count() as f64 / crossing.count().max(1) as f64
}

/// 16 communities, which 5% of the edges leave. The first have the tags, the mask and more edges.
pub fn planted() -> Graph {
    let mut rng = Rng::with_seed(3);
    let mut pair = |community: usize| {
        [community, if rng.u8(..20) == 0 { rng.usize(..16) } else { community }]
            .map(|home| home + 16 * rng.usize(..250))
    };
    let links = (0..24_000).map(|edge| pair(edge % 20 % 16)).collect();
    let mask = Feature {
        name: "train_mask".to_owned(),
        descriptor: "|b1",
        shape: Vec::new(),
        rows: (0..4000).map(|node| vec![u8::from(node % 16 < 3)]).collect(),
    };
    let node_type = |name: &str, count, features| NodeType {
        name: name.to_owned(),
        owners: vec![0; count],
        features,
    };
    let edge_type = |name: &str, ends, pairs| EdgeType {
        name: name.to_owned(),
        ends,
        pairs,
        features: Vec::new(),
    };
    Graph {
        parts: 1,
        nodes: vec![node_type("doc", 4000, vec![mask]), node_type("tag", 12, Vec::new())],
        edges: vec![
            edge_type("doc:links:doc", [0, 0], links),
            edge_type("doc:has:tag", [0, 1], (0..120).map(|at| [16 * at, at % 12]).collect()),
        ],
    }
}

/// Leaves features only to the types that can be in every partition, and picks a format that has
/// enough edges.
fn with_enough_members(mut graph: Graph, parts: usize) -> (Graph, &'static str) {
    let mut all = BTreeSet::new();
    for edges in &mut graph.edges {
        let own = BTreeSet::from_iter(edges.pairs.iter().map(|pair| (edges.ends[1], pair[1])));
        edges.features.retain(|_| own.len() >= parts);
        all.extend(own);
    }
    for nodes in &mut graph.nodes {
        nodes.features.retain(|_| nodes.owners.len() >= parts);
    }
    (graph, if all.len() >= parts { "coo" } else { "graphbolt" })
}

#[test]
fn any_graph_gets_a_balanced_assignment_that_does_not_depend_on_the_ranks() {
    for seed in 0..30 {
        let method = ["mincut", "random", "mincut", "range", "mincut"][seed as usize % 5];
        let parts = [1, 2, 3, 7, 50, 4, 5][seed as usize % 7];
        let (graph, format) = with_enough_members(Graph::random(seed), parts);
        let sandbox = graph.saved();
        println!("seed {seed}");
        let run = partition(
            &sandbox,
            &format!(
                "--set parts={parts} --set method={method} --set coarsest_nodes=10 --set seed={seed} --set format={format}"
            ),
        );
        let quality =
            run.clone().threads(1).succeeds().stage("quality")["facts"]["quality"].clone();
        let graph = assigned(&sandbox, &graph);
        let expected = sandbox.snapshot("out");
        reference::check(&sandbox, &graph, format);
        assert_eq!(quality["edge_cut"]["value"], cut(&graph));
        assert_balanced(counts(parts, graph.nodes.iter().flat_map(|nodes| nodes.owners.clone())));
        for nodes in graph.nodes.iter().filter(|nodes| nodes.owners.len() >= parts) {
            assert!(!counts(parts, nodes.owners.iter().copied()).contains(&0));
        }
        sandbox.forget();
        assert_eq!(
            run.threads(2).cramped().succeeds().stage("quality")["facts"]["quality"],
            quality
        );
        assert_same(&sandbox.snapshot("out"), &expected);
    }
}

#[test]
fn types_edges_and_masks_are_balanced_on_request() {
    let sandbox = planted().saved();
    for method in ["mincut", "range"] {
        let run = partition(
            &sandbox,
            "--set parts=4 --set balance=types,edges --set masks=train_mask --set coarsest_nodes=500 --until assignment",
        );
        assert!(!run.args(&format!("--set method={method}")).succeeds().stderr.contains("warning"));
        let graph = assigned(&sandbox, &planted());
        graph
            .nodes
            .iter()
            .for_each(|nodes| assert_balanced(counts(4, nodes.owners.iter().copied())));
        assert_balanced(counts(
            4,
            (0..4000).filter(|node| node % 16 < 3).map(|node| graph.nodes[0].owners[node]),
        ));
        assert_balanced(counts(
            4,
            graph.edges.iter().flat_map(|edges| {
                edges.pairs.iter().map(|pair| graph.nodes[edges.ends[1]].owners[pair[1]])
            }),
        ));
    }
    partition(&sandbox, "--set masks=trian_mask").fails(3, &["did you mean `train_mask`"]);
}

#[test]
fn a_constraint_that_cannot_be_met_is_named_and_thousands_of_parts_work() {
    let mut graph = planted();
    graph.edges[0].pairs.iter_mut().step_by(2).for_each(|pair| pair[1] = 0);
    let sandbox = graph.saved();
    partition(&sandbox, "--set parts=8 --set balance=edges --until assignment")
        .succeeds()
        .says(&["the edges could not be balanced", "% above the mean"]);
    partition(&sandbox, "--set parts=2000 --set balance=nodes --until assignment")
        .succeeds()
        .summary();
    assert_balanced(counts(
        2000,
        assigned(&sandbox, &graph).nodes.into_iter().flat_map(|nodes| nodes.owners),
    ));
}

#[test]
fn quality_is_measured_before_an_old_output_loses_its_marker_and_brings_the_assignment() {
    let sandbox = planted().saved();
    let ran = |arguments| partition(&sandbox, arguments).succeeds().stages("ran");
    assert!(ran("--set parts=2 --until quality").contains(&"assignment".to_owned()));
    assert!(sandbox.exists("out/assignment/doc.txt") && !sandbox.exists("out/metadata.json"));
    assert!(!ran("--set parts=3 --until assignment").contains(&"quality".to_owned()));
    let whole = partition(&sandbox, "--set parts=4").succeeds().stderr;
    let start_of = |stage: &str| whole.find(&format!("{stage}: running")).unwrap();
    assert!(start_of("quality") < start_of("assignment"), "{whole}");
}

#[test]
fn a_batch_that_takes_all_seeds_and_neighbours_fetches_exactly_the_nodes_within_its_hops() {
    let graph = planted();
    let sandbox = graph.saved();
    let run = partition(&sandbox, "--set parts=3 --set fanout=[1000,1000] --until quality");
    let batch =
        |run: Invocation| run.succeeds().stage("quality")["facts"]["quality"]["batch"].clone();
    let found = batch(run.clone().threads(1));
    let graph = assigned(&sandbox, &graph);
    let (mut rows, mut remote_rows) = (0, 0);
    for part in 0..3 {
        // The mask marks only documents, and no edge leads from a tag to one.
        let owners = &graph.nodes[0].owners;
        let mut reached =
            BTreeSet::from_iter((0..4000).filter(|&n| n % 16 < 3 && owners[n] == part));
        for _ in 0..2 {
            let edges = graph.edges[0].pairs.iter().filter(|pair| reached.contains(&pair[1]));
            reached.extend(Vec::from_iter(edges.map(|pair| pair[0])));
        }
        rows += reached.len();
        remote_rows += reached.iter().filter(|&&node| owners[node] != part).count();
    }
    assert_eq!(found["batches"], 3);
    assert_eq!(found["rows"], rows as f64 / 3.0);
    assert_eq!(found["remote_rows"], remote_rows as f64 / 3.0);
    sandbox.forget();
    assert_eq!(batch(run.mpi(3).hooks(json!({"batch": 4096}))), found);

    assert!(batch(partition(&sandbox, "--set parts=3 --set fanout=[] --until quality")).is_null());
    partition(&sandbox, "--set fanout=[0]").fails(2, &["fanout"]);
    partition(&sandbox, "--set batch_size=0").fails(2, &["batch_size"]);
}

#[test]
fn no_kill_leaves_a_new_assignment_beside_the_old_partitions() {
    let sandbox = Graph::shop(1).saved();
    let run = |parts: usize| {
        let settings = format!("--set parts={parts} --set method=random --set balance=nodes");
        partition(&sandbox, &settings).threads(1)
    };
    let output = || {
        let mut files = sandbox.snapshot("out");
        files.retain(|name, _| !name.starts_with("assignment/.shuffle"));
        files
    };
    let expected = [2, 3].map(|parts| {
        run(parts).succeeds();
        output()
    });
    let step = if std::env::var_os("EVERY_FAULT").is_some() { 1 } else { 7 };
    let [mut kills, mut left_whole] = [0, 0];
    for (round, at) in (1..).step_by(step).enumerate() {
        let [old, new] = [&expected[1 - round % 2], &expected[round % 2]];
        let rebuild = run(2 + round % 2);
        let outcome = rebuild.clone().hooks(json!({"fault": [at, {"signal": 9}]})).outcome();
        if outcome.code == 0 {
            break;
        }
        assert_eq!(outcome.code, 137, "{}", outcome.stderr);
        kills += 1;
        if sandbox.exists("out/metadata.json") {
            let found = output();
            assert!(found == *old || found == *new, "a mixed output after operation {at}");
            left_whole += 1;
        }
        rebuild.succeeds();
        assert_same(&output(), new);
    }
    assert!(kills > 10 && left_whole > kills / 2, "{left_whole} of {kills}");
}

#[test]
fn a_new_assignment_alone_takes_the_marker_from_the_old_partitions() {
    let sandbox = Graph::shop(1).saved();
    let run = |arguments: &str| partition(&sandbox, arguments).succeeds();
    run("--set parts=2");
    let expected = sandbox.snapshot("out");
    run("--set parts=3 --set assignment=elsewhere --until assignment");
    assert_same(&sandbox.snapshot("out"), &expected);

    run("--set parts=3 --until assignment");
    assert_eq!(sandbox.json("out/assignment/partition_meta.json")["num_parts"], 3);
    assert!(!sandbox.exists("out/metadata.json"));
    run("--set parts=2");
    assert_same(&sandbox.snapshot("out"), &expected);

    // The same assignment, written again, still belongs to the partitions.
    sandbox.remove("out/assignment/user.txt");
    run("--set parts=2 --until assignment");
    assert_same(&sandbox.snapshot("out"), &expected);
}

#[test]
fn a_file_in_an_output_folder_is_never_newer_than_its_complete_partitions() {
    let sandbox = Sandbox::new();
    let run = |nodes: usize, arguments: &str| {
        let stages = format!(
            "stages.graph = {{ op = 'generate', nodes = {nodes}, edges = 500 }}
            stages.labels = {{ op = 'write', inputs.rows = 'graph.features', columns = 'label', out = 'out/labels.csv' }}
            stages.parts = {{ plan = 'partitions', inputs.edges = 'graph.edges', params = {{ parts = 2, out = 'out' }} }}"
        );
        sandbox.stages(&stages).args(arguments).succeeds();
    };
    run(100, "");
    run(120, "--until labels");
    assert!(!sandbox.exists("out/metadata.json"));
    run(120, "");
    assert_eq!(sandbox.json("out/metadata.json")["num_nodes"], 120);
}
