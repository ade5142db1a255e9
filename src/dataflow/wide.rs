//! Wide tables travel with their columns folded into one, which holds each row as bytes.
//!
//! Every slice of every column has a cost of its own. A batch of a wide table has few rows, and cut
//! by partition it would be a slice for each cell.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_row::{RowConverter, SortField};
use arrow_schema::DataType;

use super::unit_writer::TableWriter;
use super::worker::Worker;
use crate::error::Result;
use crate::store::{Folder, read_batch};
use crate::table::tensor::TensorType;
use crate::table::{Batch, Column, Table, length};

/// Up to this many columns travel as they are.
const NARROW: usize = 32;

/// A tensor with rows of this size gains nothing by being folded.
const LARGE_ROW: usize = 512;

/// Whether a table may be folded, and so pass through scratch.
pub fn is_wide(table: &Table) -> bool {
    table.columns.len() > NARROW
}

/// How the columns of a wide table are folded and unfolded.
pub struct Folding {
    converter: RowConverter,
    /// Whether each column is folded.
    is_folded: Vec<bool>,
}

impl Folding {
    /// The folding of batches with the columns of `like`; `None` if they are narrow.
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

    /// The columns of a folded copy of a table.
    pub fn schema(&self, table: &Table) -> Vec<Column> {
        let columns = table.schema().into_iter().zip(&self.is_folded);
        let apart = columns.filter_map(|(column, is_folded)| (!is_folded).then_some(column));
        std::iter::once(Column::new("", DataType::Binary)).chain(apart).collect()
    }

    /// A folded copy of a table, in scratch.
    pub fn fold_table(&self, worker: &Worker, table: &Table) -> Result<Table> {
        let schema = self.schema(table);
        let fold = |rows| self.fold(read_batch(table, rows)?);
        worker.compute_pure(&worker.scratch, table, schema, fold)
    }

    /// An unfolded copy of a table, whose shards end with its partitions.
    pub fn unfold_table(
        &self,
        worker: &Worker,
        folder: &Folder,
        folded: &Table,
        schema: Vec<Column>,
    ) -> Result<Table> {
        let mut table = TableWriter::begin(worker, folder, folded.rows)?;
        for share in table.share() {
            for part in (0..folded.parts()).map(|part| folded.part(part)) {
                let own = part.start.max(share.start)..part.end.min(share.end);
                if own.is_empty() {
                    continue;
                }
                table.output.expect(length(&own));
                for rows in folded.blocks(own, self.batch_bytes(worker)) {
                    worker.comm.check()?;
                    let batch = self.unfold(&read_batch(folded, rows.clone())?.0)?;
                    table.write(rows, |output| output.push(&batch))?;
                }
                table.end_unit()?;
            }
        }
        Ok(Table { cuts: folded.cuts.clone(), ..table.finish(schema)? })
    }

    /// The size of a batch that is to be unfolded.
    pub fn batch_bytes(&self, worker: &Worker) -> usize {
        worker.budget.batch_for(self.is_folded.len())
    }
}
