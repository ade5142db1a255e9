//! Giving back the space that runs have taken. Published files are never touched.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::Plan;
use crate::comm::{Comm, run_on_threads};
use crate::disk::{self, Durability};
use crate::error::Result;
use crate::store::{Lock, WorkDir, publish};

/// Removes checkpoints and unpublished files, or with `everything` also the manifests and journals.
/// Returns what was removed, with sizes; in a `preview`, what would be.
pub fn clean(
    work: &WorkDir,
    plan: Option<&Plan>,
    everything: bool,
    preview: bool,
) -> Result<Vec<(PathBuf, u64)>> {
    let clean = |comm: &Comm| {
        let targets = plan
            .iter()
            .flat_map(|plan| &plan.stages)
            .filter_map(|stage| stage.built.target.as_ref()?.folder());
        let folders: BTreeSet<_> =
            targets.filter(|folder| !publish::stagings(folder).is_empty()).collect();
        let mut locks = Vec::new();
        if !preview {
            locks.push(Lock::acquire(
                comm,
                work.path(),
                "the work directory",
                Durability::Unsynced,
            )?);
            for folder in &folders {
                locks.push(publish::lock(comm, folder, Durability::Unsynced)?);
            }
        }
        let mut doomed: Vec<_> = folders
            .iter()
            .flat_map(|folder| publish::stagings(folder))
            .map(|(_, path)| path)
            .collect();
        if everything {
            doomed.extend(work.stage_folders().into_iter().chain([work.run_record()]));
        } else {
            let contents = work.stage_folders().into_iter().flat_map(|stage| disk::entries(&stage));
            doomed.extend(contents.filter(|path| path.is_dir() && !WorkDir::is_journal(path)));
        }
        let sized: Vec<_> =
            doomed.into_iter().map(|path| (path.clone(), disk::size(&path))).collect();
        if !preview {
            sized.iter().try_for_each(|(path, _)| disk::remove(path))?;
        }
        if everything && !preview {
            Lock::FILES
                .iter()
                .map(|name| work.path().join(name))
                .chain([work.stages()])
                .try_for_each(|path| disk::remove(&path))?;
            // It stays if the user keeps something of their own in it.
            let _ = disk::remove_empty_folder(work.path());
        }
        Ok(sized)
    };
    Ok(run_on_threads(1, clean)?.remove(0))
}
