//! From a path, a folder or a pattern to the files of a table, in natural order: `part2` before
//! `part10`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use crate::comm::Comm;
use crate::error::{InFile, Result, ensure};

#[derive(Clone, Serialize, Deserialize)]
pub struct Listed {
    pub path: PathBuf,
    /// The columns that Hive's `name=value` folders give its rows.
    pub folders: Vec<(String, Option<String>)>,
    /// Of its entry in its folder, which may be a link. Zero unless [`expand`] found it.
    bytes: u64,
}

impl From<PathBuf> for Listed {
    fn from(path: PathBuf) -> Self {
        Self { path, folders: Vec::new(), bytes: 0 }
    }
}

/// Entries that show that a folder's files are not simply its table.
const WARNING_SIGNS: [(&str, &str); 3] = [
    ("_delta_log", "a Delta table, whose log says which files count; export it as Parquet"),
    (".hoodie", "a Hudi table, whose log says which files count; export it as Parquet"),
    ("_temporary", "the output of a Spark or Hadoop job that has not finished"),
];

/// What writers leave beside their files.
const MARKERS: [&str; 3] = ["_SUCCESS", "_metadata", "_common_metadata"];

const DEEPEST_FOLDERS: usize = 32;

const ALL_ENTRIES: &str = "[!_]*";

/// A pattern, split where it stops naming what exists.
#[derive(Serialize, Deserialize)]
enum Search {
    File { bytes: u64 },
    Below { base: PathBuf, rest: String },
}

impl Search {
    fn of(pattern: &Path) -> Result<Self> {
        // What exists is taken literally, whatever characters its name has.
        let base = pattern.ancestors().find(|above| above.exists()).unwrap_or(Path::new("/"));
        let rest = match pattern.strip_prefix(base).map_or("".into(), Path::to_string_lossy) {
            rest if rest.is_empty() && base.is_dir() => ALL_ENTRIES.to_owned(),
            rest if rest.contains(['*', '?', '[']) => rest.into_owned(),
            _ => return Ok(Self::File { bytes: file_bytes(pattern).unwrap_or(0) }),
        };
        check_folder(base)?;
        Ok(Self::Below { base: base.to_owned(), rest })
    }
}

/// The files of the patterns, end to end. The ranks share the folders to list and the entries to
/// look at.
pub fn expand(comm: &Comm, patterns: &[PathBuf]) -> Result<Vec<Listed>> {
    let searches = comm.in_turn(patterns, |pattern| Search::of(pattern))?;
    let found = find(comm, &searches)?;
    let mut listed = Vec::new();
    let mut folders_passed = BTreeSet::new();
    for ((pattern, search), mut files) in patterns.iter().zip(&searches).zip(found) {
        let base = match search {
            Search::Below { base, .. } => base,
            &Search::File { bytes } => {
                listed.push(Listed { bytes, ..pattern.clone().into() });
                continue;
            }
        };
        ensure!(!files.is_empty(), Input, "{}: no files match", pattern.display());
        let above = base.ancestors().take_while(|folder| column(folder).is_some());
        folders_passed.extend(above.filter_map(Path::parent).map(Path::to_owned));
        files.sort_by(|Listed { path: a, .. }, Listed { path: b, .. }| {
            natord::compare(&a.to_string_lossy(), &b.to_string_lossy()).then_with(|| a.cmp(b))
        });
        for file in &mut files {
            let between = file.path.ancestors().skip(1).take_while(|above| above != base);
            folders_passed.extend(between.clone().map(Path::to_owned));
            file.folders = between.filter_map(column).collect();
            file.folders.reverse();
        }
        listed.extend(files);
    }
    comm.in_turn(&folders_passed, |folder| check_folder(folder))?;
    Ok(listed)
}

/// The file that shows best what the table is like. Another may hold nothing but a header.
pub fn largest(files: &[Listed]) -> &Listed {
    files.iter().rev().max_by_key(|file| file.bytes).expect("a listing has files")
}

