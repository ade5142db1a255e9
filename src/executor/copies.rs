//! Stamping a stage's source files, of which each host may have a copy.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::comm::Comm;
use crate::disk::{self, Stamp};
use crate::error::{InFile, Result, bail, ensure};
use crate::operator::Listing;
use crate::store::{Fingerprint, Site, WorkDir};

/// By file: each host's first rank, with the stamp of its copy.
type Copies<T = Stamp> = BTreeMap<PathBuf, BTreeMap<usize, T>>;

/// All ranks call it, and fail alike. From now on they read only these versions of objects.
pub fn stamp(comm: &Comm, site: &Site, listing: &Listing) -> Result<BTreeMap<PathBuf, Stamp>> {
    let (on_hosts, shared): (Vec<_>, Vec<_>) =
        listing.paths().partition(|path| site.is_scattered() && !disk::properties(path).is_global);
    if let Some(sample) = shared.iter().find(|path| !disk::properties(path).is_global) {
        require_shared(comm, site, sample)?;
    }
    let mut stamps = stamp_shared(comm, &shared)?;
    if !on_hosts.is_empty() {
        stamps.extend(stamp_copies(comm, site, listing, &on_hosts)?);
    }
    Ok(stamps)
}

/// Stamps the objects among the files of all stages at once, so that `stamp` waits for no request.
/// All ranks call it.
pub fn pin_objects<'a>(comm: &Comm, paths: impl Iterator<Item = &'a PathBuf>) {
    let objects = BTreeSet::from_iter(paths.filter(|path| disk::properties(path).has_versions));
    // The stage that reads a missing object meets the error again.
    let _ = stamp_shared(comm, &Vec::from_iter(objects));
}

fn stamp_shared(comm: &Comm, paths: &[&PathBuf]) -> Result<BTreeMap<PathBuf, Stamp>> {
    let expect = |path: &&&PathBuf| disk::expect_stamp(path);
    let found = comm.in_turn_ahead(paths, expect, |path| disk::source_stamp(path).reading(path))?;
    let mut stamps = BTreeMap::new();
    for (&path, stamp) in paths.iter().zip(found) {
        disk::storage(path).pin(path, stamp);
        stamps.insert(path.clone(), stamp);
    }
    Ok(stamps)
}

/// The fingerprints of the local files among `paths`. All ranks call it, and fail alike.
pub fn fingerprint<'a>(
    comm: &Comm,
    site: &Site,
    work: &WorkDir,
    paths: impl Iterator<Item = &'a PathBuf>,
) -> Result<BTreeMap<PathBuf, Fingerprint>> {
    let paths = Vec::from_iter(paths.filter(|path| !disk::properties(path).has_versions));
    if paths.is_empty() {
        return Ok(BTreeMap::new());
    }
    let of_any_copy = |path: &Path| Fingerprint::of_sample(path).map(Fingerprint::of_any_copy);
    if site.is_scattered() {
        let copies = on_every_host(comm, site, &paths, of_any_copy)?;
        require_alike(site, &copies, |fingerprint| *fingerprint)?;
        return agreed(copies);
    }
    // A run whose work directory is in a bucket goes on on new hosts, from new copies.
    let take =
        if disk::properties(work.path()).is_global { of_any_copy } else { Fingerprint::of_sample };
    let found = comm.in_turn(&paths, |path| take(path).reading(path))?;
    Ok(paths.into_iter().cloned().zip(found).collect())
}

/// What every host finds with `stamp`. Its ranks share the files.
fn on_every_host<T: Serialize + DeserializeOwned>(
    comm: &Comm,
    site: &Site,
    paths: &[&PathBuf],
    stamp: impl Fn(&Path) -> std::io::Result<T>,
) -> Result<Copies<T>> {
    let host = site.hosts.neighbours()[0];
    let look = |at: usize| (at, host, disk::if_present(stamp(paths[at])).reading(paths[at]));
    let mut copies = Copies::from_iter(paths.iter().map(|&path| (path.clone(), BTreeMap::new())));
    for (at, host, found) in
        comm.all_concat(site.hosts.dealt(0..paths.len()).map(look).collect())?
    {
        copies.entry(paths[at].clone()).or_default().extend(found?.map(|stamp| (host, stamp)));
    }
    Ok(copies)
}

