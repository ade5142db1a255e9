//! Any rows of a column, from whichever shards hold them.

use std::fs::File;
use std::ops::Range;

use arrow_array::{Array, ArrayRef, new_empty_array};

use crate::error::{InFile, Result, ensure, error};
use crate::formats::numeric::convert;
use crate::formats::{ipc, raw};
use crate::table::tensor::elements;
use crate::table::{Batch, Column, Shard, Storage, Table, concat, ids, length};

pub fn read_batch(table: &Table, rows: Range<u64>) -> Result<Batch> {
    Ok(Batch(table.columns.iter().map(|column| read(column, rows.clone())).collect::<Result<_>>()?))
}

pub fn read(column: &Column, rows: Range<u64>) -> Result<ArrayRef> {
    let mut arrays = Vec::new();
    visit(column, rows, |array| {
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

/// Reads a column of integers. Negative ones come out above every bound.
pub fn read_ids(column: &Column, rows: Range<u64>) -> Result<Vec<u64>> {
    let mut ids = Vec::with_capacity(length(&rows) as usize);
    visit(column, rows.clone(), |array| {
        let null = array.nulls().and_then(|nulls| nulls.iter().position(|valid| !valid));
        let row = rows.start + (ids.len() + null.unwrap_or(0)) as u64;
        ensure!(null.is_none(), Input, "column `{}`, row {row}: an id cannot be null", column.name);
        ids::widen_into(elements(&array), &mut ids);
        Ok(())
    })?;
    Ok(ids)
}

/// Passes the rows on as they are stored, in one array or several.
fn visit(
    column: &Column,
    rows: Range<u64>,
    mut take: impl FnMut(ArrayRef) -> Result<()>,
) -> Result<()> {
    let touched = |shard: &&Shard| shard.rows.start < rows.end && !rows.is_empty();
    for shard in column.shards_from(rows.start).iter().take_while(touched) {
        let (path, first) = (&shard.path, shard.rows.start);
        let within = rows.start.saturating_sub(first)..rows.end.min(shard.rows.end) - first;
        let file = File::open(path).reading(path)?;
        match (&shard.storage, column.tensor()) {
            (Storage::Raw(array), Some(tensor)) => {
                take(
                    raw::read(&file, array, &tensor.shape, length(&shard.rows), within)
                        .reading(path)?,
                )?;
            }
            (Storage::Ipc(blocks), _) => {
                let skipped = blocks.partition_point(|block| block.end_row <= within.start);
                let mut start = skipped.checked_sub(1).map_or(0, |before| blocks[before].end_row);
                for block in &blocks[skipped..] {
                    let (from, to) = (within.start.max(start), within.end.min(block.end_row));
                    if from >= to {
                        break;
                    }
                    let array = ipc::read_block(&file, block, &column.data_type).reading(path)?;
                    take(array.slice((from - start) as usize, (to - from) as usize))?;
                    start = block.end_row;
                }
            }
            _ => return Err(error!(Bug, "column `{}` has not been written", column.name)),
        }
    }
    Ok(())
}

/// Reads ids, and refuses any that is not below `bound`.
pub fn read_below(column: &Column, rows: Range<u64>, bound: u64) -> Result<Vec<u64>> {
    let ids = read_ids(column, rows.clone())?;
    let Some(at) = ids::first_outside(&ids, bound) else { return Ok(ids) };
    let (name, row) = (&column.name, rows.start + at as u64);
    Err(error!(
        Input,
        "column `{name}`, row {row}: {} is not from 0 to below {bound}", ids[at] as i64
    ))
}
