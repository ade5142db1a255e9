//! Files that hold one column between them, and the rows that they should have.

use std::ops::Range;
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::reader::{Delimiter, Dialect, Format, Options, Role, TableFile};
use crate::comm::Comm;
use crate::disk;
use crate::error::{Result, bail};

/// Files whose rows, end to end, are one column.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileGroup {
    /// The group, and the source of its row count, as messages name them.
    pub what: String,
    pub counted_in: PathBuf,
    pub format: Format,
    pub delimiter: Delimiter,
    /// Each with the rows that the metadata says it holds, if it says.
    pub files: Vec<(PathBuf, Option<Range<u64>>)>,
    pub rows: Option<u64>,
}

impl FileGroup {
    pub fn paths(&self) -> impl Iterator<Item = PathBuf> {
        self.files.iter().map(|(path, _)| path.clone())
    }

    /// Reads the files' headers, and checks their counts of rows if these tell them. The rank that
    /// opens a file may `inspect` it further.
    pub fn open<T: Serialize + DeserializeOwned>(
        &self,
        comm: &Comm,
        role: Role,
        inspect: impl Fn(&TableFile) -> T,
    ) -> Result<(Vec<TableFile>, Vec<T>)> {
        let dialect = Dialect { delimiter: Some(self.delimiter), ..Dialect::default() };
        let options = Options { format: Some(self.format), dialect, role, ..Options::default() };
        let (files, findings) = TableFile::open_each(
            comm,
            &self.files,
            |(path, _)| disk::expect_header(path),
            |(path, _)| {
                let file = TableFile::open(&path.clone().into(), &options)?;
                let finding = inspect(&file);
                Ok((file, finding))
            },
        )?;
        if files.iter().all(|file| file.rows == 0 || file.text().is_none()) {
            self.check_rows(&Vec::from_iter(files.iter().map(|file| file.rows)))?;
        }
        Ok((files, findings))
    }

    /// Compares the rows found in each file with what the metadata says.
    pub fn check_rows(&self, found: &[u64]) -> Result<()> {
        let what = &self.what;
        let source = self.counted_in.display();
        let mut total = 0u64;
        for ((path, stated), rows) in self.files.iter().zip(found) {
            let held = total..total.saturating_add(*rows);
            if let Some(stated) = stated.as_ref().filter(|stated| **stated != held) {
                bail!(
                    Input,
                    "{}: it holds rows {held:?} of {what}, but {source} says {stated:?}",
                    path.display()
                );
            }
            total = held.end;
        }
        let Some(rows) = self.rows.filter(|rows| *rows != total) else { return Ok(()) };
        const LISTED: usize = 8;
        let each = self
            .files
            .iter()
            .zip(found)
            .map(|((path, _), rows)| format!("{} has {rows}", path.display()));
        let mut each: Vec<_> = each.take(LISTED).collect();
        each.extend((found.len() > LISTED).then(|| "...".to_owned()));
        let each = if each.is_empty() { "no files are listed".to_owned() } else { each.join(", ") };
        bail!(Input, "{what}: found {total} rows, but {source} calls for {rows} ({each})")
    }
}
