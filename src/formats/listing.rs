//! From a path, a folder or a pattern to the files of a table, in natural order: `part2` before
//! `part10`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use crate::disk;
use crate::error::{InFile, Result, bail, ensure};

#[derive(Clone, Serialize, Deserialize)]
pub struct Listed {
    pub path: PathBuf,
    /// The columns that Hive's `name=value` folders give its rows.
    pub folders: Vec<(String, Option<String>)>,
}

impl From<PathBuf> for Listed {
    fn from(path: PathBuf) -> Self {
        Self { path, folders: Vec::new() }
    }
}

/// Entries that show that a folder's files are not simply its table.
const WARNING_SIGNS: [(&str, &str); 5] = [
    ("_delta_log", "a Delta table, whose log says which files count; export it as Parquet"),
    (".hoodie", "a Hudi table, whose log says which files count; export it as Parquet"),
    ("metadata/version-hint.text", "an Iceberg table; export it as Parquet"),
    ("../metadata/version-hint.text", "part of an Iceberg table; export it as Parquet"),
    ("_temporary", "the output of a Spark or Hadoop job that has not finished"),
];

/// What writers leave beside their files.
const MARKERS: [&str; 3] = ["_SUCCESS", "_metadata", "_common_metadata"];

const DEEPEST_FOLDERS: usize = 32;

pub fn expand(pattern: &Path) -> Result<Vec<Listed>> {
    // What exists is taken literally, whatever characters its name has.
    let base = pattern.ancestors().find(|above| above.exists()).unwrap_or(Path::new("/"));
    let rest = match pattern.strip_prefix(base).map_or("".into(), Path::to_string_lossy) {
        rest if rest.is_empty() && base.is_dir() => "[!_]*".into(),
        rest if rest.contains(['*', '?', '[']) => rest,
        _ => return Ok(vec![pattern.to_owned().into()]),
    };
    check_folder(base)?;
    let mut files = Vec::new();
    collect(base, &rest, 0, &mut files)?;
    ensure!(!files.is_empty(), Input, "{}: no files match", pattern.display());
    let between = files.iter().flat_map(|file| file.ancestors().skip(1).take_while(|a| *a != base));
    let above = base.ancestors().take_while(|folder| column(folder).is_some());
    let folders: BTreeSet<_> = between.chain(above.filter_map(Path::parent)).collect();
    folders.into_iter().try_for_each(check_folder)?;
    files.sort_by(|a, b| {
        natord::compare(&a.to_string_lossy(), &b.to_string_lossy()).then_with(|| a.cmp(b))
    });
    let listed = |path: PathBuf| {
        let between = path.ancestors().skip(1).take_while(|above| *above != base);
        let mut folders: Vec<_> = between.filter_map(column).collect();
        folders.reverse();
        Listed { path, folders }
    };
    Ok(files.into_iter().map(listed).collect())
}

/// The file that shows best what the table is like. Another may hold nothing but a header.
pub fn largest(files: &[Listed]) -> &Listed {
    files.iter().rev().max_by_key(|file| disk::size(&file.path)).expect("a listing has files")
}

fn collect(folder: &Path, pattern: &str, depth: usize, files: &mut Vec<PathBuf>) -> Result<()> {
    let options =
        glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let pattern = format!("{}/{pattern}", glob::Pattern::escape(&folder.to_string_lossy()));
    for path in glob::glob_with(&pattern, options).reading(folder)? {
        let path = path.reading(folder)?;
        if !path.is_dir() {
            files.extend((!MARKERS.iter().any(|marker| path.ends_with(marker))).then_some(path));
        } else if column(&path).is_some() && depth < DEEPEST_FOLDERS {
            collect(&path, "[!_]*", depth + 1, files)?;
        } else {
            bail!(
                Input,
                "{}: a table's folder may hold only files, and up to {DEEPEST_FOLDERS} levels of \
                 folders named `column=value`; choose the files with a pattern, such as `*/*.csv`",
                path.display()
            );
        }
    }
    Ok(())
}

fn column(folder: &Path) -> Option<(String, Option<String>)> {
    let (name, value) = folder.file_name()?.to_str()?.split_once('=')?;
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let value = (value != "__HIVE_DEFAULT_PARTITION__").then(|| decoded(value));
    (!name.is_empty()).then(|| (decoded(name), value))
}

fn check_folder(folder: &Path) -> Result<()> {
    let name = folder.display();
    let may_be_iceberg = folder.ends_with("data");
    for (sign, what) in WARNING_SIGNS.iter().filter(|(s, _)| may_be_iceberg || !s.starts_with(".."))
    {
        ensure!(!folder.join(sign).exists(), Input, "{name} has `{sign}`, so it is {what}");
    }
    let is_ours = folder.join(".shuffle/ledger-_SUCCESS").exists();
    ensure!(
        !is_ours || folder.join("_SUCCESS").exists(),
        Input,
        "{name} has no `_SUCCESS`: the run that writes it has not finished"
    );
    Ok(())
}
