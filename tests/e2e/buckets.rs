//! Input, work directory and output in S3: the same bytes as on a disk, whatever goes wrong.

mod access;
mod requests;

use std::sync::Arc;

use arrow_array::{Int64Array, StringArray};
use serde_json::json;

use crate::resume::shop;
use crate::support::files::{gzip, npy, parquet_with};
use crate::support::proxy::{FAILURES, Fate, Proxy};
use crate::support::s3::S3;
use crate::support::{Invocation, Sandbox, Snapshot, assert_same, signal, wait_for};

pub const PLACES: &str = "--set graph=s3://data/graph/metadata.json \
    --set assignment=s3://data/assignment --set out=s3://data/out";

pub fn dispatch(sandbox: &Sandbox, port: u16) -> Invocation {
    sandbox.run("dispatch.toml", PLACES).args("--work-dir s3://data/work").s3(port)
}

/// The shop in a bucket, and its output on a disk.
pub fn shop_in_bucket() -> (Sandbox, S3, Snapshot) {
    let (sandbox, expected) = shop();
    let s3 = S3::start();
    s3.upload(&sandbox, &["graph", "assignment"]);
    (sandbox, s3, expected)
}

/// A graph whose feature files have several parts each.
fn large_graph_in_bucket() -> (Sandbox, S3, Snapshot) {
    const NODES: usize = 6000;
    let sandbox = Sandbox::new();
    let mut rng = fastrand::Rng::with_seed(1);
    for chunk in 0..2 {
        let mut rows = vec![0u8; NODES / 2 * 4096];
        rng.fill(&mut rows);
        sandbox.write(&format!("graph/feat-{chunk}.npy"), npy("|u1", &[NODES / 2, 4096], &rows));
    }
    let ends = Vec::from_iter((0..2 * NODES).map(|_| rng.i64(0..NODES as i64)));
    sandbox.write("graph/edges.npy", npy("<i8", &[NODES, 2], &ends));
    let files = |names: &[&str]| json!({"format": {"name": "numpy"}, "data": names});
    let metadata = json!({
        "graph_name": "large",
        "node_type": ["n"], "num_nodes_per_type": [NODES],
        "edge_type": ["n:e:n"], "num_edges_per_type": [NODES],
        "edges": {"n:e:n": files(&["edges.npy"])},
        "node_data": {"n": {"feat": files(&["feat-0.npy", "feat-1.npy"])}},
    });
    sandbox.write("graph/metadata.json", metadata.to_string());
    let parts = String::from_iter((0..NODES).map(|_| format!("{}\n", rng.u8(..2))));
    sandbox.write("assignment/n.txt", parts);
    sandbox.write("assignment/partition_meta.json", r#"{"version": "1.0.0", "num_parts": 2}"#);
    sandbox.dispatch("").succeeds();
    let expected = sandbox.snapshot("out");
    let s3 = S3::start();
    sandbox.forget();
    s3.upload(&sandbox, &["graph", "assignment"]);
    (sandbox, s3, expected)
}

/// Without the private files of outputs in subfolders.
fn public(mut files: Snapshot) -> Snapshot {
    files.retain(|name, _| name.iter().all(|part| part != ".shuffle"));
    files
}

/// Kills a run once it makes the `nth` request, from 1, whose first line has all the words.
pub fn kill_at(
    s3: &S3,
    run: impl Fn(u16) -> Invocation,
    words: &'static [&'static str],
    nth: usize,
) {
    let mut seen = 0;
    let proxy = Proxy::start(s3.port, move |line| {
        seen += usize::from(words.iter().all(|word| line.contains(word)));
        if seen >= nth { Fate::Dropped } else { Fate::Served }
    });
    let running = run(proxy.port).start();
    wait_for("the request", || proxy.count(words) >= nth || running.stderr().contains("error"));
    signal(running.id(), libc::SIGKILL);
    let outcome = running.finish();
    assert_eq!(outcome.code, 137, "{}", outcome.stderr);
}

