//! Glob overlap: which of some patterns would find a file that need not exist yet.
//!
//! Folders are compared by inode, so no symbolic link or second mount hides that two are one.
//! Objects have one name each, and are compared by that.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use glob::Pattern;

use super::pattern::{ANY_DEPTH, Purpose, matches};
use crate::disk::{self, MATCHING};

/// A folder's device and inode.
type FolderId = (u64, u64);

/// Some patterns, indexed by the folders that they search.
pub struct GlobOverlap {
    purpose: Purpose,
    /// By folder: the number of each pattern that gets there, and its parts that are left.
    searches: HashMap<FolderId, Vec<(usize, Vec<Pattern>)>>,
    /// The number of each pattern in a bucket, and the pattern.
    in_buckets: Vec<(usize, PathBuf)>,
    /// The last folder that was asked about, with what `ways_to` said of it.
    last_folder: (PathBuf, Vec<(FolderId, PathBuf)>),
}

impl GlobOverlap {
    pub fn of<'a>(patterns: impl Iterator<Item = &'a Path>, purpose: Purpose) -> Self {
        let mut overlap = Self {
            purpose,
            searches: HashMap::new(),
            in_buckets: Vec::new(),
            last_folder: Default::default(),
        };
        for (number, pattern) in patterns.enumerate() {
            if !disk::properties(pattern).is_posix {
                overlap.in_buckets.push((number, pattern.to_owned()));
                continue;
            }
            // What exists is taken literally, whatever characters its name has.
            let base = pattern.ancestors().find(|above| above.exists()).unwrap_or(pattern);
            let rest = pattern.iter().skip(base.iter().count()).map(|part| {
                let part = part.to_string_lossy();
                Pattern::new(&part).unwrap_or_else(|_| literal(&part))
            });
            overlap.search(number, base, &rest.collect::<Vec<_>>(), &mut HashSet::new());
        }
        overlap
    }

    /// Notes a search from `folder`, and from each folder below it that the search enters.
    fn search(
        &mut self,
        number: usize,
        folder: &Path,
        parts: &[Pattern],
        seen: &mut HashSet<(PathBuf, usize)>,
    ) {
        let Some((id, missing)) = ways_to(folder).into_iter().next() else { return };
        if !seen.insert((resolve(folder), parts.len())) {
            return;
        }
        let missing = missing.iter().map(|name| literal(&name.to_string_lossy()));
        self.searches
            .entry(id)
            .or_default()
            .push((number, missing.chain(parts.to_vec()).collect()));
        match parts.first().map(Pattern::as_str) {
            Some("..") => return self.search(number, &folder.join(".."), &parts[1..], seen),
            Some(ANY_DEPTH) => self.search(number, folder, &parts[1..], seen),
            _ => {}
        }
        for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            let left = match parts.split_first() {
                None if self.purpose.enters(&name) && !self.purpose.skips(&name) => parts,
                Some((part, _)) if part.as_str() == ANY_DEPTH && !name.starts_with('.') => parts,
                Some((part, rest)) if part.matches_with(&name, MATCHING) => rest,
                _ => continue,
            };
            if !entry.file_type().is_ok_and(|kind| kind.is_file()) && !entry.path().is_file() {
                self.search(number, &entry.path(), left, seen);
            }
        }
    }

    /// The numbers of the patterns that would find `path`, or a folder that holds it.
    pub fn finders(&mut self, path: &Path) -> Vec<usize> {
        if !disk::properties(path).is_posix {
            let finding = self
                .in_buckets
                .iter()
                .filter(|(_, pattern)| finds_object(pattern, path, self.purpose));
            return finding.map(|(number, _)| *number).collect();
        }
        if self.searches.is_empty() {
            return Vec::new();
        }
        let folder = disk::parent(path);
        if self.last_folder.0 != folder {
            self.last_folder = (folder.to_owned(), ways_to(folder));
        }
        let ways = &self.last_folder.1;
        let name = path.file_name().unwrap_or_default();
        let mut ways: Vec<_> = ways.iter().map(|(id, way)| (*id, way.join(name))).collect();
        if path.is_dir() || path.is_symlink() {
            ways.extend(ways_to(path));
        }
        let mut numbers = Vec::new();
        for (id, way) in ways {
            let names: Vec<_> =
                way.iter().map(|name| name.to_string_lossy().into_owned()).collect();
            let searches = self.searches.get(&id).into_iter().flatten();
            numbers.extend(
                searches
                    .filter(|(_, parts)| matches(parts, &names, self.purpose))
                    .map(|(at, _)| *at),
            );
        }
        numbers
    }
}

fn finds_object(pattern: &Path, object: &Path, purpose: Purpose) -> bool {
    let names =
        |path: &Path| Vec::from_iter(path.iter().map(|name| name.to_string_lossy().into_owned()));
    let parts = names(pattern);
    let names = names(object);
    let as_pattern = |part: &String| Pattern::new(part).unwrap_or_else(|_| literal(part));
    // The start of a pattern may name a folder that has such characters.
    (0..=parts.len()).any(|literals| {
        let start = parts[..literals].iter().map(|part| literal(part));
        let glob = Vec::from_iter(start.chain(parts[literals..].iter().map(as_pattern)));
        matches(&glob, &names, purpose)
    })
}

fn literal(name: &str) -> Pattern {
    Pattern::new(&Pattern::escape(name)).expect("an escaped name is a pattern")
}

fn folder_id(path: &Path) -> Option<FolderId> {
    path.metadata().ok().filter(|found| found.is_dir()).map(|found| (found.dev(), found.ino()))
}

/// Each folder that exists at or above `path`, nearest first, with the way down from it.
fn ways_to(path: &Path) -> Vec<(FolderId, PathBuf)> {
    let real = resolve(path);
    let way = |above| Some((folder_id(above)?, real.strip_prefix(above).ok()?.to_owned()));
    real.ancestors().filter_map(way).collect()
}

/// What is the same for all paths to one existing file, but not for its hard links, which outlast
/// its replacement.
pub fn identify(file: &Path) -> Option<(FolderId, OsString)> {
    if !disk::properties(file).is_posix {
        return Some((FolderId::default(), file.into()));
    }
    let real = file.canonicalize().ok()?;
    Some((folder_id(real.parent()?)?, real.file_name()?.to_owned()))
}

/// An absolute path without symbolic links, even where it, or what they point to, does not exist.
fn resolve(path: &Path) -> PathBuf {
    /// As the kernel's, which ends a loop of links.
    const MOST_LINKS: u32 = 40;

    fn follow(real: &mut PathBuf, path: &Path, links: &mut u32) {
        for part in path.components() {
            if part == Component::ParentDir {
                real.pop();
                continue;
            }
            real.push(part);
            if let (Ok(target), ..MOST_LINKS) = (real.read_link(), *links) {
                *links += 1;
                real.pop();
                follow(real, &target, links);
            }
        }
    }
    let mut real = PathBuf::new();
    follow(&mut real, path, &mut 0);
    real
}
