//! `dispatch` and `init`.

use crate::resume::shop;
use crate::support::{Sandbox, assert_same, files_below, shipped};

pub const FLAGS: &str = "dispatch --in-dir graph --partitions-dir assignment --out-dir out --save-orig-nids --save-orig-eids --json";

#[test]
fn dgls_flags_give_the_plans_output_without_ssh_and_resume() {
    let (sandbox, expected) = shop();
    sandbox.write("hosts", "\u{feff}127.0.0.1\r\n\r\n# second\r\n127.0.0.2 30050\r\nlocalhost");
    let rest = "--ip-config hosts --ssh-port 2222 --master-port 1 --python-path /none --process-group-timeout 60 --log-level WARNING --metadata-filename metadata.json";
    assert_eq!(sandbox.shuffle(FLAGS).args(rest).env("PATH", "/none").succeeds().stderr, "");
    assert_same(&sandbox.snapshot("out"), &expected);
    assert!(sandbox.exists(".out.shuffle") && sandbox.notes_only_the_latest_run());

    let idle = sandbox.shuffle(FLAGS).args("--ip-config None").succeeds();
    assert!(idle.stages("ran").is_empty());

    let joined = sandbox
        .shuffle(FLAGS)
        .args("--ip-config hosts --use-graphbolt --store-eids")
        .mpi(2)
        .succeeds();
    assert_eq!(
        (
            joined.summary()["ranks"].as_u64(),
            joined.stage("write_node_features")["status"].as_str()
        ),
        (Some(2), Some("reused"))
    );
    assert!(
        sandbox.exists("out/part0/fused_csc_sampling_graph.pt")
            && !sandbox.exists("out/part0/graph.dgl")
    );
    sandbox.shuffle("resume --work-dir .out.shuffle").succeeds().says(&["nothing to resume"]);
}

#[test]
fn the_exit_status_is_the_jobs_and_hosts_stay_text() {
    let (sandbox, _) = shop();
    sandbox.write("hosts", "127.0.0.1\n-oProxyCommand=x\n");
    sandbox.shuffle(FLAGS).args("--ip-config hosts").fails(3, &["hosts, line 2"]);
    sandbox.remove("graph/buys-0.csv");
    sandbox.shuffle(FLAGS).fails(3, &["buys-0.csv"]);
}

#[test]
fn init_writes_every_shipped_plan_and_replaces_nothing_unasked() {
    let sandbox = Sandbox::new();
    for path in files_below(shipped("").as_ref())
        .iter()
        .filter(|path| path.extension().is_some_and(|ending| ending != "csv"))
    {
        let template = path.file_stem().unwrap().to_str().unwrap();
        let name = path.file_name().unwrap().to_str().unwrap();
        if template == "database" {
            // With a folder, it would propose a plan for the tables in that.
            sandbox.shuffle("init database").succeeds();
            assert_eq!(sandbox.read(name), std::fs::read(path).unwrap());
            continue;
        }
        sandbox.shuffle(&format!("init {template} new")).succeeds();
        assert_eq!(sandbox.read(&format!("new/{name}")), std::fs::read(path).unwrap());
        sandbox.shuffle(&format!("validate new/{name}")).succeeds();
    }
    sandbox.shuffle("run new/sweep.json").succeeds();
    assert!(sandbox.text("new/results.csv").contains("trained with rate 1e-3 and seed 2"));
    sandbox.write("new/sum.toml", "edited");
    sandbox.shuffle("init sum new").fails(2, &["--force"]);
    assert_eq!(sandbox.text("new/sum.toml"), "edited");
}
