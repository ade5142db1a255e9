//! Wide tables travel with their columns folded into one, which holds each row as bytes.
//!
//! Every slice of every column has a cost of its own. A batch of a wide table has few rows, and cut
//! by partition it would be a slice for each cell.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_row::{RowConverter, SortField};
use arrow_schema::DataType;

use super::route::Share;
use super::{Collector, Keyed, Worker, route_to_table};
use crate::error::Result;
use crate::store::{Folder, read_batch};
use crate::table::tensor::TensorType;
use crate::table::{Batch, Column, Table, length};

/// Up to this many columns travel as they are.
const NARROW: usize = 32;

/// A tensor with rows of this size gains nothing by being folded.
const LARGE_ROW: usize = 512;

/// Whether it may be folded, and so pass through scratch.
pub fn is_wide(table: &Table) -> bool {
    table.columns.len() > NARROW
}

pub struct Folding {
    converter: RowConverter,
    /// By column.
    is_folded: Vec<bool>,
}

impl Folding {
    /// For batches with the columns of `like`; none if they are narrow.
    pub fn of(like: &Batch) -> Result<Option<Self>> {
        if like.0.len() <= NARROW {
            return Ok(None);
        }
        let field = |array: &ArrayRef| {
            let field = SortField::new(array.data_type().clone());
            let gains = TensorType::of(array.data_type())
                .is_none_or(|tensor| (1..LARGE_ROW).contains(&tensor.row_bytes()));
            (gains && RowConverter::supports_fields(std::slice::from_ref(&field))).then_some(field)
        };
        let fields: Vec<_> = like.0.iter().map(field).collect();
        let is_folded = fields.iter().map(Option::is_some).collect();
        let fields: Vec<_> = fields.into_iter().flatten().collect();
        if fields.len() <= NARROW {
            return Ok(None);
        }
        Ok(Some(Self { converter: RowConverter::new(fields)?, is_folded }))
    }

    pub fn of_table(table: &Table) -> Result<Option<Self>> {
        Self::of(&read_batch(table, 0..0)?)
    }

    /// The folded column, then those that stay apart.
    pub fn fold(&self, batch: Batch) -> Result<Batch> {
        let mut folded = Vec::new();
        let mut apart = Vec::new();
        for (array, &is_folded) in batch.0.into_iter().zip(&self.is_folded) {
            if is_folded { folded.push(array) } else { apart.push(array) }
        }
        apart.insert(0, Arc::new(self.converter.convert_columns(&folded)?.try_into_binary()?));
        Ok(Batch(apart))
    }

    pub fn unfold(&self, arrays: &[ArrayRef]) -> Result<Batch> {
        let parser = self.converter.parser();
        let rows = arrays[0].as_binary::<i32>();
        let rows = (0..rows.len()).map(|row| parser.parse(rows.value(row)));
        let mut folded = self.converter.convert_rows(rows)?.into_iter();
        let mut apart = arrays[1..].iter().cloned();
        let next = |is_folded: &bool| if *is_folded { folded.next() } else { apart.next() };
        Ok(Batch(self.is_folded.iter().filter_map(next).collect()))
    }

    fn schema(&self, table: &Table) -> Vec<Column> {
        let columns = table.schema().into_iter().zip(&self.is_folded);
        let apart = columns.filter_map(|(column, is_folded)| (!is_folded).then_some(column));
        std::iter::once(Column::new("", DataType::Binary)).chain(apart).collect()
    }

    /// A folded copy of a table, in scratch.
    pub fn fold_table(&self, worker: &Worker, table: &Table) -> Result<Table> {
        let schema = self.schema(table);
        worker.compute(&worker.scratch, table, schema, |rows| self.fold(read_batch(table, rows)?))
    }

    /// Unfolds some rows of a table into the segment at `place`.
    pub fn unfold_into(
        &self,
        worker: &Worker,
        collector: &mut Collector,
        place: usize,
        folded: &Table,
        rows: Range<u64>,
    ) -> Result<()> {
        collector.expect(length(&rows));
        for rows in folded.blocks(rows, self.batch_bytes(worker)) {
            worker.comm.check()?;
            collector.push(place, &self.unfold(&read_batch(folded, rows)?.0)?)?;
        }
        Ok(())
    }

    /// The size of a batch that is to be unfolded.
    pub fn batch_bytes(&self, worker: &Worker) -> usize {
        worker.budget.batch_for(self.is_folded.len())
    }
}

/// Like `route_to_table`, for rows that are read from `table`, however wide it is.
pub fn route_rows(
    worker: &Worker,
    folder: &Folder,
    table: &Table,
    parts: usize,
    share: impl Share,
) -> Result<Table> {
    let Some(folding) = Folding::of_table(table)? else {
        return route_to_table(worker, folder, table, parts, share);
    };
    let fold = |Keyed { batch, parts }| Ok(Keyed { batch: folding.fold(batch)?, parts });
    let share = share.map(|keyed| keyed.and_then(fold));
    let like = Table::new(table.rows, folding.schema(table));
    let folded = route_to_table(worker, &worker.scratch, &like, parts, share)?;
    let mut collector = Collector::new(worker, folder);
    let teams = worker.placement.teams((0..parts).map(|part| folded.part_rows(part)), |_| true);
    for member in teams.own() {
        let rows = member.within(folded.part(member.part));
        folding.unfold_into(worker, &mut collector, member.place(), &folded, rows)?;
    }
    worker.discard(&folded)?;
    Ok(Table { cuts: folded.cuts, ..collector.finish(table.schema())? })
}
