//! How the number of requests to a bucket grows with the ranks.

use serde_json::json;

use crate::support::files::npy;
use crate::support::proxy::{Fate, Proxy};
use crate::support::s3::S3;
use crate::support::{Sandbox, assert_same};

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
