//! What is refused in S3, and in which words.

use std::sync::Arc;
use std::sync::mpsc::{TryRecvError, channel};

use serde_json::json;

use crate::buckets::{PLACES, dispatch, kill_at, shop_in_bucket};
use crate::support::proxy::{Fate, Proxy};
use crate::support::s3::{KEY_ID, S3, SECRET, free_port};
use crate::support::{Sandbox, assert_same, wait_for};

#[test]
fn other_schemes_are_refused_by_name_and_make_no_folder() {
    let sandbox = Sandbox::new();
    sandbox.write("rows.csv", "key\n1\n");
    let sort = |words: &str| sandbox.run("sort.toml", "--set input=rows.csv").args(words);
    sort("--set out=gs://b/x").fails(2, &["`gs://` is not supported"]);
    sort("--set out=x --work-dir hdfs://b/x").fails(2, &["`hdfs://` is not supported"]);
    sort("--set out=s3a://b/x").fails(2, &["write `s3://`"]);
    sandbox.shuffle("run ftp://b/plan.toml").fails(2, &["`ftp://` is not supported"]);
    assert_eq!(std::fs::read_dir(sandbox.path("")).unwrap().count(), 1);
}

#[test]
fn the_folder_of_a_spark_stream_is_refused_however_its_files_are_named() {
    let sandbox = Sandbox::new();
    sandbox.write("rows/day=1/part-0.csv", "key\n1\n");
    sandbox.write("rows/_spark_metadata/0", "v1");
    for input in ["rows", "rows/*/*.csv", "rows/day=1", "r*/*/*.csv"] {
        let sort = sandbox.run("sort.toml", &format!("--set input={input} --set out=sorted.csv"));
        sort.fails(3, &["`_spark_metadata`", "a Spark stream"]);
    }
}

#[test]
fn clean_finds_an_upload_that_began_after_its_file_was_published() {
    let sandbox = Sandbox::new();
    sandbox.write("rows.csv", "key\n1\n");
    let s3 = S3::start();
    let mut is_first = true;
    // Under so long a lease, the request is still good after the run.
    let proxy = Proxy::start(s3.port, move |line| {
        let begins = line.starts_with("POST") && line.contains("uploads");
        if begins && std::mem::take(&mut is_first) { Fate::Late } else { Fate::Served }
    });
    let sort = sandbox.run("sort.toml", "--set input=rows.csv --set out=s3://data/out");
    sort.args("--work-dir work").hooks(json!({"lease": 600})).s3(proxy.port).succeeds();
    proxy.deliver_late();
    assert_eq!(s3.open_uploads(), 1);
    sandbox.shuffle("clean --work-dir work").hooks(json!({"lease": 3})).s3(s3.port).succeeds();
    assert_eq!(s3.open_uploads(), 0);
}

#[test]
fn each_fault_of_setup_is_named() {
    let (sandbox, s3, _) = shop_in_bucket();
    let run = dispatch(&sandbox, s3.port);
    let with = |name: &str, value: &str| run.clone().env(name, value);
    with("AWS_SECRET_ACCESS_KEY", "wrong").fails(4, &["AWS_SECRET_ACCESS_KEY is wrong"]);
    with("AWS_ACCESS_KEY_ID", "wrong").fails(4, &["does not know AWS_ACCESS_KEY_ID"]);
    with("AWS_ENDPOINT_URL", "127.0.0.1").fails(4, &["AWS_ENDPOINT_URL is not of the form"]);
    let closed = free_port();
    let impatient = dispatch(&sandbox, closed).hooks(json!({"outage": 0.2}));
    impatient.fails(69, &[&format!("127.0.0.1:{closed} does not answer")]);
    run.clone().args("--set assignment=s3://other/a").fails(3, &["there is no bucket `other`"]);
    run.clone().args("--set out=s3://other/out").fails(4, &["there is no bucket `other`"]);

    s3.put("out/part0/graph.dgl", "a user's own");
    run.fails(3, &["s3://data/out/part0/graph.dgl is in the way"]);
    s3.put("rows/a.csv", "key\n1\n");
    let sort = sandbox.run("sort.toml", "--set input=s3://data/rows").s3(s3.port);
    sort.clone().args("--set out=s3://data/rows/sorted").fails(2, &["would become input"]);
    s3.put("rows/_spark_metadata/0", "v1");
    sort.clone().args("--set out=sorted").fails(3, &["`_spark_metadata`", "a Spark stream"]);
    s3.put("rows/_delta_log/0.json", "{}");
    sort.args("--set out=sorted").fails(3, &["a Delta table"]);
    s3.remove("graph/buys-0.csv");
    run.fails(3, &["s3://data/graph/buys-0.csv: there is no such object"]);
}

