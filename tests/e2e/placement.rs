//! Many ranks share few partitions evenly, and no two write within one extent.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::support::graph::Graph;
use crate::support::{Invocation, Sandbox, assert_same, reference};

const EXTENT: u64 = 4096;

/// The bytes of outputs that each rank wrote. Checks that each extent had one writer.
#[track_caller]
fn written_by_rank(sandbox: &Sandbox, run: Invocation, ranks: usize) -> Vec<u64> {
    sandbox.remove("trace");
    std::fs::create_dir(sandbox.path("trace")).unwrap();
    let hooks = json!({"extent": EXTENT, "piece": 600_000, "trace": sandbox.path("trace")});
    run.threads(ranks).hooks(hooks).succeeds();
    let mut writers = BTreeMap::<(String, u64), BTreeSet<usize>>::new();
    let mut totals = vec![0; ranks];
    for (rank, total) in totals.iter_mut().enumerate() {
        for line in sandbox.text(&format!("trace/log of rank {rank}")).lines() {
            let write = serde_json::from_str::<Value>(line).unwrap()[1]["Write"].take();
            let Ok((path, offset, bytes)) = serde_json::from_value::<(String, u64, u64)>(write)
            else {
                continue;
            };
            if path.contains("/out") && !path.contains("journal") && !path.contains("metadata") {
                *total += bytes;
                for extent in offset / EXTENT..(offset + bytes).div_ceil(EXTENT) {
                    writers.entry((path.clone(), extent)).or_default().insert(rank);
                }
            }
        }
    }
    assert_eq!(writers.iter().find(|(_, ranks)| ranks.len() > 1), None);
    totals
}

#[track_caller]
fn assert_even(totals: &[u64]) {
    let mean = totals.iter().sum::<u64>() / totals.len() as u64;
    assert!(mean > 10 * EXTENT && totals.iter().all(|total| *total < mean * 5 / 4), "{totals:?}");
}

#[test]
fn eight_ranks_write_two_partitions_evenly_in_every_format() {
    for (format, method) in
        [("coo", "random"), ("csr,csc", "random"), ("graphbolt", "range"), ("numpy", "range")]
    {
        let sandbox = Sandbox::new();
        let sizes =
            "--set nodes=20000 --set edges=60000 --set parts=2 --set balance=nodes --set out=out";
        let run = sandbox
            .run("demo.toml", &format!("{sizes} --set format={format} --set method={method}"));
        run.clone().threads(1).succeeds();
        let expected = sandbox.snapshot("out");
        sandbox.forget();
        assert_even(&written_by_rank(&sandbox, run, 8));
        assert_same(&sandbox.snapshot("out"), &expected);
    }
}

#[test]
fn all_ranks_write_one_file_of_text_or_numpy() {
    for out in ["out/rows.csv", "out/rows.npy"] {
        let sandbox = Sandbox::new();
        let run = sandbox.stages(&format!(
            "stages.graph = {{ op = 'generate', edges = 0 }}
            stages.write = {{ op = 'write', inputs.rows = 'graph.features', columns = 'feat', out = '{out}' }}"
        ));
        run.clone().threads(1).succeeds();
        let expected = sandbox.snapshot("out");
        sandbox.forget();
        assert_even(&written_by_rank(&sandbox, run, 5));
        assert_same(&sandbox.snapshot("out"), &expected);
    }
}

#[test]
fn teams_that_span_hosts_find_the_same_halos() {
    let graph = Graph::shop(2);
    for (ranks, hosts) in [(4, 1), (5, 2), (6, 3)] {
        let sandbox = graph.saved();
        let run = sandbox.dispatch("--set format=coo,csr").mpi(ranks);
        run.hooks(json!({"hosts": hosts, "extent": 32, "batch": 128})).succeeds();
        reference::check(&sandbox, &graph, "coo,csr");
    }
}

#[test]
fn checkpoint_files_do_not_multiply_with_partitions() {
    let packs = |parts: usize| {
        let sandbox = Sandbox::new();
        let settings =
            format!("--set nodes=3000 --set edges=9000 --set parts={parts} --set method=random");
        sandbox.run("demo.toml", &settings).args("--until routed_edges --ranks 3").succeeds();
        sandbox.stored_files(".shuffle/demo", "routed_edges", "edges").len()
    };
    assert_eq!([packs(2), packs(300)], [3, 3]);
}
