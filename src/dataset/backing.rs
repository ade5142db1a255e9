//! Where the rows of a table are, if no checkpoint holds them, and who can read them there.

use serde::{Deserialize, Serialize};

use super::origin::Chunk;
use crate::formats::reader::As;

/// How a stage reads an input. This decides whether the stage before it must write a checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Access {
    /// It reads any rows at any time, so they must lie in shards.
    Random,
    /// It moves features, which may stay in their Parquet files.
    Features,
    /// It scans some columns, perhaps several times. They may stay in their Parquet files.
    Scan,
    /// It goes through ranges of rows. They may be parsed and computed on the way.
    Ranges,
    /// It works row by row, and need not know how many rows there are.
    RowWise,
}

impl Access {
    /// Whether a stage that reads so can read an output that `needs` such a reader.
    pub fn covers(self, needs: Self) -> bool {
        match (self, needs) {
            (_, Self::Random) => true,
            (Self::Features, _) | (_, Self::Features) => self == needs,
            _ => self as u8 >= needs as u8,
        }
    }

    /// The access that suits two readers of one output. Rows are not computed once for each.
    pub fn shared_with(self, other: Self) -> Self {
        for common in [Self::Features, Self::Scan] {
            if self.covers(common) && other.covers(common) {
                return common;
            }
        }
        Self::Random
    }
}

/// How to read a table's columns from the files of its origin.
#[derive(Clone, Serialize, Deserialize)]
pub struct FileScan {
    /// The table's columns, and then their spellings.
    pub columns: Vec<FileColumn>,
    /// By file: the chunks at which reading can begin.
    pub chunks: Vec<Vec<Chunk>>,
    /// A text without a header that has this many columns has them in the table's order.
    pub text_width: Option<usize>,
    /// The least access of a stage that reads the rows there.
    pub needs: Access,
}

/// One column of a file-backed table.
#[derive(Clone, Serialize, Deserialize)]
pub struct FileColumn {
    /// The files' column that it is, or is a field of, and the usual position of that.
    pub name: String,
    pub position: usize,
    /// The names that lead to the field.
    pub path: Vec<String>,
    /// How text is parsed. Without it, values are cast to the type that the reader asks for.
    pub how: Option<As>,
    /// The memory that reading it takes beside the batches.
    pub memory: u64,
    /// Why the files cannot give it. That is an error only if it is read.
    pub conflict: Option<String>,
}

/// What one `select` does, as its plan spells it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Query {
    /// The stage to blame for a row that fails.
    pub stage: String,
    pub condition: Option<String>,
    pub columns: Vec<String>,
}

/// A place in a filtered table: this many rows are kept of the input's rows before `input_row`.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Mark {
    pub input_row: u64,
    pub row: u64,
}
