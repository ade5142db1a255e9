//! Which files a path, a folder or a glob pattern means.
//!
//! The part of a pattern that exists is taken literally, and the rest is a glob. A folder that it
//! matches stands for its entries. `find` lists the files that are there, and `matches` tells the same
//! of a file that is not there yet.

use std::path::{Path, PathBuf};

use glob::Pattern;
use serde::{Deserialize, Serialize};

use crate::comm::Comm;
use crate::disk::{self, Entry, MATCHING};
use crate::error::{Error, Result, error};

const DEEPEST_FOLDERS: usize = 32;

/// What writers leave beside a table's files.
const MARKERS: [&str; 3] = ["_SUCCESS", "_metadata", "_common_metadata"];

pub const ANY_DEPTH: &str = "**";

/// What the files are for, which decides what a folder stands for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// They are a table. Its folder has only subfolders that are named `column=value`.
    Table,
    /// A command reads them, at any depth.
    Watch,
}

impl Purpose {
    /// Whether an entry of a folder is left out.
    pub fn skips(self, name: &str) -> bool {
        match self {
            Self::Table => name.starts_with(['.', '_']),
            // These change while a command runs.
            Self::Watch => name.starts_with('.') || name == "__pycache__",
        }
    }

    /// Whether a subfolder of this name may hold more of the files.
    pub fn enters(self, name: &str) -> bool {
        self == Self::Watch || name.split_once('=').is_some_and(|(column, _)| !column.is_empty())
    }

    fn refuse_folder(self, folder: &Path) -> Error {
        let folder = folder.display();
        match self {
            Self::Table => error!(
                Input,
                "{folder}: a table's folder may hold only files, and up to {DEEPEST_FOLDERS} levels \
                 of folders named `column=value`; choose the files with a pattern, such as `*/*.csv`"
            ),
            Self::Watch => {
                error!(Input, "{folder}: folders nest deeper than the limit of {DEEPEST_FOLDERS}")
            }
        }
    }
}

/// A pattern, split where it stops naming what exists.
#[derive(Serialize, Deserialize)]
pub enum Search {
    /// It has no wildcards, and names nothing.
    Absent,
    File {
        bytes: u64,
    },
    /// Without a `glob`, the search is for the folder's entries.
    Below {
        base: PathBuf,
        glob: Option<String>,
    },
}

impl Search {
    pub fn of(pattern: &Path) -> Result<Self> {
        let (base, entry) = nearest_present(pattern)?;
        let rest = pattern.strip_prefix(base).map_or("".into(), Path::to_string_lossy);
        let base = base.to_owned();
        Ok(match entry {
            Entry::Folder if rest.is_empty() => Self::Below { base, glob: None },
            Entry::File { bytes } if rest.is_empty() => Self::File { bytes },
            _ if rest.contains(['*', '?', '[']) => Self::Below { base, glob: Some(rest.into()) },
            _ => Self::Absent,
        })
    }

    /// Whether the glob itself matches all that lies in each folder that it matches.
    fn takes_every_file(&self) -> bool {
        matches!(self, Self::Below { glob: Some(glob), .. } if glob.ends_with("**/*"))
    }
}

/// Returns the path itself or the nearest above it that exists, and what that is.
fn nearest_present(path: &Path) -> Result<(&Path, Entry)> {
    let mut above = path;
    loop {
        match disk::find(above)? {
            None if disk::parent(above) != above => above = disk::parent(above),
            found => return Ok((above, found.unwrap_or(Entry::Folder))),
        }
    }
}

/// Returns, by search, the files below its base with the sizes of their entries. The ranks share the
/// folders to list and the entries to look at, one level at a time.
pub fn find(
    comm: &Comm,
    searches: &[Search],
    purpose: Purpose,
) -> Result<Vec<Vec<(PathBuf, u64)>>> {
    let mut files = vec![Vec::new(); searches.len()];
    let mut level = Vec::new();
    for (search, found) in searches.iter().enumerate() {
        if let Search::Below { base, glob } = found {
            level.push((search, base.clone(), glob.as_deref()));
        }
    }
    for depth in 0..=DEEPEST_FOLDERS {
        let matches = comm.in_turn(&level, |(_, folder, glob)| {
            let mut found = disk::matching(folder, glob.unwrap_or("*"))?;
            found.retain(|(path, _)| glob.is_some() || !purpose.skips(&name_of(path)));
            Ok(found)
        })?;
        let mut entries = Vec::new();
        for ((search, ..), paths) in level.drain(..).zip(matches) {
            entries.extend(paths.into_iter().map(|path| (search, path)));
        }
        let unknown = entries.iter().filter(|(_, (_, entry))| entry.is_none());
        let mut looks = comm.in_turn(unknown, |(_, (path, _))| disk::find(path))?.into_iter();
        for (search, (path, entry)) in entries {
            let name = name_of(&path);
            let is_table = purpose == Purpose::Table;
            // What cannot be looked at counts as a file, and fails when it is opened.
            match entry.or_else(|| looks.next()?).unwrap_or(Entry::File { bytes: 0 }) {
                Entry::File { .. } if is_table && MARKERS.contains(&name.as_str()) => {}
                Entry::File { bytes } => files[search].push((path, bytes)),
                Entry::Folder if searches[search].takes_every_file() => {}
                Entry::Folder if purpose.enters(&name) && depth < DEEPEST_FOLDERS => {
                    level.push((search, path, None));
                }
                Entry::Folder => return Err(purpose.refuse_folder(&path)),
            }
        }
    }
    Ok(files)
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Whether a glob with these parts finds the file that these names lead to.
pub fn matches(parts: &[Pattern], names: &[String], purpose: Purpose) -> bool {
    match (parts.split_first(), names.split_first()) {
        (None, _) => !names.iter().any(|name| purpose.skips(name)),
        (Some((part, rest)), below) if part.as_str() == ANY_DEPTH => {
            let matches_deeper = |(name, deeper): (&String, _)| {
                !name.starts_with('.') && matches(parts, deeper, purpose)
            };
            matches(rest, names, purpose) || below.is_some_and(matches_deeper)
        }
        (Some((part, rest)), Some((name, deeper))) => {
            part.matches_with(name, MATCHING) && matches(rest, deeper, purpose)
        }
        (Some(_), None) => false,
    }
}
