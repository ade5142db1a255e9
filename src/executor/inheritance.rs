//! The results of commands outlive a correction of the stages before them.
//!
//! A journal is named by its stage's key, which changes when an input is made once more. The run
//! that first sees this notes which journal the new key inherits, before it discards anything.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::disk::{self, Durability};
use crate::error::Result;
use crate::plan::{Behaviour, Stage};
use crate::stages::Op;
use crate::store::manifest::Recipe;
use crate::store::{WorkDir, record};

#[derive(Clone, Serialize, Deserialize)]
pub struct Inheritance {
    /// The journal's key today.
    heir: String,
    /// The key under which it was begun.
    founder: String,
    /// The rows of the input then. Results are kept by row, so they fit no other count.
    rows: u64,
}

fn own_key(stage: &Stage<Op>, recipe: &Recipe) -> String {
    recipe.without(stage.built.op.tuning()).key()
}

impl Inheritance {
    /// What `recipe` inherits from `former`, whose input had `rows` rows; none if that left nothing.
    pub fn find(
        work: &WorkDir,
        stage: &Stage<Op>,
        recipe: &Recipe,
        former: &Recipe,
        rows: u64,
    ) -> Result<Option<Self>> {
        let heir = own_key(stage, recipe);
        let founder = journal_key(work, stage, former, rows)?;
        if heir == founder || !disk::exists(&work.journal(&stage.name, &founder))? {
            return Ok(None);
        }
        Ok(Some(Self { heir, founder, rows }))
    }

    pub fn journal(&self, work: &WorkDir, stage: &Stage<Op>) -> PathBuf {
        work.journal(&stage.name, &self.founder)
    }

    pub fn save(&self, work: &WorkDir, stage: &str, durability: Durability) -> Result<()> {
        disk::create_subfolder(&work.stage(stage), durability)?;
        record::save(&work.inheritance(stage), self, durability)
    }
}

/// The key of a stage's journal, where its input has `rows` rows.
pub fn journal_key(
    work: &WorkDir,
    stage: &Stage<Op>,
    recipe: &Recipe,
    rows: u64,
) -> Result<String> {
    let own = own_key(stage, recipe);
    if stage.interface.behaviour != Behaviour::Commands {
        return Ok(own);
    }
    Ok(match record::load::<Inheritance>(&work.inheritance(&stage.name))? {
        Some(noted) if noted.heir == own && noted.rows == rows => noted.founder,
        _ => own,
    })
}
