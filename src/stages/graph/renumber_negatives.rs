use std::ops::Range;
use std::sync::Arc;

use arrow_array::Int64Array;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;

use crate::dataflow::{IdLookup, Worker};
use crate::graph::{NEW_ID, Numbering, id_column};
use crate::stages::build_graph::NO_NODE;
use crate::stages::prelude::*;
use crate::store::{read, read_below};
use crate::table::graph::split_edge_type;
use crate::table::tensor::{Element, elements};

/// Gives hard negatives the ids that their nodes have within their type in the partitions, which is
/// how GraphStorm reads them.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RenumberNegatives {}

pub static INTERFACE: Interface = Interface::new(
    "renumber_negatives",
    &[
        Port::one("negatives", "By edge type: rows of destinations, padded with -1."),
        Port::one("ids", "From `renumber`."),
        Port::one("nodes", "From `renumber`.").of(Holds::Assignment),
    ],
    &[Port::one("features", "For `write_features`.")],
);

/// The position of an edge type's destinations among the node types.
fn destinations(edge_type: &str, ids: &Dataset) -> Result<usize> {
    let position = split_edge_type(edge_type).and_then(|[.., to]| ids.tables.get_index_of(to));
    position.ok_or_else(|| error!(Plan, "`{edge_type}` is not an edge type of this graph"))
}

fn ids_within_type(worker: &Worker, inputs: &Inputs, type_id: usize) -> Result<IdLookup> {
    let ids = &inputs.one("ids").tables[type_id];
    let nodes = inputs.one("nodes");
    let numbering = Numbering::of(nodes, inputs.assignment("nodes")?.parts)?;
    let finder = numbering.part_finder();
    let within_type = |id: u64| {
        let part = finder.part_of(id) as usize;
        nodes.tables[type_id].part(part).start + id - numbering.range(part, type_id).start
    };
    IdLookup::load(worker, "the node table", (ids.rows, ids.rows), 0, |rows| {
        let new = read_below(id_column(ids, NEW_ID)?, rows, numbering.total())?;
        Ok(new.into_iter().map(within_type).collect())
    })
}

impl Operator for RenumberNegatives {
    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let negatives = inputs.one("negatives");
        let ids = inputs.one("ids");
        let mut memory = 0;
        for (edge_type, table) in &negatives.tables {
            let count = ids.tables[destinations(edge_type, ids)?].rows;
            memory = memory.max(IdLookup::least_bytes(count, count, inputs.ranks));
            let is_ids = |of: &Column| of.tensor().is_some_and(|of| of.element == Element::Int64);
            ensure!(table.columns.iter().all(is_ids), Plan, "negatives must be int64");
        }
        Ok(Estimate::of([negatives.map(|_, table| Ok(table.planned_copy()))?]).holding(memory))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let worker = &context.worker;
        let ids = inputs.one("ids");
        let mut output = Dataset::default();
        for (edge_type, table) in &inputs.one("negatives").tables {
            let type_id = destinations(edge_type, ids)?;
            let lookup = ids_within_type(worker, inputs, type_id)?;
            let renumber = |column: &Column, rows: Range<u64>| {
                let array = read(column, rows)?;
                let mut all = elements(&array).as_primitive::<Int64Type>().values().to_vec();
                let nodes = all.iter().filter(|id| **id != NO_NODE).map(|id| *id as u64);
                let nodes = Vec::from_iter(nodes);
                let is_node = |id: &u64| *id < ids.tables[type_id].rows;
                ensure!(nodes.iter().all(is_node), Input, "`{}` holds no nodes", column.name);
                let pairs =
                    all.iter_mut().filter(|id| **id != NO_NODE).zip(lookup.get(worker, &nodes)?);
                for (id, new) in pairs {
                    *id = new as i64;
                }
                let tensor = column.tensor().expect("it was described");
                Ok(tensor.nest(array.len(), Arc::new(Int64Array::from(all))))
            };
            let renumbered =
                worker.compute(&context.outputs[0], table, table.schema(), |rows| {
                    let columns = table.columns.iter().map(|column| renumber(column, rows.clone()));
                    columns.collect::<Result<_>>().map(Batch)
                })?;
            output.tables.insert(edge_type.clone(), renumbered);
        }
        Ok(vec![output])
    }
}
