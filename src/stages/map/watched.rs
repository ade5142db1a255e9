//! The files that a `map` watches.

use std::path::Path;

use crate::disk;
use crate::error::InFile;
use crate::formats::listing::nearest_present;
use crate::stages::prelude::*;

const DEEPEST_FOLDERS: usize = 32;

/// The files that a path, a folder or a pattern stands for.
pub fn files(path: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    let (base, _) = nearest_present(path)?;
    if base == path {
        add_below(path.to_owned(), 0, &mut found)?;
    } else {
        let pattern = path.strip_prefix(base).unwrap_or(path).to_string_lossy();
        for (start, _) in disk::matching(base, &pattern)? {
            add_below(start, 0, &mut found)?;
        }
    }
    ensure!(!found.is_empty(), Input, "{}: there is no such file to watch", path.display());
    Ok(found)
}

/// Whether `files` would find `file` once it is there.
pub fn would_find(path: &Path, file: &Path) -> Result<bool> {
    let (base, _) = nearest_present(path)?;
    let Ok(below) = file.strip_prefix(base) else { return Ok(false) };
    if below.iter().any(|name| is_passing(&name.to_string_lossy())) {
        return Ok(false);
    }
    let rest = path.strip_prefix(base).unwrap_or(path).to_string_lossy();
    let pattern = glob::Pattern::new(&rest).reading(path)?;
    let options = glob::MatchOptions { require_literal_separator: true, ..Default::default() };
    Ok(below.ancestors().any(|start| pattern.matches_path_with(start, options)))
}

/// Hidden entries and Python's caches change while a command runs.
fn is_passing(name: &str) -> bool {
    name.starts_with('.') || name == "__pycache__"
}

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
        if !is_passing(&name) {
            add_below(entry, depth + 1, found)?;
        }
    }
    Ok(())
}
