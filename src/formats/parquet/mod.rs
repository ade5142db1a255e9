//! Parquet files, read a few row groups at a time.

pub mod tensors;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use arrow_schema::{DataType, FieldRef};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::file::metadata::RowGroupMetaData;

use super::Piece;
use crate::disk;
use crate::error::{InFile, Result, bail, ensure};
use crate::table::Batch;

/// A file whose footer has been read.
pub struct Parquet {
    pub path: PathBuf,
    footer: ArrowReaderMetadata,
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

impl Parquet {
    pub fn open(path: &Path) -> Result<Self> {
        let (file, bytes) = disk::open(path)?;
        let footer =
            decoding(path, || ArrowReaderMetadata::load(&file, ArrowReaderOptions::new()))?;
        let groups = footer.metadata().row_groups();
        let within = |group: &RowGroupMetaData| {
            let mut sizes = group.columns().iter().map(|column| column.compressed_size());
            (0..1 << 40).contains(&group.num_rows())
                && (0..1 << 50).contains(&group.total_byte_size())
                && sizes.all(|size| (0..=bytes as i64).contains(&size))
        };
        ensure!(
            groups.iter().all(within),
            Input,
            "{}: the footer claims more than the file holds",
            path.display()
        );
        Ok(Self { path: path.to_owned(), footer })
    }

    fn groups(&self) -> &[RowGroupMetaData] {
        self.footer.metadata().row_groups()
    }

    pub fn rows(&self) -> u64 {
        self.rows_before(self.groups().len() as u64)
    }

    pub fn rows_before(&self, group: u64) -> u64 {
        self.groups()[..group as usize].iter().map(|group| group.num_rows() as u64).sum()
    }

    /// The columns with their positions, less the row index that pandas adds.
    pub fn columns(&self) -> Vec<(usize, &FieldRef)> {
        let fields = self.footer.schema().fields().iter().enumerate();
        fields.filter(|(_, field)| !field.name().starts_with("__index_level_")).collect()
    }

    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.footer.schema().metadata().get(key).map(String::as_str)
    }

    /// About how many bytes a row takes in memory. Encoded sizes alone would understate it.
    pub fn row_bytes(&self) -> u64 {
        let chunks = self.groups().iter().flat_map(|group| group.columns());
        let decoded = chunks.map(|chunk| {
            let text = chunk.unencoded_byte_array_data_bytes().unwrap_or(0);
            chunk.uncompressed_size().max(text).max(chunk.num_values().saturating_mul(8)).max(0)
                as u64
        });
        decoded.fold(0, u64::saturating_add).div_ceil(self.rows().max(1)).max(1)
    }

    /// For each of `columns`, the memory in which the decoder holds its dictionary and a page, both
    /// packed and not. The footer does not give their sizes, but writers aim for 1 MiB.
    pub fn reader_bytes(&self) -> Vec<u64> {
        const USUAL: i64 = 3 << 20;
        let schema = self.footer.parquet_schema();
        let mut by_field = vec![0; schema.root_schema().get_fields().len()];
        for leaf in 0..schema.num_columns() {
            let sizes = self.groups().iter().map(|group| group.column(leaf).uncompressed_size());
            let bytes = sizes.max().unwrap_or(0).saturating_mul(2).clamp(0, USUAL);
            by_field[schema.get_column_root_idx(leaf)] += bytes as u64;
        }
        self.columns().iter().map(|(position, _)| by_field[*position]).collect()
    }

    /// Runs of row groups of about `bytes` each.
    pub fn pieces(&self, bytes: u64) -> Vec<Piece> {
        let mut pieces: Vec<Piece> = Vec::new();
        for (at, group) in (0..).zip(self.groups()) {
            let size = group.total_byte_size() as u64;
            match pieces.last_mut() {
                Some(last) if last.bytes + size <= bytes => {
                    (last.span.end, last.bytes) = (at + 1, last.bytes + size)
                }
                _ => pieces.push(Piece { span: at..at + 1, bytes: size }),
            }
        }
        pieces
    }

    /// Reads the columns at `positions`, in that order. `emit` also gets the batch's first row in
    /// the file, and says whether to go on; the result says whether the end was reached.
    pub fn read(
        &self,
        piece: &Piece,
        positions: &[usize],
        batch_rows: usize,
        mut emit: impl FnMut(u64, Batch) -> Result<bool>,
    ) -> Result<bool> {
        let mut ascending = positions.to_vec();
        ascending.sort_unstable();
        ascending.dedup();
        let file = disk::open(&self.path)?.0;
        let mut batches = decoding(&self.path, || {
            ParquetRecordBatchReaderBuilder::new_with_metadata(file, self.footer.clone())
                .with_projection(ProjectionMask::roots(
                    self.footer.parquet_schema(),
                    ascending.clone(),
                ))
                .with_row_groups(piece.span.clone().map(|group| group as usize).collect())
                .with_batch_size(batch_rows.max(1))
                .build()
        })?;
        disk::count_read(piece.bytes);
        let mut row = self.rows_before(piece.span.start);
        while let Some(batch) = decoding(&self.path, || batches.next().transpose())? {
            let column = |position: &usize| {
                let array = batch.column(ascending.partition_point(|other| other < position));
                arrow_cast::cast(array, &plain_type(array.data_type())).reading(&self.path)
            };
            if !emit(row, Batch(positions.iter().map(column).collect::<Result<_>>()?))? {
                return Ok(false);
            }
            row += batch.num_rows() as u64;
        }
        let promised = self.rows_before(piece.span.end);
        ensure!(
            row == promised,
            Input,
            "{}: the rows end at {row}, not at {promised} as the footer says",
            self.path.display()
        );
        Ok(true)
    }
}

/// One spelling for types that hold the same values, so that files of different writers agree.
pub fn plain_type(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Dictionary(_, values) => plain_type(values),
        DataType::LargeUtf8 | DataType::Utf8View => DataType::Utf8,
        DataType::LargeBinary | DataType::BinaryView => DataType::Binary,
        DataType::List(item) | DataType::LargeList(item) => {
            DataType::new_list(plain_type(item.data_type()), true)
        }
        DataType::FixedSizeList(item, length) => {
            DataType::new_fixed_size_list(plain_type(item.data_type()), *length, true)
        }
        other => other.clone(),
    }
}
