//! What an operator works with while it runs.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::dataflow::Worker;
use crate::dataset::{Dataset, Files};
use crate::disk::Durability;
use crate::error::Result;
use crate::store::publish::Publisher;
use crate::store::watch::Watch;
use crate::store::{Folder, Notes};

/// One rank's run of one stage.
pub struct Context<'a> {
    pub worker: Worker<'a>,
    /// Where the shards of each output go.
    pub outputs: Vec<Folder>,
    /// The stage's key.
    pub key: &'a str,
    /// For an operator with `Commands`: the folder of the journal that holds their outcomes.
    pub journal: PathBuf,
    /// What it wrote for users when it last ran with this key, of which some is lost.
    pub earlier_files: Option<&'a Files>,
    /// For an operator that builds on its last run: the output that it reuses.
    pub previous: Option<&'a Dataset>,
    /// For each source file, a digest of the operator and of all that tells the file's versions apart.
    pub source_keys: BTreeMap<&'a Path, u64>,
    pub durability: Durability,
    /// On the source files that it reads. An operator checks it before any commit of its own.
    pub watch: &'a Watch<'a>,
    /// A digest of the source files as this run found them. It changes if one is swapped and put back.
    pub sources_digest: u64,
    /// Whether an earlier run may have left files that wait to be published in the stage's folder.
    pub may_find_files: bool,
    /// Those inputs of the next stage that are finished.
    pub next_inputs: &'a [&'a Dataset],
    /// Rank 0's are kept.
    pub notes: RefCell<Notes>,
}

impl Context<'_> {
    /// The key of a file that the stage has listed.
    pub fn source_key(&self, path: &Path) -> Option<u64> {
        self.source_keys.get(path).copied()
    }

    pub fn warn(&self, warning: String) {
        self.notes.borrow_mut().warnings.push(warning);
    }

    pub fn record(&self, fact: &str, value: impl Into<Value>) {
        self.notes.borrow_mut().facts.insert(fact.to_owned(), value.into());
    }

    pub fn add(&self, fact: &str, count: u64) {
        let before = self.notes.borrow().facts.get(fact).and_then(Value::as_u64);
        self.record(fact, before.unwrap_or(0) + count);
    }

    /// Puts staged files in place in their folder, and then the marker. All ranks call it.
    pub fn publish(
        &self,
        folder: &Path,
        sets: &[&Files],
        marker: &str,
        text: &[u8],
    ) -> Result<Files> {
        let Worker { comm, placement, .. } = &self.worker;
        Publisher::new(folder, marker).publish(comm, placement.disks, sets, text, self.durability)
    }
}
