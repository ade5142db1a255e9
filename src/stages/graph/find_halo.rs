use crate::dataflow::Collector;
use crate::graph::{HaloSet, NEW_ID, Numbering, SOURCE, id_column};
use crate::stages::prelude::*;
use crate::store::read_below;
use crate::table::{ids, length};

/// Finds each partition's halo: the sources of its edges that other partitions own.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct FindHalo {}

pub static INTERFACE: Interface = Interface::new(
    "find_halo",
    &[Port::one("edges", "From `route_edges`."), Port::one("nodes", "From `renumber`.")],
    &[Port::one("halo", "One table, cut into partitions: the new `id`, ascending.")],
);

impl Operator for FindHalo {
    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let (placed, parts) = (inputs.one("edges"), inputs.assignment("edges")?.parts);
        let (nodes, edges) = (
            Numbering::of(inputs.one("nodes"), parts)?.total(),
            Numbering::of(placed, parts)?.total(),
        );
        placed.tables.values().try_for_each(|table| id_column(table, SOURCE).map(drop))?;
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
        let (worker, placed, parts) =
            (&context.worker, inputs.one("edges"), inputs.assignment("edges")?.parts);
        let (nodes, edges) =
            (Numbering::of(inputs.one("nodes"), parts)?, Numbering::of(placed, parts)?);
        let mut collector = Collector::new(worker, &context.outputs[0]);
        worker.begin(
            "scanning edges",
            worker.comm.dealt(parts).map(|part| length(&edges.part(part))).sum(),
            "edges",
        );
        for part in worker.comm.dealt(parts) {
            let blocks = placed.tables.values().flat_map(|table| {
                worker.id_blocks(table.part(part)).map(move |rows| (table, rows))
            });
            let sources = blocks.map(|(table, rows)| {
                worker.advance(length(&rows))?;
                read_below(table.column(SOURCE)?, rows, nodes.total())
            });
            let (set, owned) = (
                HaloSet::collect(
                    &worker.budget,
                    nodes.total(),
                    length(&edges.part(part)),
                    sources,
                )?,
                nodes.part(part),
            );
            let mut foreign = set.iter().filter(|id| !owned.contains(id)).peekable();
            while foreign.peek().is_some() {
                let batch = foreign.by_ref().take(worker.batch_rows(8) as usize);
                collector.push(part, &Batch(vec![ids::narrow(batch, nodes.total())]))?;
            }
        }
        Ok(vec![Dataset::lone(collector.finish_cut(Column::ids(&[NEW_ID]), parts)?)])
    }
}
