//! What a file says of a column without its rows being read.

use arrow_array::ArrayRef;

/// A file's statistics of one column. Each field has an entry for each stretch of the file's rows.
pub struct Bounds {
    /// Null where nothing is known.
    pub least: ArrayRef,
    pub greatest: ArrayRef,
    pub may_have_nulls: Vec<bool>,
    pub may_have_values: Vec<bool>,
    /// Whether all of a stretch's rows are `least`, even if that is null.
    pub is_constant: bool,
}
