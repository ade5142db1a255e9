//! Writing the files of partitions, whose layouts are known, by teams of ranks.

use std::collections::BTreeMap;
use std::ops::Range;

use serde_json::Value;

use super::staged_files::{Progress, StagedFiles};
use super::staging::{Declared, Staging};
use crate::dataflow::{Cursor, Member, Outlet, Run, Teams};
use crate::dataset::Files;
use crate::disk::{Buffering, Checksum};
use crate::error::{Result, ensure};
use crate::formats::partition::Layout;
use crate::graph::{Put, Values};

/// The arrays of integers in each partition's files.
pub trait Arrays {
    type Key: Ord + Copy;

    fn teams(&self) -> &Teams;

    /// `checksums` has the CRC-32 of each array, once they are written.
    fn layout(&self, part: usize, checksums: &BTreeMap<Self::Key, u32>) -> Layout<Self::Key>;

    /// The positions in an array that a member streams.
    fn span(&self, member: &Member, array: Self::Key) -> Range<u64>;

    fn stream(&self, member: &Member, put: Put<Self::Key>) -> Result<()>;
}

/// The runs of all bytes that are not an array's.
pub fn fixed_runs<K>(first_file: usize, layout: &Layout<K>) -> impl Iterator<Item = Run> {
    layout.files.iter().zip(first_file..).flat_map(|(layout, file)| {
        let run =
            move |(at, bytes): &(u64, Vec<u8>)| Run { file, bytes: *at..at + bytes.len() as u64 };
        layout.fixed.iter().map(run)
    })
}

pub fn put_fixed<K>(outlet: &mut Outlet, first_file: usize, layout: &Layout<K>) -> Result<()> {
    for (layout, file) in layout.files.iter().zip(first_file..) {
        for (offset, bytes) in &layout.fixed {
            let mut cursor = Cursor::new(file, *offset, Buffering::AMPLE);
            outlet.put(&mut cursor, bytes)?;
            outlet.close(cursor)?;
        }
    }
    Ok(())
}

/// `index` comes before what the partitions add.
pub fn write<A: Arrays>(staging: Staging, arrays: &A, index: Value) -> Result<Files> {
    let worker = staging.context.worker;
    let teams = arrays.teams();
    let bare = |part| arrays.layout(part, &BTreeMap::new());
    let first_members = teams.own().filter(Member::is_first);
    let own = Vec::from_iter(first_members.map(|m| Declared::partition(m.part, &bare(m.part))));
    let mut progress = Progress::default();
    let files = StagedFiles::declare(staging, own, &mut progress)?;
    let members = teams.own().filter(|member| !files.is_kept(member.part));
    files.claim(members.clone().flat_map(|member| runs_of(&files, arrays, &member)).collect())?;

    // A zip archive's headers hold the checksums of its arrays, so they come last.
    let complete = |outlet: &mut Outlet, part: usize, sums: Vec<Checksum>| {
        put_fixed(outlet, files.number(part, 0), &arrays.layout(part, &bare(part).crcs(&sums)))
    };
    let mut outlet = files.outlet();
    let mut for_first_members = Vec::new();
    for member in members {
        let buffer_bytes = 4 * worker.budget.batch() as u64;
        let sums = put_share(&mut outlet, &files, arrays, &member, buffer_bytes)?;
        match teams.team(member.part).next() {
            Some(first) if !member.is_alone() => {
                for_first_members.push((first.rank, (member.part, sums)))
            }
            _ => complete(&mut outlet, member.part, sums)?,
        }
    }
    progress.add(outlet.finish()?);
    let of_team = worker.comm.deliver(for_first_members)?.into_iter().map(|(_, sums)| sums);
    let whole = of_team.reduce(|(part, mut sums), (_, more)| {
        sums.iter_mut().zip(more).for_each(|(sum, more)| sum.merge(more));
        (part, sums)
    });
    let mut outlet = files.outlet();
    whole.map_or(Ok(()), |(part, sums)| complete(&mut outlet, part, sums))?;
    progress.add(outlet.finish()?);
    files.finish(progress, index)
}

fn runs_of<A: Arrays>(files: &StagedFiles, arrays: &A, member: &Member) -> Vec<Run> {
    let layout = arrays.layout(member.part, &BTreeMap::new());
    let first_file = files.number(member.part, 0);
    let of_arrays = layout.slots.iter().map(|(&key, slot)| {
        let Range { start, end } = arrays.span(member, key);
        Run { file: first_file + slot.file, bytes: slot.offset_of(start)..slot.offset_of(end) }
    });
    let mut runs = Vec::from_iter(of_arrays);
    if member.is_first() {
        runs.extend(fixed_runs(first_file, &layout));
    }
    runs
}

/// Returns the checksum of the member's share of each array.
fn put_share<A: Arrays>(
    outlet: &mut Outlet,
    files: &StagedFiles,
    arrays: &A,
    member: &Member,
    buffer_bytes: u64,
) -> Result<Vec<Checksum>> {
    let slots = arrays.layout(member.part, &BTreeMap::new()).slots;
    let buffering = Buffering::shared(buffer_bytes, slots.len());
    let cursors = slots.iter().map(|(&key, slot)| {
        let start = slot.offset_of(arrays.span(member, key).start);
        (key, Cursor::new(files.number(member.part, slot.file), start, buffering))
    });
    let mut cursors: BTreeMap<_, _> = cursors.collect();
    arrays.stream(member, &mut |key, position, values| {
        let slot = slots[&key];
        let cursor = cursors.get_mut(&key).expect("each array has a cursor");
        ensure!(cursor.offset() == slot.offset_of(position), Bug, "an array has a gap");
        match values {
            // Such are the types of the first relation's edges, and the halo's inner flags.
            Values::Same(0, count) => {
                outlet.seek(cursor, slot.offset_of(position + count as u64))?
            }
            values => outlet.put(cursor, &values.bytes(slot.element))?,
        }
        outlet.serve()
    })?;
    let close = |(key, cursor): (A::Key, Cursor)| {
        let end = slots[&key].offset_of(arrays.span(member, key).end);
        ensure!(cursor.offset() == end, Bug, "an array has the wrong length");
        outlet.close(cursor)
    };
    cursors.into_iter().map(close).collect()
}