/// By search, the files below its base, found one level of folders at a time.
fn find(comm: &Comm, searches: &[Search]) -> Result<Vec<Vec<Listed>>> {
    let mut files = vec![Vec::new(); searches.len()];
    let mut level = Vec::new();
    for (search, found) in searches.iter().enumerate() {
        if let Search::Below { base, rest } = found {
            level.push((search, base.clone(), rest.as_str()));
        }
    }
    for depth in 0..=DEEPEST_FOLDERS {
        let matches = comm.in_turn(&level, |(_, folder, pattern)| matching(folder, pattern))?;
        let mut entries = Vec::new();
        for ((search, ..), paths) in level.drain(..).zip(matches) {
            entries.extend(paths.into_iter().map(|path| (search, path)));
        }
        let sizes = comm.in_turn(&entries, |(_, path)| Ok(file_bytes(path)))?;
        for ((search, path), size) in entries.into_iter().zip(sizes) {
            if let Some(bytes) = size {
                if !MARKERS.iter().any(|marker| path.ends_with(marker)) {
                    files[search].push(Listed { bytes, ..path.into() });
                }
                continue;
            }
            ensure!(
                column(&path).is_some() && depth < DEEPEST_FOLDERS,
                Input,
                "{}: a table's folder may hold only files, and up to {DEEPEST_FOLDERS} levels of \
                 folders named `column=value`; choose the files with a pattern, such as `*/*.csv`",
                path.display()
            );
            level.push((search, path, ALL_ENTRIES));
        }
    }
    Ok(files)
}

fn matching(folder: &Path, pattern: &str) -> Result<Vec<PathBuf>> {
    let options =
        glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let pattern = format!("{}/{pattern}", glob::Pattern::escape(&folder.to_string_lossy()));
    let paths = glob::glob_with(&pattern, options).reading(folder)?;
    paths
        .map(|path| path.reading(folder).and_then(|path| require_utf8(&path).map(|()| path)))
        .collect()
}

/// Other names can be neither sent to a rank nor put in a key.
fn require_utf8(path: &Path) -> Result<()> {
    ensure!(path.to_str().is_some(), Input, "{}: the name is not UTF-8", path.display());
    Ok(())
}

/// None for a folder. What cannot be looked at counts as a file, and fails when it is opened.
fn file_bytes(path: &Path) -> Option<u64> {
    let Ok(entry) = path.symlink_metadata() else { return Some(0) };
    let is_folder = entry.is_dir() || entry.is_symlink() && path.is_dir();
    (!is_folder).then_some(entry.len())
}

fn column(folder: &Path) -> Option<(String, Option<String>)> {
    let (name, value) = folder.file_name()?.to_str()?.split_once('=')?;
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let value = (value != "__HIVE_DEFAULT_PARTITION__").then(|| decoded(value));
    (!name.is_empty()).then(|| (decoded(name), value))
}

fn check_folder(folder: &Path) -> Result<()> {
    let name = folder.display();
    for (sign, what) in WARNING_SIGNS {
        ensure!(!folder.join(sign).exists(), Input, "{name} has `{sign}`, so it is {what}");
    }
    let log = folder.join(if folder.ends_with("data") { "../metadata" } else { "metadata" });
    let mut entries = std::fs::read_dir(log).into_iter().flatten().flatten();
    ensure!(
        !entries.any(|entry| entry.file_name().to_string_lossy().ends_with(".metadata.json")),
        Input,
        "{name} holds an Iceberg table, whose log says which files count; export it as Parquet"
    );
    let is_ours = folder.join(".shuffle/ledger-_SUCCESS").exists();
    ensure!(
        !is_ours || folder.join("_SUCCESS").exists(),
        Input,
        "{name} has no `_SUCCESS`: the run that writes it has not finished"
    );
    Ok(())
}
