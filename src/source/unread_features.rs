//! Features that stay in the user's Parquet files until they are written to their partitions.

use std::ops::Range;

use arrow_array::ArrayRef;

use super::feature_files::FeatureFiles;
use crate::budget::Budget;
use crate::error::{Result, ensure, error};
use crate::table::{Column, Encoding, RowGroups, Shard, length};

impl FeatureFiles {
    /// The feature where it lies, if the footers show that no value needs filling in.
    pub fn unread(&self, name: &str) -> Option<Column> {
        let mut column = Column::new(name, self.tensor.data_type());
        for file in self.files.iter().filter(|file| file.rows > 0) {
            let values = file.rows.checked_mul(self.tensor.width() as u64)?;
            file.claims.values_without_nulls.filter(|found| *found == values)?;
            let ends = file.row_groups().into_iter().scan(0, |end, (_, rows)| {
                *end += rows;
                Some(*end)
            });
            let groups = RowGroups { ends: ends.collect(), reader_bytes: self.memory() };
            let bytes = file.rows.saturating_mul(self.tensor.row_bytes() as u64);
            column.append([Shard::in_place(
                &file.path,
                file.rows,
                bytes,
                Encoding::Parquet(groups),
            )]);
        }
        Some(column)
    }
}

/// Decodes rows of such a column, a batch at a time. It is quickest from the start of a row group.
pub fn decode_feature(
    column: &Column,
    rows: Range<u64>,
    budget: &Budget,
    emit: &mut dyn FnMut(Range<u64>, ArrayRef) -> Result<()>,
) -> Result<()> {
    let tensor = column.tensor().ok_or_else(|| error!(Bug, "a feature is not a tensor"))?;
    for shard in column.shards_in(&rows) {
        let path = shard.path.display();
        let files = FeatureFiles::of_parquet(&shard.path, tensor.clone())?;
        let file = &files.files[0];
        ensure!(file.rows == length(&shard.rows), Input, "{path}: the file changed during the run");
        let wanted = rows.start.saturating_sub(shard.rows.start)..rows.end - shard.rows.start;
        let Some((piece, first)) = file.row_groups_with(wanted) else { continue };
        let mut next = shard.rows.start + first;
        let mut nulls = 0;
        let fits = files.read(0, &piece, &tensor, None, budget, |array, more_nulls| {
            let first = next;
            next += array.len() as u64;
            nulls += more_nulls;
            let own = first.max(rows.start)..next.min(rows.end);
            if own.is_empty() {
                return Ok(());
            }
            emit(own.clone(), array.slice((own.start - first) as usize, length(&own) as usize))
        })?;
        let name = &column.name;
        ensure!(
            fits && nulls == 0,
            Input,
            "{path}: `{name}` has nulls, though its footer says not"
        );
    }
    Ok(())
}
