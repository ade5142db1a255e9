//! Files cut at aligned offsets, with one rank to write each extent. Two hosts that write within one
//! page corrupt it on NFS, and within one stripe they fight over its lock on Lustre.
//!
//! An extent goes to the rank that makes most of it, so only the ragged ends of runs travel. Those
//! that no rank has most of are dealt out.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::budget::MIB;
use crate::comm::Comm;
use crate::error::Result;
use crate::hooks::HOOKS;

/// Extents are as large as leaves each rank this many, so that whole ones spread evenly.
const EXTENTS_A_RANK: u64 = 64;
const SIZES: Range<u64> = MIB..4 * MIB;

/// Bytes of a file that one rank makes.
pub struct Run {
    pub file: usize,
    pub bytes: Range<u64>,
}

pub struct Extents {
    bytes: u64,
    ranks: usize,
    /// Ascending: a file, the first and the end of some of its extents, and their rank.
    claims: Vec<(usize, u64, u64, usize)>,
}

impl Extents {
    pub(super) fn claim(comm: &Comm, file_bytes: &[u64], runs: Vec<Run>) -> Result<Self> {
        let fair = file_bytes.iter().sum::<u64>() / comm.size() as u64 / EXTENTS_A_RANK;
        let bytes = HOOKS.extent.unwrap_or(1 << fair.clamp(SIZES.start, SIZES.end).ilog2());
        let (mut claims, mut ragged) = (Vec::new(), BTreeMap::<(usize, u64), u64>::new());
        for Run { file, bytes: Range { start, end } } in runs {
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
        Ok(Self { bytes, ranks: comm.size(), claims })
    }

    /// The rank that writes this byte, and an offset up to which it writes all that follow.
    pub fn writer(&self, file: usize, offset: u64) -> (usize, u64) {
        let extent = offset / self.bytes;
        let after = self.claims.partition_point(|claim| (claim.0, claim.1) <= (file, extent));
        match self.claims[..after].last() {
            Some(&(claimed, _, end, rank)) if claimed == file && extent < end => {
                (rank, end * self.bytes)
            }
            // The files start at different ranks, or small ones would all fall to the first.
            _ => {
                let first =
                    crate::random::Draws::new(0, "extents").below(file as u64, self.ranks as u64);
                ((first + extent) as usize % self.ranks, (extent + 1) * self.bytes)
            }
        }
    }
}
