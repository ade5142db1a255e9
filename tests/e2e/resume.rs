//! Only what a change reaches runs again, and nothing damaged is trusted.

use std::os::unix::fs::DirBuilderExt;

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::graph::Graph;
use crate::support::{Sandbox, Snapshot, assert_same, files_below, reference, signal, wait_for};

/// The saved shop, and its undisturbed output.
pub fn shop() -> (Sandbox, Snapshot) {
    let sandbox = Graph::shop(3).saved();
    sandbox.dispatch("").succeeds();
    let expected = sandbox.snapshot("out");
    sandbox.forget();
    (sandbox, expected)
}

/// The number of the `nth` operation whose line in the trace of a fresh run holds all the words.
fn operation(sandbox: &Sandbox, piece: u64, words: &[&str], nth: usize) -> Value {
    sandbox.operation(&sandbox.dispatch("--ranks 1"), json!({"piece": piece}), words, nth)
}

/// Leaves the size and the modification time as they were.
pub fn flip_last_byte(path: &PathBuf) {
    let mut bytes = std::fs::read(path).unwrap();
    let modified = path.metadata().unwrap().modified().unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(path, bytes).unwrap();
    std::fs::File::open(path).unwrap().set_modified(modified).unwrap();
}

#[test]
fn a_changed_node_feature_reruns_no_edge_stage() {
    let mut graph = Graph::shop(3);
    let sandbox = graph.saved();
    sandbox.dispatch("").succeeds();
    assert!(sandbox.dispatch("--ranks 3").succeeds().stages("ran").is_empty());
    let written = || sandbox.path("out/part0/graph.dgl").metadata().unwrap().modified().unwrap();
    let before = written();

    graph.nodes[0].features[0].rows.reverse();
    sandbox.write("graph/feat-0.npy", graph.saved().read("graph/feat-0.npy"));
    let outcome = sandbox.dispatch("").succeeds();
    assert_eq!(
        outcome.stages("ran"),
        ["node_features", "owners", "publish", "write_node_features"]
    );
    assert_eq!(outcome.stage("node_features")["reason"], "feat-0.npy changed");
    assert_eq!(written(), before);
    reference::check(&sandbox, &graph, "coo");
}

#[test]
fn deleted_and_changed_outputs_are_rebuilt() {
    let (sandbox, expected) = shop();
    sandbox.dispatch("").succeeds();
    sandbox.remove("out/metadata.json");
    assert_eq!(sandbox.dispatch("").succeeds().stages("ran"), ["publish"]);
    sandbox.write("out/part1/orig_nids.dgl", "damaged");
    assert_eq!(
        sandbox.dispatch("").succeeds().stages("ran"),
        ["owners", "publish", "renumbered", "write_node_ids"]
    );
    assert_same(&sandbox.snapshot("out"), &expected);
    for lost in ["out/part2", "out", ".shuffle"] {
        sandbox.remove(lost);
        sandbox.dispatch("").succeeds();
        assert_same(&sandbox.snapshot("out"), &expected);
    }
}

#[test]
fn damaged_checkpoints_and_manifests_are_noticed() {
    let (sandbox, expected) = shop();
    let shard = || sandbox.stored_files(".shuffle/dispatch", "routed_edges", "edges").remove(0);
    let manifest = || sandbox.result(".shuffle/dispatch", "routed_edges") + "/manifest.json";
    let damages: [(&dyn Fn(), &str); 3] = [
        (&|| flip_last_byte(&shard()), "missing or damaged"),
        (&|| std::fs::remove_file(shard()).unwrap(), "missing or damaged"),
        (
            &|| {
                sandbox.write(
                    &manifest(),
                    sandbox.text(&manifest()).replace("\"rows\":90", "\"rows\":89"),
                )
            },
            "manifest is damaged",
        ),
    ];
    for (damage, reason) in damages {
        sandbox.forget();
        let partial = sandbox.dispatch("--until routed_edges").succeeds();
        assert_eq!(partial.stages("ran"), ["edges", "owners", "renumbered", "routed_edges"]);
        assert!(!sandbox.exists("out"));
        damage();
        let stage = sandbox.dispatch("--ranks 3").succeeds().stage("routed_edges");
        assert!(
            stage["status"] == "ran" && stage["reason"].as_str().unwrap().contains(reason),
            "{stage}"
        );
        assert_same(&sandbox.snapshot("out"), &expected);
    }
}

#[test]
fn a_work_directory_can_be_moved() {
    let (sandbox, expected) = shop();
    sandbox.dispatch("--until halo").succeeds();
    std::fs::rename(sandbox.path(".shuffle/dispatch"), sandbox.path("elsewhere")).unwrap();
    assert_eq!(
        sandbox.dispatch("--work-dir elsewhere").succeeds().stage("routed_edges")["status"],
        "reused"
    );
    assert_same(&sandbox.snapshot("out"), &expected);
}

