//! `init database DIR`: a plan for a folder of tables, guessed from their names and from samples.

mod keys;
mod profile;
mod text;

use std::path::Path;

use self::profile::Profile;
use crate::comm::{self, Comm};
use crate::disk;
use crate::error::{Result, ensure};
use crate::formats::listing;
use crate::formats::reader::{Dialect, Role};
use crate::source::Source;

const ENDINGS: [&str; 10] =
    ["parquet", "pq", "csv", "tsv", "arrow", "feather", "ipc", "json", "jsonl", "ndjson"];
const MOST_TABLES: usize = 200;

/// Each file of a table's kind is a table, and so is each subfolder. Returns the plan's text.
pub fn propose(folder: &Path) -> Result<String> {
    let mut entries = disk::entries(folder)?;
    entries.sort();
    let mut found = Vec::new();
    for path in entries {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let has_ending =
            name.split('.').skip(1).any(|part| ENDINGS.contains(&&*part.to_lowercase()));
        if !name.starts_with(['.', '_']) && (has_ending || disk::is_folder(&path)?) {
            found.push((name, path));
        }
    }
    let count = found.len();
    ensure!(count > 0, Input, "{}: there is no table in it", folder.display());
    ensure!(
        count <= MOST_TABLES,
        Input,
        "{}: it has {count} tables, above the limit of {MOST_TABLES}",
        folder.display()
    );

    let mut tables = Vec::<Profile>::new();
    let mut unread = Vec::new();
    for (file, path) in found {
        let mut name = table_name(&file);
        while tables.iter().any(|other| other.name == name) {
            name.push('2');
        }
        let profile = |comm: &Comm| {
            let files = listing::expand(comm, std::slice::from_ref(&path))?;
            let sample = Source::open(comm, &files, Dialect::default(), Role::Table)?.sample()?;
            Profile::of(&name, &file, &sample)
        };
        // A table that cannot be read is named in the plan, and does not hold up the others.
        match comm::run_on_threads(1, |comm| Ok(profile(comm)))?.remove(0) {
            Ok(profile) => tables.push(profile),
            Err(cause) => unread.push(cause),
        }
    }
    if tables.is_empty() {
        return Err(unread.remove(0));
    }
    Ok(text::plan(folder, &tables, &keys::guess(&tables), &unread))
}

/// A file's name without its endings, in the signs that a table's name may have.
fn table_name(file: &str) -> String {
    let stem = file.split('.').next().unwrap_or_default();
    let words =
        stem.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty());
    let name = Vec::from_iter(words).join("_");
    if name.is_empty() {
        "table".to_owned()
    } else {
        name[..name.floor_char_boundary(56)].to_owned()
    }
}
