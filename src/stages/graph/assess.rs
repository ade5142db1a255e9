use super::partitions;
use crate::graph::{Mask, PART, Quality, Sampling, over_all_nodes};
use crate::stages::prelude::*;
use crate::table::graph::Kind;

/// Measures an assignment: its edge cut, its halo, each balance, and the remote rows that a
/// [sampled batch](partitioning.md#the-cost-in-training) fetches, beside what a random one would give.
/// The figures go to the log, to `--json` and to the report.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Assess {
    /// Which columns of `masks` are masks, as for `assign`.
    #[serde(default)]
    mask_names: Names,
    /// The seeds of a batch in training.
    #[serde(default = "usual_batch_size")]
    batch_size: u64,
    /// The neighbours that each layer samples, as for DGL's `NeighborSampler`. With `[]`, no batch is
    /// sampled.
    #[serde(default = "usual_fanout")]
    fanout: Vec<u64>,
}

const MOST_SEEDS: u64 = 1 << 16;
const MOST_LAYERS: usize = 8;
const MOST_FANOUT: u64 = 1 << 20;

fn usual_batch_size() -> u64 {
    1024
}

fn usual_fanout() -> Vec<u64> {
    vec![10, 10]
}

pub static INTERFACE: Interface = Interface::new(
    "assess",
    &[
        Port::one("edges", "From `route_edges`.").of(Holds::PartitionedGraph),
        Port::one("nodes", "From `renumber`.").of(Holds::Assignment),
        Port::one("halo", "From `find_halo`."),
        Port::optional("masks", "Node features, such as `train_mask`, whose balance to measure.")
            .if_absent(IfAbsent::AlsoIgnore("owners")),
        Port::optional("owners", "The nodes' assignment, which `masks` needs.")
            .of(Holds::Assignment),
    ],
    &[],
);

fn masks<'a>(inputs: &Inputs<'a>, names: &Names) -> Result<(Vec<Mask<'a>>, Option<Column>)> {
    let graph = partitions(inputs)?.graph;
    let masks = Mask::list(Kind::Nodes, &graph.nodes, inputs.optional("masks"), &names.0)?;
    let assignment = inputs.optional("owners");
    ensure!(
        masks.is_empty() || assignment.is_some(),
        Plan,
        "its input `masks` needs the input `owners`"
    );
    Ok((masks, assignment.map(|assignment| over_all_nodes(graph, assignment, PART)).transpose()?))
}

impl Operator for Assess {
    fn check(&self) -> Result<(), Fault> {
        if self.fanout.len() > MOST_LAYERS {
            return Err(Fault::new(&["fanout"], format!("expected at most {MOST_LAYERS} layers")));
        }
        for &fanout in &self.fanout {
            Fault::unless_within("fanout", fanout, 1..=MOST_FANOUT)?;
        }
        Fault::unless_within("batch_size", self.batch_size, 1..=MOST_SEEDS)
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        masks(inputs, &self.mask_names).map(|_| Estimate::of([]))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        const LOGGED: usize = 12;
        let worker = &context.worker;
        let (masks, assignment) = masks(inputs, &self.mask_names)?;
        let sampling = Sampling { batch_size: self.batch_size, fanout: self.fanout.clone() };
        let graph = partitions(inputs)?;
        let quality = Quality::measure(worker, &graph, &masks, assignment.as_ref(), &sampling)?;
        if worker.comm.is_root() {
            let stage = worker.stage;
            let cut = quality.edge_cut;
            let halo = quality.halo;
            tracing::info!(
                "{stage}: edge cut {:.4} (random: {:.4}); halo nodes a node {:.3} (random: {:.3})",
                cut.value,
                cut.random,
                halo.value,
                halo.random
            );
            match &quality.batch {
                Some(batch) => tracing::info!(
                    "{stage}: a batch of {} seeds with fanout {:?} has {:.0} rows, of which {:.0} are \
                     remote (random: {:.0})",
                    self.batch_size,
                    self.fanout,
                    batch.rows,
                    batch.remote_rows,
                    batch.random_remote_rows
                ),
                None if self.fanout.is_empty() || graph.nodes.total() == 0 => {}
                None => {
                    tracing::info!("{stage}: no batch was sampled, since none fits in --memory")
                }
            }
            let balances = quality.balance.iter().take(LOGGED).map(|(name, balance)| {
                format!("{name} {:.3} ({:.3})", balance.value, balance.random)
            });
            tracing::info!(
                "{stage}: largest partition over the mean (random): {}",
                balances.collect::<Vec<_>>().join(", ")
            );
        }
        context.record("quality", serde_json::to_value(quality).map_err(crate::Error::other)?);
        Ok(Vec::new())
    }
}
