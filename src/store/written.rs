//! Relying on files for users that an earlier run wrote. The ranks of each file's disk share the work.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::damage::{self, Damage, Expected, Report};
use super::disks::Disks;
use super::publish::ledgers;
use super::staged::locate;
use crate::comm::Comm;
use crate::dataset::Files;
use crate::disk::{self, Durability, Input};
use crate::error::Result;

/// Where each file is now; none for one that is missing, or has another size or time.
fn locate_all(comm: &Comm, disks: &Disks, files: &Files) -> Result<Vec<Option<PathBuf>>> {
    let is_copied = |name: &String| disks.are_several() && files.marker.as_ref() == Some(name);
    let own = files.stamps.keys().enumerate().filter(|&(at, name)| match is_copied(name) {
        true => disks.is_keeper(),
        false => disks.takes(name, at),
    });
    let own = disk::each_in(&files.folder, &Vec::from_iter(own), |&(at, name)| {
        if !is_copied(name) {
            return Ok((at, locate(files, name)?));
        }
        // Each copy has its own time.
        let path = files.folder.join(name);
        let crc = disk::read_own(&path).ok().map(|bytes| crc32fast::hash(&bytes));
        Ok((at, if crc == files.checksums.get(name).copied() { Some(path) } else { None }))
    })?;
    let mut places = comm.all_concat(own)?;
    places.sort();
    places.dedup_by_key(|(at, _)| *at);
    Ok(places.into_iter().map(|(_, place)| place).collect())
}

/// What is wrong with the first file that is not as it was written. Files that wait to be published
/// are read in full. Published ones are only if they are `in_doubt`.
pub fn find_loss(
    comm: &Comm,
    disks: &Disks,
    files: &Files,
    in_doubt: bool,
) -> Result<Option<String>> {
    let places = locate_all(comm, disks, files)?;
    if let Some((name, _)) = files.stamps.keys().zip(&places).find(|(_, place)| place.is_none()) {
        let path = files.folder.join(name);
        return Ok(Some(format!("{} is missing or was changed", path.display())));
    }
    // The folder stays until the marker is in place, even if the files have left it.
    let waiting = comm.any(disks.is_keeper() && files.staging.iter().any(|path| path.exists()))?;
    if !waiting && !in_doubt {
        return Ok(None);
    }
    Ok(find_damage(comm, disks, files, &places)?.into_values().next())
}

/// The names of the files that are where they belong, with the bytes that were written.
pub fn find_intact(comm: &Comm, disks: &Disks, files: &Files) -> Result<BTreeSet<String>> {
    let places = locate_all(comm, disks, files)?;
    let damaged = find_damage(comm, disks, files, &places)?;
    let is_intact = |(at, name): &(usize, &String)| {
        places[*at].is_some() && files.checksums.contains_key(*name) && !damaged.contains_key(at)
    };
    Ok(files.stamps.keys().enumerate().filter(is_intact).map(|(_, name)| name.clone()).collect())
}

/// By position, what is wrong with those of the files that have a place.
fn find_damage(
    comm: &Comm,
    disks: &Disks,
    files: &Files,
    places: &[Option<PathBuf>],
) -> Result<BTreeMap<usize, String>> {
    // Storage that needs no sync guards its bytes itself.
    if !disk::properties(&files.folder).needs_sync {
        return Ok(BTreeMap::new());
    }
    let mut checked = Vec::new();
    let mut expected = Vec::new();
    for (at, ((name, stamp), place)) in files.stamps.iter().zip(places).enumerate() {
        if let (Some(place), Some(&crc)) = (place, files.checksums.get(name)) {
            checked.push((at, place));
            expected.push(Expected {
                offset: 0,
                bytes: stamp.bytes,
                crc,
                is_here: disks.holds(name),
            });
        }
    }
    let open = |number: usize| Input::open(checked[number].1).map(|(file, _)| file);
    let mut damaged = BTreeMap::new();
    for (number, damage) in damage::find_damage(comm, disks, &expected, Report::All, open)? {
        let (at, place) = checked[number];
        let words = match damage {
            Damage::Unreadable(cause) => format!("{} cannot be read: {cause}", place.display()),
            Damage::Changed => format!("{} is damaged", place.display()),
        };
        damaged.insert(at, words);
    }
    Ok(damaged)
}

/// Makes the files durable wherever they are now, with their names and their folder's ledgers.
pub fn sync(comm: &Comm, disks: &Disks, files: &Files) -> Result<()> {
    if !disk::properties(&files.folder).needs_sync {
        return Ok(());
    }
    let located = files.stamps.keys().zip(locate_all(comm, disks, files)?);
    let here = located.filter(|(name, _)| disks.holds(name) || files.marker.as_ref() == Some(name));
    let paths = Vec::from_iter(here.filter_map(|(_, place)| place));
    let above = paths.iter().flat_map(|path| path.ancestors().skip(1));
    let folders: BTreeSet<_> = above.filter(|above| above.starts_with(&files.folder)).collect();
    let all = paths.iter().map(PathBuf::as_path).chain(folders);
    disk::sync_all(&Vec::from_iter(disks.dealt(all).map(PathBuf::from)), Durability::Synced)?;
    comm.barrier()?;
    disks.on_each(comm, || {
        let mut own = ledgers(&files.folder)?;
        own.extend(own.first().map(|ledger| disk::parent(ledger).to_owned()));
        disk::sync_all(&own, Durability::Synced)?;
        disk::sync_way_to(&files.folder, Durability::Synced)
    })
}
