//! Parquet files, read a row group at a time.

mod chunks;
mod pages;
mod pandas;
mod statistics;
mod types;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array};
use arrow_schema::{DataType, TimeUnit};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::reader::Length;
use serde::{Deserialize, Serialize};

use super::{As, Body, Emit, Heading, Piece, Role, TableFile};
use crate::budget::Budget;
use crate::disk;
use crate::error::{InFile, Result, bail, ensure};
use crate::table::Bounds;
use chunks::Chunks;

/// What is kept of a footer, which may be large.
#[derive(Clone, Serialize, Deserialize)]
pub struct Outline {
    /// Each row group's rows and bytes.
    groups: Vec<(u64, u64)>,
    columns: Vec<Origin>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Origin {
    /// With the memory in which the decoder holds its dictionary and a page, both packed and not.
    Field { position: usize, reader_bytes: u64 },
    /// pandas does not store an index that counts.
    Range { start: i64, step: i64 },
}

/// The decoder panics on some damaged files.
fn decoding<T, E: std::fmt::Display>(
    path: &Path,
    decode: impl FnOnce() -> Result<T, E>,
) -> Result<T> {
    match catch_unwind(AssertUnwindSafe(decode)) {
        Ok(result) => result.reading(path),
        Err(_) => bail!(Input, "{}: the Parquet file is damaged", path.display()),
    }
}

fn footer(path: &Path) -> Result<ArrowReaderMetadata> {
    let file = Chunks::open(path)?;
    let footer = decoding(path, || ArrowReaderMetadata::load(&file, ArrowReaderOptions::new()))?;
    let within = |group: &RowGroupMetaData| {
        let mut sizes = group.columns().iter().map(|column| column.compressed_size());
        (0..1 << 40).contains(&group.num_rows())
            && (0..1 << 50).contains(&group.total_byte_size())
            && sizes.all(|size| (0..=file.len() as i64).contains(&size))
    };
    let sound = footer.metadata().row_groups().iter().all(within);
    ensure!(sound, Input, "{}: the footer claims more than the file holds", path.display());
    Ok(footer)
}

pub fn open(path: &Path, role: &Role) -> Result<TableFile> {
    // The footer does not give the sizes of pages, but writers aim for 1 MiB.
    const USUAL_READER_BYTES: i64 = 3 << 20;
    let footer = footer(path)?;
    let groups = footer.metadata().row_groups();
    let schema = footer.parquet_schema();
    let mut reader_bytes = vec![0; footer.schema().fields().len()];
    for leaf in 0..schema.num_columns() {
        let largest = groups.iter().map(|group| group.column(leaf).uncompressed_size()).max();
        let bytes = largest.unwrap_or(0).saturating_mul(2).clamp(0, USUAL_READER_BYTES);
        reader_bytes[schema.get_column_root_idx(leaf)] += bytes as u64;
    }
    let index = pandas::Index::of(&footer);
    let mut headings = Vec::new();
    let mut columns = Vec::new();
    for (position, (field, int96)) in
        footer.schema().fields().iter().zip(types::int96(schema)).enumerate()
    {
        let name = field.name().clone();
        if !(name.starts_with("__index_level_") || role.is_numeric() && index.names.contains(&name))
        {
            let stored = types::plain(&types::decoded(field.data_type(), int96));
            let is_open = int96 && matches!(stored, DataType::Timestamp(_, None));
            headings.push(Heading { name, stored: (!is_open).then_some(stored) });
            columns.push(Origin::Field { position, reader_bytes: reader_bytes[position] });
        }
    }
    let counts = index.range.is_some();
    if let Some((name, start, step)) = index.range.filter(|_| !role.is_numeric())
        && headings.iter().all(|heading| heading.name != name)
    {
        headings.push(Heading { name, stored: Some(DataType::Int64) });
        columns.push(Origin::Range { start, step });
    }
    let sizes =
        |group: &RowGroupMetaData| (group.num_rows() as u64, group.total_byte_size() as u64);
    let fields = columns.iter().filter_map(|origin| match origin {
        Origin::Field { position, .. } => Some(*position),
        Origin::Range { .. } => None,
    });
    let values_without_nulls = statistics::values_without_nulls(&footer, &Vec::from_iter(fields));
    let outline = Outline { groups: groups.iter().map(sizes).collect(), columns };
    let rows = outline.rows_before(groups.len() as u64);
    let chunks = groups.iter().flat_map(|group| group.columns());
    let bytes = chunks.map(pages::decoded_bytes).fold(0, u64::saturating_add);
    let row_bytes = bytes.div_ceil(rows.max(1)).max(1);
    let mut file = TableFile::new(path, headings, rows, row_bytes, Body::Parquet(outline));
    file.claims.shape = footer.schema().metadata().get("shape").cloned();
    file.claims.values_without_nulls = values_without_nulls;
    file.claims.stores_index = !index.names.is_empty() && !counts;
    file.claims.index = index.names;
    Ok(file)
}

impl Outline {
    pub fn rows_before(&self, group: u64) -> u64 {
        self.groups[..group as usize].iter().map(|(rows, _)| rows).sum()
    }

