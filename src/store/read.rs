//! Any rows of a column, from whichever shards hold them.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, new_empty_array};
use arrow_buffer::{NullBuffer, NullBufferBuilder};

use crate::disk::{self, Input};
use crate::error::{InFile, Result, ensure, error};
use crate::formats::tensors::convert;
use crate::formats::{ipc, raw};
use crate::table::tensor::elements;
use crate::table::{Batch, Column, Encoding, Shard, Table, concat, copy_rows, ids, length};

/// Fewer are taken for a sample.
const LEAST_ROWS_OF_A_SCAN: u64 = 64;

pub fn read_batch(table: &Table, rows: Range<u64>) -> Result<Batch> {
    let mut reader = Reader::default();
    let arrays = table.columns.iter().map(|column| reader.read(column, rows.clone()));
    Ok(Batch(arrays.collect::<Result<_>>()?))
}

pub fn read(column: &Column, rows: Range<u64>) -> Result<ArrayRef> {
    Reader::default().read(column, rows)
}

/// Reads a column of integers. Negative ones come out above every bound.
pub fn read_ids(column: &Column, rows: Range<u64>) -> Result<Vec<u64>> {
    let mut ids = Vec::with_capacity(length(&rows) as usize);
    Reader::default().visit(column, rows.clone(), |array| {
        let null = array.nulls().and_then(|nulls| nulls.iter().position(|valid| !valid));
        let row = rows.start + (ids.len() + null.unwrap_or(0)) as u64;
        ensure!(null.is_none(), Input, "column `{}`, row {row}: an id cannot be null", column.name);
        ids::widen_into(elements(&array), &mut ids);
        Ok(())
    })?;
    Ok(ids)
}

/// Whether a column starts in a bucket, so that it pays to `prefetch` it.
pub fn is_remote(column: &Column) -> bool {
    column.shards.first().is_some_and(|shard| disk::properties(&shard.path).is_remote)
}

/// Asks for some rows of a column, across its shards, so that a scan does not wait at each. It requests
/// as many bytes as `room` has, which shrinks by those.
pub fn prefetch(column: &Column, rows: Range<u64>, room: &mut u64) {
    const MOST_SHARDS: usize = 16;
    let shards = || column.shards_in(&rows).take(MOST_SHARDS);
    for in_users_file in shards().filter(|shard| shard.checksum.is_none()) {
        disk::expect_stamp(&in_users_file.path);
    }
    for shard in shards() {
        let span = shard.span(&rows, width_of(column));
        let Some(span) = span.filter(|_| *room > 0) else { return };
        if let Ok(file) = open_shard(shard) {
            file.prefetch(span, room);
        }
    }
}

fn width_of(column: &Column) -> usize {
    column.tensor().map_or(1, |tensor| tensor.width())
}

pub(super) fn open_shard(shard: &Shard) -> io::Result<Input> {
    let path = &shard.path;
    Input::kept_or(path, || match shard.checksum {
        Some(_) => disk::storage(path).open_sparse(path),
        None => Input::open(path).map(|(file, _)| file),
    })
}

/// A reader of shards, which opens each file once for all the columns of one read. It must not be
/// kept for a later read: NFS shows what another host has added to a pack only to those who open
/// the pack afterwards.
#[derive(Default)]
pub struct Reader {
    open: Vec<(Arc<Path>, Input)>,
    /// The row at which the scan ends, if that is known.
    end: Option<u64>,
}

impl Reader {
    /// For a part of a scan that ends at this row. Nothing beyond that is read ahead.
    pub fn up_to(end: u64) -> Self {
        Self { open: Vec::new(), end: Some(end) }
    }

    pub fn read(&mut self, column: &Column, rows: Range<u64>) -> Result<ArrayRef> {
        let mut arrays = Vec::new();
        self.visit(column, rows, |array| {
            arrays.push(match column.tensor() {
                Some(tensor) if *array.data_type() != column.data_type => {
                    let converted = convert(elements(&array), tensor.element);
                    tensor.nest(
                        array.len(),
                        converted.map_err(|e| e.within(format_args!("`{}`", column.name)))?,
                    )
                }
                _ => array,
            });
            Ok(())
        })?;
        if arrays.is_empty() { Ok(new_empty_array(&column.data_type)) } else { concat(&arrays) }
    }

