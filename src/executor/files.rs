//! The files that a stage reads. The ranks share the looks at them, and each keeps all that was found.

use std::any::Any;
use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::copies;
use crate::comm::Comm;
use crate::disk::Stamp;
use crate::error::{InFile, Result};
use crate::operator::{Commands, Headers, Listing, Op};
use crate::plan::Stage;
use crate::store::{Fingerprint, Fingerprints, Recipe, Site, WorkDir, watch};

/// The files that one stage reads, and what has been found out about them.
pub struct StageFiles {
    listing: Listing,
    pub stamps: BTreeMap<PathBuf, Stamp>,
    pub fingerprints: Fingerprints,
    headers: OnceCell<Result<Headers>>,
}

impl StageFiles {
    /// Finds what each stage's key needs. All ranks call it, and fail alike.
    pub fn of_each(
        comm: &Comm,
        site: &Site,
        work: &WorkDir,
        stages: &[Stage<Op>],
    ) -> Vec<Result<Self>> {
        let list = |stage: &Stage<Op>| {
            stage.built.op.list(comm).map_err(|error| site.explain_absence(error))
        };
        let listings = Vec::from_iter(stages.iter().map(list));
        copies::pin_objects(comm, listings.iter().flatten().flat_map(Listing::paths));
        let mut files = Vec::new();
        for (stage, listing) in stages.iter().zip(listings) {
            files.push(
                listing.and_then(|listing| Self::stamp(comm, site, work, &stage.built.op, listing)),
            );
        }
        files
    }

    fn stamp(comm: &Comm, site: &Site, work: &WorkDir, op: &Op, listing: Listing) -> Result<Self> {
        let stamps = copies::stamp(comm, site, &listing)?;
        let sources = copies::fingerprint(comm, site, work, stamps.keys())?;
        let mut fingerprints = Fingerprints { sources, ..Fingerprints::default() };
        if let Some(commands) = op.commands() {
            fingerprints.scripts = comm.on_root(|| fingerprint_scripts(commands))?;
        }
        Ok(Self { listing, stamps, fingerprints, headers: OnceCell::new() })
    }

    /// Reads the headers, unless that has been done. All ranks call it, once the files are watched.
    pub fn open(&self, comm: &Comm, op: &Op) {
        self.headers.get_or_init(|| op.open(comm, &self.listing));
    }

    pub fn headers(&self) -> Result<&dyn Any> {
        self.headers.get().expect("it was opened").as_deref().map_err(Clone::clone)
    }

    /// Frees the headers.
    pub fn close(&mut self) {
        self.headers.take();
    }
}

fn fingerprint_scripts(commands: &dyn Commands) -> Result<BTreeMap<PathBuf, Fingerprint>> {
    let mut fingerprints = BTreeMap::new();
    for script in commands.scripts()? {
        let fingerprint = Fingerprint::of_contents(&script).reading(&script)?;
        fingerprints.insert(script, fingerprint);
    }
    Ok(fingerprints)
}

/// Fails unless the stage's patterns still find just the files in its recipe. All ranks call it.
pub fn check_listing(comm: &Comm, op: &Op, recipe: &Recipe) -> Result<()> {
    if op.patterns().is_empty() {
        return Ok(());
    }
    let listing = op.list(comm)?;
    let found = BTreeSet::from_iter(listing.paths());
    let listed = recipe.sources.keys().collect();
    found.symmetric_difference(&listed).next().map_or(Ok(()), |path| Err(watch::changed(path)))
}
