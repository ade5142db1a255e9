use super::partitions;
use crate::graph::{Mask, PART, Quality, over_all_nodes};
use crate::stages::prelude::*;
use crate::table::graph::Kind;

/// Measures an assignment: its edge cut, its halo and each balance, beside what a random one would
/// give. The figures go to the log, to `--json` and to the report.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Assess {
    /// Which columns of `masks` are masks, as for `assign`.
    #[serde(default)]
    mask_names: Names,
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
    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        masks(inputs, &self.mask_names).map(|_| Estimate::of([]))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        const LOGGED: usize = 12;
        let worker = &context.worker;
        let (masks, assignment) = masks(inputs, &self.mask_names)?;
        let quality = Quality::measure(worker, &partitions(inputs)?, &masks, assignment.as_ref())?;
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