    /// Which rows are null. It holds one block of their values at a time.
    pub fn read_nulls(&mut self, column: &Column, rows: Range<u64>) -> Result<Option<NullBuffer>> {
        let mut nulls = NullBufferBuilder::new(length(&rows) as usize);
        for shard in column.shards_in(&rows) {
            let own = rows.start.max(shard.rows.start)..rows.end.min(shard.rows.end);
            if matches!(shard.encoding, Encoding::Raw(_)) {
                nulls.append_n_non_nulls(length(&own) as usize);
                continue;
            }
            self.visit(column, own, |array| {
                match array.logical_nulls() {
                    Some(more) => nulls.append_buffer(&more),
                    None => nulls.append_n_non_nulls(array.len()),
                }
                Ok(())
            })?;
        }
        Ok(nulls.finish())
    }

    fn file_of(&mut self, shard: &Shard) -> Result<Input> {
        const MOST_OPEN: usize = 8;
        let path = &shard.path;
        let known = self.open.iter().position(|(open, _)| open.as_os_str() == path.as_os_str());
        if known.is_none() {
            // Each column goes through the files in the same order, so the first ones stay.
            self.open.truncate(MOST_OPEN - 1);
            self.open.push((path.clone(), open_shard(shard).reading(path)?));
        }
        Ok(self.open[known.unwrap_or(self.open.len() - 1)].1.clone())
    }

    /// Passes the rows on as they are stored, in one array or several.
    fn visit(
        &mut self,
        column: &Column,
        rows: Range<u64>,
        mut take: impl FnMut(ArrayRef) -> Result<()>,
    ) -> Result<()> {
        for shard in column.shards_in(&rows) {
            let path = &shard.path;
            let first = shard.rows.start;
            let within = rows.start.saturating_sub(first)..rows.end.min(shard.rows.end) - first;
            let mut file = self.file_of(shard)?;
            if file.is_remote() {
                let rest = first + within.start..self.end.unwrap_or(column.rows());
                if let Some(span) = shard.span(&rest, width_of(column)) {
                    file = file.up_to(span.end);
                }
                if length(&rows) >= LEAST_ROWS_OF_A_SCAN {
                    prefetch(column, rest, &mut disk::prefetch_room());
                }
            }
            match (&shard.encoding, column.tensor()) {
                (Encoding::Raw(array), Some(tensor)) => {
                    let total = length(&shard.rows);
                    take(raw::read(&file, array, &tensor.shape, total, within).reading(path)?)?;
                }
                (Encoding::Ipc(blocks), _) => {
                    let skipped = blocks.partition_point(|block| block.end_row <= within.start);
                    let mut start = skipped.checked_sub(1).map_or(0, |last| blocks[last].end_row);
                    for block in &blocks[skipped..] {
                        let from = within.start.max(start);
                        let to = within.end.min(block.end_row);
                        if from >= to {
                            break;
                        }
                        let whole =
                            ipc::read_block(&file, block, &column.data_type).reading(path)?;
                        let first = block.skipped + from - start;
                        let slice = whole.slice(first as usize, (to - from) as usize);
                        // A few rows must not keep their whole block alive.
                        let is_few = 2 * length(&rows) < whole.len() as u64;
                        take(if is_few { copy_rows(&slice)? } else { slice })?;
                        start = block.end_row;
                    }
                }
                _ => return Err(error!(Bug, "column `{}` has not been written", column.name)),
            }
        }
        Ok(())
    }
}

/// Reads ids, and refuses any that is not below `bound`.
pub fn read_below(column: &Column, rows: Range<u64>, bound: u64) -> Result<Vec<u64>> {
    let ids = read_ids(column, rows.clone())?;
    let Some(at) = ids::first_outside(&ids, bound) else { return Ok(ids) };
    let name = &column.name;
    let row = rows.start + at as u64;
    Err(error!(
        Input,
        "column `{name}`, row {row}: {} is not from 0 to below {bound}", ids[at] as i64
    ))
}
