//! What the dirty check has found out about one stage. Rank 0 finds it, and all ranks get it.

use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::store::{Manifest, Recipe, ResultFolder};

/// Where a stage stands in a run.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum State {
    Done,
    Pending,
    /// It lies beyond `--until`, and is not done.
    Postponed,
}

/// One stage's part in a run.
#[derive(Serialize, Deserialize)]
pub struct Step {
    /// It is absent if the stage's source files, or those of one before it, cannot be listed.
    pub job: Option<Job>,
    /// Why its own source files cannot be listed.
    pub problem: Option<Error>,
    /// The stored manifest; `None` if it is missing or stale.
    pub manifest: Option<Manifest>,
    /// Whether that manifest must be saved again, in today's format or with the stage's new name.
    pub needs_saving: bool,
    /// For an incremental stage that must run: its result on other files.
    pub previous: Option<Manifest>,
    /// The folders of the stage's earlier results, which no stage of the plan has any more.
    pub superseded: Vec<ResultFolder>,
    /// Whether the file that it writes is there, and is not as any stage has written it.
    pub has_foreign_file: bool,
    pub state: State,
    pub reason: String,
    /// Whether its outputs are needed, and were verified.
    pub examined: bool,
    /// What is gone of the files that its commands made.
    pub loss: Option<String>,
}

/// The result that a stage has, or will make.
#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    pub key: String,
    pub recipe: Recipe,
    pub folder: ResultFolder,
    /// Whether an earlier run has left anything in the folder.
    pub is_begun: bool,
    /// For a stage that runs commands: the journal of their outcomes, which is a result of its own.
    pub journal: Option<Box<Journal>>,
}

/// The journal of a stage's commands. It outlasts changes to the parameters that only tune them,
/// and corrections of the stages before them.
#[derive(Clone, Serialize, Deserialize)]
pub struct Journal {
    pub folder: ResultFolder,
    /// Its `tasks` are absent until the stage has begun.
    pub manifest: Manifest,
    /// Whether the stored manifest is another, with an old key or name.
    pub needs_saving: bool,
}

impl Step {
    pub fn pending(reason: &str) -> Self {
        Self {
            job: None,
            problem: None,
            manifest: None,
            needs_saving: false,
            previous: None,
            superseded: Vec::new(),
            has_foreign_file: false,
            state: State::Pending,
            reason: reason.to_owned(),
            examined: false,
            loss: None,
        }
    }

    pub fn recipe(&self) -> Option<&Recipe> {
        self.job.as_ref().map(|job| &job.recipe)
    }

    pub fn journal(&self) -> Option<&Journal> {
        self.job.as_ref()?.journal.as_deref()
    }

    /// Whether it reads files, or may.
    pub fn has_sources(&self) -> bool {
        self.recipe().is_none_or(|recipe| !recipe.sources.is_empty())
    }
}

/// What the dirty check may take on trust.
#[derive(Clone, Copy)]
pub struct Assumptions<'a> {
    /// By stage: whether this run has made it, so that it needs no verifying.
    pub fresh: &'a [bool],
    /// Published files that were never synced are whole, although a power cut may have spoilt them.
    pub unsynced_are_whole: bool,
    /// The hosts that cannot be asked still hold what they did.
    pub other_hosts_are_whole: bool,
}
