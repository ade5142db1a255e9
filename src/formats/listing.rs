//! From a path, a folder or a pattern to the files of a table, in natural order: `part2` before
//! `part10`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use crate::comm::Comm;
use crate::disk::{self, Entry};
use crate::error::{Result, ensure};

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
const WARNING_SIGNS: [(&str, &str); 4] = [
    ("_delta_log", "a Delta table, whose log says which files count; export it as Parquet"),
    (".hoodie", "a Hudi table, whose log says which files count; export it as Parquet"),
    (
        "_spark_metadata",
        "the output of a Spark stream, whose log says which files count; read it with Spark, and \
         write it as plain Parquet",
    ),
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
        let (base, entry) = nearest_present(pattern)?;
        let rest = match pattern.strip_prefix(base).map_or("".into(), Path::to_string_lossy) {
            rest if rest.is_empty() && entry == Entry::Folder => ALL_ENTRIES.to_owned(),
            rest if rest.contains(['*', '?', '[']) => rest.into_owned(),
            _ if base == pattern => {
                return Ok(Self::File { bytes: file_bytes(entry).unwrap_or(0) });
            }
            _ => return Ok(Self::File { bytes: 0 }),
        };
        check_folder(base)?;
        Ok(Self::Below { base: base.to_owned(), rest })
    }

    /// Whether the pattern itself matches all that lies in each folder that it matches.
    fn takes_every_file(&self) -> bool {
        matches!(self, Self::Below { rest, .. } if rest.ends_with("**/*"))
    }
}

/// The path itself or the nearest above it that exists, and what that is.
pub fn nearest_present(path: &Path) -> Result<(&Path, Entry)> {
    let mut above = path;
    loop {
        match disk::find(above)? {
            None if disk::parent(above) != above => above = disk::parent(above),
            found => return Ok((above, found.unwrap_or(Entry::Folder))),
        }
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
        if files.is_empty() {
            return Err(disk::absent_input(pattern, "no files match"));
        }
        let above = base.ancestors().take_while(|folder| column(folder).is_some());
        folders_passed.extend(above.filter_map(Path::parent).map(Path::to_owned));
        files.sort_by(|Listed { path: a, .. }, Listed { path: b, .. }| {
            natord::compare(&a.to_string_lossy(), &b.to_string_lossy()).then_with(|| a.cmp(b))
        });
        // A pattern with `**` may match a file, and its folder too.
        files.dedup_by(|a, b| a.path == b.path);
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
        let matches =
            comm.in_turn(&level, |(_, folder, pattern)| disk::matching(folder, pattern))?;
        let mut entries = Vec::new();
        for ((search, ..), paths) in level.drain(..).zip(matches) {
            entries.extend(paths.into_iter().map(|path| (search, path)));
        }
        let unknown = entries.iter().filter(|(_, (_, entry))| entry.is_none());
        let mut looks = comm.in_turn(unknown, |(_, (path, _))| disk::find(path))?.into_iter();
        for (search, (path, entry)) in entries {
            // What cannot be looked at counts as a file, and fails when it is opened.
            if let Some(bytes) = entry.or_else(|| looks.next()?).map_or(Some(0), file_bytes) {
                if !MARKERS.iter().any(|marker| path.ends_with(marker)) {
                    files[search].push(Listed { bytes, ..path.into() });
                }
                continue;
            }
            if searches[search].takes_every_file() {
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

fn file_bytes(entry: Entry) -> Option<u64> {
    if let Entry::File { bytes } = entry { Some(bytes) } else { None }
}

fn column(folder: &Path) -> Option<(String, Option<String>)> {
    let (name, value) = folder.file_name()?.to_str()?.split_once('=')?;
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let value = (value != "__HIVE_DEFAULT_PARTITION__").then(|| decoded(value));
    (!name.is_empty()).then(|| (decoded(name), value))
}

fn check_folder(folder: &Path) -> Result<()> {
    let name = folder.display();
    let beside = if folder.ends_with("data") { disk::parent(folder) } else { folder };
    let iceberg_log = beside.join("metadata");
    let mut signs = vec![iceberg_log.clone()];
    signs.extend([".shuffle/ledger-_SUCCESS", "_SUCCESS"].map(|sign| folder.join(sign)));
    signs.extend(WARNING_SIGNS.map(|(sign, _)| folder.join(sign)));
    let found = Vec::from_iter(disk::find_visible(&signs)?.iter().map(Option::is_some));
    let [has_log, is_ours, has_marker, ref warnings @ ..] = found[..] else {
        unreachable!("each sign has an answer")
    };
    for ((sign, what), is_there) in WARNING_SIGNS.iter().zip(warnings) {
        ensure!(!is_there, Input, "{name} has `{sign}`, so it is {what}");
    }
    let is_log = |entry: &PathBuf| entry.to_string_lossy().ends_with(".metadata.json");
    ensure!(
        !has_log || !disk::entries(&iceberg_log)?.iter().any(is_log),
        Input,
        "{name} holds an Iceberg table, whose log says which files count; export it as Parquet"
    );
    ensure!(
        !is_ours || has_marker,
        Input,
        "{name} has no `_SUCCESS`: the run that writes it has not finished"
    );
    Ok(())
}
