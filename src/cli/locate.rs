//! Finding the work directory and the plan that a command is about.

use std::path::{Path, PathBuf};

use super::args::{RunChoice, Subject};
use super::latest::{self, WORK_ROOT};
use crate::disk;
use crate::error::{InFile, Result, error};
use crate::executor::{Plan, RunRecord};
use crate::plan::{Source, absolute};
use crate::stages;
use crate::store::WorkDir;

pub fn work_dir(given: Option<&Path>, plan: &Path) -> Result<WorkDir> {
    let default = || Path::new(WORK_ROOT).join(plan.file_stem().unwrap_or_default());
    from_here(&given.map_or_else(default, Path::to_owned)).map(WorkDir)
}

/// For a command that has no plan file: by default, a hidden folder beside its output.
pub fn work_dir_for_output(given: Option<&Path>, out: &Path) -> Result<WorkDir> {
    let out = from_here(out)?;
    let name = format!(".{}.shuffle", out.file_name().unwrap_or_default().display());
    // A bucket has nothing beside it, so there it is inside.
    given.map_or(Ok(disk::parent(&out).join(name)), from_here).map(WorkDir)
}

pub fn from_here(path: &Path) -> Result<PathBuf> {
    let here = std::env::current_dir().reading(Path::new("the working directory"))?;
    absolute(&here, path).map_err(|cause| error!(Plan, "{cause}"))
}

impl RunChoice {
    pub fn work(&self) -> Result<WorkDir> {
        if self.plan.is_some() || self.work_dir.is_some() {
            return work_dir(
                self.work_dir.as_deref(),
                self.plan.as_deref().unwrap_or(Path::new("")),
            );
        }
        latest::find(&from_here(Path::new(WORK_ROOT))?)
    }

    /// `purpose` completes "there is nothing to ...".
    pub fn recorded(&self, purpose: &str) -> Result<(WorkDir, RunRecord)> {
        let work = self.work()?;
        let nothing = || {
            error!(
                Plan,
                "there is nothing to {purpose}: no run is recorded in {}",
                work.path().display()
            )
        };
        let record = RunRecord::load(&work)?.ok_or_else(nothing)?;
        Ok((work, record))
    }
}

impl Subject {
    /// A plan that is named is read as it is now, under the recorded settings unless others are
    /// given.
    pub fn resolve(&self, purpose: &str) -> Result<(WorkDir, Plan, Option<RunRecord>)> {
        let Some(path) = &self.run.plan else {
            let (work, record) = self.run.recorded(purpose)?;
            return Ok((work, stages::check(record.source.clone())?, Some(record)));
        };
        let work = self.run.work()?;
        let mut source = Source::read(path, &self.settings)?;
        let record = RunRecord::load(&work)?;
        if let Some(record) = record
            .as_ref()
            .filter(|record| self.settings.is_empty() && record.source.path == source.path)
        {
            source =
                Source { text: source.text, included: source.included, ..record.source.clone() };
        }
        Ok((work, stages::check(source)?, record))
    }
}
