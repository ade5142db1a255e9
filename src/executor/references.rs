//! Which packs are still referred to. An output may lie in the packs of other results, so a pack
//! goes when the last output that refers to it is spent, and not with the stage that wrote it.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::path::{Path, PathBuf};

use crate::dataset::Dataset;
use crate::disk;
use crate::error::Result;
use crate::store::ResultFolder;
use crate::table::files_of;

/// What refers to packs, or to a journal.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Holder {
    /// An output of a stage, by their positions.
    Output(usize, usize),
    /// The previous result of an incremental stage.
    Previous(usize),
    /// The journal of a stage's commands.
    Journal(usize),
}

/// The reference count of each pack and journal. All ranks hold the same counts.
#[derive(Default)]
pub struct References {
    counts: BTreeMap<PathBuf, usize>,
    by_holder: HashMap<Holder, Vec<PathBuf>>,
}

/// The packs in which a dataset lies.
pub fn packs_of(dataset: &Dataset) -> Vec<PathBuf> {
    let checkpoints = dataset.shards().filter(|shard| shard.checksum.is_some());
    files_of(checkpoints).map(Path::to_owned).collect()
}

impl References {
    pub fn hold(&mut self, holder: Holder, paths: Vec<PathBuf>) {
        self.release(holder);
        for path in &paths {
            *self.counts.entry(path.clone()).or_default() += 1;
        }
        self.by_holder.insert(holder, paths);
    }

    /// Returns the paths to which nothing refers any more; `None` if it was no holder.
    pub fn release(&mut self, holder: Holder) -> Option<Vec<PathBuf>> {
        let mut dead = Vec::new();
        for path in self.by_holder.remove(&holder)? {
            let count = self.counts.get_mut(&path).expect("it was held");
            *count -= 1;
            if *count == 0 {
                self.counts.remove(&path);
                dead.push(path);
            }
        }
        Some(dead)
    }

    /// Whether anything at or below a path is referred to.
    pub fn holds_within(&self, path: &Path) -> bool {
        let mut from_there =
            self.counts.range::<Path, _>((Bound::Included(path), Bound::Unbounded));
        from_there.next().is_some_and(|(held, _)| held.starts_with(path))
    }

    /// All at or below a path on this rank's disk that is not referred to.
    fn spent_within(&self, path: &Path) -> Result<Vec<PathBuf>> {
        if !self.holds_within(path) {
            return Ok(vec![path.to_owned()]);
        }
        let mut spent = Vec::new();
        if !self.counts.contains_key(path) {
            for entry in disk::entries(path)? {
                spent.extend(self.spent_within(&entry)?);
            }
        }
        Ok(spent)
    }

    /// Removes from this rank's disk all at or below a path that is not referred to.
    pub fn sweep(&self, path: &Path) -> Result<()> {
        // The last commit may be what frees it, and an earlier removal may be at work in it.
        disk::finish_changes()?;
        self.spent_within(path)?.iter().try_for_each(|spent| disk::remove(spent))
    }

    /// Likewise for paths in `work` that this run will not write again. It only starts to remove them.
    pub fn sweep_later(&self, work: &Path, paths: &[PathBuf]) -> Result<()> {
        let spent = disk::each_in(work, paths, |path| self.spent_within(path))?;
        spent.iter().flatten().try_for_each(|spent| disk::remove_later(spent))
    }

    /// Removes a result. Its manifest goes first, since that vouches for the rest.
    pub fn drop_result(&self, folder: &ResultFolder) -> Result<()> {
        disk::remove_file(&folder.manifest())?;
        self.sweep(folder.path())
    }
}
