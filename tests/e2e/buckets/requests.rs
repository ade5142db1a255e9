//! Which requests a run makes to a bucket, and which it waits for.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use super::{dispatch, large_graph_in_bucket, shop_in_bucket};
use crate::support::files::npy;
use crate::support::proxy::{Fate, Proxy};
use crate::support::s3::S3;
use crate::support::{Sandbox, assert_same, signal, wait_for};

/// With so many edges, each of 16 ranks has packs that outgrow their indexes.
const EDGES: usize = 200_000;

fn write_graph(sandbox: &Sandbox, edges: usize) {
    const NODES: usize = 20_000;
    let mut rng = fastrand::Rng::with_seed(1);
    let ends = Vec::from_iter((0..2 * edges).map(|_| rng.i64(0..NODES as i64)));
    sandbox.write("graph/edges.npy", npy("<i8", &[edges, 2], &ends));
    let metadata = json!({
        "graph_name": "random",
        "node_type": ["n"], "num_nodes_per_type": [NODES],
        "edge_type": ["n:e:n"], "num_edges_per_type": [edges],
        "edges": {"n:e:n": {"format": {"name": "numpy"}, "data": ["edges.npy"]}},
    });
    sandbox.write("graph/metadata.json", metadata.to_string());
    let parts = String::from_iter((0..NODES).map(|_| format!("{}\n", rng.u8(..4))));
    sandbox.write("assignment/n.txt", parts);
    sandbox.write("assignment/partition_meta.json", r#"{"version": "1.0.0", "num_parts": 4}"#);
}

#[test]
fn requests_to_a_work_directory_grow_no_faster_than_the_ranks() {
    let sandbox = Sandbox::new();
    write_graph(&sandbox, EDGES);
    let dispatch = sandbox.dispatch("--set format=csc");
    dispatch.succeeds();
    let expected = sandbox.snapshot("out");
    let s3 = S3::start();
    let mut counts = Vec::new();
    for ranks in [2, 4, 8, 16] {
        sandbox.forget();
        let proxy = Proxy::start(s3.port, |_| Fate::Served);
        // Commits and renewals of the lease come by time, so a busy machine would make more.
        let hooks = json!({"commit_interval": 1000, "lease": 1000});
        let run = dispatch.clone().args(&format!("--work-dir s3://data/work-{ranks}"));
        run.hooks(hooks).threads(ranks).s3(proxy.port).succeeds();
        assert_same(&sandbox.snapshot("out"), &expected);
        let (all, reads) = (proxy.count(&[]), proxy.count(&["GET", ".pack/"]));
        let index_reads = proxy.count(&["GET", ".pack/index"]);
        println!("{ranks} ranks: {all} requests, {reads} reads of packs, {index_reads} of indexes");
        assert!(proxy.count(&["PUT", ".pack/0"]) >= ranks);
        counts.push([all, reads]);
    }
    for pair in counts.windows(2) {
        assert!(pair[1][0] <= 2 * pair[0][0] && pair[1][1] <= 2 * pair[0][1], "{counts:?}");
    }
}

#[test]
fn packs_that_the_ranks_cannot_cache_are_read_from_the_bucket() {
    let sandbox = Sandbox::new();
    write_graph(&sandbox, 4 * EDGES);
    let dispatch = sandbox.dispatch("--set format=csc");
    dispatch.succeeds();
    let expected = sandbox.snapshot("out");
    sandbox.forget();
    let s3 = S3::start();
    let proxy = Proxy::start(s3.port, |_| Fate::Served);
    // Each commit closes the packs, which then grow on.
    let run = dispatch.args("--work-dir s3://data/work --memory 12MiB");
    run.hooks(json!({"commit_interval": 0})).mpi(2).s3(proxy.port).succeeds();
    assert_same(&sandbox.snapshot("out"), &expected);
    assert!(proxy.count(&["GET", ".pack/"]) > proxy.count(&["GET", ".pack/index"]));
}

#[test]
fn packs_that_fit_the_cache_are_never_downloaded_and_none_is_left_behind() {
    let sandbox = Sandbox::new();
    write_graph(&sandbox, EDGES);
    let s3 = S3::start();
    let proxy = Proxy::start(s3.port, |_| Fate::Served);
    let run = sandbox.dispatch("--work-dir s3://data/work --memory 1GiB");
    run.hooks(json!({"commit_interval": 0})).mpi(2).s3(proxy.port).succeeds();
    assert!(proxy.count(&["PUT", ".pack/1"]) > 0);
    assert_eq!(proxy.count(&["GET /data/work", ".pack/"]), 0);
    assert!(!s3.all_below("work").keys().any(|key| key.to_string_lossy().contains(".pack")));
}

#[test]
fn a_short_stage_stores_the_index_of_each_pack_once_however_many_tables_it_has() {
    let (sandbox, s3, expected) = shop_in_bucket();
    let proxy = Proxy::start(s3.port, |_| Fate::Served);
    dispatch(&sandbox, proxy.port).hooks(json!({"commit_interval": 1000})).mpi(3).succeeds();
    assert_same(&s3.snapshot("out"), &expected);
    let mut indexes = HashSet::new();
    for (line, _) in proxy.log() {
        if let Some((pack, _)) =
            line.strip_prefix("PUT ").and_then(|rest| rest.split_once("/index"))
        {
            assert!(indexes.insert(pack.to_owned()), "{line}");
        }
    }
    assert!(indexes.iter().any(|pack| pack.contains("/edges.")));
}

#[test]
fn the_next_stage_begins_before_a_manifest_is_in_place_but_no_input_goes() {
    let (sandbox, s3, expected) = shop_in_bucket();
    let run = |port| dispatch(&sandbox, port).hooks(json!({"lease": 3, "commit_interval": 1000}));
    let proxy = Proxy::start(s3.port, |line| {
        let is_lost = ["PUT", "/routed_edges.", "manifest"].iter().all(|word| line.contains(word));
        if is_lost { Fate::Refused(503, "SlowDown") } else { Fate::Served }
    });
    let running = run(proxy.port).threads(2).start();
    wait_for("the next stage", || proxy.count(&["PUT", "orig_eids.dgl?partNumber"]) > 0);
    let refused = proxy.count(&["PUT", "/routed_edges.", "manifest"]);
    wait_for("more attempts", || proxy.count(&["PUT", "/routed_edges.", "manifest"]) > refused + 1);
    signal(running.id(), libc::SIGKILL);
    running.finish();

    let ran = run(s3.port).mpi(3).succeeds().stages("ran");
    assert_eq!(
        ran,
        ["halo", "publish", "quality", "routed_edges", "write_edge_ids", "write_graph"]
    );
    assert_same(&s3.snapshot("out"), &expected);
}

#[test]
fn no_rank_downloads_features_beyond_its_share() {
    let (sandbox, s3, expected) = large_graph_in_bucket();
    let stored = 2 * sandbox.path("graph/feat-0.npy").metadata().unwrap().len() as usize;
    let proxy = Proxy::start(s3.port, |_| Fate::Served);
    dispatch(&sandbox, proxy.port).args("--memory 1GiB").threads(6).succeeds();
    assert_same(&s3.snapshot("out"), &expected);
    // Each rank also reads the start of each file, for its header.
    let downloaded = proxy.downloaded("/feat-");
    assert!((stored..stored + (1 << 20)).contains(&downloaded), "{downloaded} for {stored}");
}

#[test]
fn features_are_downloaded_while_their_uploads_are_begun() {
    let (sandbox, s3, expected) = large_graph_in_bucket();
    let is_released = Arc::new(AtomicBool::new(false));
    let release = is_released.clone();
    let proxy = Proxy::start(s3.port, move |line| {
        let is_beginning = line.starts_with("POST") && line.contains("node_feat.dgl");
        if is_beginning && !is_released.load(Ordering::Relaxed) { Fate::Held } else { Fate::Served }
    });
    let running = dispatch(&sandbox, proxy.port).args("--memory 1GiB").threads(2).start();
    wait_for("the first rows", || proxy.downloaded("/feat-") > 8 << 20);
    assert_eq!(proxy.count(&["PUT", "node_feat.dgl"]), 0);
    release.store(true, Ordering::Relaxed);
    assert_eq!(running.finish().code, 0);
    assert_same(&s3.snapshot("out"), &expected);
}
