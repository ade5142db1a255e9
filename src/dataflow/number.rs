//! Dense numbers for strings, in the order of their first mention. It is all sorting, so no
//! number of strings, and no one string's number of mentions, needs more memory.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, UInt64Array};
use arrow_schema::DataType;
use xxhash_rust::xxh3::xxh3_64;

use super::{Collector, Order, Rows, Worker, bucket_count, sort, sort_into_table};
use crate::error::Result;
use crate::store::{read, read_batch, read_ids};
use crate::table::{Batch, Column, Table, ids, take};

/// Both are scratch tables.
pub struct Numbered {
    /// The number of each mention.
    pub numbers: Table,
    /// The string of each number.
    pub strings: Table,
}

/// `mentions` is one column of strings without nulls.
pub fn number_strings(worker: &Worker, mentions: &Table) -> Result<Numbered> {
    let (grouped, distinct) = group(worker, mentions)?;
    let (all, count) = (mentions.rows, distinct.rows);
    let sorted = |like: &Table, schema: Vec<Column>, read: &dyn Fn(Range<u64>) -> Result<Batch>| {
        sort_into_table(worker, &worker.scratch, schema, &Rows { like, read }, &Order::by_id())
    };
    // A string's position among the distinct ones stands in for its number until that is known.
    let schema = vec![Column::new("", DataType::Utf8), Column::new("", DataType::Int64)];
    let mut strings = sorted(&distinct, schema, &|rows| {
        Ok(read_batch(&distinct, rows.clone())?.with(ids::narrow(rows, count)))
    })?;
    let positions = Table::new(count, strings.columns.split_off(1));
    let numbers = sorted(&positions, Column::ids(&[""]), &|rows| {
        Ok(read_batch(&positions, rows.clone())?.with(ids::narrow(rows, count)))
    })?;

    let (mention_cuts, string_cuts) =
        (grouped.cuts.as_deref().unwrap_or_default(), distinct.cuts.as_deref().unwrap_or_default());
    let numbered = sorted(&grouped, Column::ids(&[""]), &|rows| {
        let (mut bucket, mut positions) = (
            mention_cuts.partition_point(|cut| *cut <= rows.start) - 1,
            read_ids(&grouped.columns[1], rows.clone())?,
        );
        for (position, row) in positions.iter_mut().zip(rows.clone()) {
            while mention_cuts[bucket + 1] <= row {
                bucket += 1;
            }
            *position += string_cuts[bucket];
        }
        // The mentions are grouped by string, so their strings are neighbours.
        let near = positions.iter().min().map_or(0, |first| *first)
            ..positions.iter().max().map_or(0, |last| last + 1);
        let found = read_ids(&numbers.columns[0], near.clone())?;
        let numbers = ids::narrow(
            positions.iter().map(|position| found[(position - near.start) as usize]),
            count,
        );
        Ok(Batch(vec![ids::narrow(read_ids(&grouped.columns[0], rows)?, all), numbers]))
    })?;
    [grouped.clone(), distinct.clone(), positions.clone(), numbers.clone()]
        .iter()
        .try_for_each(|table| worker.discard(table))?;
    Ok(Numbered { numbers: numbered, strings })
}

/// Sorts the mentions by hash. Returns each mention's row and its string's position within its
/// bucket; and each distinct string with the row of its first mention. Both are cut into the
/// buckets.
fn group(worker: &Worker, mentions: &Table) -> Result<(Table, Table)> {
    let hashed = |rows: Range<u64>| {
        let strings = read(&mentions.columns[0], rows.clone())?;
        let hashes =
            strings.as_string::<i32>().iter().flatten().map(|string| xxh3_64(string.as_bytes()));
        Ok(Batch(vec![
            Arc::new(UInt64Array::from_iter_values(hashes)) as ArrayRef,
            ids::narrow(rows, mentions.rows),
            strings,
        ]))
    };
    let [mut grouped, mut distinct] = [(); 2].map(|()| Collector::new(worker, &worker.scratch));
    // The strings with the current hash, which is one as a rule, and their positions.
    let (mut current, mut alike, mut next) = ((usize::MAX, 0), Vec::<(String, u64)>::new(), 0);
    sort(worker, &Rows { like: mentions, read: &hashed }, &Order::by_id(), |bucket, batch| {
        let (mut positions, mut firsts) = (Vec::with_capacity(batch.rows()), Vec::new());
        for (row, (hash, string)) in ids::widen(&batch.0[0])
            .into_iter()
            .zip(batch.0[2].as_string::<i32>().iter().flatten())
            .enumerate()
        {
            if current != (bucket, hash) {
                next = if current.0 == bucket { next } else { 0 };
                current = (bucket, hash);
                alike.clear();
            }
            positions.push(
                alike
                    .iter()
                    .find(|(known, _)| known == string)
                    .map_or(next, |(_, position)| *position),
            );
            if positions[row] == next {
                alike.push((string.to_owned(), next));
                firsts.push(row);
                next += 1;
            }
        }
        distinct
            .push(bucket, &Batch(vec![take(&batch.0[1], &firsts)?, take(&batch.0[2], &firsts)?]))?;
        grouped
            .push(bucket, &Batch(vec![batch.0[1].clone(), ids::narrow(positions, mentions.rows)]))
    })?;
    let (buckets, schema) = (
        bucket_count(worker, mentions.rows, mentions.bytes()),
        vec![Column::new("", DataType::Int64), Column::new("", DataType::Utf8)],
    );
    Ok((
        grouped.finish_cut(Column::ids(&["", ""]), buckets)?,
        distinct.finish_cut(schema, buckets)?,
    ))
}