#[test]
fn force_reruns_a_stage_and_what_follows_it() {
    let (sandbox, expected) = shop();
    sandbox.dispatch("").succeeds();
    let outcome = sandbox.dispatch("--force node_features").succeeds();
    assert_eq!(
        outcome.stages("ran"),
        ["node_features", "owners", "publish", "write_node_features"]
    );
    assert_same(&sandbox.snapshot("out"), &expected);
    sandbox.dispatch("--force hallo").fails(2, &["did you mean `halo`"]);
}

#[test]
fn resume_uses_the_recorded_plan_and_settings() {
    let (sandbox, expected) = shop();
    sandbox.shuffle("resume").fails(2, &["nothing to resume"]);
    sandbox.dispatch("--until halo").succeeds();
    assert_eq!(
        sandbox.shuffle("resume --json").mpi(2).succeeds().stage("halo")["status"],
        "reused"
    );
    assert_same(&sandbox.snapshot("out"), &expected);
    sandbox.shuffle("resume --work-dir .shuffle/dispatch").succeeds().says(&["nothing to resume"]);
}

#[test]
fn features_that_are_too_small_for_a_commit_by_bytes_are_committed_by_time() {
    let (sandbox, expected) = shop();
    let run = sandbox.dispatch("--ranks 1");
    let mut hooks = json!({"commit_interval": 0});
    // The first sync of the log is that of its creation.
    let words = ["Sync", "write_node_features", "journal.jsonl"];
    hooks["fault"] = json!([sandbox.operation(&run, hooks.clone(), &words, 1), {"signal": 9}]);
    assert_eq!(run.hooks(hooks).outcome().code, 137);
    let outcome = sandbox.dispatch("--ranks 2").succeeds();
    assert_eq!(outcome.stage("write_node_features")["facts"]["pieces_reused"], 1);
    assert_same(&sandbox.snapshot("out"), &expected);
}

#[test]
fn write_keeps_the_files_that_were_whole_and_are_intact() {
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", String::from_iter((0..60).map(|row| format!("{}\n", row * 7 % 60))));
    sandbox.write("in.csv", format!("key\n{}", sandbox.text("in.csv")));
    let run = sandbox.stages(
        r#"stages.rows = { op = "read", path = "in.csv" }
        stages.sorted = { op = "sort", inputs.rows = "rows", key = "key" }
        stages.save = { op = "write", inputs.rows = "sorted", out = "out", rows_per_file = 10 }"#,
    );
    run.succeeds();
    let expected = sandbox.snapshot("out");
    sandbox.forget();
    let alone = run.clone().threads(1);
    let mut hooks = json!({"commit_interval": 0});
    let at = sandbox.operation(&alone, hooks.clone(), &["Create", "part-000004"], 0);
    hooks["fault"] = json!([at, {"signal": 9}]);
    assert_eq!(alone.hooks(hooks).outcome().code, 137);
    let staged = files_below(&sandbox.path("out/.shuffle"));
    flip_last_byte(staged.iter().find(|path| path.ends_with("part-000001.parquet")).unwrap());
    assert_eq!(run.threads(3).succeeds().stage("save")["facts"]["files_reused"], 3);
    assert_same(&sandbox.snapshot("out"), &expected);
}

#[test]
fn a_crash_among_the_features_costs_only_the_piece_in_flight() {
    let (sandbox, expected) = shop();
    let at = operation(&sandbox, 96, &["Write", "write_node_features", "journal.jsonl"], 5);
    for damaged in [false, true] {
        sandbox.forget();
        assert_eq!(
            sandbox
                .dispatch("--ranks 1")
                .hooks(json!({"piece": 96, "fault": [at, {"signal": 9}]}))
                .outcome()
                .code,
            137
        );
        if damaged {
            let staged = files_below(&sandbox.path("out/.shuffle"));
            flip_last_byte(
                staged.iter().find(|path| path.ends_with("part0%2Fnode_feat.dgl")).unwrap(),
            );
            let begun = staged.iter().find(|path| path.ends_with("part1%2Fnode_feat.dgl")).unwrap();
            std::fs::write(begun, vec![0; begun.metadata().unwrap().len() as usize]).unwrap();
        }
        let outcome = sandbox.dispatch("--ranks 2").hooks(json!({"piece": 96})).succeeds();
        let reused = ["edge_features", "edge_owners", "edges", "node_features", "owners"];
        assert_eq!(outcome.stages("reused"), reused);
        assert_eq!(
            outcome.stage("write_node_features")["facts"]["pieces_reused"],
            if damaged { 0 } else { 4 }
        );
        assert_same(&sandbox.snapshot("out"), &expected);
    }
}

