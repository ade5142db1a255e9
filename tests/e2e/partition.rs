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
fn planted() -> Graph {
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
fn mincut_finds_planted_communities_through_several_levels() {
    let graph = planted();
    let mut outputs = Vec::new();
    let sandbox = graph.saved();
    let run = partition(
        &sandbox,
        "--set parts=4 --set coarsest_nodes=100 --set balance=nodes --until quality",
    );
    for run in [run.clone().threads(1), run.mpi(3).hooks(json!({"sharded": true, "batch": 4096}))] {
        sandbox.forget();
        let outcome = run.succeeds();
        assert!(outcome.stage("owners")["facts"]["levels"].as_array().unwrap().len() > 2);
        let random =
            outcome.stage("quality")["facts"]["quality"]["edge_cut"]["random"].as_f64().unwrap();
        assert!((random - 0.75).abs() < 0.02, "{random}");
        outputs.push(sandbox.snapshot("out"));
    }
    assert_same(&outputs[1], &outputs[0]);
    // The planted cut is 3/4 of 5%, and three partitions must each take a tag with its ten edges.
    assert!(cut(&assigned(&sandbox, &graph)) < 0.045 && !sandbox.exists("out/metadata.json"));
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
fn a_mesh_is_cut_nearly_as_well_as_by_planes_whatever_its_ids() {
    const SIDE: usize = 24;
    let cells = SIDE.pow(3);
    let mut ids = Vec::from_iter(0..cells);
    for _ in ["in order", "shuffled"] {
        let along = |stride: usize| {
            let inner = (0..cells).filter(move |cell| cell / stride % SIDE < SIDE - 1);
            inner.map(move |cell| [cell, cell + stride])
        };
        let pairs = [1, SIDE, SIDE * SIDE].into_iter().flat_map(along);
        let nodes = NodeType { name: "cell".to_owned(), owners: vec![0; cells], features: vec![] };
        let edges = EdgeType {
            name: "cell:touches:cell".to_owned(),
            ends: [0, 0],
            pairs: pairs.map(|pair| pair.map(|cell| ids[cell])).collect(),
            features: vec![],
        };
        let mesh = Graph { parts: 1, nodes: vec![nodes], edges: vec![edges] };
        let sandbox = mesh.saved();
        partition(&sandbox, "--set parts=8 --until assignment").threads(2).succeeds();
        let by_three_planes = 1.0 / (SIDE - 1) as f64;
        let found = cut(&assigned(&sandbox, &mesh));
        assert!(found < 1.2 * by_three_planes, "{found}");
        Rng::with_seed(1).shuffle(&mut ids);
    }
}

fn of_one_type(nodes: usize, relations: Vec<(&str, Vec<[usize; 2]>)>) -> Graph {
    let nodes = vec![NodeType { name: "n".to_owned(), owners: vec![0; nodes], features: vec![] }];
    let edge_type = |(name, pairs)| EdgeType {
        name: format!("n:{name}:n"),
        ends: [0, 0],
        pairs,
        features: vec![],
    };
    Graph { parts: 1, nodes, edges: relations.into_iter().map(edge_type).collect() }
}

#[test]
fn a_sparse_mesh_is_cut_nearly_as_well_when_neighbours_have_nearby_ids() {
    const SIDE: usize = 32;
    // The cells of a cube, with four neighbours each. They are numbered in small cubes.
    let id = |place: [usize; 3]| {
        (0..15).map(|bit| (place[bit % 3] >> (bit / 3) & 1) << bit).sum::<usize>()
    };
    let mut pairs = Vec::new();
    for cell in 0..SIDE.pow(3) {
        let place = [cell % SIDE, cell / SIDE % SIDE, cell / SIDE / SIDE];
        for axis in [0, 1 + place.iter().sum::<usize>() % 2] {
            let mut next = place;
            next[axis] += 1;
            if next[axis] < SIDE {
                pairs.push([id(place), id(next)]);
            }
        }
    }
    let cut_with = |ids: &[usize]| {
        let renamed = pairs.iter().map(|pair| pair.map(|cell| ids[cell])).collect();
        let mesh = of_one_type(ids.len(), vec![("touches", renamed)]);
        let sandbox = mesh.saved();
        let settings = "--set parts=64 --set balance=nodes --set coarsest_nodes=5000";
        partition(&sandbox, settings).args("--until assignment").threads(2).succeeds();
        cut(&assigned(&sandbox, &mesh))
    };
    let mut ids = Vec::from_iter(0..SIDE.pow(3));
    let nearby = cut_with(&ids);
    Rng::with_seed(1).shuffle(&mut ids);
    let scattered = cut_with(&ids);
    assert!(nearby < 1.06 * scattered, "{nearby} for {scattered}");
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
fn hubs_that_know_each_other_stay_together_and_leave_their_followers() {
    const NODES: usize = 2000;
    const HUBS: usize = NODES / 4;
    for seed in 0..3 {
        let mut rng = Rng::with_seed(seed);
        let mut pairs =
            Vec::from_iter((0..20 * HUBS).map(|_| [rng.usize(..HUBS), rng.usize(..HUBS)]));
        pairs.extend((HUBS..NODES).map(|follower| [rng.usize(..HUBS), follower]));
        let of_followers = (NODES - HUBS) as f64 / pairs.len() as f64;
        let graph = of_one_type(NODES, vec![("knows", pairs)]);
        let sandbox = graph.saved();
        partition(&sandbox, "--set parts=4 --set balance=nodes --until assignment").succeeds();
        let found = cut(&assigned(&sandbox, &graph));
        assert!(found <= of_followers, "{found} for {of_followers}");
    }
}

#[test]
fn mirror_images_change_no_assignment_unless_a_relation_lacks_one() {
    let links = planted().edges.remove(0).pairs;
    let mirrored = Vec::from_iter(links.iter().map(|&[from, to]| [to, from]));
    let assignment = |relations| {
        let graph = of_one_type(4000, relations);
        let sandbox = graph.saved();
        let settings =
            "--set parts=2 --set balance=nodes --set coarsest_nodes=100 --until assignment";
        let log = partition(&sandbox, settings).args("--log-level debug").threads(2).succeeds();
        // The search would count a cut twice as high if the images were listed.
        let costs = log.stderr.lines().find_map(|line| line.split_once("the search costs"));
        (assigned(&sandbox, &graph).nodes.remove(0).owners, costs.unwrap().1.to_owned())
    };
    let alone = assignment(vec![("to", links.clone())]);
    let mut both_ways = [links.clone(), mirrored.clone()].concat();
    Rng::with_seed(1).shuffle(&mut both_ways);
    for relations in [vec![("to", links), ("from", mirrored)], vec![("with", both_ways)]] {
        assert_eq!(assignment(relations), alone);
    }

    // Each cell of a grid has a mirrored edge along its row, and a plain one along its column. It is
    // cheaper to cut all 32 columns once than all 24 rows twice.
    let rows =
        Vec::from_iter((0..24 * 32).filter(|cell| cell % 32 < 31).map(|cell| [cell, cell + 1]));
    let back = Vec::from_iter(rows.iter().map(|&[from, to]| [to, from]));
    let columns = Vec::from_iter((0..23 * 32).map(|cell| [cell, cell + 32]));
    let grid = of_one_type(24 * 32, vec![("right", rows), ("left", back), ("down", columns)]);
    let sandbox = grid.saved();
    partition(&sandbox, "--set parts=2 --set balance=nodes --until assignment").succeeds();
    let crossing = cut(&assigned(&sandbox, &grid)) * (2 * 24 * 31 + 23 * 32) as f64;
    assert!(crossing < 40.0, "{crossing}");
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
