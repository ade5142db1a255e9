//! What earlier runs left is synced and checked before it is relied on.

use std::os::unix::fs::PermissionsExt;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::resume::{flip_last_byte, shop};
use crate::support::power_cut::cut_power;
use crate::support::{Sandbox, assert_same, files_below};

fn manifest_of(sandbox: &Sandbox, stage: &str) -> String {
    sandbox.result(".shuffle/dispatch", stage) + "/manifest.json"
}

fn staged(sandbox: &Sandbox, name: &str) -> std::path::PathBuf {
    files_below(&sandbox.path("out/.shuffle"))
        .into_iter()
        .find(|path| path.ends_with(name))
        .unwrap()
}

/// Rewrites a manifest as format 1 had it.
fn downgrade(sandbox: &Sandbox, stage: &str) {
    let name = manifest_of(sandbox, stage);
    let mut body = sandbox.json(&name)["body"].take();
    body.as_object_mut().unwrap().remove("synced").unwrap();
    body["outputs"][0]["files"].as_object_mut().unwrap().remove("checksums").unwrap();
    for inputs in body["recipe"]["inputs"].as_object_mut().unwrap().values_mut() {
        inputs[0]["stage"] = json!("input");
    }
    let checksum = crc32fast::hash(body.to_string().as_bytes());
    sandbox.write(&name, json!({"version": 1, "checksum": checksum, "body": body}).to_string());
}

#[test]
fn a_plain_run_syncs_all_that_it_takes_over_from_one_that_did_not() {
    let (sandbox, expected) = shop();
    for until in ["halo", "write_graph", "write_node_features", "publish"] {
        for seed in 0..3 {
            sandbox.forget();
            sandbox.remove("trace");
            sandbox.traced(&sandbox.dispatch(&format!("--no-sync --until {until}")), json!({}));
            sandbox.traced(&sandbox.dispatch("--ranks 3"), json!({}));
            cut_power(&sandbox.path("trace"), &mut Rng::with_seed(seed));
            assert_same(&sandbox.snapshot("out"), &expected);
            // The ledger has lasted too, or these files would be in the way.
            sandbox.dispatch("--force publish").succeeds();
        }
    }
}

#[test]
fn a_plain_run_mends_what_a_power_cut_did_to_an_unsynced_output() {
    let (sandbox, expected) = shop();
    for until in ["write_graph", "halo"] {
        sandbox.forget();
        sandbox.dispatch(&format!("--until {until}")).succeeds();
        sandbox.dispatch("--no-sync").succeeds();
        flip_last_byte(&sandbox.path("out/part1/graph.dgl"));
        assert_eq!(sandbox.dispatch("").succeeds().stage("write_graph")["status"], "ran");
        assert_same(&sandbox.snapshot("out"), &expected);
    }
}

#[test]
fn a_flipped_bit_in_a_waiting_file_is_not_published() {
    let (sandbox, expected) = shop();
    let files = [
        ("write_graph", "part2%2Fgraph.dgl"),
        ("write_node_features", "part1%2Fnode_feat.dgl"),
        ("write_edge_ids", "part0%2Forig_eids.dgl"),
    ];
    for (stage, file) in files {
        for flipped in [false, true] {
            sandbox.forget();
            sandbox.dispatch(&format!("--until {stage}")).cramped().succeeds();
            if flipped {
                flip_last_byte(&staged(&sandbox, file));
            }
            let found = sandbox.dispatch("--ranks 3").cramped().succeeds().stage(stage);
            assert_eq!(found["status"], if flipped { "ran" } else { "reused" });
            assert_eq!(found["reason"].as_str().unwrap().contains("is damaged"), flipped);
            assert_same(&sandbox.snapshot("out"), &expected);
        }
    }
}

#[test]
fn the_recorded_checksums_are_those_of_the_files_in_every_format() {
    let (sandbox, _) = shop();
    for format in ["coo,csc,csr", "graphbolt", "numpy"] {
        sandbox.dispatch(&format!("--set format={format}")).cramped().mpi(2).succeeds();
        let manifest = sandbox.json(&manifest_of(&sandbox, "publish"));
        let recorded = &manifest["body"]["outputs"][0]["files"]["checksums"];
        for (name, bytes) in sandbox.snapshot("out") {
            assert_eq!(recorded[name.to_str().unwrap()], crc32fast::hash(&bytes), "{name:?}");
        }
    }
}

