//! Giving back the space that runs have taken. Published files are never touched.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::options::Plan;
use crate::comm::{Comm, run_on_threads};
use crate::disk::{self, Durability::Unsynced};
use crate::error::Result;
use crate::plan::Target;
use crate::store::{Lock, ResultFolder, Site, WorkDir, publish, staged};

/// Removes checkpoints and unpublished files, or with `everything` also the manifests and journals.
/// Returns what was removed, with sizes; in a `preview`, what would be.
pub fn clean(
    work: &WorkDir,
    plan: Option<&Plan>,
    everything: bool,
    preview: bool,
) -> Result<Vec<(PathBuf, u64)>> {
    let clean = |comm: &Comm| {
        let site = Site::explore(comm, work.path(), None)?;
        let targets =
            plan.iter().flat_map(|plan| &plan.stages).flat_map(|stage| &stage.built.target);
        let mut work_lock = None;
        if !preview {
            let folder = work.path();
            let what = "the work directory";
            work_lock =
                Some(Lock::acquire(comm, &site, site.disks(folder), folder, what, Unsynced)?);
        }
        // Each with its output folder, if it is a staging folder.
        let mut doomed = Vec::new();
        // The request that begins an upload may arrive late, when its file has long been published.
        let mut uploaded = Vec::new();
        let mut locks = Vec::new();
        for folder in BTreeSet::from_iter(targets.clone().filter_map(Target::folder)) {
            let names = if disk::properties(folder).has_uploads {
                publish::owned_names(folder)?
            } else {
                vec![]
            };
            if !preview && (!names.is_empty() || !staged::stagings(folder)?.is_empty()) {
                locks.push(publish::lock(comm, &site, folder, Unsynced)?);
            }
            uploaded.push((folder, names));
            doomed.extend(staged::stagings(folder)?.into_iter().map(|(_, at)| (at, Some(folder))));
        }
        doomed.extend(in_work_dir(work, everything)?.into_iter().map(|path| (path, None)));
        let sized = doomed.iter().map(|(path, _)| Ok((path.clone(), disk::size(path)?)));
        let sized = sized.collect::<Result<Vec<_>>>()?;
        if preview {
            return Ok(sized);
        }
        for (path, folder) in &doomed {
            folder.map_or_else(|| disk::remove(path), |folder| staged::abandon(folder, path))?;
        }
        for (folder, names) in &uploaded {
            disk::each_in(folder, names, |name| staged::abort_uploads(&folder.join(name)))?;
        }
        for target in targets.filter(|target| target.folder().is_none()) {
            staged::abort_uploads(&target.path())?;
        }
        if let Some(lock) = work_lock.filter(|_| everything) {
            disk::remove(&work.stages())?;
            let gitignore = work.path().join(".gitignore");
            if disk::read_own(&gitignore).is_ok_and(|text| text.starts_with(b"# shuffle")) {
                disk::remove_file(&gitignore)?;
            }
            lock.remove(work.path())?;
            // It stays if the user keeps something of their own in it.
            let _ = disk::remove_empty_folder(work.path());
        }
        Ok(sized)
    };
    Ok(run_on_threads(1, clean)?.remove(0))
}

fn in_work_dir(work: &WorkDir, everything: bool) -> Result<Vec<PathBuf>> {
    let stages = Vec::from_iter(work.result_folders()?.iter().map(|at| at.path().to_owned()));
    if everything {
        return Ok(stages.into_iter().chain([work.run_record()]).collect());
    }
    let mut checkpoints = Vec::new();
    for path in disk::each_in(work.path(), &stages, |stage| disk::entries(stage))?.concat() {
        let is_dear = ResultFolder::is_task_journal(&path) || path.ends_with(ResultFolder::MEMO);
        if !is_dear && disk::is_folder(&path)? {
            checkpoints.push(path);
        }
    }
    Ok(checkpoints)
}
