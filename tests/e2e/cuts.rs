//! How low the min-cut's cuts are, on graphs whose best cut is known.

use fastrand::Rng;
use serde_json::json;

use crate::partition::{assigned, cut, partition, planted};
use crate::support::assert_same;
use crate::support::graph::{EdgeType, Graph, NodeType};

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
        let pairs = pairs.map(|pair| pair.map(|cell| ids[cell])).collect();
        let mesh = of_one_type(cells, vec![("touches", pairs)]);
        let sandbox = mesh.saved();
        partition(&sandbox, "--set parts=8 --until assignment").threads(2).succeeds();
        let by_three_planes = 1.0 / (SIDE - 1) as f64;
        let found = cut(&assigned(&sandbox, &mesh));
        assert!(found < 1.2 * by_three_planes, "{found}");
        Rng::with_seed(1).shuffle(&mut ids);
    }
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