#[test]
fn any_ranks_give_the_bytes_of_a_local_run_and_leave_nothing_on_disk() {
    let (sandbox, s3, expected) = shop_in_bucket();
    let before = sandbox.snapshot("");
    let run = dispatch(&sandbox, s3.port);
    for run in [run.clone().threads(1), run.clone().mpi(3).cramped(), run.clone().mpi(5)] {
        ["out", "work"].iter().for_each(|prefix| s3.remove(prefix));
        run.succeeds();
        assert_same(&s3.snapshot("out"), &expected);
    }
    assert!(sandbox.snapshot("") == before && sandbox.notes_only_the_latest_run());
    assert_eq!(s3.open_uploads(), 0);

    // The same bytes under a new time are no change.
    s3.upload(&sandbox, &["graph"]);
    assert!(run.succeeds().stages("ran").is_empty());
    s3.put("out/part1/graph.dgl", "spoilt");
    assert!(run.succeeds().stages("reused").contains(&"write_node_features".to_owned()));
    assert_same(&s3.snapshot("out"), &expected);
}

#[test]
fn verify_status_report_and_clean_work_in_a_bucket() {
    let (sandbox, s3, expected) = shop_in_bucket();
    let shuffle = |words: &str| sandbox.shuffle(words).s3(s3.port);
    let folders = "--in-dir s3://data/graph --partitions-dir s3://data/assignment/";
    let flags = "--out-dir s3://data/out --save-orig-nids --save-orig-eids";
    shuffle("dispatch").args(folders).args(flags).succeeds();
    let verify = sandbox.run("verify.toml", PLACES).s3(s3.port);
    verify.succeeds();

    let work = "--work-dir s3://data/.out.shuffle";
    let status = shuffle("status").args(work).succeeds().stdout;
    assert!(status.contains("the last run finished") && !status.contains("pending"), "{status}");
    shuffle("resume").args(work).succeeds().says(&["nothing to resume"]);
    shuffle("report -o s3://data/pages/report.html").args(work).succeeds();
    assert!(String::from_utf8_lossy(&s3.snapshot("pages").pop_first().unwrap().1).contains("halo"));
    shuffle("clean --all").args(work).succeeds();
    assert!(s3.all_below(".out.shuffle").is_empty());
    assert_same(&s3.snapshot("out"), &expected);

    let mut features = expected[std::path::Path::new("part2/node_feat.dgl")].clone();
    *features.last_mut().unwrap() ^= 1;
    s3.put("out/part2/node_feat.dgl", features);
    verify.fails(9, &["s3://data/out/part2/node_feat.dgl"]);
}

#[test]
fn a_run_that_is_killed_anywhere_resumes_on_other_ranks_and_its_marker_comes_last() {
    let (sandbox, s3, expected) = shop_in_bucket();
    let run = |port| dispatch(&sandbox, port).hooks(json!({"lease": 3, "piece": 300}));
    let moments: [(&[&str], usize); 6] = [
        (&["PUT", "manifest.json"], 3),
        (&["PUT", "/journal-0"], 2),
        (&["PUT", "routed_edges", "index"], 2),
        (&["PUT", "graph.dgl?partNumber"], 2),
        (&["GET", "?uploads"], 4),
        (&["PUT /data/out/metadata.json"], 1),
    ];
    for ((words, nth), ranks) in moments.into_iter().zip([1, 3, 5, 3, 1, 5]) {
        kill_at(&s3, |port| run(port).threads(ranks), words, nth);
        let published = s3.snapshot("out");
        assert!(published.iter().all(|(name, bytes)| expected[name] == *bytes));
        assert!(!published.contains_key(std::path::Path::new("metadata.json")));
    }
    assert_eq!(run(s3.port).mpi(3).succeeds().stages("ran"), ["publish"]);
    assert_same(&s3.snapshot("out"), &expected);
    assert_eq!(s3.open_uploads(), 0);
}

#[test]
fn one_failed_request_in_ten_changes_nothing() {
    let (sandbox, s3, expected) = shop_in_bucket();
    for ranks in [1, 3, 5] {
        let mut rng = fastrand::Rng::with_seed(ranks as u64);
        let fate = move |_: &str| *FAILURES.get(rng.usize(..50)).unwrap_or(&Fate::Served);
        let proxy = Proxy::start(s3.port, fate);
        ["out", "work"].iter().for_each(|prefix| s3.remove(prefix));
        dispatch(&sandbox, proxy.port).hooks(json!({"lease": 5})).mpi(ranks).succeeds();
        assert_eq!(s3.open_uploads(), 0);
        assert_same(&s3.snapshot("out"), &expected);
        assert!(FAILURES.iter().all(|failure| proxy.log().iter().any(|(_, fate)| fate == failure)));
    }
}

