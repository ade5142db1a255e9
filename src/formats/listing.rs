//! From a path, a folder or a pattern to the files of a table, in natural order: `part2` before
//! `part10`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use super::pattern::{self, Purpose, Search};
use crate::comm::Comm;
use crate::disk;
use crate::error::{Result, ensure};

/// One file of a table.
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

/// Returns the files of the patterns, end to end. All ranks call it.
pub fn expand(comm: &Comm, patterns: &[PathBuf]) -> Result<Vec<Listed>> {
    let searches = comm.in_turn(patterns, |pattern| {
        let search = Search::of(pattern)?;
        if let Search::Below { base, .. } = &search {
            check_folder(base)?;
        }
        Ok(search)
    })?;
    let found = pattern::find(comm, &searches, Purpose::Table)?;
    let mut listed = Vec::new();
    let mut folders_passed = BTreeSet::new();
    for ((pattern, search), files) in patterns.iter().zip(&searches).zip(found) {
        let base = match search {
            Search::Below { base, .. } => base,
            &Search::File { bytes } => {
                listed.push(Listed { bytes, ..pattern.clone().into() });
                continue;
            }
            // It fails when it is opened, unless another host has it.
            Search::Absent => {
                listed.push(pattern.clone().into());
                continue;
            }
        };
        if files.is_empty() {
            return Err(disk::absent_input(pattern, "no files match"));
        }
        let mut files =
            Vec::from_iter(files.into_iter().map(|(path, bytes)| Listed { bytes, ..path.into() }));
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

/// Returns the files that the patterns of a command's `watch` stand for. All ranks call it.
pub fn watched(comm: &Comm, patterns: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let searches = comm.in_turn(patterns, |pattern| Search::of(pattern))?;
    let found = pattern::find(comm, &searches, Purpose::Watch)?;
    let mut all = Vec::new();
    for ((pattern, search), files) in patterns.iter().zip(searches).zip(found) {
        if matches!(search, Search::File { .. }) {
            all.push(pattern.clone());
            continue;
        }
        ensure!(!files.is_empty(), Input, "{}: there is no such file to watch", pattern.display());
        all.extend(files.into_iter().map(|(path, _)| path));
    }
    Ok(all)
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
