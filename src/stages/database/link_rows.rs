//! The edges of one foreign key, from each row to the row that it refers to.

use std::cell::RefCell;

use arrow_array::BooleanArray;

use super::order_rows::{ForeignKeys, ROW};
use crate::dataflow::{Counter, TableWriter, Worker, count_below};
use crate::features::frame::{NEVER, TIME};
use crate::graph::{DESTINATION, SOURCE};
use crate::stages::prelude::*;
use crate::table::ids;

#[derive(Serialize)]
pub struct LinkRows {
    pub foreign_key: String,
}

pub static INTERFACE: Interface = Interface::new(
    "link_rows",
    &[Port::one("nodes", "From `order_rows`."), Port::one("targets", "Likewise.")],
    &[Port::one("edges", "They ascend by source.")],
);

/// The state of a foreign key's edges: the rows that gave none, and those that may leak.
#[derive(Default, Serialize, Deserialize)]
pub struct Irregular {
    pub null: u64,
    pub dangling: u64,
    /// The rows that are older than the row that they refer to.
    pub older: u64,
}

impl LinkRows {
    /// A row for each node, even one that refers to none.
    fn ends(&self, inputs: &Inputs) -> Result<(Table, Irregular)> {
        let nodes = inputs.one("nodes");
        let found = nodes.state_as::<ForeignKeys>()?[&self.foreign_key];
        let mut ends = nodes.tables[0].select(&[ROW, &self.foreign_key])?;
        for (column, name) in ends.columns.iter_mut().zip([SOURCE, DESTINATION]) {
            name.clone_into(&mut column.name);
        }
        Ok((ends, Irregular { null: found.null, dangling: found.dangling, older: 0 }))
    }

    /// Both tables are in time order, so one pass over each compares their times.
    fn count_older(&self, worker: &Worker, nodes: &Table, targets: &Table) -> Result<u64> {
        let time_of =
            |table: &Table| table.columns.iter().find(|column| column.name == TIME).cloned();
        let (Some(_), Some(target_times)) = (time_of(nodes), time_of(targets)) else {
            return Ok(0);
        };
        let timed_targets = worker.comm.on_root(|| count_below(&target_times, NEVER))?;
        let counter = RefCell::new(None);
        let rows = nodes.select(&[TIME, &self.foreign_key])?;
        worker.tally("comparing times", &rows, |older: &mut u64, _, batch| {
            let [times, targets] = [0, 1].map(|at| ids::widen(&batch.0[at]));
            let mut counter = counter.borrow_mut();
            for (time, target) in times.into_iter().zip(targets) {
                let after = (time as i64).saturating_add(1);
                let counter = match &mut *counter {
                    Some(counter) => counter,
                    none => none.insert(Counter::new(worker, &target_times, after)?),
                };
                *older += u64::from((counter.count_below(after)?..timed_targets).contains(&target));
            }
            Ok(())
        })
    }
}

impl Operator for LinkRows {
    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let (ends, irregular) = self.ends(inputs)?;
        let is_view = irregular.null + irregular.dangling == 0;
        let edges = Dataset { estimated: true, ..Dataset::lone(ends) };
        Ok(Estimate { is_view, ..Estimate::of([edges.with_state(&irregular)?]) })
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let worker = &context.worker;
        let [nodes, targets] = ["nodes", "targets"].map(|port| &inputs.one(port).tables[0]);
        let (mut edges, mut irregular) = self.ends(inputs)?;
        if irregular.null + irregular.dangling > 0 {
            let begin = || TableWriter::begin(worker, &context.outputs[0], edges.rows);
            let mut linked = worker.resumable("linking", begin)?;
            linked.write_scan("linking", &edges, |output, _, batch| {
                let [sources, destinations] = [0, 1].map(|at| ids::widen(&batch.0[at]));
                let is_linked =
                    BooleanArray::from_iter(destinations.iter().map(|id| Some(*id < targets.rows)));
                let ends =
                    vec![ids::narrow(sources, nodes.rows), ids::narrow(destinations, targets.rows)];
                output.push(&Batch(ends).filter(&is_linked)?)
            })?;
            edges = linked.finish(edges.schema())?;
        }
        irregular.older =
            worker.resumable("comparing", || self.count_older(worker, nodes, targets))?;
        context.record("older", irregular.older);
        if irregular.older > 0 {
            context.warn(format!(
                "{} rows are older than the row that their `{}` refers to; if that key was filled \
                 in later, the row tells of the future",
                irregular.older, self.foreign_key
            ));
        }
        Ok(vec![Dataset::lone(edges).with_state(&irregular)?])
    }
}
