//! From a table's rows to the matrices and lists of its frame.

use std::sync::Arc;

use arrow_array::builder::{Int32Builder, ListBuilder};
use arrow_array::{Array, ArrayRef, Float32Array, Int8Array, Int16Array, Int32Array, Int64Array};
use rustc_hash::FxHashMap;

use super::schema::{Frame, NEVER, Stype};
use super::values::{as_floats, as_lists, as_ticks, as_words, distinct_words, ticks_per_second};
use super::word::Word;
use crate::formats::tensors::{RowFault, flatten};
use crate::table::Batch;
use crate::table::tensor::{Element, TensorType};

/// The code of a null, and of a category that was not known.
const NO_CATEGORY: i32 = -1;

/// Encodes batches that have the frame's columns, in their order.
pub struct Encoder<'a> {
    frame: &'a Frame,
    separator: Option<&'a str>,
    /// By column.
    codes: Vec<FxHashMap<Word<'a>, i32>>,
}

impl<'a> Encoder<'a> {
    pub fn new(frame: &'a Frame, separator: Option<&'a str>) -> Self {
        let mut codes = Vec::new();
        for column in &frame.columns {
            codes.push(column.words().iter().map(|word| Word::new(word)).zip(0..).collect());
        }
        Self { frame, separator, codes }
    }

    /// Gives the columns of `Frame::planned`.
    pub fn encode(&self, batch: &Batch) -> Result<Vec<ArrayRef>, RowFault> {
        let mut arrays = Vec::new();
        for stype in Frame::STACKED {
            if let Some(tensor) = self.frame.tensor(stype) {
                arrays.push(tensor.nest(batch.rows(), self.matrix(batch, stype, &tensor)?));
            }
        }
        for (at, column) in self.frame.columns.iter().enumerate() {
            if column.stype == Stype::Multicategorical {
                arrays.push(self.lists(at, &batch.0[at]).map_err(|fault| self.blame(at, fault))?);
            }
        }
        Ok(arrays)
    }

    fn blame(&self, at: usize, (row, cause): RowFault) -> RowFault {
        (row, format!("column `{}`: {cause}", self.frame.columns[at].name))
    }

    /// The elements of one type's matrix, row after row.
    fn matrix(
        &self,
        batch: &Batch,
        stype: Stype,
        tensor: &TensorType,
    ) -> Result<ArrayRef, RowFault> {
        Ok(match stype {
            Stype::Numerical => {
                Arc::new(Float32Array::from(
                    self.stack(batch, stype, |_, array| numbers(array, f32::NAN))?,
                ))
            }
            Stype::Embedding => {
                Arc::new(Float32Array::from(self.stack(batch, stype, |at, array| {
                    numbers(&flatten(array, &[self.frame.columns[at].width])?, 0.0)
                })?))
            }
            Stype::Timestamp => {
                Arc::new(Int64Array::from(self.stack(batch, stype, |_, array| seconds(array))?))
            }
            Stype::Categorical | Stype::Multicategorical => {
                let codes = self.stack(batch, stype, |at, array| self.categories(at, array))?;
                let codes = codes.into_iter();
                match tensor.element {
                    Element::Int8 => Arc::new(Int8Array::from_iter_values(codes.map(|c| c as i8))),
                    Element::Int16 => {
                        Arc::new(Int16Array::from_iter_values(codes.map(|c| c as i16)))
                    }
                    _ => Arc::new(Int32Array::from_iter_values(codes)),
                }
            }
        })
    }

    /// Puts what `encode` makes of each column of a type side by side.
    fn stack<T: Copy + Default>(
        &self,
        batch: &Batch,
        stype: Stype,
        encode: impl Fn(usize, &ArrayRef) -> Result<Vec<T>, RowFault>,
    ) -> Result<Vec<T>, RowFault> {
        let width: usize = self.frame.of_type(stype).map(|column| column.width).sum();
        let mut matrix = vec![T::default(); batch.rows() * width];
        let mut start = 0;
        for (at, column) in self.frame.columns.iter().enumerate() {
            if column.stype != stype {
                continue;
            }
            let values = encode(at, &batch.0[at]).map_err(|fault| self.blame(at, fault))?;
            let rows = matrix.chunks_exact_mut(width);
            if column.width == 1 {
                for (row, value) in rows.zip(values) {
                    row[start] = value;
                }
            } else {
                for (row, values) in rows.zip(values.chunks_exact(column.width)) {
                    row[start..][..column.width].copy_from_slice(values);
                }
            }
            start += column.width;
        }
        Ok(matrix)
    }

    fn categories(&self, at: usize, array: &ArrayRef) -> Result<Vec<i32>, RowFault> {
        let words = as_words(array)?;
        let mut codes = vec![NO_CATEGORY; words.len()];
        for (row, code) in codes.iter_mut().enumerate() {
            if words.is_valid(row)
                && let Some(known) = self.codes[at].get(&Word::new(words.value(row)))
            {
                *code = *known;
            }
        }
        Ok(codes)
    }

    /// A null has the one code `NO_CATEGORY`. Categories that were not known are left out.
    fn lists(&self, at: usize, array: &ArrayRef) -> Result<ArrayRef, RowFault> {
        let lists = as_lists(array, self.separator)?;
        let mut codes = ListBuilder::new(Int32Builder::new());
        for row in 0..lists.len() {
            if lists.is_null(row) {
                codes.values().append_value(NO_CATEGORY);
            }
            for code in
                distinct_words(&lists, row).filter_map(|word| self.codes[at].get(&Word::new(word)))
            {
                codes.values().append_value(*code);
            }
            codes.append(true);
        }
        Ok(Arc::new(codes.finish()))
    }
}

fn numbers(array: &ArrayRef, for_null: f32) -> Result<Vec<f32>, RowFault> {
    let floats = as_floats(array)?;
    if floats.null_count() == 0 {
        return Ok(floats.values().iter().map(|&value| value as f32).collect());
    }
    Ok(floats.iter().map(|value| value.map_or(for_null, |value| value as f32)).collect())
}

fn seconds(array: &ArrayRef) -> Result<Vec<i64>, RowFault> {
    let mut ticks = as_ticks(array)?;
    let per_second = ticks_per_second(array.data_type());
    if per_second > 1 {
        for tick in ticks.iter_mut().filter(|tick| **tick != NEVER) {
            *tick = tick.div_euclid(per_second);
        }
    }
    Ok(ticks)
}
