//! Times the collectives over branching factors, beside MPI's own.

use std::time::Instant;

use arrow_buffer::Buffer;
use serde::Serialize;

use super::communicator::Comm;
use super::message::terminated_chunks;
use super::schedule::pairwise;
use crate::error::Result;

/// The time that one variant of a collective took.
#[derive(Serialize)]
pub struct Measurement {
    pub collective: &'static str,
    /// The root's whole array; or for an all-to-all, all that one rank sends.
    pub bytes: usize,
    /// `tree-N`, `flat`, `pairwise`, `bulk` or `mpi`.
    pub variant: String,
    /// The median over the repeats of the slowest rank's time.
    pub seconds: f64,
    /// Means over the repeats, on rank 0.
    pub send_seconds: f64,
    pub wait_seconds: f64,
    pub reduce_seconds: f64,
}

pub const COLLECTIVES: [&str; 7] =
    ["broadcast", "reduce", "all_reduce", "gather", "scatter", "scan", "all_to_all"];

enum Variant {
    Tree(usize),
    Flat,
    Pairwise,
    /// The exchange that the stages use.
    Bulk,
    Mpi,
}

/// An array that is sent as it lies in memory, not number by number.
#[derive(Clone, Serialize, serde::Deserialize)]
struct Blob(bytes::Bytes);

impl Comm {
    pub(crate) fn bench(
        &self,
        collective: &'static str,
        bytes: usize,
        branchings: &[usize],
        repeats: usize,
    ) -> Result<Vec<Measurement>> {
        let trees = branchings
            .iter()
            .filter(|&&branching| branching + 1 < self.size)
            .map(|&branching| Variant::Tree(branching));
        let mut variants: Vec<_> = match collective {
            "all_to_all" => vec![Variant::Pairwise, Variant::Bulk],
            _ => trees.chain([Variant::Flat]).collect(),
        };
        variants.extend(self.transport.native().map(|_| Variant::Mpi));

        let mut array = vec![1f64; (bytes / 8).next_multiple_of(self.size)];
        let mut spare = array.clone();
        let whole = bytes::Bytes::copy_from_slice(bytemuck::cast_slice(&array));
        let mut samples = vec![(Vec::new(), [0f64; 3]); variants.len()];
        // The variants take turns, so that drift touches all alike. The first round warms up.
        for round in 0..=repeats {
            for (variant, (seconds, parts)) in variants.iter().zip(&mut samples) {
                array.fill(1.0);
                self.set_branching(if let Variant::Tree(branching) = variant {
                    *branching
                } else {
                    self.size.max(2)
                });
                self.barrier()?;
                let _ = self.take_timings();
                let start = Instant::now();
                self.bench_once(collective, variant, &mut array, &mut spare, &whole)?;
                let elapsed = start.elapsed().as_secs_f64();
                let timings = self.take_timings();
                let slowest = self.all_reduce(elapsed, f64::max)?;
                if round > 0 {
                    seconds.push(slowest);
                    let spent = [timings.send, timings.wait, timings.reduce];
                    parts
                        .iter_mut()
                        .zip(spent)
                        .for_each(|(mean, spent)| *mean += spent.as_secs_f64() / repeats as f64);
                }
            }
        }
        let measurement = |(
            variant,
            (mut seconds, [send_seconds, wait_seconds, reduce_seconds]),
        ): (&Variant, (Vec<f64>, [f64; 3]))| {
            seconds.sort_by(f64::total_cmp);
            let variant = match variant {
                Variant::Tree(branching) => format!("tree-{branching}"),
                Variant::Flat => "flat".to_owned(),
                Variant::Pairwise => "pairwise".to_owned(),
                Variant::Bulk => "bulk".to_owned(),
                Variant::Mpi => "mpi".to_owned(),
            };
            Measurement {
                collective,
                bytes,
                variant,
                seconds: seconds[seconds.len() / 2],
                send_seconds,
                wait_seconds,
                reduce_seconds,
            }
        };
        Ok(variants.iter().zip(samples).map(measurement).collect())
    }

    fn bench_once(
        &self,
        collective: &str,
        variant: &Variant,
        array: &mut Vec<f64>,
        spare: &mut [f64],
        whole: &bytes::Bytes,
    ) -> Result<()> {
        let share = || whole.slice(..whole.len() / self.size);
        let shares = || vec![Blob(share()); self.size];
        let add = |a: Blob, b: Blob| {
            let [a, b] = [a, b].map(|blob| bytemuck::pod_collect_to_vec::<u8, f64>(&blob.0));
            Blob(a.iter().zip(b).flat_map(|(a, b)| (a + b).to_le_bytes()).collect())
        };
        match (collective, variant) {
            (_, Variant::Mpi) => {
                self.transport.native().inspect(|native| native.run(collective, array, spare));
                Ok(())
            }
            ("broadcast", _) => self.broadcast_array(0, array),
            ("reduce", _) => self.reduce_array(0, array, |a, b| a + b),
            ("all_reduce", _) => self.all_reduce_array(array, |a, b| a + b),
            ("gather", _) => self.gather(0, Blob(share())).map(drop),
            ("scatter", _) => self.scatter(0, self.is_root().then(shares)).map(drop),
            ("scan", _) => self.scan(Blob(whole.clone()), add).map(drop),
            (_, Variant::Bulk) => self.exchange_with_all(&Buffer::from(share())),
            _ => self.all_to_all(shares()).map(drop),
        }
    }

    fn exchange_with_all(&self, bytes: &Buffer) -> Result<()> {
        let exchange = self.exchange();
        let mut ignore = |_, _| Ok(());
        for (to, _) in pairwise(self.rank, self.size) {
            for chunk in terminated_chunks(bytes) {
                exchange.send(to, chunk, &mut ignore)?;
            }
        }
        exchange.finish(&mut ignore)
    }
}