    pub fn reader_bytes(&self, column: usize) -> u64 {
        match self.columns.get(column) {
            Some(Origin::Field { reader_bytes, .. }) => *reader_bytes,
            _ => 0,
        }
    }

    pub fn row_groups(&self) -> Vec<(Piece, u64)> {
        let group = |(at, &(rows, bytes)): (u64, _)| (Piece { span: at..at + 1, bytes }, rows);
        (0..).zip(&self.groups).map(group).collect()
    }

    pub fn bounds(&self, path: &Path, wanted: &[(usize, DataType)]) -> Result<Vec<Option<Bounds>>> {
        let footer = footer(path)?;
        let same = footer.metadata().num_row_groups() == self.groups.len();
        ensure!(same, Input, "{}: the file changed during the run", path.display());
        let of_column = |(at, data_type): &(usize, DataType)| match self.columns.get(*at)? {
            Origin::Field { position, .. } => statistics::bounds(&footer, *position, data_type),
            Origin::Range { .. } => None,
        };
        decoding(path, || Result::<_>::Ok(wanted.iter().map(of_column).collect()))
    }

    /// Runs of row groups of about `bytes` each.
    pub fn pieces(&self, bytes: u64) -> Vec<Piece> {
        let mut pieces: Vec<Piece> = Vec::new();
        for (at, &(_, size)) in (0..).zip(&self.groups) {
            match pieces.last_mut().filter(|last| last.bytes + size <= bytes) {
                Some(last) => {
                    *last = Piece { span: last.span.start..at + 1, bytes: last.bytes + size }
                }
                None => pieces.push(Piece { span: at..at + 1, bytes: size }),
            }
        }
        pieces
    }

    pub fn read(
        &self,
        path: &Path,
        piece: &Piece,
        wanted: &[(usize, As)],
        budget: &Budget,
        emit: Emit,
    ) -> Result<()> {
        let position = |(at, _): &(usize, As)| match self.columns[*at] {
            Origin::Field { position, .. } => Some(position),
            Origin::Range { .. } => None,
        };
        let mut fields: Vec<_> = wanted.iter().filter_map(position).collect();
        fields.sort_unstable();
        fields.dedup();
        let nanoseconds = DataType::Timestamp(TimeUnit::Nanosecond, None);
        let in_nanoseconds =
            wanted.iter().filter(|(_, how)| matches!(how, As::Type(t) if *t == nanoseconds));
        let in_nanoseconds: Vec<_> = in_nanoseconds.filter_map(position).collect();
        let footer = footer(path)?;
        let footer = decoding(path, || types::for_decoding(&footer, &in_nanoseconds))?;
        let same = footer.metadata().num_row_groups() == self.groups.len();
        ensure!(same, Input, "{}: the file changed during the run", path.display());
        let mask = ProjectionMask::roots(footer.parquet_schema(), fields.clone());
        let batch_bytes = budget.batch_for(wanted.len());

        let mut row = self.rows_before(piece.span.start);
        for group in piece.span.clone().map(|group| group as usize) {
            let file = Chunks::open(path)?;
            let end = row + self.groups[group].0;
            let metadata = footer.metadata().row_group(group);
            let leaves = (0..metadata.num_columns()).filter(|&leaf| mask.leaf_included(leaf));
            let sizes = leaves.map(|leaf| metadata.column(leaf).uncompressed_size().max(0) as u64);
            disk::count_read(sizes.fold(0, u64::saturating_add).min(self.groups[group].1));
            file.expect(metadata, &mask);
            let pace = decoding(path, || pages::pace(&file, metadata, &mask, batch_bytes))?;
            let purpose = format!("a page of row group {group} of {}", path.display());
            let _pages = budget.reserve(pace.excess_bytes, &purpose)?;
            let mut batches = decoding(path, || {
                ParquetRecordBatchReaderBuilder::new_with_metadata(file, footer.clone())
                    .with_projection(mask.clone())
                    .with_row_groups(vec![group])
                    .with_batch_size(pace.rows)
                    .build()
            })?;
            while let Some(batch) = decoding(path, || batches.next().transpose())? {
                for rows in types::cut(&batch, batch_bytes) {
                    let column = |(at, _): &(usize, As)| match self.columns[*at] {
                        Origin::Field { position, .. } => {
                            let array = batch.column(fields.partition_point(|f| *f < position));
                            let array = array.slice(rows.start, rows.len());
                            arrow_cast::cast(&array, &types::plain(array.data_type())).reading(path)
                        }
                        Origin::Range { start, step } => {
                            let ids =
                                (row as i64..).map(|at| start.wrapping_add(at.wrapping_mul(step)));
                            Ok(Arc::new(Int64Array::from_iter_values(ids.take(rows.len())))
                                as ArrayRef)
                        }
                    };
                    if !emit(rows.len(), wanted.iter().map(column).collect::<Result<_>>()?)? {
                        return Ok(());
                    }
                    row += rows.len() as u64;
                }
            }
            let name = path.display();
            ensure!(
                row == end,
                Input,
                "{name}: the rows end at {row}, not at {end} as the footer says"
            );
        }
        Ok(())
    }
}