#[test]
fn files_of_several_parts_come_out_whole_in_any_budget_and_go_on_after_a_kill() {
    let (sandbox, s3, expected) = large_graph_in_bucket();
    let proxy = Proxy::start(s3.port, |_| Fate::Served);
    dispatch(&sandbox, proxy.port).mpi(3).succeeds();
    assert_same(&s3.snapshot("out"), &expected);
    assert_eq!(proxy.count(&["PUT", "node_feat.dgl?partNumber"]), 6);
    assert_eq!(proxy.count(&["aside-"]), 0);

    ["out", "work"].iter().for_each(|prefix| s3.remove(prefix));
    let hooks = json!({"lease": 3, "piece": 7 << 20});
    let run = |port| dispatch(&sandbox, port).args("--memory 8MiB").hooks(hooks.clone());
    kill_at(&s3, |port| run(port).threads(2), &["PUT", "/journal-0"], 3);
    let resumed = run(s3.port).mpi(5).succeeds();
    assert_eq!(resumed.stage("write_node_features")["facts"]["pieces_reused"], 2);
    assert_same(&s3.snapshot("out"), &expected);
}

#[test]
fn write_keeps_the_uploads_that_were_whole() {
    let sandbox = Sandbox::new();
    let s3 = S3::start();
    let keys = String::from_iter((0..60).map(|row| format!("{}\n", row * 7 % 60)));
    sandbox.write("in.csv", format!("key\n{keys}"));
    let plan = |out: &str| {
        sandbox.stages(&format!(
            r#"stages.rows = {{ op = "read", path = "in.csv" }}
            stages.sorted = {{ op = "sort", inputs.rows = "rows", key = "key" }}
            stages.save = {{ op = "write", inputs.rows = "sorted", out = "{out}", rows_per_file = 10 }}"#
        ))
    };
    plan("out").succeeds();
    let run = plan("s3://data/out").hooks(json!({"lease": 3, "commit_interval": 0}));
    kill_at(&s3, |port| run.clone().threads(1).s3(port), &["PUT", "part-000004"], 1);
    let resumed = run.threads(3).s3(s3.port).succeeds();
    assert_eq!(resumed.stage("save")["facts"]["files_reused"], 4);
    assert_same(&s3.snapshot("out"), &sandbox.snapshot("out"));
    assert_eq!(s3.open_uploads(), 0);
}

#[test]
fn bytes_that_were_set_aside_are_not_reused_once_they_have_changed() {
    let (sandbox, s3, expected) = shop_in_bucket();
    let run = |port| dispatch(&sandbox, port).hooks(json!({"lease": 3, "piece": 300}));
    kill_at(&s3, run, &["PUT", "/journal-0"], 2);
    let mut set_aside = s3.all_below("out");
    set_aside.retain(|name, _| name.to_string_lossy().contains("aside-"));
    assert!(!set_aside.is_empty());
    for (name, bytes) in set_aside {
        s3.put(&format!("out/{}", name.display()), Vec::from_iter(bytes.iter().map(|byte| !byte)));
    }
    run(s3.port).succeeds().says(&["starting over"]);
    assert_same(&s3.snapshot("out"), &expected);
}

#[test]
fn objects_that_mark_folders_are_neither_files_nor_in_the_way() {
    let (sandbox, s3, expected) = shop_in_bucket();
    let run = |port| dispatch(&sandbox, port).hooks(json!({"lease": 3, "piece": 300}));
    kill_at(&s3, run, &["PUT", "/journal-0"], 2);
    let mut folders = std::collections::BTreeSet::new();
    for root in ["out", "work"] {
        for name in s3.all_below(root).into_keys() {
            let folder = format!("{root}/{}", name.parent().unwrap().display());
            folders.insert(folder.trim_end_matches('/').to_owned());
        }
    }
    for folder in &folders {
        s3.mark_folder(folder);
    }
    let staging = folders.iter().find(|folder| folder.contains("write_node_features.")).unwrap();
    s3.mark_folder(&format!("{staging}/empty"));
    run(s3.port).succeeds();
    for (name, bytes) in &expected {
        assert!(s3.get(&format!("out/{}", name.display())) == *bytes);
    }
    assert!(s3.keys_below(staging).is_empty());

    for name in ["day=1/a.csv", "deep/day=2/b.csv"] {
        sandbox.write(&format!("rows/{name}"), format!("key\n{}\n", name.len()));
    }
    s3.upload(&sandbox, &["rows"]);
    for folder in ["rows", "rows/deep", "rows/empty"] {
        s3.mark_folder(folder);
    }
    for input in ["rows/**/*", "s3://data/rows/**/*"] {
        let sort = sandbox.run("sort.toml", &format!("--set input={input} --set out=sorted.csv"));
        sort.s3(s3.port).succeeds();
        assert_eq!(sandbox.text("sorted.csv"), "key,day\n11,1\n16,2\n");
    }
}

