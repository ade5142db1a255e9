//! The ranks do not wait for a stage's manifest, and delete nothing that a run needs until it is in place.

use serde_json::json;

use crate::support::files::npy;
use crate::support::graph::Graph;
use crate::support::{Invocation, Sandbox, files_below};

/// `first` writes about 8 bytes a row, which only `second` reads.
fn chain(sandbox: &Sandbox, rows: u64) -> Invocation {
    let values = Vec::from_iter(0..rows as i64);
    sandbox.write("x.npy", npy("<i8", &[values.len()], &values));
    sandbox.stages(
        "[stages]
        rows = { op = 'read', path = 'x.npy' }
        first = { op = 'sort', inputs.rows = 'rows', key = 'values' }
        second = { op = 'sort', inputs.rows = 'first', key = 'values' }
        third = { op = 'sort', inputs.rows = 'second', key = 'values' }",
    )
}

fn position(log: &[String], words: &[&str]) -> usize {
    log.iter().position(|line| words.iter().all(|word| line.contains(word))).unwrap()
}

#[test]
fn small_leftovers_outlast_the_next_stage_and_large_ones_go_before_it() {
    for (rows, are_large) in [(1000, false), (4_400_000, true)] {
        let sandbox = Sandbox::new();
        let run = chain(&sandbox, rows).threads(1).args("--no-sync");
        let log = sandbox.traced(&run, json!({"late_clerk": true}));
        let committed = position(&log, &["Rename", "/second.", "manifest.json"]);
        let removed = position(&log, &["Remove", "/first.", "/rows/", ".pack"]);
        let next_begun = position(&log, &["CreateFolder", "/third."]);
        assert!(committed < removed);
        assert_eq!([committed < next_begun, removed < next_begun], [are_large; 2]);
    }
}

#[test]
fn the_run_after_a_kill_deletes_the_leftovers_of_finished_stages() {
    let sandbox = Graph::shop(2).saved();
    let run = sandbox.dispatch("--no-sync").threads(1);
    let hooks = json!({"commit_interval": 0.0});
    let at = sandbox.operation(&run, hooks.clone(), &["CreateFolder", "/halo."], 0);
    run.clone().hooks(hooks.clone()).succeeds();
    let undisturbed = files_below(&sandbox.path(".shuffle"));
    sandbox.forget();

    let killing = json!({"commit_interval": 0.0, "fault": [at, {"signal": 9}]});
    assert_eq!(run.clone().hooks(killing).outcome().code, 137);
    run.hooks(hooks).succeeds();
    assert_eq!(files_below(&sandbox.path(".shuffle")), undisturbed);
}
