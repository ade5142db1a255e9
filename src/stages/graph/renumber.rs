use crate::dataflow::{Keyed, Worker, route_to_table, routing_bytes};
use crate::graph::{NEW_ID, Numbering, ORIGINAL_ID, PART, count_parts, id_column};
use crate::stages::prelude::*;
use crate::store::{Folder, read_below};
use crate::table::ids;

/// Gives every node its new id: by partition, then by type, then in input order.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Renumber {}

pub static INTERFACE: Interface = Interface::new(
    "renumber",
    &[Port::one("owners", "The nodes' assignment.").of(Holds::Assignment)],
    &[
        Port::one("ids", "By node type, in input order: the new `id`.").of(Holds::Assignment),
        Port::one("nodes", "By node type, cut into partitions: the input id, `orig`.")
            .of(Holds::Assignment),
    ],
);

/// The input ids of one type's nodes, by partition.
fn members(worker: &Worker, folder: &Folder, assignment: &Column, parts: usize) -> Result<Table> {
    let like = Table::new(assignment.rows(), Column::ids(&[ORIGINAL_ID]));
    route_to_table(worker, folder, "moving nodes", &like, parts, |rows| {
        Ok(Keyed {
            parts: read_below(assignment, rows.clone(), parts as u64)?,
            batch: Batch(vec![ids::narrow(rows, assignment.rows())]),
        })
    })
}

/// A counting sort without the moving: a prefix scan of the ranks' counts says where each starts.
fn new_ids(
    worker: &Worker,
    folder: &Folder,
    assignment: &Table,
    numbering: &Numbering,
    type_id: usize,
) -> Result<Table> {
    let column = assignment.column(PART)?;
    let own = count_parts(worker, column, worker.share(assignment.rows), numbering.parts)?;
    let before = worker.comm.sum_each_before(own)?;
    let first = |part: usize| numbering.range(part, type_id).start + before[part];
    let mut next = Vec::from_iter((0..numbering.parts).map(first));
    worker.compute(folder, assignment, Column::ids(&[NEW_ID]), |rows| {
        let claim = |part: u64| {
            next[part as usize] += 1;
            next[part as usize] - 1
        };
        Ok(Batch(vec![ids::narrow(
            read_below(column, rows, numbering.parts as u64)?.into_iter().map(claim),
            numbering.total(),
        )]))
    })
}

impl Operator for Renumber {
    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let assignment = inputs.one("owners");
        let parts = inputs.assignment("owners")?.parts;
        let ids = assignment.map(|_, table| {
            id_column(table, PART)
                .map(|_| Table::planned_ids(table.rows, &[(NEW_ID, assignment.rows())]))
        })?;
        let nodes = assignment.map(|_, table| {
            Ok(Table::planned_ids(table.rows, &[(ORIGINAL_ID, table.rows)]).cut_evenly(parts))
        })?;
        Ok(Estimate::of([ids, nodes]).holding(routing_bytes(parts, 1)))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let worker = &context.worker;
        let assignment = inputs.one("owners");
        let parts = inputs.assignment("owners")?.parts;
        let nodes = worker.resumable("nodes", || {
            assignment
                .map(|_, table| members(worker, &context.outputs[1], table.column(PART)?, parts))
        })?;
        let numbering = Numbering::of(&nodes, parts)?;
        let ids = assignment.map(|type_id, table| {
            worker.step(&format!("ids {type_id}"), || {
                new_ids(worker, &context.outputs[0], table, &numbering, type_id)
            })
        })?;
        Ok(vec![ids, nodes])
    }
}