#[test]
fn waiting_files_of_format_1_are_reused_and_synced() {
    let (sandbox, expected) = shop();
    sandbox.dispatch("--until write_graph").succeeds();
    downgrade(&sandbox, "write_graph");
    let log = sandbox.traced(&sandbox.dispatch(""), json!({}));
    let touches =
        |kind| log.iter().any(|line| line.contains(kind) && line.contains("%2Fgraph.dgl"));
    assert!(touches("Sync") && !touches("Write"));
    assert_same(&sandbox.snapshot("out"), &expected);
}

#[test]
fn every_written_file_is_closed_with_a_check_and_a_failure_ends_the_run() {
    let (sandbox, expected) = shop();
    let run = sandbox.dispatch("--ranks 1");
    let mut open = std::collections::BTreeSet::new();
    for line in sandbox.traced(&run, json!({})) {
        let operation = &serde_json::from_str::<Value>(&line).unwrap()[1];
        open.extend(
            operation["Write"][0].as_str().or(operation["Create"].as_str()).map(String::from),
        );
        operation["Close"].as_str().map(|path| open.remove(path));
    }
    assert!(open.is_empty(), "{open:?}");

    sandbox.remove("trace");
    sandbox.forget();
    let at = sandbox.operation(&run, json!({}), &["Close", "part0%2Fnode_feat.dgl"], 1);
    let failing = run.clone().hooks(json!({"fault": [at, "error"]}));
    failing.fails(4, &["cannot write", "node_feat.dgl", "Input/output error"]);
    run.succeeds();
    assert_same(&sandbox.snapshot("out"), &expected);
}

#[test]
fn a_record_that_cannot_be_read_is_reported_as_that() {
    let (sandbox, expected) = shop();
    sandbox.dispatch("").succeeds();
    let heeding_modes: &[&str] = match rustix::process::geteuid().is_root() {
        true => &["setpriv", "--bounding-set", "-dac_override,-dac_read_search"],
        false => &[],
    };
    let ledger = "out/.shuffle/ledger-metadata.json";
    let run_record = ".shuffle/dispatch/shuffle-run.json";
    let resume = sandbox.shuffle("resume").under(heeding_modes);
    for record in [&manifest_of(&sandbox, "halo"), ledger, run_record] {
        let contents = sandbox.read(record);
        std::fs::set_permissions(sandbox.path(record), PermissionsExt::from_mode(0o200)).unwrap();
        resume.fails(4, &["cannot read", record, "Permission denied"]);
        sandbox.remove(record);
        std::fs::create_dir(sandbox.path(record)).unwrap();
        resume.fails(4, &["cannot read", record, "not a regular file"]);
        sandbox.remove(record);
        if [ledger, run_record].contains(&record) {
            sandbox.write(record, &contents[..contents.len() / 2]);
            resume.fails(4, &[&format!("{record} is damaged")]);
        }
        sandbox.write(record, contents);
    }
    resume.succeeds();
    assert_same(&sandbox.snapshot("out"), &expected);
}

#[test]
fn a_journal_that_cannot_be_read_is_reported_as_that() {
    let (sandbox, _) = shop();
    let features = sandbox.dispatch("--until write_node_features").hooks(json!({"piece": 96}));
    let tasks = sandbox.stages("stages.tasks = { op = 'map', range = [0, 2], command = ['true'] }");
    for (run, stage, name) in
        [(features, "write_node_features", "journal.jsonl"), (tasks, "tasks", "results.jsonl")]
    {
        run.succeeds();
        let of_stage = format!("shuffle-stages/{stage}.");
        for path in files_below(&sandbox.path("")) {
            let is_of_stage = path.to_string_lossy().contains(&of_stage);
            if path.ends_with(name) || is_of_stage && path.ends_with("manifest.json") {
                std::fs::remove_file(&path).unwrap();
            }
            if path.ends_with(name) {
                std::fs::create_dir(&path).unwrap();
            }
        }
        run.fails(4, &["cannot read", name, "not a regular file"]);
    }
}

#[test]
fn a_file_system_that_cannot_rename_is_told_from_a_bucket() {
    let (sandbox, _) = crate::resume::shop();
    let run = sandbox.dispatch("--ranks 1");
    let at = sandbox.operation(&run, json!({}), &["Rename"], 0);
    run.hooks(json!({"fault": [at, "unsupported"]})).fails(4, &["give its `s3://` address"]);
}
