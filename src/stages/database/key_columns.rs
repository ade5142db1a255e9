//! The columns of a primary or a foreign key, as they are compared.

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{Array, BooleanArray};
use arrow_schema::DataType;
use arrow_select::nullif::nullif;

use crate::dataflow::{Least, Tally, Worker, find_repeats};
use crate::error::quoted;
use crate::formats::encode::as_text;
use crate::formats::tensors::cast_exactly;
use crate::source::{Stream, fault_in_row};
use crate::stages::prelude::*;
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

/// One row's key, for a message.
pub fn spell(key: &Batch, row: usize) -> Result<String> {
    let mut parts = Vec::new();
    for array in &key.0 {
        parts.push(quoted(as_text(&array.slice(row, 1))?.value(0)));
    }
    Ok(parts.join(", "))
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
