//! Keys of one column or several, as one column in which equal keys are equal values.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, BinaryArray, Decimal128Array};
use arrow_buffer::NullBuffer;
use arrow_row::{RowConverter, SortField};
use arrow_schema::DataType;

use crate::dataflow::Worker;
use crate::error::Result;
use crate::sql;
use crate::store::read_batch;
use crate::table::{Batch, Column, Table};

/// The rows in which no column is null.
pub fn validity(key: &Batch) -> Option<NullBuffer> {
    let mut nulls = None;
    for array in &key.0 {
        nulls = NullBuffer::union(nulls.as_ref(), array.logical_nulls().as_ref());
    }
    nulls
}

/// Makes one column of a key's, in which equal keys are equal values.
pub struct Packing {
    /// The type in which each column is compared.
    types: Vec<DataType>,
}

impl Packing {
    pub fn new(types: impl IntoIterator<Item = DataType>) -> Self {
        let widened = |own: DataType| {
            if own.is_integer() && own != DataType::UInt64 { DataType::Int64 } else { own }
        };
        Self { types: types.into_iter().map(widened).collect() }
    }

    pub fn data_type(&self) -> DataType {
        match &self.types[..] {
            [only] => only.clone(),
            [DataType::Int64, DataType::Int64] => DataType::Decimal128(38, 0),
            _ => DataType::Binary,
        }
    }

    /// An estimate of the packed keys of a table of keys.
    pub fn planned(&self, keys: &Table) -> Table {
        Table::new(keys.rows, vec![Column::planned("", self.data_type(), keys.rows, keys.bytes())])
    }

    /// A key with a null in any column is null.
    pub fn pack(&self, key: &Batch) -> Result<Batch> {
        let mut arrays = Vec::new();
        for (array, to) in key.0.iter().zip(&self.types) {
            arrays.push(sql::cast(array, to, false)?);
        }
        let packed: ArrayRef = match &self.types[..] {
            [_] => arrays.remove(0),
            [DataType::Int64, DataType::Int64] => {
                let [high, low] = [0, 1].map(|at| arrays[at].as_primitive::<Int64Type>().values());
                let pairs = high
                    .iter()
                    .zip(low)
                    .map(|(&high, &low)| i128::from(high) << 64 | i128::from(low as u64));
                let pairs = Decimal128Array::new(pairs.collect(), validity(key));
                Arc::new(pairs.with_data_type(self.data_type()))
            }
            types => {
                let converter =
                    RowConverter::new(types.iter().cloned().map(SortField::new).collect())?;
                let (offsets, bytes, _) =
                    converter.convert_columns(&arrays)?.try_into_binary()?.into_parts();
                Arc::new(BinaryArray::new(offsets, bytes, validity(key)))
            }
        };
        Ok(Batch(vec![packed]))
    }

    /// The packed keys of a stored table of keys, which may be that table. All ranks call it.
    pub fn pack_table(&self, worker: &Worker, keys: &Table) -> Result<Table> {
        if keys.columns.len() == 1 && keys.columns[0].data_type == self.data_type() {
            return Ok(keys.clone());
        }
        let pack = |rows| self.pack(&read_batch(keys, rows)?);
        worker.compute_pure(&worker.scratch, keys, self.planned(keys).schema(), pack)
    }
}
