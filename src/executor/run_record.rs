//! What a work directory remembers of its last run.

use serde::{Deserialize, Serialize};

use super::summary::Summary;
use crate::error::Result;
use crate::plan::Source;
use crate::store::{WorkDir, record};

/// The plan and the settings of a run, and how it ended.
#[derive(Serialize, Deserialize)]
pub struct RunRecord {
    pub source: Source,
    /// None while it runs, and if it was killed.
    pub summary: Option<Summary>,
    /// Whether other hosts hold parts of it.
    #[serde(default)]
    pub local_disks: bool,
}

impl RunRecord {
    pub fn load(work: &WorkDir) -> Result<Option<Self>> {
        record::load_undamaged(&work.run_record(), "`shuffle run` with the plan writes it anew")
    }
}