#[test]
fn secrets_reach_no_log_manifest_or_report() {
    let (sandbox, s3, _) = shop_in_bucket();
    let token = "hush-hush-token";
    let quoting = Proxy::start(s3.port, |_| Fate::Refused(403, "AccessDenied"));
    let refused = dispatch(&sandbox, quoting.port).env("AWS_SESSION_TOKEN", token);
    let refused = refused.args("--log-level debug").fails(4, &["no permission"]);
    let denying = Proxy::start(s3.port, |line| match line.contains("uploads") {
        true => Fate::Refused(403, "AccessDenied"),
        false => Fate::Served,
    });
    let failed =
        dispatch(&sandbox, denying.port).args("--log-level debug").fails(4, &["no permission"]);
    sandbox.shuffle("report --work-dir s3://data/work").s3(s3.port).succeeds();
    let stored = s3.all_below("work").into_values().chain([sandbox.read("report.html")]);
    let stored = stored.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    for text in stored.chain([refused.stdout, refused.stderr, failed.stdout, failed.stderr]) {
        assert!([KEY_ID, SECRET, token, "Signature="].iter().all(|s| !text.contains(s)), "{text}");
    }
}

#[test]
fn an_object_that_changes_during_a_run_is_noticed() {
    let (sandbox, s3, expected) = shop_in_bucket();
    let s3 = Arc::new(s3);
    let mut swapped = Some(sandbox.read("graph/feat-0.npy"));
    *swapped.as_mut().unwrap().last_mut().unwrap() ^= 1;
    let swapper = s3.clone();
    let proxy = Proxy::start(s3.port, move |line| {
        if let Some(bytes) = swapped.take_if(|_| line.contains("PUT") && line.contains("manifest"))
        {
            swapper.put("graph/feat-0.npy", bytes);
        }
        Fate::Served
    });
    dispatch(&sandbox, proxy.port).threads(3).fails(3, &["feat-0.npy", "changed during the run"]);
    s3.upload(&sandbox, &["graph"]);
    dispatch(&sandbox, s3.port).succeeds();
    assert_same(&s3.snapshot("out"), &expected);
}

#[test]
fn a_second_run_is_refused_while_the_first_lives() {
    let (sandbox, s3, expected) = shop_in_bucket();
    let (holding, released) = channel::<()>();
    let proxy = Proxy::start(s3.port, move |line| {
        let is_held =
            line.contains("partNumber") && released.try_recv() == Err(TryRecvError::Empty);
        if is_held { Fate::Held } else { Fate::Served }
    });
    let lease = json!({"lease": 10});
    let first = dispatch(&sandbox, proxy.port).hooks(lease.clone()).start();
    wait_for("the first run to write", || proxy.count(&["partNumber"]) > 0);
    let holder = format!("process {}", first.id());
    dispatch(&sandbox, s3.port).hooks(lease.clone()).fails(5, &["the work directory", &holder]);
    let elsewhere = sandbox.run("dispatch.toml", PLACES).s3(s3.port).hooks(lease);
    elsewhere.fails(5, &["the output folder", &holder]);
    let status = sandbox.shuffle("status --work-dir s3://data/work").s3(s3.port).succeeds();
    assert!(status.stdout.contains("a run is going on"));
    drop(holding);
    assert_eq!(first.finish().code, 0);
    assert_same(&s3.snapshot("out"), &expected);
}

#[test]
fn clean_aborts_the_uploads_of_a_dead_run_which_then_writes_them_again() {
    let (sandbox, s3, expected) = shop_in_bucket();
    let lease = json!({"lease": 3});
    let run = |port| dispatch(&sandbox, port).hooks(lease.clone());
    kill_at(&s3, run, &["PUT", "orig_nids.dgl?partNumber"], 1);
    assert!(s3.open_uploads() > 3);
    sandbox.shuffle("clean --work-dir s3://data/work").s3(s3.port).hooks(lease.clone()).succeeds();
    assert_eq!(s3.open_uploads(), 0);
    assert!(run(s3.port).succeeds().stages("ran").contains(&"write_graph".to_owned()));
    assert_same(&s3.snapshot("out"), &expected);
}
