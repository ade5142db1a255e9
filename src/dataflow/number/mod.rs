//! Dense numbers for strings, in the order of their first mention.
//!
//! Each rank first condenses its share to the strings that are new to it. Those are far fewer as a
//! rule, and only they travel, to find their equals in buckets by hash.

mod condensed;
mod repeats;

use arrow_array::BooleanArray;

use super::resume::name_by_content;
use super::{Collector, Scan, Worker, gather};
use crate::error::Result;
use crate::store::read_ids;
use crate::table::{Batch, Column, Table, ids};
use condensed::Condensed;
pub use repeats::{distances_of_repeats, find_repeats};

/// The result of numbering, as two scratch tables.
pub struct Numbered {
    /// The number of each mention.
    pub numbers: Table,
    /// The string of each number.
    pub strings: Table,
}

/// Numbers one column of strings, or of any other ids, among which null is one. It is a resumable operation.
pub fn number_strings(worker: &Worker, mentions: &Table) -> Result<Numbered> {
    let number = || {
        let condensed = Condensed::of(worker, mentions)?;
        let (numbers, strings) = worker
            .step_discarding(&name_by_content(&condensed.strings), || {
                number_by_repeats(worker, &condensed.strings)
            })?;
        let all_numbers = condensed.expand(worker, &numbers.columns[0], strings.rows)?;
        Ok(((all_numbers, strings), vec![numbers, condensed.strings, condensed.positions]))
    };
    let (numbers, strings) =
        worker.operation("numbering", || worker.step_discarding("numbered", number))?;
    Ok(Numbered { numbers, strings })
}

/// A first mention's number is the count of those before it. A repeat takes its first mention's.
/// Returns the numbers and the strings, and the scratch tables that they were made from.
fn number_by_repeats(worker: &Worker, mentions: &Table) -> Result<((Table, Table), Vec<Table>)> {
    let (strings, (counts, first_rows)) = worker.step_discarding("first mentions", || {
        let distances = repeats::distances(worker, mentions)?;
        Ok((first_mentions(worker, mentions, &distances.columns[0])?, distances))
    })?;
    let numbers = gather(worker, &worker.scratch, &first_rows.columns[0], &counts)?;
    Ok(((numbers, strings), vec![counts, first_rows]))
}

/// The first mentions; and for each mention, how many of those come before it, and the row of its
/// own first mention.
fn first_mentions(
    worker: &Worker,
    mentions: &Table,
    distances: &Column,
) -> Result<(Table, (Table, Table))> {
    let mut own_firsts = 0;
    for rows in worker.id_blocks(worker.share(mentions.rows)) {
        let distances = read_ids(distances, rows)?;
        own_firsts += distances.iter().filter(|distance| **distance == 0).count() as u64;
    }
    let mut next = worker.comm.scan(own_firsts, |a, b| a + b)?.unwrap_or(0);

    let rank = worker.comm.rank();
    let [mut strings, mut counts, mut first_rows] =
        [(); 3].map(|()| Collector::new(worker, &worker.scratch));
    mentions.scan(worker, "numbering", &mut |start, batch| {
        let rows = start..start + batch.rows() as u64;
        let distances = read_ids(distances, rows.clone())?;
        let is_first = Vec::from_iter(distances.iter().map(|distance| *distance == 0));
        let count_before = |is_first: &bool| {
            next += u64::from(*is_first);
            next - u64::from(*is_first)
        };
        let before = ids::narrow(is_first.iter().map(count_before), mentions.rows + 1);
        counts.push(rank, &Batch(vec![before]))?;
        let firsts = rows.zip(distances).map(|(row, distance)| row - distance);
        first_rows.push(rank, &Batch(vec![ids::narrow(firsts, mentions.rows)]))?;
        strings.push(rank, &batch.filter(&BooleanArray::from(is_first))?)
    })?;
    let strings = strings.finish(mentions.schema())?;
    let counts = counts.finish(Column::ids(&[""]))?;
    Ok((strings, (counts, first_rows.finish(Column::ids(&[""]))?)))
}
