//! Relying on files for users that an earlier run wrote. The ranks share the work.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::publish::{ledgers, locate};
use crate::budget::MIB;
use crate::comm::Comm;
use crate::disk::{self, Checksum, Durability};
use crate::error::Result;
use crate::hooks::HOOKS;
use crate::table::{Files, length, steps};

/// Files are checked in pieces, so that a few large ones keep all ranks busy.
const PIECE_BYTES: u64 = 64 * MIB;

/// Where each file is now; none for one that is missing, or has another size or time.
fn locate_all(comm: &Comm, files: &Files) -> Result<Vec<Option<PathBuf>>> {
    let all = files.stamps.iter().enumerate();
    let own = all.skip(comm.rank()).step_by(comm.size());
    let mut places =
        comm.all_concat(own.map(|(at, (name, stamp))| (at, locate(files, name, stamp))).collect())?;
    places.sort();
    Ok(places.into_iter().map(|(_, place)| place).collect())
}

/// What is wrong with the first file that is not as it was written. Files that wait to be published
/// are read in full. Published ones are only if they are `in_doubt`.
pub fn find_loss(comm: &Comm, files: &Files, in_doubt: bool) -> Result<Option<String>> {
    let mut places = Vec::new();
    for (name, place) in files.stamps.keys().zip(locate_all(comm, files)?) {
        let Some(place) = place else {
            let path = files.folder.join(name);
            return Ok(Some(format!("{} is missing or was changed", path.display())));
        };
        places.push(place);
    }
    // The folder stays until the marker is in place, even if the files have left it.
    let waiting = comm.on_root(|| Ok(files.staging.as_ref().is_some_and(|path| path.exists())))?;
    if waiting || in_doubt { find_damage(comm, files, &places) } else { Ok(None) }
}

fn find_damage(comm: &Comm, files: &Files, places: &[PathBuf]) -> Result<Option<String>> {
    let checked = || {
        let all = files.stamps.iter().enumerate();
        all.filter_map(|(at, (name, stamp))| Some((at, stamp.bytes, *files.checksums.get(name)?)))
    };
    let pieces = checked().flat_map(|(at, bytes, _)| {
        steps(0..bytes, HOOKS.piece.unwrap_or(PIECE_BYTES)).map(move |piece| (at, piece))
    });
    let mut sums = BTreeMap::<usize, Checksum>::new();
    let mut unreadable = None;
    for (at, piece) in pieces.skip(comm.rank()).step_by(comm.size()) {
        comm.check()?;
        let bytes = length(&piece);
        match disk::checksum(&places[at], piece.start, bytes) {
            Ok(crc) => sums.entry(at).or_default().merge(Checksum::piece(piece.start, bytes, crc)),
            Err(cause) => {
                unreadable = Some(format!("{} cannot be read: {cause}", places[at].display()));
                break;
            }
        }
    }
    let unreadable = comm.all_reduce(unreadable, Option::or)?;
    let sums = comm.all_reduce(sums, |mut sums, more| {
        more.into_iter().for_each(|(at, sum)| sums.entry(at).or_default().merge(sum));
        sums
    })?;
    let damaged = checked().find(|(at, bytes, crc)| {
        sums.get(at).copied().unwrap_or_default().crc(*bytes) != Some(*crc)
    });
    Ok(unreadable.or(damaged.map(|(at, ..)| format!("{} is damaged", places[at].display()))))
}

/// Makes the files durable wherever they are now, with their names and their folder's ledgers.
pub fn sync(comm: &Comm, files: &Files) -> Result<()> {
    let mut paths = BTreeSet::from_iter(comm.on_root(|| Ok(ledgers(&files.folder)))?);
    paths.extend(locate_all(comm, files)?.into_iter().flatten());
    let above = paths.iter().flat_map(|path| path.ancestors().skip(1));
    let folders: BTreeSet<_> = above.filter(|above| above.starts_with(&files.folder)).collect();
    let all = paths.iter().map(PathBuf::as_path).chain(folders);
    let own: Vec<_> = all.skip(comm.rank()).step_by(comm.size()).map(PathBuf::from).collect();
    disk::sync_all(&own, Durability::Synced)?;
    comm.barrier()?;
    comm.on_root(|| disk::sync_way_to(&files.folder, Durability::Synced))
}
