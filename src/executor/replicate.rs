//! A second copy of the checkpoints that are small for the work that went into them, such as an
//! assignment. With a disk on each host, they then outlast the loss of any one host.

use std::collections::BTreeMap;
use std::path::Path;

use super::runner::Runner;
use crate::budget::MIB;
use crate::dataset::Dataset;
use crate::disk::{self, File};
use crate::error::{InFile, Result};
use crate::store::Manifest;
use crate::table::{Shard, length, steps};

/// A checkpoint is copied if its stage has read this many times its size.
const LEAST_SAVING: u64 = 8;

/// One that is kept is also copied if each rank's part is no larger than this.
const SMALL: u64 = 4 * MIB;

/// Copies each pack of a finished stage to the next disk, if that is worth it. All ranks call it.
pub fn replicate(runner: &Runner, manifest: &Manifest, folder: &Path, is_kept: bool) -> Result<()> {
    let comm = runner.comm;
    let disks = runner.site.disks(runner.work.path());
    if !disks.are_several() {
        return Ok(());
    }
    let mut packs = BTreeMap::<&Path, Vec<&Shard>>::new();
    for shard in manifest.outputs.iter().flat_map(Dataset::shards) {
        if shard.path.starts_with(folder) {
            packs.entry(&shard.path).or_default().push(shard);
        }
    }
    let bytes: u64 = packs.values().flatten().map(|shard| shard.bytes).sum();
    let read: u64 = manifest.usage.iter().map(|usage| usage.spent.bytes_read).sum();
    let is_small = is_kept && bytes <= SMALL * comm.size() as u64;
    if packs.is_empty() || bytes > read / LEAST_SAVING && !is_small {
        return Ok(());
    }
    let packs = Vec::from_iter(packs);
    let own_disk = disks.members().iter().take_while(|ranks| *ranks != disks.neighbours()).count();
    let mut here = Vec::new();
    for (at, (pack, _)) in disks.dealt(packs.iter().enumerate()) {
        if disk::exists(pack)? {
            here.push((at, own_disk));
        }
    }
    let mut holders = vec![Vec::new(); packs.len()];
    for (at, disk) in comm.all_concat(here)? {
        holders[at].push(disk);
    }
    let previous_disk = (own_disk + disks.members().len() - 1) % disks.members().len();
    let lacking = packs.iter().zip(holders).filter(|(_, holders)| *holders == [previous_disk]);
    for ((pack, shards), _) in disks.dealt(lacking) {
        copy(pack, shards)?;
    }
    comm.barrier()
}

/// A pack has the same path on every disk, and a reader takes it from any host that has it.
fn copy(pack: &Path, shards: &[&Shard]) -> Result<()> {
    let original = disk::storage(pack).open_sparse(pack).reading(pack)?;
    let draft = disk::draft_of(pack);
    disk::create_folder(disk::parent(pack), disk::Durability::Unsynced)?;
    let file = File::create(&draft)?;
    for shard in shards {
        for bytes in steps(shard.offset..shard.offset + shard.bytes, MIB) {
            let block = original.read_at(bytes.start, length(&bytes) as usize).reading(pack)?;
            file.write_at(bytes.start, &block)?;
        }
    }
    file.close()?;
    disk::promote_draft(pack, disk::Durability::Unsynced)
}
