//! Files cut at aligned offsets, with one rank to write each extent. Two hosts that write within one
//! page corrupt it on NFS, and within one stripe they fight over its lock on Lustre.
//!
//! An extent goes to the rank that makes most of it, so only the ragged ends of runs travel. Those
//! that no rank has most of are dealt out. Only ranks on a file's disk count. In a bucket, an extent
//! is a part of an upload.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use crate::budget::MIB;
use crate::comm::Comm;
use crate::disk;
use crate::error::Result;
use crate::hooks::HOOKS;
use crate::store::Disks;

/// Extents are as large as leaves each rank this many, so that whole ones spread evenly.
const EXTENTS_A_RANK: u64 = 64;
const SIZES: Range<u64> = MIB..4 * MIB;

/// Bytes of a file that one rank makes.
pub struct Run {
    pub file: usize,
    pub bytes: Range<u64>,
}

pub struct Extents {
    /// By file: the size of its extents, and its disk.
    files: Vec<(u64, usize)>,
    /// By disk.
    ranks: Vec<Vec<usize>>,
    /// Ascending: a file, the first and the end of some of its extents, and their rank.
    claims: Vec<(usize, u64, u64, usize)>,
}

impl Extents {
    pub(super) fn claim(
        comm: &Comm,
        disks: &Disks,
        named: &[&(String, u64)],
        folder: &Path,
        runs: Vec<Run>,
    ) -> Result<Self> {
        let file_bytes = Vec::from_iter(named.iter().map(|(_, bytes)| *bytes));
        let fair = file_bytes.iter().sum::<u64>() / comm.size() as u64 / EXTENTS_A_RANK;
        let usual = HOOKS.extent.unwrap_or(1 << fair.clamp(SIZES.start, SIZES.end).ilog2());
        let files = Vec::from_iter(named.iter().map(|(name, bytes)| {
            (disk::storage(folder).part_bytes(*bytes).unwrap_or(usual), disks.home_of(name))
        }));
        let mut claims = Vec::new();
        let mut ragged = BTreeMap::<(usize, u64), u64>::new();
        for Run { file, bytes: Range { start, end } } in runs {
            if !disks.holds(&named[file].0) {
                continue;
            }
            let bytes = files[file].0;
            let whole = start.div_ceil(bytes)..(end / bytes).max(start.div_ceil(bytes));
            let head = start..end.min(whole.start * bytes);
            for Range { start, end } in [head, whole.end * bytes..end] {
                *ragged.entry((file, start / bytes)).or_default() += end.saturating_sub(start);
            }
            claims.extend((!whole.is_empty()).then_some((
                file,
                whole.start,
                whole.end,
                comm.rank(),
            )));
        }
        for ((file, extent), made) in ragged {
            let bytes = files[file].0;
            if 2 * made > bytes.min(file_bytes[file].saturating_sub(extent * bytes)) {
                claims.push((file, extent, extent + 1, comm.rank()));
            }
        }
        claims.sort_unstable();
        claims.dedup_by(|next, last| {
            let touches = (last.0, last.2) == (next.0, next.1);
            last.2 = if touches { next.2 } else { last.2 };
            touches
        });
        let mut claims = comm.all_concat(claims)?;
        claims.sort_unstable();
        Ok(Self { files, ranks: disks.members().to_vec(), claims })
    }

    /// The rank that writes this byte, and an offset up to which it writes all that follow.
    pub fn writer(&self, file: usize, offset: u64) -> (usize, u64) {
        let (bytes, disk) = self.files[file];
        let extent = offset / bytes;
        let after = self.claims.partition_point(|claim| (claim.0, claim.1) <= (file, extent));
        match self.claims[..after].last() {
            Some(&(claimed, _, end, rank)) if claimed == file && extent < end => {
                (rank, end * bytes)
            }
            // The files start at different ranks, or small ones would all fall to the first.
            _ => {
                let ranks = &self.ranks[disk];
                let first =
                    crate::random::Draws::new(0, "extents").below(file as u64, ranks.len() as u64);
                (ranks[(first + extent) as usize % ranks.len()], (extent + 1) * bytes)
            }
        }
    }
}