/// Two hosts whose copies differ in what `key` takes from a stamp.
fn at_odds<T, K: PartialEq>(copies: &BTreeMap<usize, T>, key: fn(&T) -> K) -> Option<[usize; 2]> {
    let (first, stamp) = copies.first_key_value()?;
    copies.iter().find(|(_, other)| key(other) != key(stamp)).map(|(host, _)| [*first, *host])
}

fn require_shared(comm: &Comm, site: &Site, path: &PathBuf) -> Result<()> {
    if !site.hosts.are_several() {
        return Ok(());
    }
    let copies = &on_every_host(comm, site, &[path], disk::stamp)?[path];
    ensure!(
        copies.is_empty()
            || copies.len() == site.hosts.members().len() && at_odds(copies, |s| *s).is_none(),
        Environment,
        "{} is not on a file system that all ranks share; if each host has its own disk, give \
         --local-disks",
        path.display()
    );
    Ok(())
}

/// Copies that differ in their times are read, to be sure. The others are left to their fingerprints.
fn stamp_copies(
    comm: &Comm,
    site: &Site,
    listing: &Listing,
    paths: &[&PathBuf],
) -> Result<BTreeMap<PathBuf, Stamp>> {
    let mut copies = on_every_host(comm, site, paths, disk::stamp)?;
    require_whole_tables(site, listing, &copies)?;
    require_alike(site, &copies, |stamp| stamp.bytes)?;
    let in_doubt = paths.iter().filter(|path| at_odds(&copies[**path], |stamp| *stamp).is_some());
    let digests =
        on_every_host(comm, site, &Vec::from_iter(in_doubt.copied()), Stamp::of_contents)?;
    require_alike(site, &digests, |stamp| *stamp)?;
    copies.extend(digests);
    agreed(copies)
}

/// What is known of each file's first copy, once the copies are known to be alike.
fn agreed<T>(all: Copies<T>) -> Result<BTreeMap<PathBuf, T>> {
    let first = |(path, mut copies): (PathBuf, BTreeMap<usize, T>)| {
        let (_, found) = copies.pop_first().ok_or("no host has this file").reading(&path)?;
        Ok((path, found))
    };
    all.into_iter().map(first).collect()
}

fn require_alike<T, K: PartialEq>(site: &Site, all: &Copies<T>, key: fn(&T) -> K) -> Result<()> {
    for (path, copies) in all {
        if let Some(hosts) = at_odds(copies, key) {
            let [one, other] = hosts.map(|rank| format!("rank {rank} on {}", site.host_name(rank)));
            bail!(Input, "{}: the copies of {one} and {other} differ", path.display());
        }
    }
    Ok(())
}

/// A table that was spread over the hosts would shrink unnoticed when one of them is lost.
fn require_whole_tables(site: &Site, listing: &Listing, all: &Copies) -> Result<()> {
    for table in &listing.tables {
        let files = Vec::from_iter(table.iter().filter_map(|file| all.get_key_value(&file.path)));
        for host in site.hosts.members().iter().map(|ranks| ranks[0]) {
            let has_some = files.iter().any(|(_, copies)| copies.contains_key(&host));
            let lacking = files.iter().find(|(_, on)| !on.is_empty() && !on.contains_key(&host));
            if let Some((path, _)) = lacking.filter(|_| has_some) {
                bail!(
                    Input,
                    "{}: rank {host} on {} lacks this file, but has others of its table; copy all \
                     of them",
                    path.display(),
                    site.host_name(host)
                );
            }
        }
    }
    Ok(())
}
