//! `assign` goes on from where an earlier run ended, and its result does not show that.

use std::path::PathBuf;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::local_disks::{HERE, on_hosts};
use crate::partition::partition;
use crate::support::graph::{EdgeType, Graph, NodeType};
use crate::support::{Invocation, Outcome, Sandbox, Snapshot, assert_same, files_below, shipped};

const KILLED: i32 = 128 + libc::SIGKILL;
const STOPPED: i32 = 75;

/// Three or more levels of `mincut`, the finest of which has several committees.
const MULTILEVEL: &str = "--set parts=4 --set coarsest_nodes=100";

/// Communities and a few hubs among the first type of nodes, and a rare type with rare edges.
fn communities() -> Sandbox {
    const NODES: usize = 1600;
    let mut rng = Rng::with_seed(3);
    let pair = |edge: usize| match rng.u8(..10) {
        0 => [rng.usize(..NODES), rng.usize(..3)],
        _ => [(); 2].map(|()| edge % 16 + 16 * rng.usize(..NODES / 16)),
    };
    let nodes = |name: &str, count| NodeType {
        name: name.to_owned(),
        owners: vec![0; count],
        features: Vec::new(),
    };
    let edges = |name: &str, ends, pairs| EdgeType {
        name: name.to_owned(),
        ends,
        pairs,
        features: Vec::new(),
    };
    let common = edges("n:to:n", [0, 0], (0..4 * NODES).map(pair).collect());
    let rare = edges("m:marks:n", [1, 0], (0..5).map(|node| [node, 16 * (node + 1)]).collect());
    let nodes = vec![nodes("n", NODES), nodes("m", 5)];
    Graph { parts: 1, nodes, edges: vec![common, rare] }.saved()
}

/// The hooks that shape the result, and those in `more`.
fn hooks(mut more: Value) -> Value {
    more["committee"] = 16.into();
    more["hot_sweeps"] = 2.into();
    more
}

/// Hooks that commit at every chance, and kill the run at its disk operation `at`.
fn killed_at(at: impl Into<Value>, mut more: Value) -> Value {
    more["commit_interval"] = 0.into();
    more["fault"] = json!([at.into(), {"signal": libc::SIGKILL}]);
    hooks(more)
}

fn assign(sandbox: &Sandbox, arguments: &str) -> Invocation {
    partition(sandbox, arguments).args("--until assignment --log-level debug")
}

/// How many sweeps of clustering, refinement and repair a run has ended.
fn sweeps(outcome: &Outcome) -> usize {
    outcome.stderr.matches("a sweep of").count()
}

/// The output of a run that nothing disturbs, and that run. It leaves nothing behind.
fn undisturbed(sandbox: &Sandbox, run: &Invocation) -> (Snapshot, Outcome) {
    let outcome = run.clone().threads(2).hooks(hooks(json!({}))).succeeds();
    let expected = sandbox.snapshot("out");
    sandbox.forget();
    (expected, outcome)
}

/// The files below `folder` in which `assign` keeps its progress.
fn progress_files(sandbox: &Sandbox, folder: &str) -> Vec<PathBuf> {
    let mut files = files_below(&sandbox.path(folder));
    files.retain(|file| file.extension().is_some_and(|end| end == "pack" || end == "jsonl"));
    files.retain(|file| file.to_str().unwrap().contains("/owners"));
    files
}

/// Kills a run after about `operations` again and again, each time on other ranks and batches.
#[track_caller]
fn survives_many_kills(arguments: &str, operations: u64) -> Outcome {
    let sandbox = communities();
    let run = assign(&sandbox, arguments);
    let (expected, whole) = undisturbed(&sandbox, &run);
    let settings = [
        (2, json!({})),
        (1, json!({"batch": 8192})),
        (3, json!({"batch": 16384, "sharded": true})),
        (2, json!({"hosts": 2, "wide_ids": true})),
    ];
    let mut kills = 0;
    let mut all_sweeps = 0;
    for (ranks, more) in settings.into_iter().cycle() {
        let hooks = killed_at(operations + kills as u64, more);
        let outcome = run.clone().threads(ranks).hooks(hooks).outcome();
        all_sweeps += sweeps(&outcome);
        if outcome.code == 0 {
            break;
        }
        assert_eq!(outcome.code, KILLED, "{}", outcome.stderr);
        kills += 1;
        assert!(kills < 100, "the runs make no progress");
    }
    assert_same(&sandbox.snapshot("out"), &expected);
    assert!(kills >= 5, "only {kills} kills");
    // A kill can come between the end of a sweep and its commit.
    let needed = sweeps(&whole);
    assert!(
        all_sweeps <= needed + kills.min(needed / 2),
        "{all_sweeps} for {needed}, {kills} kills"
    );
    whole
}

