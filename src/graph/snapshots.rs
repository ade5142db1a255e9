//! What an algorithm on a graph commits so that a later run can go on: the state of a loop, with the
//! nodes' labels.
//!
//! Labels take few bytes and much work. So where hosts have disks of their own, the disks form two
//! halves, and each half gets a whole copy. Any one host may then be lost.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt8Type;
use arrow_array::{ArrayRef, UInt8Array};
use arrow_schema::DataType;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::dataflow::{Collector, IdLookup, Worker};
use crate::error::{Result, error};
use crate::store::{Plain, read, read_ids};
use crate::table::{Batch, Column, Table, ids, length, share};

/// The commits of one loop, of which only the last is kept. All ranks call each method, with the
/// same state.
pub struct Snapshots<'a> {
    worker: &'a Worker<'a>,
    /// The names of the first copy and of the second.
    names: [String; 2],
    /// The tables that a run which resumes from the last commit would read.
    needed: Vec<Table>,
}

/// What an earlier run committed.
pub struct Snapshot<T> {
    pub state: T,
    /// The values of the lookup tables that were committed with it.
    pub columns: Vec<Column>,
}

impl<'a> Snapshots<'a> {
    pub fn new(worker: &'a Worker<'a>, name: &str) -> Self {
        Self { worker, names: [name.to_owned(), format!("copy of {name}")], needed: Vec::new() }
    }

    /// The last intact snapshot of an earlier run. It must be called before the first commit.
    pub fn resume<T: DeserializeOwned>(&mut self) -> Result<Option<Snapshot<T>>> {
        let first = self.worker.resume::<Vec<Table>>(&self.names[0])?;
        let second = self.worker.resume::<Vec<Table>>(&self.names[1])?;
        self.needed.extend(first.iter().chain(&second).flatten().cloned());
        let Some(mut tables) = first.or(second) else { return Ok(None) };
        let encoded = tables.remove(0);
        let bytes = read(&encoded.columns[0], 0..encoded.rows)?;
        let state = rmp_serde::from_slice(bytes.as_primitive::<UInt8Type>().values())
            .map_err(|cause| error!(Bug, "cannot decode a snapshot: {cause}"))?;
        let columns = tables.into_iter().flat_map(|table| table.columns).collect();
        Ok(Some(Snapshot { state, columns }))
    }

    /// Commits the state, and the values of lookup tables that have a row for each of `nodes`.
    /// The state goes to a pack as well, since it grows with the partitions and a journal keeps
    /// every record.
    pub fn commit(
        &mut self,
        state: &impl Serialize,
        nodes: u64,
        lookups: &[&IdLookup],
    ) -> Result<()> {
        let worker = self.worker;
        let mut written = Vec::new();
        for (half, name) in self.names.iter().enumerate().take(copies(worker)) {
            let writers = Writers::of_half(worker, half);
            let mut tables = vec![writers.write_state(state)?];
            for lookup in lookups {
                tables.push(writers.write_ids(nodes, |rows| {
                    let values = lookup.get(worker, &Vec::from_iter(rows))?;
                    Ok(ids::narrow(values, lookup.bound()))
                })?);
            }
            worker.commit(name, &tables)?;
            written.extend(tables);
        }
        discard(worker, &std::mem::replace(&mut self.needed, written))
    }

    /// Discards tables after the next commit. Until then, a run that resumes would need them.
    pub fn discard_later(&mut self, tables: impl IntoIterator<Item = Table>) {
        self.needed.extend(tables);
    }

    /// Deletes the last snapshot, once the loop's result has been committed.
    pub fn discard(self) -> Result<()> {
        discard(self.worker, &self.needed)
    }
}

/// As [`Worker::step`], for work whose result should survive the loss of a host: a small value, and
/// a scratch table with one column of ids. `bound` gives a bound on those.
pub fn replicated_step<T: Clone + Serialize + DeserializeOwned>(
    worker: &Worker,
    name: &str,
    bound: impl Fn(&T) -> u64,
    work: impl FnOnce() -> Result<(T, Table)>,
) -> Result<(T, Table)> {
    let copy_to = |half: usize, value: &T, table: &Table| {
        Writers::of_half(worker, half).write_ids(table.rows, |rows| {
            Ok(ids::narrow(read_ids(&table.columns[0], rows)?, bound(value)))
        })
    };
    // If the outer step's copy is lost, that step runs again and finds the inner one's.
    let (Plain(value), table) = worker.step(name, || {
        let (Plain(value), table) = worker.step("copy", || {
            let (value, mut table) = work()?;
            if copies(worker) > 1 {
                let copy = copy_to(1, &value, &table)?;
                worker.discard(&std::mem::replace(&mut table, copy))?;
            }
            Ok((Plain(value), table))
        })?;
        let table = if copies(worker) > 1 { copy_to(0, &value, &table)? } else { table };
        Ok((Plain(value), table))
    })?;
    Ok((value, table))
}

fn copies(worker: &Worker) -> usize {
    if worker.placement.disks.are_several() { 2 } else { 1 }
}

fn discard(worker: &Worker, tables: &[Table]) -> Result<()> {
    for table in tables {
        worker.discard(table)?;
    }
    Ok(())
}

/// The ranks that write one copy. The others take part in the collectives.
struct Writers<'a> {
    worker: &'a Worker<'a>,
    /// This rank's position among the writers, if it is one.
    position: Option<usize>,
    count: usize,
}

impl<'a> Writers<'a> {
    fn of_half(worker: &'a Worker<'a>, half: usize) -> Self {
        let disks = worker.placement.disks.members().iter().skip(half).step_by(2);
        let ranks = Vec::from_iter(disks.flatten().copied());
        let position = ranks.iter().position(|rank| *rank == worker.comm.rank());
        Self { worker, position, count: ranks.len() }
    }

    fn write_state(&self, state: &impl Serialize) -> Result<Table> {
        let mut collector = Collector::new(self.worker, &self.worker.scratch);
        if self.position == Some(0) {
            let bytes = rmp_serde::to_vec(state)
                .map_err(|cause| error!(Bug, "cannot encode a snapshot: {cause}"))?;
            collector.push(0, &Batch(vec![Arc::new(UInt8Array::from(bytes))]))?;
        }
        collector.finish(vec![Column::new("state", DataType::UInt8)])
    }

    /// All ranks call `values` equally often, so it may use a sharded lookup table.
    fn write_ids(
        &self,
        rows: u64,
        values: impl Fn(Range<u64>) -> Result<ArrayRef>,
    ) -> Result<Table> {
        let worker = self.worker;
        let own = self.position.map_or(0..0, |position| share(rows, position, self.count));
        let mut collector = Collector::new(worker, &worker.scratch);
        collector.expect(length(&own));
        for block in worker.in_step(worker.id_blocks(own))? {
            worker.comm.check()?;
            let batch = Batch(vec![values(block)?]);
            if let Some(position) = self.position {
                collector.push(position, &batch)?;
            }
        }
        collector.finish(Column::ids(&["label"]))
    }
}
