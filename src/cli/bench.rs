//! `bench collectives`.

use bytesize::ByteSize;

use super::args::CollectivesArgs;
use super::print::{print, print_json};
use super::{log, run, tables};
use crate::comm::{COLLECTIVES, Job, Measurement, launcher};
use crate::error::{Result, ensure};

pub fn collectives(args: &CollectivesArgs) -> Result<()> {
    let sizes = ByteSize::b(8)..=ByteSize::gib(1);
    ensure!(
        args.sizes.iter().all(|size| sizes.contains(size)),
        Plan,
        "--sizes must be from {} to {}",
        sizes.start(),
        sizes.end()
    );
    let threads = args.ranks.map_or_else(run::default_ranks, |ranks| ranks as usize);
    let branchings: Vec<_> = args.branching.iter().map(|&branching| branching as usize).collect();
    let launcher = launcher(args.ranks.is_some());
    Job { launcher, threads, timeout: None, report: log::report }.run(|comm| {
        let mut results = Vec::new();
        for collective in COLLECTIVES
            .into_iter()
            .filter(|name| args.only.is_empty() || args.only.iter().any(|only| only == name))
        {
            for size in &args.sizes {
                results.extend(comm.bench(
                    collective,
                    size.as_u64() as usize,
                    &branchings,
                    args.repeats as usize,
                )?);
            }
        }
        match (comm.is_root(), args.json) {
            (false, _) => Ok(()),
            (true, true) => {
                print_json(&serde_json::json!({"ranks": comm.size(), "results": results}))
            }
            (true, false) => print(table(&results)),
        }
    })
}

fn table(results: &[Measurement]) -> String {
    let row = |result: &Measurement| {
        let is_peer = |other: &&Measurement| {
            (other.collective, other.bytes, &*other.variant)
                == (result.collective, result.bytes, "mpi")
        };
        let ratio = results
            .iter()
            .find(is_peer)
            .map_or("-".to_owned(), |mpi| format!("{:.2}", result.seconds / mpi.seconds));
        let times =
            [result.seconds, result.send_seconds, result.wait_seconds, result.reduce_seconds]
                .map(|s| format!("{:.3}", 1e3 * s));
        let names = [
            result.collective.to_owned(),
            result.variant.clone(),
            ByteSize(result.bytes as u64).to_string(),
            ratio,
        ];
        names.into_iter().chain(times).collect()
    };
    tables::render(
        &["collective", "variant", "size", "to mpi", "ms", "send ms", "wait ms", "reduce ms"],
        2..8,
        results.iter().map(row),
    )
}
