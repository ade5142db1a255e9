//! Running a chain of selections over its input on all ranks: to store the result, or to count it.

use std::collections::BTreeMap;
use std::ops::Range;

use super::chain::Chain;
use super::pass;
use super::reuse::Reuse;
use super::stream::Stream;
use crate::dataflow::{Scan, Worker};
use crate::dataset::{Dataset, FileRows, Mark};
use crate::error::Result;
use crate::store::{Folder, key_of};
use crate::table::{Batch, Table, length, starts};

fn open(worker: &Worker, input: &Dataset, chain: &Chain, rows: &[Range<u64>]) -> Result<Stream> {
    let mut stream = Stream::open(worker, input, chain.input(), &chain.needed())?;
    if let Some(condition) = chain.first_condition() {
        stream.prune(worker, chain.input(), condition, rows)?;
    }
    Ok(stream)
}

/// The parts that two lists of ascending ranges have in common.
fn common_parts(some: &[Range<u64>], others: &[Range<u64>]) -> Vec<Range<u64>> {
    let mut common = Vec::new();
    for range in some {
        let first = others.partition_point(|other| other.end <= range.start);
        for other in others[first..].iter().take_while(|other| other.start < range.end) {
            common.push(other.start.max(range.start)..other.end.min(range.end));
        }
    }
    common.retain(|range| !range.is_empty());
    common
}

/// Stores the chain's result, with its spellings apart, and says which rows each file gave.
/// `file_rows` counts the input's rows by file. Only the files that `reuse` lacks are worked on.
pub fn store_selected(
    worker: &Worker,
    folder: &Folder,
    (input, chain): (&Dataset, &Chain),
    file_rows: &[u64],
    reuse: &Reuse,
) -> Result<(Table, Vec<FileRows>)> {
    let firsts = starts(file_rows.iter().copied());
    let new_files = reuse.new_files();
    let new_rows = Vec::from_iter(new_files.iter().map(|&file| firsts[file]..firsts[file + 1]));
    let name = format!("selecting {}", key_of(&(chain.length(), &new_files)));
    // A unit notes the rows that it has kept of each file.
    let mut pass = pass::begin::<BTreeMap<usize, u64>>(worker, &name, folder, chain.input().rows)?;
    let missing = common_parts(pass.missing(), &new_rows);
    let stream = open(worker, input, chain, &missing)?;
    let own = common_parts(&stream.ranges(worker, &missing), &new_rows);
    let own_rows = own.iter().map(length).sum();
    worker.begin("selecting", own_rows, "rows");
    pass.output.rows.expect(own_rows);
    let fits = || chain.check_memory(worker, chain.largest_growth());
    for rows in own {
        let file = firsts.partition_point(|first| *first <= rows.start) - 1;
        let scan = |keep: &mut dyn FnMut(Batch) -> Result<()>| {
            stream.scan_range(worker, rows.clone(), &mut |first, batch| {
                chain.feed(worker, first, &batch, keep)
            })
        };
        let written = fits().and_then(|()| {
            pass.write(rows.clone(), |unit| {
                scan(&mut |selected| {
                    fits()?;
                    *unit.notes.entry(file).or_default() += selected.rows() as u64;
                    unit.rows.push(&selected)
                })
            })
        });
        match written {
            // After a row that does not fit, the rest are only measured, for the refusal.
            Err(_) if fits().is_err() => scan(&mut |_| Ok(()))?,
            written => written?,
        }
    }
    chain.check_memory(worker, worker.comm.all_reduce(chain.largest_growth(), u64::max)?)?;
    let (rows, notes) = pass::finish(pass)?;
    let mut kept = vec![0; file_rows.len()];
    for (file, rows) in notes.into_iter().flatten() {
        kept[file] += rows;
    }
    let kept = worker.comm.sum_each(kept)?;
    Ok(reuse.merge(rows.into_table(worker, chain.planned().schema())?, &kept))
}

/// Counts the rows that a chain keeps. The marks begin with zero, and end with the whole count.
pub fn count_selected(worker: &Worker, input: &Dataset, chain: Chain) -> Result<Vec<Mark>> {
    const MOST_MARKS: u64 = 1 << 14;
    let chain = chain.for_counting();
    let total = chain.input().rows;
    // A unit notes the end of each of its ranges, and the rows that it has kept of it.
    let name = format!("counting {}", chain.length());
    let mut pass = pass::begin::<Vec<(u64, u64)>>(worker, &name, &worker.scratch, total)?;
    let stream = open(worker, input, &chain, pass.missing())?;
    let own = stream.ranges(worker, pass.missing());
    worker.begin("counting", own.iter().map(length).sum(), "rows");
    for rows in own {
        pass.write(rows.clone(), |unit| {
            let mut kept = 0;
            stream.scan_range(worker, rows.clone(), &mut |first, batch| {
                chain.feed(worker, first, &batch, &mut |selected| {
                    kept += selected.rows() as u64;
                    Ok(())
                })
            })?;
            unit.notes.push((rows.end, kept));
            Ok(())
        })?;
    }
    let mut counts = worker.comm.all_concat(pass::finish(pass)?.1.concat())?;
    counts.sort_unstable();
    let mut marks = vec![Mark::default()];
    let mut row = 0;
    for (input_row, kept) in counts {
        row += kept;
        if input_row - marks[marks.len() - 1].input_row >= total / MOST_MARKS || input_row == total
        {
            marks.push(Mark { input_row, row });
        }
    }
    Ok(marks)
}
