//! Route by key: a stable counting sort across ranks.
//!
//! In each round the ranks take consecutive blocks of the input, sort them by partition and
//! exchange them. A receiver takes its parcels in rank order, so each partition gets its rows in
//! input order and only ever appends. No row needs to carry an id or an offset.

use super::{Collector, Worker, wire};
use crate::comm::Posted;
use crate::disk::Buffering;
use crate::error::Result;
use crate::store::{Folder, SegmentWriter};
use crate::table::{Batch, Column, Table};

/// Rows with the partition that each goes to.
pub struct Keyed {
    pub batch: Batch,
    pub parts: Vec<u64>,
}

/// Hands `deliver` the rows of each partition `p`, in input order, on rank `p mod ranks`.
///
/// `rounds` yields this rank's block of each round, as [`Worker::turns`] deals them.
pub fn route(
    worker: &Worker,
    parts: usize,
    rounds: impl Iterator<Item = Result<Keyed>>,
    mut deliver: impl FnMut(usize, Batch) -> Result<()>,
) -> Result<()> {
    let comm = worker.comm;
    let mut receive = |(posted, like): (Posted, Batch)| {
        comm.collect(posted, worker.budget.inbox(), |_, parcel| {
            let ((batch, counts), mut start) = (wire::unpack(parcel, &like)?, 0);
            for (part, count) in comm.dealt(parts).zip(counts).filter(|(_, count)| *count > 0) {
                deliver(part, batch.slice(start, count as usize))?;
                start += count as usize;
            }
            Ok(())
        })
    };
    // Each round is sent before the one before it is received, so ranks seldom wait.
    let mut earlier = None;
    for keyed in rounds {
        let (sorted, counts) = sort_by_owner(&keyed?, parts, comm.size())?;
        let mut start = 0;
        let parcel = |counts: &Vec<u32>| {
            let rows = counts.iter().sum::<u32>() as usize;
            start += rows;
            wire::pack(&sorted.slice(start - rows, rows), counts)
        };
        let posted = comm.post(counts.iter().map(parcel).collect::<Result<_>>()?);
        earlier.replace((posted, sorted)).map_or(Ok(()), &mut receive)?;
    }
    earlier.map_or(Ok(()), receive)
}

/// The rows in the order of rank, then partition, and for each rank its partitions' row counts.
fn sort_by_owner(keyed: &Keyed, parts: usize, ranks: usize) -> Result<(Batch, Vec<Vec<u32>>)> {
    let mut cursors = vec![0u32; parts];
    keyed.parts.iter().for_each(|&part| cursors[part as usize] += 1);
    let mut total = 0;
    let mut claim = |part: usize| {
        let count = std::mem::replace(&mut cursors[part], total);
        total += count;
        count
    };
    let counts =
        (0..ranks).map(|rank| (rank..parts).step_by(ranks).map(&mut claim).collect()).collect();
    let mut order = vec![0u32; keyed.parts.len()];
    for (row, &part) in keyed.parts.iter().enumerate() {
        let cursor = &mut cursors[part as usize];
        order[*cursor as usize] = row as u32;
        *cursor += 1;
    }
    Ok((keyed.batch.take(&order)?, counts))
}

/// Routes rows into a table that is cut into partitions. Without a `schema`, its columns have no
/// names and the types of the batches.
pub fn route_to_table(
    worker: &Worker,
    folder: &Folder,
    schema: Option<Vec<Column>>,
    parts: usize,
    rounds: impl Iterator<Item = Result<Keyed>>,
) -> Result<Table> {
    let mut rounds = rounds.peekable();
    let schema = match (schema, rounds.peek()) {
        (Some(schema), _) => schema,
        (None, Some(Ok(first))) => {
            first.batch.0.iter().map(|a| Column::new("", a.data_type().clone())).collect()
        }
        (None, _) => Vec::new(),
    };
    let ranks = worker.comm.size();
    let sinks = parts.div_ceil(ranks) * schema.len();
    let memory = worker.budget.reserve_some(Buffering::wanted_by(sinks));
    let buffering = Buffering::shared(memory.bytes(), sinks);
    let mut collector = Collector::new(worker, folder);
    let mut writers: Vec<SegmentWriter> =
        worker.comm.dealt(parts).map(|_| collector.writer(buffering)).collect();
    route(worker, parts, rounds, |part, batch| writers[part / ranks].push(&batch))?;
    for (part, writer) in worker.comm.dealt(parts).zip(writers) {
        collector.add(part, writer.finish()?);
    }
    collector.finish_cut(schema, parts)
}
