//! Whether folders and patterns would find a file that need not exist yet.
//!
//! Folders are compared by inode, so no symbolic link or second mount hides that two are one.
//! Objects have one name each, and are compared by that.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use glob::{MatchOptions, Pattern};

use crate::disk;

/// A folder's device and inode.
type FolderId = (u64, u64);

const ANY_DEPTH: &str = "**";

#[derive(Default)]
pub struct Reach {
    /// By folder: the number of each pattern that gets there, and its parts that are left.
    searches: HashMap<FolderId, Vec<(usize, Vec<Pattern>)>>,
    /// The number of each pattern in a bucket, and the pattern.
    in_buckets: Vec<(usize, PathBuf)>,
    /// What `ways_to` said of folders so far.
    known: HashMap<PathBuf, Vec<(FolderId, PathBuf)>>,
}

impl Reach {
    pub fn of<'a>(patterns: impl Iterator<Item = &'a Path>) -> Self {
        let mut reach = Self::default();
        for (number, pattern) in patterns.enumerate() {
            if !disk::properties(pattern).is_posix {
                reach.in_buckets.push((number, pattern.to_owned()));
                continue;
            }
            // What exists is taken literally, whatever characters its name has.
            let base = pattern.ancestors().find(|above| above.exists()).unwrap_or(pattern);
            let rest = pattern.iter().skip(base.iter().count()).map(|part| {
                let part = part.to_string_lossy();
                Pattern::new(&part).unwrap_or_else(|_| literal(&part))
            });
            reach.search(number, base, &rest.collect::<Vec<_>>(), &mut HashSet::new());
        }
        reach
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
                None if name.contains('=') && !is_skipped(&name) => parts,
                Some((part, _)) if part.as_str() == ANY_DEPTH && !name.starts_with('.') => parts,
                Some((part, rest)) if matches(part, &name) => rest,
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
            let finding = self.in_buckets.iter().filter(|(_, pattern)| finds_object(pattern, path));
            return finding.map(|(number, _)| *number).collect();
        }
        if self.searches.is_empty() {
            return Vec::new();
        }
        let folder = disk::parent(path);
        let ways = self.known.entry(folder.to_owned()).or_insert_with(|| ways_to(folder));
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
            numbers.extend(searches.filter(|(_, parts)| finds(parts, &names)).map(|(at, _)| *at));
        }
        numbers
    }
}

fn finds_object(pattern: &Path, object: &Path) -> bool {
    let names =
        |path: &Path| Vec::from_iter(path.iter().map(|name| name.to_string_lossy().into_owned()));
    let parts = names(pattern);
    let names = names(object);
    let as_pattern = |part: &String| Pattern::new(part).unwrap_or_else(|_| literal(part));
    // The start of a pattern may name a folder that has such characters.
    (0..=parts.len()).any(|literals| {
        let start = parts[..literals].iter().map(|part| literal(part));
        finds(&Vec::from_iter(start.chain(parts[literals..].iter().map(as_pattern))), &names)
    })
}

fn finds(parts: &[Pattern], names: &[String]) -> bool {
    match (parts.split_first(), names.split_first()) {
        // A folder is read whole.
        (None, _) => !names.iter().any(|name| is_skipped(name)),
        (Some((part, rest)), below) if part.as_str() == ANY_DEPTH => {
            finds(rest, names)
                || below
                    .is_some_and(|(name, deeper)| !name.starts_with('.') && finds(parts, deeper))
        }
        (Some((part, rest)), Some((name, deeper))) => matches(part, name) && finds(rest, deeper),
        (Some(_), None) => false,
    }
}

/// Whether the reader of a folder passes over this entry.
fn is_skipped(name: &str) -> bool {
    name.starts_with(['_', '.'])
}

fn matches(part: &Pattern, name: &str) -> bool {
    part.matches_with(
        name,
        MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() },
    )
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
