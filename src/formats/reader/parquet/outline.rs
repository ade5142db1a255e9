//! An open Parquet file, and reading its row groups.

use std::path::Path;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array};
use arrow_cast::display::array_value_to_string;
use arrow_schema::{DataType, TimeUnit};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde::{Deserialize, Serialize};

use super::chunks::Chunks;
use super::decoding::decoding;
use super::footer::{Footer, Section};
use super::pages::{self, USUAL_READER_BYTES};
use super::{statistics, types};
use crate::budget::Budget;
use crate::disk;
use crate::error::{InFile, Result, ensure};
use crate::formats::reader::piece::Emit;
use crate::formats::reader::{As, Fields, Heading, Piece};
use crate::table::{Bounds, concat};

/// What is kept of a footer, which may be large.
#[derive(Clone, Serialize, Deserialize)]
pub struct Outline {
    pub(super) footer: Footer,
    /// Each row group's rows and bytes.
    pub(super) groups: Vec<(u64, u64)>,
    pub(super) columns: Arc<Vec<Origin>>,
    /// Whether `groups` leave out the file's last row.
    pub(super) omits_last_row: bool,
}

/// The source of a column's values: a field of the file, or pandas' range index.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Origin {
    /// With the memory in which the decoder holds its dictionary and its pages.
    Field { position: usize, reader_bytes: u64 },
    /// pandas does not store an index that counts.
    Range { start: i64, step: i64 },
}

impl Outline {
    /// Takes on an earlier file's list of columns, whose needs of memory grow to cover both files.
    pub fn share_with(&mut self, earlier: &Self) {
        let covering = |(own, earlier): (&Origin, &Origin)| match (*own, *earlier) {
            (
                Origin::Field { position, reader_bytes },
                Origin::Field { reader_bytes: earlier, .. },
            ) => Origin::Field { position, reader_bytes: reader_bytes.max(earlier) },
            _ => *own,
        };
        if self.columns.len() == earlier.columns.len() {
            let both =
                Vec::from_iter(self.columns.iter().zip(earlier.columns.iter()).map(covering));
            self.columns =
                if both == *earlier.columns { earlier.columns.clone() } else { both.into() };
        }
    }

    fn position(&self, column: usize) -> Option<usize> {
        match self.columns.get(column)? {
            Origin::Field { position, .. } => Some(*position),
            Origin::Range { .. } => None,
        }
    }

