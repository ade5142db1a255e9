//! The columns of a primary or a foreign key, as they are compared.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type};
use arrow_array::{Array, ArrayRef, BinaryArray, BooleanArray, Decimal128Array};
use arrow_buffer::NullBuffer;
use arrow_row::{RowConverter, SortField};
use arrow_schema::DataType;
use arrow_select::nullif::nullif;

use crate::dataflow::{Least, Tally, Worker, find_repeats};
use crate::error::quoted;
use crate::formats::encode::as_text;
use crate::formats::tensors::cast_exactly;
use crate::source::{Stream, fault_in_row};
use crate::sql;
use crate::stages::prelude::*;
use crate::store::read_batch;
use crate::table::ids;

/// A key of a table whose rows may still lie in their files.
///
/// Floats count as whole numbers, since pandas writes ids so where some are null. Integers that text
/// spells in an odd way, as `+7`, count as that text.
pub struct KeyColumns<'a> {
    input: &'a Dataset,
    /// The input's table, with its spellings apart.
    whole: Table,
    /// The key's columns there, and then the spellings of those that count as text.
    positions: Vec<usize>,
    /// An estimate of what `convert` gives.
    pub planned: Table,
}

impl<'a> KeyColumns<'a> {
    pub fn new(input: &'a Dataset, names: &[String]) -> Result<Self> {
        let table = &input.tables[0];
        let whole = table.with_spellings_apart();
        let mut positions = table.positions(names)?;
        let mut planned = Table::new(table.rows, Vec::new());
        for at in positions.clone() {
            let own = &table.columns[at];
            let mut column = own.planned_as(&own.name, table.rows, own.bytes());
            ensure!(
                !own.data_type.is_nested(),
                Plan,
                "column `{}` is nested, so it is no key",
                own.name
            );
            if own.data_type.is_floating() {
                column.data_type = DataType::Int64;
            } else if let Some(spelling) =
                whole.spelling_of(at).filter(|_| own.data_type.is_integer())
            {
                (column.data_type, column.is_guessed) = (DataType::Utf8, false);
                positions.push(spelling);
            }
            planned.columns.push(column);
        }
        Ok(Self { input, whole, positions, planned })
    }

    /// The memory that reading them takes.
    pub fn memory(&self) -> u64 {
        Stream::memory(self.input, &self.positions)
    }

    pub fn open(&self, worker: &Worker) -> Result<Stream> {
        Stream::open(worker, self.input, &self.whole, &self.positions)
    }

    /// Turns a batch of the stream, which begins at row `first`, into the key's columns.
    pub fn convert(&self, first: u64, Batch(mut arrays): Batch) -> Result<Batch> {
        let mut spellings = arrays.split_off(self.planned.columns.len()).into_iter();
        for (array, column) in arrays.iter_mut().zip(&self.planned.columns) {
            if array.data_type().is_floating() {
                let floats = arrow_cast::cast(array, &DataType::Float64)?;
                let is_nan =
                    BooleanArray::from_unary(floats.as_primitive::<Float64Type>(), f64::is_nan);
                let whole = cast_exactly(&nullif(array, &is_nan)?, &DataType::Int64);
                *array = whole.map_err(|(row, cause)| {
                    let cause = format!(
                        "column `{}`: {cause}, so it is no key; save it as text, or set its entry in \
                         `types` to \"string\"",
                        column.name
                    );
                    fault_in_row(self.input, first + row as u64, &cause)
                })?;
            } else if *array.data_type() != column.data_type
                && let Some(spelling) = spellings.next()
            {
                *array = nullif(&spelling, &arrow_arith::boolean::is_null(array)?)?;
            }
        }
        Ok(Batch(arrays))
    }
}

/// The rows in which no column is null.
pub fn validity(key: &Batch) -> Option<NullBuffer> {
    let mut nulls = None;
    for array in &key.0 {
        nulls = NullBuffer::union(nulls.as_ref(), array.logical_nulls().as_ref());
    }
    nulls
}

/// One row's key, for a message.
pub fn spell(key: &Batch, row: usize) -> Result<String> {
    let mut parts = Vec::new();
    for array in &key.0 {
        parts.push(quoted(as_text(&array.slice(row, 1))?.value(0)));
    }
    Ok(parts.join(", "))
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

/// The first row whose value has come before, and the row that had it. All ranks call it.
pub fn first_repeat(worker: &Worker, values: &Table) -> Result<Option<[u64; 2]>> {
    let repeats = find_repeats(worker, values)?;
    let first = worker.unrecorded(|| {
        worker.tally("checking", &repeats, |first: &mut Least<[u64; 2]>, _, batch| {
            let pairs = ids::widen(&batch.0[0]).into_iter().zip(ids::widen(&batch.0[1]));
            first.merge(Least(pairs.map(|(row, distance)| [row, row - distance]).min()));
            Ok(())
        })
    })?;
    Ok(first.0)
}
