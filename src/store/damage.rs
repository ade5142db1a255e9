//! Checking checkpoints that an earlier run wrote. The ranks share their bytes evenly.

use std::collections::BTreeMap;

use super::read::open_shard;
use crate::comm::Comm;
use crate::disk::Checksum;
use crate::error::Result;
use crate::table::Shard;

/// Whether a shard is as it was written. Source files are covered by their stage's key instead.
pub fn is_intact(shard: &Shard) -> bool {
    shard.checksum.is_none_or(|expected| {
        let found = open_shard(shard).and_then(|file| file.checksum(shard.offset, shard.bytes));
        found.is_ok_and(|found| found == expected)
    })
}

/// The first of the shards that is not as it was written.
pub fn first_damaged<'a>(
    comm: &Comm,
    shards: impl Iterator<Item = &'a Shard>,
) -> Result<Option<&'a Shard>> {
    let shards = Vec::from_iter(shards.filter(|shard| shard.checksum.is_some()));
    // The file of an empty shard must be there too.
    let weight = |shard: &Shard| shard.bytes.max(1);
    let share = shards.iter().map(|shard| weight(shard)).sum::<u64>().div_ceil(comm.size() as u64);
    let own = share * comm.rank() as u64..share * (comm.rank() as u64 + 1);

    let mut damaged = None;
    let mut pieces = Vec::new();
    let mut end = 0;
    for (at, shard) in shards.iter().enumerate() {
        let start = end;
        end += weight(shard);
        let bytes = end.min(own.end).saturating_sub(start.max(own.start));
        if bytes == 0 {
            continue;
        }
        comm.check()?;
        let is_sound = if bytes == weight(shard) {
            is_intact(shard)
        } else {
            let skipped = own.start.saturating_sub(start);
            let crc =
                open_shard(shard).and_then(|file| file.checksum(shard.offset + skipped, bytes));
            crc.map(|crc| pieces.push((at, Checksum::piece(skipped, bytes, crc)))).is_ok()
        };
        if !is_sound {
            damaged = Some(at);
            break;
        }
    }

    let findings = comm.gather(0, (damaged, pieces))?;
    let first = comm.on_root(|| {
        let mut damaged = Vec::new();
        let mut sums = BTreeMap::<usize, Checksum>::new();
        for (found, pieces) in findings.into_iter().flatten() {
            damaged.extend(found);
            pieces.into_iter().for_each(|(at, piece)| sums.entry(at).or_default().merge(piece));
        }
        sums.retain(|&at, sum| sum.crc(shards[at].bytes) != shards[at].checksum);
        Ok(damaged.into_iter().chain(sums.into_keys()).min())
    })?;
    Ok(first.map(|at| shards[at]))
}