    /// The section of the footer that has this row group.
    fn section_with(&self, path: &Path, file: &Chunks, group: usize) -> Result<Section> {
        let section = self.footer.section(path, file, self.footer.section_of(group))?;
        let is_there = group < section.first_group + section.groups().len();
        ensure!(is_there, Input, "{}: the file changed during the run", path.display());
        Ok(section)
    }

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
        let file = Chunks::open(path)?;
        let mut parts = Vec::from_iter(wanted.iter().map(|_| Some(Vec::new())));
        let mut groups = 0;
        for at in 0..self.footer.sections() {
            let section = self.footer.section(path, &file, at)?;
            groups += section.groups().len();
            for (so_far, (column, data_type)) in parts.iter_mut().zip(wanted) {
                let find =
                    || statistics::bounds(&section.metadata, self.position(*column)?, data_type);
                match (decoding(path, || Result::<_>::Ok(find()))?, so_far.as_mut()) {
                    (Some(more), Some(so_far)) => so_far.push(more),
                    _ => *so_far = None,
                }
            }
        }
        let name = path.display();
        ensure!(groups == self.groups.len(), Input, "{name}: the file changed during the run");
        let joined = |parts: Vec<Bounds>| {
            Ok(Bounds {
                least: concat(&Vec::from_iter(parts.iter().map(|part| part.least.clone())))?,
                greatest: concat(&Vec::from_iter(parts.iter().map(|part| part.greatest.clone())))?,
                may_have_nulls: parts
                    .iter()
                    .flat_map(|part| &part.may_have_nulls)
                    .copied()
                    .collect(),
                may_have_values: parts
                    .iter()
                    .flat_map(|part| &part.may_have_values)
                    .copied()
                    .collect(),
                is_constant: false,
            })
        };
        parts.into_iter().map(|parts| parts.map(joined).transpose()).collect()
    }

    /// The last row's first few numbers and strings, unless the statistics show that it sums nothing.
    pub fn possible_totals(&self, path: &Path, headings: &[Heading]) -> Result<Option<Fields>> {
        /// Their pages fit the memory beyond the budget.
        const MOST_COLUMNS: usize = 6;
        let Some(group) = self.groups.iter().rposition(|(rows, _)| *rows > 0) else {
            return Ok(None);
        };
        let judged = headings.iter().enumerate().filter_map(|(at, heading)| {
            let stored = heading.stored.as_ref()?;
            let is_plain = stored.is_numeric() || *stored == DataType::Utf8;
            let is_judged = is_plain && self.reader_bytes(at) <= USUAL_READER_BYTES;
            is_judged.then_some((at, self.position(at)?, stored.is_numeric()))
        });
        let judged = Vec::from_iter(judged.take(MOST_COLUMNS));
        let file = Chunks::open(path)?;
        let section = self.section_with(path, &file, group)?;
        let within = group - section.first_group;
        let may_sum = |&(_, position, is_number): &(usize, usize, bool)| {
            is_number && statistics::may_hold_total(&section.metadata, position, within)
        };
        if !judged.iter().any(may_sum) {
            return Ok(None);
        }
        let positions = judged.iter().map(|(_, position, _)| *position);
        let mask = ProjectionMask::roots(section.metadata.parquet_schema(), positions);
        file.expect(&section.groups()[within], &mask);
        let last = decoding(path, || -> Result<_, Box<dyn std::error::Error>> {
            let mut batches =
                ParquetRecordBatchReaderBuilder::new_with_metadata(file, section.metadata)
                    .with_projection(mask)
                    .with_row_groups(vec![within])
                    .with_offset(self.groups[group].0 as usize - 1)
                    .build()?;
            Ok(batches.next().transpose()?)
        })?;
        let Some(last) = last else { return Ok(None) };
        let field = |((at, ..), array): (&(usize, usize, bool), &ArrayRef)| {
            let text = arrow_cast::cast(array, &DataType::Utf8)?;
            Ok((*at, array_value_to_string(&text, 0)?.trim().to_owned()))
        };
        judged.iter().zip(last.columns()).map(field).collect::<Result<_>>().map(Some)
    }

    /// Runs of row groups of about `bytes` each.
    pub fn pieces(&self, bytes: u64) -> Vec<Piece> {
        Piece::runs_of(self.groups.iter().map(|(_, size)| *size), bytes)
    }

    pub fn read(
        &self,
        path: &Path,
        piece: &Piece,
        wanted: &[(usize, As)],
        budget: &Budget,
        emit: Emit,
    ) -> Result<()> {
        let position = |(at, _): &(usize, As)| self.position(*at);
        let mut fields: Vec<_> = wanted.iter().filter_map(position).collect();
        fields.sort_unstable();
        fields.dedup();
        let nanoseconds = DataType::Timestamp(TimeUnit::Nanosecond, None);
        let in_nanoseconds =
            wanted.iter().filter(|(_, how)| matches!(how, As::Type(t, _) if *t == nanoseconds));
        let in_nanoseconds: Vec<_> = in_nanoseconds.filter_map(position).collect();
        let batch_bytes = budget.batch_for(wanted.len());
        // The stage has set this much aside.
        let counted = wanted.iter().map(|(at, _)| self.reader_bytes(*at)).sum::<u64>();

        let mut row = self.rows_before(piece.span.start);
        let mut current: Option<Section> = None;
        for group in piece.span.clone().map(|group| group as usize) {
            let file = Chunks::open(path)?;
            let section = match current.take().filter(|s| group < s.first_group + s.groups().len())
            {
                Some(section) => current.insert(section),
                None => {
                    let Section { first_group, metadata } =
                        self.section_with(path, &file, group)?;
                    let metadata =
                        decoding(path, || types::for_decoding(&metadata, &in_nanoseconds))?;
                    current.insert(Section { first_group, metadata })
                }
            };
            let mask = ProjectionMask::roots(section.metadata.parquet_schema(), fields.clone());
            let within = group - section.first_group;
            let end = row + self.groups[group].0;
            let metadata = &section.groups()[within];
            let leaves = (0..metadata.num_columns()).filter(|&leaf| mask.leaf_included(leaf));
            let sizes = leaves.map(|leaf| metadata.column(leaf).uncompressed_size().max(0) as u64);
            disk::count_read(sizes.fold(0, u64::saturating_add).min(self.groups[group].1));
            file.expect(metadata, &mask);
            let pace = decoding(path, || pages::pace(&file, metadata, &mask, batch_bytes))?;
            let purpose = format!("a page of row group {group} of {}", path.display());
            let _pages = budget.reserve(pace.reader_bytes.saturating_sub(counted), &purpose)?;
            let mut batches = decoding(path, || {
                let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(
                    file,
                    section.metadata.clone(),
                )
                .with_projection(mask)
                .with_row_groups(vec![within])
                .with_batch_size(pace.rows);
                match self.omits_last_row {
                    true => builder.with_limit(self.groups[group].0 as usize).build(),
                    false => builder.build(),
                }
            })?;
            while let Some(batch) = decoding(path, || batches.next().transpose())? {
                for rows in types::cut(&batch, batch_bytes) {
                    let column = |(at, _): &(usize, As)| match self.columns[*at] {
                        Origin::Field { position, .. } => {
                            let array = batch.column(fields.partition_point(|f| *f < position));
                            let array = array.slice(rows.start, rows.len());
                            types::into_plain(&array).reading(path)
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