#[test]
fn mincut_ends_with_the_same_bytes_however_often_it_is_killed() {
    for balance in ["", "--set balance=nodes"] {
        let whole = survives_many_kills(&format!("{MULTILEVEL} {balance}"), 250);
        assert!(whole.stage("owners")["facts"]["levels"].as_array().unwrap().len() >= 3);
        whole.says(&["a sweep of clustering", "a sweep of refinement"]);
    }
}

#[test]
fn a_long_repair_ends_with_the_same_bytes_however_often_it_is_killed() {
    // A hub has more edges than a partition's share, so the limits have to give way.
    let whole = survives_many_kills("--set parts=40 --set method=range", 120);
    assert!(sweeps(&whole) >= 20, "{}", whole.stderr);
}

#[test]
fn a_kill_while_the_lists_are_built_keeps_the_routed_edges_and_the_sorted_buckets() {
    let sandbox = communities();
    let run = assign(&sandbox, "--set parts=4 --set method=range --set balance=edges");
    let (expected, _) = undisturbed(&sandbox, &run);
    let run = run.threads(1);
    let eager = || hooks(json!({"batch": 16384, "commit_interval": 0}));
    let scratch_writes = || {
        let log = sandbox.traced(&run, eager());
        sandbox.remove("trace");
        let operations = log.iter().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let is_scratch = |path: &Value| path.as_str().is_some_and(|p| p.contains("/scratch/"));
        let writes = operations.filter(|line| is_scratch(&line[1]["Write"][0]));
        Vec::from_iter(writes.map(|line| (line[0].clone(), line[1]["Write"][2].as_u64().unwrap())))
    };
    let bytes = |writes: &[(Value, u64)]| writes.iter().map(|(_, bytes)| bytes).sum::<u64>();
    let whole = scratch_writes();
    for tenths in 1..10 {
        let reached = |at: &usize| bytes(&whole[..*at]) >= bytes(&whole) * tenths / 10;
        let at = (0..whole.len()).find(reached).unwrap();
        sandbox.forget();
        let killed = run.clone().hooks(killed_at(whole[at].0.clone(), eager())).outcome();
        assert_eq!(killed.code, KILLED);
        let written = bytes(&whole[..at]) + bytes(&scratch_writes());
        assert_same(&sandbox.snapshot("out"), &expected);
        assert!(written <= bytes(&whole) * 27 / 25, "{tenths}: {written} for {}", bytes(&whole));
    }
}

#[test]
fn damaged_progress_is_made_again() {
    let sandbox = communities();
    let run = assign(&sandbox, MULTILEVEL).threads(2);
    let (expected, _) = undisturbed(&sandbox, &assign(&sandbox, MULTILEVEL));
    let operations = sandbox.traced(&run, hooks(json!({"commit_interval": 0}))).len();
    for (at, one_in) in [(operations / 4, 1), (operations / 2, 3), (operations * 7 / 8, 2)] {
        sandbox.forget();
        assert_eq!(run.clone().hooks(killed_at(at, json!({}))).outcome().code, KILLED);
        let files = progress_files(&sandbox, ".shuffle");
        assert!(files.len() > 4, "{files:?}");
        for file in files.iter().step_by(one_in) {
            let mut bytes = std::fs::read(file).unwrap();
            let middle = bytes.len() / 2;
            for byte in bytes.iter_mut().skip(middle).take(2000) {
                *byte ^= 1;
            }
            std::fs::write(file, bytes).unwrap();
        }
        run.clone().hooks(hooks(json!({}))).succeeds();
        assert_same(&sandbox.snapshot("out"), &expected);
    }
}

