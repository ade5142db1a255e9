//! The files that a `map` watches.

use std::path::Path;

use crate::disk;
use crate::error::InFile;
use crate::stages::prelude::*;

const DEEPEST_FOLDERS: usize = 32;

/// The files that a path, a folder or a pattern stands for.
pub fn files(path: &Path) -> Result<Vec<PathBuf>> {
    let mut starts = vec![path.to_owned()];
    if !disk::is_object(path) && !disk::exists(path)? {
        let matches = glob::glob(&path.to_string_lossy()).reading(path)?;
        starts = matches.map(|found| found.reading(path)).collect::<Result<_>>()?;
        ensure!(!starts.is_empty(), Input, "{}: there is no such file to watch", path.display());
    }
    let mut found = Vec::new();
    starts.into_iter().try_for_each(|start| add_below(start, 0, &mut found))?;
    Ok(found)
}

/// Hidden entries and Python's caches change while a command runs.
fn add_below(path: PathBuf, depth: usize, found: &mut Vec<PathBuf>) -> Result<()> {
    if !disk::is_folder(&path)? {
        found.push(path);
        return Ok(());
    }
    let folder = path.display();
    ensure!(
        depth < DEEPEST_FOLDERS,
        Input,
        "{folder}: folders nest deeper than the limit of {DEEPEST_FOLDERS}"
    );
    for entry in disk::entries(&path)? {
        let name = entry.file_name().unwrap_or_default().to_string_lossy();
        if !name.starts_with('.') && name != "__pycache__" {
            add_below(entry, depth + 1, found)?;
        }
    }
    Ok(())
}
