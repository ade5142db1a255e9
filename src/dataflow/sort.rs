//! The distributed sort, a sample sort: route rows into buckets of ascending keys, then sort each
//! bucket alone.
//!
//! Buckets are small enough to sort in cache as a rule. One that skew has swollen spills and merges.
//! Routing and sorting are both stable, so the result does not depend on where the buckets end.
//! The units of progress are routed ranges of rows, and then sorted buckets.

use super::buckets::buckets_for;
use super::order::Order;
use super::resume::name_by_content;
use super::route::{Routed, route_ranges};
use super::runs::Keyed;
use super::sorter::{Emit, Sorter};
use super::splitters::{Rows, Splitters, sample_count};
use super::takers::Takers;
use super::unit_writer::{TableOutput, TableWriter};
use super::wide::Folding;
use super::worker::Worker;
use crate::error::Result;
use crate::store::{Folder, read_batch};
use crate::table::{Batch, Column, Table};

/// One sort, with its rows as they travel.
struct SampleSort<'a> {
    worker: &'a Worker<'a>,
    rows: &'a Rows<'a>,
    order: &'a Order,
    /// A wide table travels folded, after a column of its keys.
    folding: Option<&'a Folding>,
    splitters: Splitters,
}

impl SampleSort<'_> {
    /// Chooses the splitters, and then does `work`.
    fn run<T>(
        worker: &Worker,
        rows: &Rows,
        order: &Order,
        work: impl FnOnce(&SampleSort) -> Result<T>,
    ) -> Result<T> {
        /// Reading one row of a wide table costs as much as reading this many in a batch.
        const ROWS_A_SAMPLE: u64 = 64;
        let buckets = buckets_for(worker, rows.like);
        let mut samples = sample_count(rows.like.rows, buckets);
        let folding = Folding::of(&(rows.read)(0..0)?)?;
        let folding = folding.as_ref();
        let read = |range| {
            let batch = (rows.read)(range)?;
            let Some(folding) = folding else { return Ok(batch) };
            let keys = order.keys(&batch)?.into_array();
            Ok(Batch([vec![keys], folding.fold(batch)?.0].concat()))
        };
        let rows = &Rows { like: rows.like, read: &read };
        let mut order = order.clone();
        if folding.is_some() {
            order = order.of_keys();
            samples = samples.min((rows.like.rows / ROWS_A_SAMPLE).max(8 * buckets as u64));
        }
        let order = &order;
        // The form of the keys follows from how the key's column is stored.
        let name = format!("splitters of {}", order.keys(&read(0..0)?)?.into_array().data_type());
        worker.operation("sort", || {
            worker.with_choice(
                &name,
                || Splitters::sample(worker, rows, order, buckets, samples),
                |splitters| work(&SampleSort { worker, rows, order, folding, splitters }),
            )
        })
    }

    fn route(&self, takers: &Takers) -> Result<Routed> {
        let Self { worker, rows, order, splitters, .. } = self;
        let keys = splitters.keys();
        route_ranges(worker, "spreading rows", rows.like, splitters.buckets, takers, |range| {
            let batch = (rows.read)(range)?;
            Ok(Keyed { parts: order.keys(&batch)?.buckets(&keys), batch })
        })
    }

    /// A sorter for each bucket would hand its pages back to the system, and fault them in again.
    fn sorter(&self) -> Sorter<'_> {
        let sorter = Sorter::new(self.worker, self.order.clone());
        match self.folding {
            Some(folding) => sorter.emitting(folding.batch_bytes(self.worker)),
            None => sorter,
        }
    }

    fn unfold(&self, batch: Batch) -> Result<Batch> {
        match self.folding {
            Some(folding) => folding.unfold(&batch.0[1..]),
            None => Ok(batch),
        }
    }

    /// `input` names the rows in their order. Routed ranges are reused only under the same name.
    fn to_table(
        &self,
        folder: &Folder,
        schema: Vec<Column>,
        input: &str,
        write: impl Fn(Batch, &mut TableOutput) -> Result<()>,
    ) -> Result<Table> {
        let route = |takers: &Takers| self.worker.within(input, || self.route(takers));
        let write = |batch, output: &mut TableOutput| write(self.unfold(batch)?, output);
        let buckets = self.splitters.buckets;
        route_and_sort(self.worker, folder, schema, buckets, route, || self.sorter(), write)
    }
}

