//! The output is right, and depends on the plan and the input alone.

use serde_json::json;

use crate::support::graph::Graph;
use crate::support::{Sandbox, assert_same, files_below, reference};

const FORMATS: [&str; 9] =
    ["coo", "csc", "graphbolt", "csr", "numpy", "coo,csc", "csr,coo", "csc,csr", "coo,csr,csc"];

#[test]
fn random_graphs_match_the_naive_reference_however_they_are_chunked_and_run() {
    for seed in 0..45 {
        let format = FORMATS[(seed + seed / 9) as usize % FORMATS.len()];
        let graph = Graph::random(seed).served(format);
        println!("seed {seed}, {format}");
        let sandbox = graph.saved();
        let run = sandbox.dispatch(&format!("--set format={format}"));
        run.clone().threads(1).succeeds();
        reference::check(&sandbox, &graph, format);
        let expected = sandbox.snapshot("out");

        sandbox.forget();
        graph.save(&sandbox, seed + 1);
        run.threads(2 + seed as usize % 4).cramped().succeeds();
        assert_same(&sandbox.snapshot("out"), &expected);
    }
}

#[test]
fn the_bytes_are_the_same_on_any_number_of_mpi_ranks_and_on_threads() {
    let graph = Graph::shop(4);
    let sandbox = graph.saved();
    let run = sandbox.dispatch("--set format=coo,csc");
    run.clone().threads(3).succeeds();
    reference::check(&sandbox, &graph, "coo,csc");
    let expected = sandbox.snapshot("out");
    for (ranks, cramped) in [(1, false), (2, true), (3, false), (5, true)] {
        sandbox.forget();
        let run = run.clone().mpi(ranks);
        assert_eq!(if cramped { run.cramped() } else { run }.succeeds().summary()["ranks"], ranks);
        assert_same(&sandbox.snapshot("out"), &expected);
    }
}

#[test]
fn a_small_budget_shards_and_changes_no_byte() {
    let sandbox = Sandbox::new();
    let run = sandbox.run("demo.toml", "--set nodes=600000 --set edges=400000 --set parts=3 --set method=random --set format=graphbolt --set out=out");
    run.clone().threads(2).succeeds();
    let expected = sandbox.snapshot("out");
    sandbox.forget();
    run.args("--memory 2MiB --log-level debug")
        .mpi(3)
        .succeeds()
        .says(&["is sharded over 3 ranks"]);
    assert_same(&sandbox.snapshot("out"), &expected);
}

#[test]
fn a_bucket_that_skew_has_swollen_spills_and_keeps_its_order() {
    let sandbox = Sandbox::new();
    let run = sandbox.stages(
        "stages.graph = { op = 'generate', nodes = 40000, edges = 0 }
        stages.sorted = { op = 'sort', inputs.rows = 'graph.features', key = 'train_mask' }
        stages.write = { op = 'write', inputs.rows = 'sorted', columns = 'feat', out = 'out/f.npy' }",
    );
    run.clone().threads(1).succeeds();
    let expected = sandbox.snapshot("out");
    sandbox.forget();
    run.args("--memory 2MiB --log-level debug").threads(2).succeeds().says(&["spilled a run"]);
    assert_same(&sandbox.snapshot("out"), &expected);
}

#[test]
fn a_budget_that_is_too_small_is_refused_at_the_start_with_one_that_works() {
    let sandbox = Sandbox::new();
    let run = sandbox.run("demo.toml", "--set nodes=2000000 --set edges=10 --set method=range --set balance=nodes --set format=numpy --set out=out --ranks 2 --until routed_edges");
    let refused = run.clone().args("--memory 2MiB").fails(7, &["routed_edges", "--memory 6MiB"]);
    assert!(refused.stages("ran").is_empty());
    run.clone().args("--memory 5MiB").fails(7, &["--memory 6MiB"]);
    run.args("--memory 6MiB").succeeds();
}

#[test]
fn a_thousand_partitions_need_few_open_files() {
    let mut graph = Graph::shop(1024);
    graph.nodes[0].owners.iter_mut().for_each(|part| *part = 1023 - *part);
    let graph = graph.served("coo");
    let sandbox = graph.saved();
    sandbox
        .dispatch("--ranks 2")
        .under(&["sh", "-c", "ulimit -n 128 && exec \"$@\"", "sh"])
        .succeeds();
    reference::check(&sandbox, &graph, "coo");
}

#[test]
fn checkpoints_are_one_pack_a_rank_and_go_once_they_are_read() {
    let graph = Graph::shop(2);
    let sandbox = graph.saved();
    let shards = |folder: &str| {
        files_below(&sandbox.path(folder))
            .into_iter()
            .filter(|path| path.extension().is_some_and(|ending| ending == "pack"))
    };
    sandbox.dispatch("--until edges --ranks 1").succeeds();
    let manifest = sandbox.json(&(sandbox.result(".shuffle/dispatch", "edges") + "/manifest.json"));
    assert_eq!(manifest["version"], 3);
    let shard =
        &manifest["body"]["outputs"][0]["tables"]["user:buys:item"]["columns"][0]["shards"][0];
    assert_eq!(shard["rows"], json!({"start": 0, "end": 90}));
    let file = sandbox
        .read(&format!(".shuffle/dispatch/shuffle-stages/{}", shard["path"].as_str().unwrap()));
    assert_eq!(shard["encoding"]["raw"]["element"], "uint8");
    let sources = &file[shard["offset"].as_u64().unwrap() as usize..][..90];
    assert_eq!(sources, graph.edges[0].pairs.iter().map(|pair| pair[0] as u8).collect::<Vec<_>>());
    assert_eq!(shards(".shuffle").count(), 1);
    sandbox.dispatch("").succeeds();
    assert_eq!(shards(".shuffle").count(), 0);
}

#[test]
fn an_assignment_that_dgl_cannot_serve_is_refused_before_features_move() {
    let mut graph = Graph::shop(3);
    graph.nodes[0].owners.iter_mut().for_each(|part| *part %= 2);
    let refused = |graph: &Graph, cause: &str| {
        let sandbox = graph.saved();
        let outcome = sandbox.dispatch("").fails(3, &[cause, "`parts`", "`format`"]);
        assert!(sandbox.snapshot("out").is_empty());
        sandbox.dispatch("--set format=numpy").succeeds();
        reference::check(&sandbox, graph, "numpy");
        outcome.stages("ran").iter().any(|stage| stage.starts_with("write"))
    };
    let lacks = "has features, but no member in partition 2";
    assert!(!refused(&graph, &format!("edge type `user:buys:item` {lacks}")));
    graph.edges[0].features.clear();
    assert!(!refused(&graph, &format!("node type `item` {lacks}")));
    graph.nodes[0].features.clear();
    refused(&graph, "no edges in partition 2");
    graph.saved().dispatch("--set format=graphbolt").succeeds();
}

#[test]
fn the_list_of_very_many_checkpoints_counts_towards_the_least_budget() {
    let sandbox = Sandbox::new();
    let least = |parts: u32| {
        let run = sandbox.run(
            "demo.toml",
            "--set method=range --set balance=nodes --set edges=100000 --dry-run",
        );
        let summary = run.args(&format!("--set parts={parts}")).succeeds().summary();
        summary["estimate"]["memory"].as_u64().unwrap() >> 20
    };
    assert!(least(8) < 8 && least(20_000) > 24);
}
