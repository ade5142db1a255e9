//! What pandas notes in a Parquet file of its index.

use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use serde::Deserialize;

/// The index of a pandas frame, as the metadata of a Parquet file describes it.
#[derive(Default)]
pub struct Index {
    /// Of its named levels.
    pub names: Vec<String>,
    /// The name, start and step of a level that counts, and so is not stored.
    pub range: Option<(String, i64, i64)>,
}

#[derive(Deserialize)]
struct Note {
    index_columns: Vec<Level>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Level {
    Stored(String),
    Range { name: Option<String>, start: i64, stop: i64, step: i64 },
}

impl Index {
    pub fn of(footer: &ArrowReaderMetadata) -> Self {
        let note = footer.schema().metadata().get("pandas");
        let note = note.and_then(|note| serde_json::from_str::<Note>(note).ok());
        let rows = footer.metadata().file_metadata().num_rows();
        let mut index = Self::default();
        for level in note.into_iter().flat_map(|note| note.index_columns) {
            match level {
                Level::Stored(name) if !name.starts_with("__index_level_") => {
                    index.names.push(name)
                }
                // The note outlives a cut of the table, and is then no longer true.
                Level::Range { name: Some(name), start, stop, step }
                    if (1..=step.saturating_abs()).contains(
                        &(stop.saturating_sub(start).saturating_sub(step.saturating_mul(rows - 1)))
                            .saturating_mul(step.signum()),
                    ) =>
                {
                    index.names.push(name.clone());
                    index.range = Some((name, start, step));
                }
                _ => {}
            }
        }
        index
    }
}