/// Routes rows into the buckets that are missing, and writes each in order. The sorter is made once
/// routing has given its memory back.
pub(super) fn route_and_sort<'a>(
    worker: &Worker,
    folder: &Folder,
    schema: Vec<Column>,
    buckets: usize,
    route: impl FnOnce(&Takers) -> Result<Routed>,
    sorter: impl FnOnce() -> Sorter<'a>,
    write: impl Fn(Batch, &mut TableOutput) -> Result<()>,
) -> Result<Table> {
    let mut sorted = TableWriter::begin(worker, folder, buckets as u64)?;
    if sorted.is_complete() {
        return sorted.finish(schema);
    }
    let takers = sorted.takers_in_turn();
    let routed = route(&takers)?;
    worker.begin("sorting", routed.rows(), "rows");
    let mut sorter = sorter();
    for bucket in takers.own() {
        sorted.write_bucket(bucket, |output| {
            let Some(table) = routed.buckets.get(&bucket) else { return Ok(()) };
            output.expect(table.rows);
            sort_bucket(worker, &mut sorter, table, &mut |batch| write(batch, output))
        })?;
    }
    drop(sorter);
    let sorted = sorted.finish(schema)?;
    routed.discard(worker)?;
    Ok(sorted)
}

/// Sorts rows, stably. `emit` gets each of this rank's buckets in order, with its number; the
/// buckets ascend, and equal keys share one. Only the routing is resumable, so `emit` gets all rows.
pub fn sort(
    worker: &Worker,
    rows: &Rows,
    order: &Order,
    mut emit: impl FnMut(usize, Batch) -> Result<()>,
) -> Result<()> {
    SampleSort::run(worker, rows, order, |sort| {
        let routed = sort.route(&Takers::of_all(worker.comm, sort.splitters.buckets))?;
        sort_each(worker, routed, sort.sorter(), |bucket, batch| emit(bucket, sort.unfold(batch)?))
    })
}

/// Sorts rows into a table, stably. Columns that come before the schema's serve as keys, and are
/// dropped. It is a resumable operation.
pub fn sort_into_table(
    worker: &Worker,
    folder: &Folder,
    schema: Vec<Column>,
    rows: &Rows,
    order: &Order,
) -> Result<Table> {
    let write = last_columns(schema.len());
    sort_through(worker, folder, schema, rows, order, write)
}

/// Like `sort_into_table`, where `write` makes the table's rows of each sorted batch.
pub(super) fn sort_through(
    worker: &Worker,
    folder: &Folder,
    schema: Vec<Column>,
    rows: &Rows,
    order: &Order,
    write: impl Fn(Batch, &mut TableOutput) -> Result<()>,
) -> Result<Table> {
    SampleSort::run(worker, rows, order, |sort| sort.to_table(folder, schema, "input", write))
}

fn last_columns(count: usize) -> impl Fn(Batch, &mut TableOutput) -> Result<()> {
    move |Batch(mut columns), output| output.push(&Batch(columns.split_off(columns.len() - count)))
}

/// Like `sort_into_table`, for a table with distinct keys whose order may differ from run to run.
pub fn sort_unordered(
    worker: &Worker,
    folder: &Folder,
    schema: Vec<Column>,
    table: &Table,
    order: &Order,
) -> Result<Table> {
    let rows = Rows { like: table, read: &|rows| read_batch(table, rows) };
    let input = name_by_content(table);
    let write = last_columns(schema.len());
    SampleSort::run(worker, &rows, order, |sort| sort.to_table(folder, schema, &input, write))
}

/// Sorts each of this rank's buckets, and then deletes them all.
fn sort_each(
    worker: &Worker,
    routed: Routed,
    mut sorter: Sorter,
    mut emit: impl FnMut(usize, Batch) -> Result<()>,
) -> Result<()> {
    worker.begin("sorting", routed.rows(), "rows");
    for (&bucket, table) in &routed.buckets {
        sort_bucket(worker, &mut sorter, table, &mut |batch| emit(bucket, batch))?;
    }
    routed.discard(worker)
}

/// Emits the rows of one bucket in order.
pub fn sort_bucket(worker: &Worker, sorter: &mut Sorter, bucket: &Table, emit: Emit) -> Result<()> {
    for rows in bucket.blocks(0..bucket.rows, worker.budget.batch()) {
        sorter.push(read_batch(bucket, rows)?)?;
    }
    sorter.finish(&mut |batch| {
        worker.advance(batch.rows() as u64)?;
        emit(batch)
    })
}
