//! What `--json` and the report say of each rank's work.

use serde_json::Value;

use crate::support::{Invocation, Sandbox};

fn numbers(list: &Value) -> Vec<f64> {
    list.as_array().unwrap().iter().map(|number| number.as_f64().unwrap()).collect()
}

fn demo(sandbox: &Sandbox) -> Invocation {
    sandbox
        .run("demo.toml", "--set nodes=2000 --set edges=10000 --set method=random --set out=out")
        .hooks(serde_json::json!({"commit_interval": 1e6}))
}

#[test]
fn every_stage_counts_its_work_by_rank_and_the_transports_agree_on_traffic() {
    let sandbox = Sandbox::new();
    let mut messages = Vec::new();
    for run in [demo(&sandbox).threads(3), demo(&sandbox).mpi(3)] {
        sandbox.forget();
        let summary = run.succeeds().summary();
        let stages = summary["stages"].as_array().unwrap();
        let mut outside_stages = numbers(&summary["busy_seconds"]);
        for stage in stages {
            let busy = numbers(&stage["busy_seconds"]);
            assert!(busy.len() == 3 && busy.iter().all(|seconds| *seconds > 0.0), "{stage}");
            outside_stages.iter_mut().zip(busy).for_each(|(rest, busy)| *rest -= busy);
            let written = numbers(&stage["bytes_written_by_rank"]);
            assert_eq!(written.len(), 3);
            assert_eq!(Some(written.iter().sum()), stage["bytes_written"].as_f64());
            assert!(stage["bytes_sent"].as_u64() > stage["messages_sent"].as_u64(), "{stage}");
        }
        assert!(outside_stages.iter().all(|seconds| *seconds > 0.0), "{outside_stages:?}");
        messages.push(Vec::from_iter(stages.iter().map(|stage| stage["messages_sent"].clone())));
    }
    assert_eq!(messages[0], messages[1]);

    sandbox.shuffle("report").succeeds();
    let page = sandbox.text("report.html");
    assert!(page.contains("Busy seconds by rank") && page.contains("owners, rank 2: 0."));
}

#[test]
fn one_rank_sends_nothing_and_files_are_counted_as_they_lie() {
    let sandbox = Sandbox::new();
    let run = sandbox.stages("[stages.made]\nop = 'generate'\nnodes = 100\nedges = 1000");
    let stage = run.threads(1).succeeds().stage("made");
    assert!(stage["messages_sent"] == 0 && stage["bytes_sent"] == 0, "{stage}");
    let files = sandbox.stored_files(".shuffle/plan", "made", "");
    assert!(files.len() > 1);
    assert_eq!(stage["files_created"], files.len() - 1, "all but the manifest: {files:?}");
}
