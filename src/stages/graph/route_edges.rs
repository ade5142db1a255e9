use crate::dataflow::{IdLookup, Keyed, route_share_to_table, routing_bytes};
use crate::graph::{DESTINATION, Edges, NEW_ID, Numbering, ORIGINAL_ID, SOURCE, over_all_nodes};
use crate::stages::prelude::*;
use crate::store::read_below;
use crate::table::{ids, length};

/// Looks up the new ids of every edge's ends, and moves it to its destination's partition.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RouteEdges {}

pub static INTERFACE: Interface = Interface::new(
    "route_edges",
    &[
        Port::one("edges", "The graph.").of(Holds::Graph),
        Port::one("ids", "From `renumber`."),
        Port::one("nodes", "From `renumber`.").of(Holds::Assignment),
    ],
    &[Port::one(
        "edges",
        "By edge type, cut into partitions: the new ids `src` and `dst`, and the edge's input \
         id, `orig`.",
    )
    .of(Holds::PartitionedGraph)],
);

impl Operator for RouteEdges {
    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let edges = Edges::of(inputs.one("edges"))?;
        let assignment = inputs.assignment("nodes")?;
        over_all_nodes(edges.graph, inputs.one("ids"), NEW_ID)?;
        let numbering = Numbering::of(inputs.one("nodes"), assignment.parts)?;
        let nodes = edges.node_count();
        let same_nodes = numbering.types.iter().eq(edges.graph.nodes.keys())
            && (numbering.total() == nodes || inputs.estimated());
        ensure!(same_nodes, Plan, "its inputs `nodes` and `edges` are of different graphs");
        let planned = |rows| {
            Table::planned_ids(rows, &[(SOURCE, nodes), (DESTINATION, nodes), (ORIGINAL_ID, rows)])
        };
        let placed = inputs
            .one("edges")
            .map(|_, table| Ok(planned(table.rows).cut_evenly(assignment.parts)))?;
        let estimate = Estimate::of([Dataset { assignment: Some(assignment.clone()), ..placed }]);
        let lookup = IdLookup::least_bytes(nodes, nodes, inputs.ranks);
        Ok(estimate.holding(lookup + routing_bytes(assignment.parts, 3)))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let worker = &context.worker;
        let edges = Edges::of(inputs.one("edges"))?;
        let parts = inputs.assignment("nodes")?.parts;
        let nodes = edges.node_count();
        let column = over_all_nodes(edges.graph, inputs.one("ids"), NEW_ID)?;
        let new_ids = IdLookup::load(worker, "the node table", (nodes, nodes), 0, |rows| {
            read_below(&column, rows, nodes)
        })?;
        let finder = Numbering::of(inputs.one("nodes"), parts)?.part_finder();
        let route = |type_id: usize, planned: &Table| {
            let edge_type = &edges.types[type_id];
            route_share_to_table(worker, &context.outputs[0], planned, parts, |share, push| {
                worker.begin("moving edges", share.iter().map(length).sum(), "edges");
                let cut = |rows| worker.blocks_to_route(rows, planned.row_bytes() as usize, parts);
                let blocks = worker.in_step(share.into_iter().flat_map(cut))?;
                let ends = |end: usize| {
                    new_ids.get_each(worker, &blocks, move |rows| edge_type.ends[end].read(rows))
                };
                for (rows, (sources, destinations)) in blocks.iter().zip(ends(0)?.zip(ends(1)?)) {
                    worker.advance(length(rows))?;
                    let sources = ids::narrow(sources?, nodes);
                    let destinations = destinations?;
                    let parts = destinations.iter().map(|&id| finder.part_of(id)).collect();
                    let batch = Batch(vec![
                        sources,
                        ids::narrow(destinations, nodes),
                        ids::narrow(rows.clone(), edge_type.rows),
                    ]);
                    push(rows.clone(), &Keyed { batch, parts })?;
                }
                Ok(())
            })
        };
        let planned = self.describe(inputs)?.outputs.remove(0);
        let placed = worker.resumable("edges", || planned.map(route))?;
        Ok(vec![placed])
    }
}
