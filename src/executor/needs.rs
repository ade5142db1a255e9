//! The memory that a stage needs, and how a rank's budget is divided for it.

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::memory;
use crate::budget::MIB;
use crate::dataset::Dataset;
use crate::disk;
use crate::error::{Result, bail};
use crate::hooks::HOOKS;
use crate::operator::Estimate;

/// The memory that a stage needs on each rank.
#[derive(Clone, Copy)]
pub struct Needs {
    pub to_work: u64,
    /// For the descriptions of its outputs.
    pub catalogue: u64,
    /// For the parts of uploads that are larger than usual.
    pub large_parts: u64,
    /// The bytes of its files for users.
    pub files: u64,
}

/// What a stage moves to or from other machines.
#[derive(Clone, Copy, PartialEq)]
pub enum Traffic {
    None,
    Files,
    /// Its work directory is in a bucket, so it also has a cache.
    Packs,
}

/// What a stage gets of a rank's memory.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Shares {
    pub budget: u64,
    /// For bytes on their way to or from other machines.
    pub transfers: u64,
    /// For the packs that it has written to a bucket.
    pub cache: u64,
    /// How many bytes of output a rank may have waiting for the device.
    pub backlog: u64,
    /// Whether its files go to the device while the next stages run.
    pub syncs_later: bool,
}

impl Needs {
    pub fn of(estimate: &Estimate, ranks: usize) -> Self {
        let catalogue = estimate.outputs.iter().map(|output| output.catalogue_bytes(ranks)).sum();
        let mut large_parts = 0;
        for files in estimate.outputs.iter().flat_map(|output| &output.files) {
            let largest = files.stamps.values().map(|stamp| stamp.bytes).max().unwrap_or(0);
            large_parts = large_parts.max(disk::memory_for_parts(&files.folder, largest));
        }
        let files = estimate.outputs.iter().map(Dataset::file_bytes).fold(0, u64::saturating_add);
        Self { to_work: estimate.memory, catalogue, large_parts, files }
    }

    /// Divides a rank's `memory`, of which the descriptions of earlier outputs take `catalogue`.
    pub fn divide(
        self,
        memory: u64,
        catalogue: u64,
        traffic: Traffic,
        ranks: usize,
    ) -> Result<Shares> {
        let overhead = memory::overhead(catalogue + self.catalogue);
        let least = self.to_work.saturating_add(overhead + self.large_parts);
        check_memory(memory, least, ranks)?;
        let transfers = match traffic {
            Traffic::None => 0,
            Traffic::Files | Traffic::Packs => {
                self.large_parts + disk::transfer_share(memory - least)
            }
        };
        let backlog = (memory / 2).clamp(disk::LEAST_BACKLOG, 1 << 30);
        let cache = if traffic == Traffic::Packs { disk::cache_share(memory - least) } else { 0 };
        let budget = memory - overhead - transfers - cache;
        Ok(Shares { budget, transfers, cache, backlog, syncs_later: false })
    }

    /// Whether its files are worth syncing later. All of them must fit the backlog, since a power cut
    /// may then cost the whole stage.
    pub fn fits_backlog(self, shares: Shares, follows_unsynced: bool, ranks: usize) -> bool {
        // A few files are synced so quickly that there is nothing to gain, unless others are ahead.
        let least =
            if follows_unsynced { 0 } else { HOOKS.late_sync.unwrap_or(disk::LEAST_BACKLOG) };
        (least..shares.backlog * ranks as u64).contains(&self.files)
    }
}

/// Refuses a `limit` below the `least` that will do.
pub fn check_memory(limit: u64, least: u64, ranks: usize) -> Result<()> {
    if limit < least {
        let limit = ByteSize(limit);
        let ranks = if ranks == 1 { "1 rank".to_owned() } else { format!("{ranks} ranks") };
        bail!(
            Memory,
            "{limit} a rank is too little; on {ranks} the least that will do is --memory {}MiB",
            least.div_ceil(MIB)
        );
    }
    Ok(())
}
