//! The one way in: any table in a user's file, as Arrow batches.
//!
//! A format only yields columns as it stores them, which for text is strings. What a value means,
//! and whether it fits the type that is wanted, is settled once for all formats, in `values`.

mod arrow;
mod cell;
mod ends;
mod evidence;
mod file;
mod guess;
mod hdf5;
mod header;
mod ids;
mod many;
mod moment;
mod number;
mod numpy;
mod options;
mod parquet;
mod piece;
mod recognise;
mod text;
mod totals;
mod values;

pub use cell::is_null_mark;
pub use ends::{ends_by_name, named_pair, names_row_ids, plain_name};
pub use evidence::Evidence;
pub use file::TableFile;
pub use guess::{Guess, Judge, Remark};
pub use header::{Claims, Heading};
pub use moment::DateOrder;
pub use number::{DecimalMark, is_shortened};
pub use options::{Dialect, Format, Notation, Options, Role, ShortRows};
pub use parquet::{USUAL_READER_BYTES, into_plain};
pub use piece::{Fields, Passed, Piece};
pub use text::Delimiter;
pub use totals::{JUDGED_COLUMNS, Tally};
pub use values::{As, convert};
