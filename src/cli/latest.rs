//! Which run was last started in the working directory, wherever its work directory is.

use std::path::{Path, PathBuf};

use crate::disk::{self, Stamp};
use crate::error::{InFile, Result};
use crate::store::WorkDir;

/// The folder of the default work directories.
pub const WORK_ROOT: &str = ".shuffle";

/// No plan's work directory has this name, since a plan's name has no ending.
fn pointer(root: &Path) -> PathBuf {
    root.join("latest.txt")
}

/// Returns the work directory that was the latest. A run does not depend on this, so a working
/// directory that cannot be written is no error.
pub fn note(work: &WorkDir) -> Option<WorkDir> {
    let root = Path::new(WORK_ROOT);
    let earlier = std::fs::read_to_string(pointer(root)).ok();
    let path = work.path().as_os_str().as_encoded_bytes();
    let write = || {
        std::fs::create_dir_all(root)?;
        std::fs::write(root.join(".gitignore"), "*\n")?;
        let mut draft = tempfile::NamedTempFile::new_in(root)?;
        std::io::Write::write_all(&mut draft, path)?;
        std::io::Result::Ok(draft.persist(pointer(root))?)
    };
    if let Err(cause) = write() {
        tracing::debug!("cannot note the run in {WORK_ROOT}: {cause}");
    }
    earlier.map(|path| WorkDir(path.into()))
}

/// The work directory of the latest run that `root` knows of, or else `root`.
pub fn find(root: &Path) -> Result<WorkDir> {
    let pointer = pointer(root);
    let noted = disk::if_present(std::fs::read_to_string(&pointer)).reading(&pointer)?;
    let latest = match noted {
        Some(path) => WorkDir(path.into()),
        None => match by_time(root)? {
            Some(latest) => latest,
            None => return Ok(WorkDir(root.to_owned())),
        },
    };
    tracing::info!("taking {}, the latest run that was started here", latest.path().display());
    Ok(latest)
}

/// Formats 1 and 2 left no pointer.
fn by_time(root: &Path) -> Result<Option<WorkDir>> {
    let mut runs = Vec::new();
    for work in disk::entries(root)?.into_iter().map(WorkDir) {
        match work.run_record().metadata() {
            Err(cause) if disk::is_absence(&cause) => {}
            // One that cannot be looked at is still a run, and loading it tells the cause.
            found => runs.push((found.ok().map(|found| Stamp::from(&found).modified), work)),
        }
    }
    Ok(runs.into_iter().max_by_key(|(modified, _)| *modified).map(|(_, work)| work))
}