#[test]
fn tables_come_from_folders_and_patterns_of_many_pages_in_every_format() {
    let sandbox = Sandbox::new();
    let s3 = S3::start();
    for file in 0..1005 {
        let name = format!("many/day={}/part {file}+%.csv", file / 1002);
        sandbox.write(&name, format!("key\n{}\n", file * 7 % 1005));
    }
    let mut rng = fastrand::Rng::with_seed(1);
    let keys = Vec::from_iter((0..60_000).map(|_| rng.i64(..)));
    let words = Vec::from_iter(keys.iter().map(|key| format!("w{key:x}").repeat(6)));
    let text = String::from_iter(keys.iter().zip(&words).map(|(k, w)| format!("{k},{w}\n")));
    let text = format!("key,word\n{text}");
    let columns: Vec<(_, arrow_array::ArrayRef)> = vec![
        ("key", Arc::new(Int64Array::from(keys))),
        ("word", Arc::new(StringArray::from(words))),
    ];
    let plain = parquet::basic::Compression::UNCOMPRESSED;
    sandbox.write("big/a/rows.parquet", parquet_with(columns, 50_000, plain, None));
    sandbox.write("big/b/rows.csv.gz", gzip(&text));
    sandbox.write("big/c/rows.csv", text);
    s3.upload(&sandbox, &["many", "big"]);
    for (input, out) in [
        ("many", "sorted/a.csv"),
        ("big/*/*.parquet", "sorted/folder"),
        ("big/b/", "sorted/b.parquet"),
        ("big/**/*.csv", "sorted/c.csv"),
    ] {
        let sort = |root: &str| {
            let places = format!("--set input={root}{input} --set out={root}{out}");
            sandbox.run("sort.toml", &places).threads(3).s3(s3.port).succeeds()
        };
        sort("");
        sort("s3://data/");
    }
    assert_same(&public(s3.snapshot("sorted")), &public(sandbox.snapshot("sorted")));
    assert_eq!(s3.open_uploads(), 0);
}

#[test]
fn a_plan_in_a_bucket_finds_its_files_there_and_its_tasks_run_once() {
    let sandbox = Sandbox::new();
    let s3 = S3::start();
    s3.put(
        "job/task.sh",
        "#!/bin/sh\n[ $1 != 2 ] || [ -e ready ] || exit 1\necho $1 | tee -a ran\n",
    );
    let plan = r#"version = 1
        [stages.tasks]
        op = "map"
        range = [0, 3]
        command = ["{task}", "{value}"]
        files = { task = "task.sh" }
        [stages.save]
        op = "write"
        inputs = { rows = "tasks" }
        columns = "output"
        out = "../results/rows.csv""#;
    s3.put("job/plan.toml", plan);
    let run = sandbox.shuffle("run s3://data/job/plan.toml --work-dir s3://data/work --ranks 1");
    run.clone().s3(s3.port).fails(8, &["row 2"]);
    sandbox.write("ready", "");
    run.s3(s3.port).succeeds();
    assert_eq!(sandbox.text("ran"), "0\n1\n2\n");
    assert_eq!(s3.snapshot("results").pop_first().unwrap().1, b"output\n0\n1\n2\n");
}

#[test]
fn a_computed_assignment_is_the_same_with_its_scratch_in_a_bucket() {
    let (sandbox, s3, _) = shop_in_bucket();
    let partition = |root: &str| {
        let places = format!("--set graph={root}graph/metadata.json --set out={root}out");
        let run = sandbox.run("partition.toml", &places).args(&format!("--work-dir {root}work"));
        run.args("--set parts=3 --set format=csc").threads(3).s3(s3.port).succeeds()
    };
    partition("");
    partition("s3://data/");
    assert_same(&public(s3.snapshot("out")), &public(sandbox.snapshot("out")));
}