#[test]
fn a_schedulers_warning_stops_at_the_next_commit() {
    let (sandbox, expected) = shop();
    let at = operation(&sandbox, 96, &["Write", "part0%2Fnode_feat.dgl"], 1);
    let stopped = sandbox
        .dispatch("--ranks 1")
        .hooks(json!({"piece": 96, "fault": [at, {"signal": libc::SIGUSR1}]}))
        .outcome();
    assert_eq!((stopped.code, stopped.stages("failed").len()), (75, 0));
    let resumed = sandbox.dispatch("").hooks(json!({"piece": 96})).succeeds();
    assert_eq!(resumed.stage("write_node_features")["facts"]["pieces_reused"], 2);
    assert_same(&sandbox.snapshot("out"), &expected);
}

#[test]
fn a_run_holds_the_lock_until_a_signal_ends_it() {
    let (sandbox, expected) = shop();
    for (number, code) in [(libc::SIGINT, 130), (libc::SIGTERM, 143), (libc::SIGKILL, 137)] {
        sandbox.forget();
        let running = sandbox.dispatch("").hooks(json!({"fault": [60, {"slow": 1000}]})).start();
        wait_for("the run to stall", || running.stderr().contains("injected fault"));
        sandbox
            .dispatch("")
            .fails(5, &["the work directory", &format!("process {}", running.id())]);
        sandbox.dispatch("--work-dir other").fails(5, &["the output folder"]);
        sandbox.shuffle("clean --work-dir .shuffle/dispatch").fails(5, &["in use"]);
        assert!(sandbox.shuffle("status").succeeds().stdout.contains("a run is going on"));
        signal(running.id(), number);
        assert_eq!(running.finish().code, code);
        sandbox.dispatch("").succeeds();
        assert_same(&sandbox.snapshot("out"), &expected);
    }
}

#[test]
fn an_output_folder_that_cannot_be_written_is_refused_and_resumable() {
    let (sandbox, expected) = shop();
    sandbox.write("out", "a file");
    sandbox.dispatch("").fails(4, &["cannot write", "/out"]);
    sandbox.remove("out");
    std::fs::DirBuilder::new().mode(0o555).create(sandbox.path("out")).unwrap();
    let heeding_modes: &[&str] = match rustix::process::geteuid().is_root() {
        true => &["setpriv", "--bounding-set", "-dac_override"],
        false => &[],
    };
    sandbox.dispatch("").under(heeding_modes).fails(4, &["/out/.shuffle", "Permission denied"]);
    sandbox.remove("out");
    sandbox
        .dispatch("")
        .under(&["sh", "-c", "ulimit -f 8 && exec \"$@\" --log-level error >/dev/null", "sh"])
        .fails(4, &["File too large"]);
    sandbox.dispatch("").succeeds();
    assert_same(&sandbox.snapshot("out"), &expected);
}

#[test]
fn stale_files_go_and_other_peoples_stay() {
    let sandbox = Graph::shop(4).saved();
    sandbox.dispatch("").succeeds();
    sandbox.write("out/part3/notes.txt", "mine");
    Graph::shop(2).save(&sandbox, 0);
    sandbox.dispatch("--set format=graphbolt --set save_orig_eids=false").succeeds();
    let of_part = |part| {
        ["edge_feat.dgl", "fused_csc_sampling_graph.pt", "node_feat.dgl", "orig_nids.dgl"]
            .map(|name| format!("part{part}/{name}"))
    };
    let expected = [
        &["metadata.json".to_owned()][..],
        &of_part(0),
        &of_part(1),
        &["part3/notes.txt".to_owned()],
    ]
    .concat();
    assert_eq!(
        sandbox.snapshot("out").into_keys().collect::<Vec<_>>(),
        expected.iter().map(PathBuf::from).collect::<Vec<_>>()
    );
    assert!(!sandbox.exists("out/part2"));

    sandbox.write("out/part1/graph.dgl", "mine too");
    assert!(
        sandbox.dispatch("").fails(3, &["part1/graph.dgl is in the way"]).stages("ran").is_empty()
    );
    sandbox.dispatch("--set out=graph").fails(2, &["would write over", "metadata.json"]);
}

#[test]
fn an_unknown_format_version_is_named() {
    let (sandbox, _) = shop();
    sandbox.dispatch("").succeeds();
    let record = sandbox.result(".shuffle/dispatch", "halo") + "/manifest.json";
    sandbox.edit_json(&record, |manifest| manifest["version"] = json!(99));
    sandbox.dispatch("").fails(6, &[&format!("{record} has format version 99"), "reads version 1"]);
}
