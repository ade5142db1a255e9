//! What the `format` of a block may say.

/// The settings of shuffle's reader that a `format` may have, since its messages name them.
pub const READER_SETTINGS: &[&str] =
    &["totals", "decimal", "dates", "nulls", "encoding", "skip", "short_rows", "quotes", "types"];

/// The file formats that gconstruct knows.
#[derive(Clone, Copy, PartialEq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Parquet,
    Csv,
    Json,
    Hdf5,
}
