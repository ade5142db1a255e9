use crate::graph::{HaloSet, NEW_ID, Numbering, SOURCE, find_halo, id_column};
use crate::stages::prelude::*;

/// Finds each partition's halo: the sources of its edges that other partitions own.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct FindHalo {}

pub static INTERFACE: Interface = Interface::new(
    "find_halo",
    &[
        Port::one("edges", "From `route_edges`.").of(Holds::PartitionedGraph),
        Port::one("nodes", "From `renumber`.").of(Holds::Assignment),
    ],
    &[Port::one("halo", "One table, cut into partitions: the new `id`, ascending.")],
);

impl Operator for FindHalo {
    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let placed = inputs.one("edges");
        let parts = inputs.assignment("edges")?.parts;
        let nodes = Numbering::of(inputs.one("nodes"), parts)?.total();
        let edges = Numbering::of(placed, parts)?.total();
        for table in placed.tables.values() {
            id_column(table, SOURCE)?;
        }
        // The expectation for random edges, which is the worst that assignments come to.
        let reached = 1.0 - (-(edges as f64) / parts as f64 / nodes.max(1) as f64).exp();
        let rows = (reached * nodes as f64 * (parts - 1) as f64) as u64;
        let halo = Dataset {
            estimated: true,
            ..Dataset::lone(Table::planned_ids(rows, &[(NEW_ID, nodes)]).cut_evenly(parts))
        };
        Ok(Estimate::of([halo]).holding(HaloSet::bytes(nodes, edges)))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let nodes = Numbering::of(inputs.one("nodes"), inputs.assignment("edges")?.parts)?;
        Ok(vec![Dataset::lone(find_halo(
            &context.worker,
            &context.outputs[0],
            inputs.one("edges"),
            &nodes,
        )?)])
    }
}
