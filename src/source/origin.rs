//! Errors about rows, which name the file and the line that a row came from.

use crate::dataset::{Dataset, Origin};
use crate::error::{Error, error};
use crate::formats::reader::TableFile;

fn locate(origin: &Origin, row: u64, cause: &str) -> Option<Error> {
    let at = origin.firsts.partition_point(|first| *first <= row).checked_sub(1)?;
    let file = TableFile::open(origin.files.get(at)?, &origin.options).ok()?;
    Some(file.fault(file.pieces(u64::MAX).first()?, row - origin.firsts[at], cause))
}

/// An error about one row, which names its file and its line or row there if it has one.
pub fn fault_in_row(dataset: &Dataset, row: u64, cause: &str) -> Error {
    let located = dataset.origin.as_ref().and_then(|origin| locate(origin, row, cause));
    located.unwrap_or_else(|| error!(Input, "row {row} of its input: {cause}"))
}

/// An error about a whole table, which names its files if it has any.
pub fn fault_in_table(dataset: &Dataset, cause: &str) -> Error {
    match dataset.origin.as_ref().map(|origin| &origin.files[..]) {
        Some([only]) => error!(Input, "{}: {cause}", only.path.display()),
        Some([first, others @ ..]) => {
            error!(Input, "{} and {} more: {cause}", first.path.display(), others.len())
        }
        _ => error!(Input, "{cause}"),
    }
}