#[test]
fn a_request_to_stop_ends_assign_at_its_next_commit_and_loses_no_sweep() {
    let sandbox = communities();
    let run = assign(&sandbox, MULTILEVEL);
    let (expected, whole) = undisturbed(&sandbox, &run);
    let run = run.threads(1);
    // No commit is due by the clock, so only the request makes one.
    let unhurried = || hooks(json!({"commit_interval": 1000}));
    let log = sandbox.traced(&run, unhurried());
    let is_of_assign = |line: &&String| line.contains("Write") && line.contains("/scratch/");
    let writes = Vec::from_iter(log.iter().filter(is_of_assign));
    let refinements = |run: &Outcome| run.stderr.matches("a sweep of refinement").count();
    // The last writes project the assignment to the two finest levels.
    for line in &writes[writes.len() - 2..] {
        sandbox.forget();
        let mut stopping = unhurried();
        let at = &serde_json::from_str::<Value>(line).unwrap()[0];
        stopping["fault"] = json!([at, {"signal": libc::SIGUSR1}]);
        let stopped = run.clone().hooks(stopping).outcome();
        assert_eq!(stopped.code, STOPPED, "{}", stopped.stderr);
        let resumed = run.clone().hooks(unhurried()).succeeds();
        assert_same(&sandbox.snapshot("out"), &expected);
        assert!(refinements(&stopped) > 0 && refinements(&resumed) > 0, "{}", stopped.stderr);
        assert_eq!(refinements(&stopped) + refinements(&resumed), refinements(&whole));
    }
}

#[test]
fn the_search_keeps_its_generations_when_it_is_stopped_or_killed() {
    let sandbox = communities();
    let run = assign(&sandbox, "--set parts=4");
    let (expected, whole) = undisturbed(&sandbox, &run);
    let generations = |run: &Outcome| run.stderr.matches("a generation of the search").count();
    assert_eq!(whole.stage("owners")["facts"]["levels"], json!([1605]));
    let eager = || hooks(json!({"commit_interval": 0}));
    let log = sandbox.traced(&run.clone().threads(1), eager());
    // Hardly any records but those of the generations are long.
    let operations = log.iter().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let length = |line: &Value| line[1]["Write"][2].as_u64();
    let is_log =
        |line: &Value| line[1]["Write"][0].as_str().is_some_and(|at| at.ends_with(".jsonl"));
    let long = Vec::from_iter(operations.filter(|line| is_log(line) && length(line) > Some(6000)));
    let midway = &long[long.len() / 2][0];
    for (signal, code, repeated) in [(libc::SIGUSR1, STOPPED, 0), (libc::SIGKILL, KILLED, 1)] {
        sandbox.forget();
        let mut hooks = eager();
        hooks["fault"] = json!([midway, {"signal": signal}]);
        let first = run.clone().threads(1).hooks(hooks).outcome();
        assert_eq!(first.code, code, "{}", first.stderr);
        assert!((2..generations(&whole)).contains(&generations(&first)), "{}", first.stderr);
        let second = run.clone().threads(3).hooks(eager()).succeeds();
        assert_same(&sandbox.snapshot("out"), &expected);
        assert_eq!(generations(&first) + generations(&second), generations(&whole) + repeated);
    }
}

#[test]
fn the_loss_of_a_host_repeats_no_clustering_and_no_refinement() {
    let sandbox = communities();
    let (expected, whole) = undisturbed(&sandbox, &assign(&sandbox, MULTILEVEL));
    let arguments = format!(
        "run {} --json --set graph={} --set out={HERE}/out --work-dir {HERE}/work --local-disks \
         {MULTILEVEL} --until assignment --log-level debug",
        shipped("partition.toml"),
        sandbox.path("graph/metadata.json").display()
    );
    for (at, lost) in [(800, "a"), (1600, "b"), (2400, "c")] {
        for host in ["a", "b", "c"] {
            sandbox.remove(host);
        }
        let failing = hooks(json!({"commit_interval": 0, "fault": [at, "error"]}));
        let failed = on_hosts(&sandbox, "a b c", &arguments).hooks(failing).outcome();
        assert!(failed.code != 0 && sweeps(&failed) >= 2, "{}", failed.stderr);
        sandbox.remove(lost);
        let resumed = on_hosts(&sandbox, "a b c", &arguments).hooks(hooks(json!({}))).succeeds();
        assert_same(&sandbox.snapshot("a/out"), &expected);
        assert!(sweeps(&failed) + sweeps(&resumed) <= sweeps(&whole) + 1, "{}", resumed.stderr);
    }
}
