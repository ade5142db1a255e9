//! The proof that a stage is done: what went into it, and where its results lie.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::recipe::Recipe;
use super::record;
use super::stored::Stored;
use super::workdir::ResultFolder;
use crate::dataset::Dataset;
use crate::disk::{self, Durability};
use crate::error::Result;
use crate::meter::Spent;

/// The record of one result.
#[derive(Clone, Serialize, Deserialize)]
pub struct Manifest {
    /// The recipes of its readers hold this key. It stays for as long as the result is right, also
    /// where a later release would give the recipe another.
    pub key: String,
    /// The stage that had it last. That stage's next result replaces it.
    pub stage: String,
    pub recipe: Recipe,
    pub outputs: Vec<Dataset>,
    /// Set where the result is the journal of a stage's commands, which has no outputs.
    pub tasks: Option<TaskJournal>,
    pub notes: Notes,
    /// By rank.
    pub usage: Vec<Usage>,
    /// Whether the files that it wrote for users, and its journal, are known to be durable.
    pub synced: bool,
}

/// Where the outcomes of a stage's commands are.
#[derive(Clone, Serialize, Deserialize)]
pub struct TaskJournal {
    pub folder: PathBuf,
    /// The rows of the stage's input. Outcomes are kept by row, so they fit no other count.
    pub rows: u64,
}

/// What a stage has to say of its result.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Notes {
    pub warnings: Vec<String>,
    /// Figures for the summary and the report.
    pub facts: serde_json::Map<String, Value>,
}

/// What one rank spent on a stage.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Usage {
    /// From the start until this rank had done its share.
    pub seconds: f64,
    /// The part of that time spent waiting for other ranks.
    pub waiting: f64,
    pub peak_memory: u64,
    /// Until the manifest was made.
    #[serde(flatten)]
    pub spent: Spent,
}

impl Manifest {
    /// The manifest of a result that has nothing yet.
    pub fn new(key: String, stage: &str, recipe: Recipe) -> Self {
        Self {
            key,
            stage: stage.to_owned(),
            recipe,
            outputs: Vec::new(),
            tasks: None,
            notes: Notes::default(),
            usage: Vec::new(),
            synced: false,
        }
    }

    /// The memory that the descriptions of its outputs take on every rank.
    pub fn catalogue_bytes(&self) -> u64 {
        // Their shards are written, so the number of ranks no longer matters.
        self.outputs.iter().map(|output| output.catalogue_bytes(1)).sum()
    }

    /// Gives the packs and the journal of a manifest that was just read their whole paths.
    pub fn placed_below(mut self, stages: &Path) -> Self {
        self.relocate(|path| stages.join(path));
        self
    }

    /// Starts to save it, as a `disk::commit`.
    pub fn commit(&self, folder: &ResultFolder, durability: Durability) -> Result<()> {
        let (mut stored, path) = (self.clone(), folder.manifest());
        let stages = disk::parent(folder.path()).to_owned();
        let encode = move || {
            // Paths are stored from the folder of all results, so that a work directory can be moved.
            stored.relocate(|path| path.strip_prefix(&stages).unwrap_or(path).to_owned());
            record::encode(&path, &stored)
        };
        disk::commit(&folder.manifest(), Box::new(encode), durability)
    }

    /// Returns once it is in place.
    pub fn save(&self, folder: &ResultFolder, durability: Durability) -> Result<()> {
        self.commit(folder, durability)?;
        disk::finish_commit()
    }

    fn relocate(&mut self, new_path: impl Fn(&Path) -> PathBuf) {
        if let Some(tasks) = &mut self.tasks {
            tasks.folder = new_path(&tasks.folder);
        }
        self.outputs.relocate(new_path);
    }
}
