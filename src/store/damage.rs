//! Checking the CRCs of what an earlier run wrote. The ranks share the bytes evenly.

use std::collections::BTreeMap;
use std::io;

use serde::{Deserialize, Serialize};

use super::disks::Disks;
use super::read::open_shard;
use crate::comm::Comm;
use crate::disk::{Checksum, Input};
use crate::error::Result;
use crate::table::{Shard, length, share, steps};

/// A rank looks whether the job has failed after reading this much.
const STEP_BYTES: u64 = 64 << 20;

/// Some bytes of a file, with the CRC-32 that they had when they were written.
pub struct Expected {
    pub offset: u64,
    pub bytes: u64,
    pub crc: u32,
    /// Whether the file is on this rank's disk, so that the ranks of that disk check it.
    pub is_here: bool,
}

/// How bytes differ from what was expected.
#[derive(Serialize, Deserialize)]
pub enum Damage {
    /// With the cause.
    Unreadable(String),
    Changed,
}

/// How much of the damage a caller must know.
#[derive(Clone, Copy, PartialEq)]
pub enum Report {
    First,
    All,
}

/// Returns the damage, by position in `all`. `open` opens the file at a position. All ranks call it
/// with the same list, and get the same answer.
pub fn find_damage(
    comm: &Comm,
    disks: &Disks,
    all: &[Expected],
    report: Report,
    open: impl Fn(usize) -> io::Result<Input>,
) -> Result<BTreeMap<usize, Damage>> {
    // A file must be there even if no bytes are expected of it.
    let weight = |expected: &Expected| if expected.is_here { expected.bytes.max(1) } else { 0 };
    let own = share(all.iter().map(weight).sum(), disks.position(), disks.neighbours().len());
    let mut damaged = Vec::new();
    let mut partial_sums = Vec::new();
    let mut end = 0;
    for (at, expected) in all.iter().enumerate() {
        let start = end;
        end += weight(expected);
        if end.min(own.end) <= start.max(own.start) {
            continue;
        }
        let within = own.start.saturating_sub(start)..expected.bytes.min(own.end - start);
        let mut sum = open(at).map(|file| (file, Checksum::default()));
        for step in steps(within.clone(), STEP_BYTES) {
            comm.check()?;
            sum = sum.and_then(|(file, mut sum)| {
                let crc = file.checksum(expected.offset + step.start, length(&step))?;
                sum.merge(Checksum::piece(step.start, length(&step), crc));
                Ok((file, sum))
            });
        }
        match sum {
            Err(cause) => damaged.push((at, Damage::Unreadable(cause.to_string()))),
            Ok((_, sum)) if length(&within) < expected.bytes => partial_sums.push((at, sum)),
            Ok((_, sum)) if sum.crc(expected.bytes) == Some(expected.crc) => {}
            Ok(_) => damaged.push((at, Damage::Changed)),
        }
        if report == Report::First && !damaged.is_empty() {
            break;
        }
    }

    let mut damaged = BTreeMap::from_iter(comm.all_concat(damaged)?);
    let mut sums = BTreeMap::<usize, Checksum>::new();
    for (at, sum) in comm.all_concat(partial_sums)? {
        sums.entry(at).or_default().merge(sum);
    }
    for (at, sum) in sums {
        if sum.crc(all[at].bytes) != Some(all[at].crc) {
            damaged.entry(at).or_insert(Damage::Changed);
        }
    }
    if report == Report::First {
        // A rank that has stopped early has left later sums incomplete.
        return Ok(BTreeMap::from_iter(damaged.pop_first()));
    }
    Ok(damaged)
}

/// Whether a shard is as it was written. Source files are covered by their stage's key instead.
pub fn is_intact(shard: &Shard) -> bool {
    shard.checksum.is_none_or(|expected| {
        let found = open_shard(shard).and_then(|file| file.checksum(shard.offset, shard.bytes));
        found.is_ok_and(|found| found == expected)
    })
}

/// Returns a shard that is not as it was written, if there is one. All ranks call it.
pub fn first_damaged<'a>(
    comm: &Comm,
    shards: impl Iterator<Item = &'a Shard>,
) -> Result<Option<&'a Shard>> {
    let mut shards = Vec::from_iter(shards.filter_map(|shard| Some((shard, shard.checksum?))));
    // In this order, each rank opens few packs.
    shards.sort_by_key(|(shard, _)| (shard.path.as_os_str(), shard.offset));
    let all = Vec::from_iter(shards.iter().map(|&(shard, crc)| Expected {
        offset: shard.offset,
        bytes: shard.bytes,
        crc,
        is_here: true,
    }));
    let open = |at: usize| open_shard(shards[at].0);
    let damaged = find_damage(comm, &Disks::shared(comm), &all, Report::First, open)?;
    Ok(damaged.into_keys().next().map(|at| shards[at].0))
}
