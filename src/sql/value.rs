//! What an expression gives: a value for each row, or one for all.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, Datum};
use arrow_schema::DataType;
use arrow_select::nullif::nullif;

use super::cast::cast;
use super::types::name_of;
use crate::error::{Result, bail};
use crate::table::take;

#[derive(Clone)]
pub struct Value {
    pub array: ArrayRef,
    /// Whether the array is one value, which stands for every row.
    pub is_constant: bool,
    /// Set for a column whose type was guessed from text, and so gives way to its use.
    pub(super) guess: Option<Guess>,
}

#[derive(Clone)]
pub(super) struct Guess {
    /// The text of the values, where it is not what a cast would give.
    spelling: Option<ArrayRef>,
}

impl Datum for Value {
    fn get(&self) -> (&dyn Array, bool) {
        (&self.array, self.is_constant)
    }
}

impl Value {
    pub fn constant(array: ArrayRef) -> Self {
        Self { array, is_constant: true, guess: None }
    }

    pub fn of_rows(array: ArrayRef) -> Self {
        Self { array, is_constant: false, guess: None }
    }

    /// A column whose type was guessed from text.
    pub fn guessed(array: ArrayRef, spelling: Option<ArrayRef>) -> Self {
        Self { guess: Some(Guess { spelling }), ..Self::of_rows(array) }
    }

    pub(super) fn is_spelt(&self) -> bool {
        self.guess.as_ref().is_some_and(|guess| guess.spelling.is_some())
    }

    /// Just these rows of a column.
    pub(super) fn take(&self, rows: &[u32]) -> Result<Self> {
        let array = take(&self.array, rows)?;
        let Some(Guess { spelling }) = &self.guess else { return Ok(Self::of_rows(array)) };
        Ok(Self::guessed(array, spelling.as_ref().map(|texts| take(texts, rows)).transpose()?))
    }

    /// The text that a guessed column was read from. Other values stay as they are.
    pub(super) fn as_text(&self) -> Result<Self> {
        let Some(Guess { spelling }) = &self.guess else { return Ok(self.clone()) };
        Ok(Self::of_rows(match spelling {
            Some(texts) => nullif(texts, &arrow_arith::boolean::is_null(&self.array)?)?,
            None => cast(&self.array, &DataType::Utf8, false)?,
        }))
    }

    /// Guessed strings as the numbers that their digits spell. Other values stay as they are.
    pub(super) fn as_number(&self) -> Result<Self> {
        if self.guess.is_none() || *self.data_type() != DataType::Utf8 {
            return Ok(self.clone());
        }
        Ok(Self::of_rows(cast(&self.array, &DataType::Int64, true)?))
    }

    /// Like `cast`, for one that the user asks for. A code such as 250.10 keeps its digits.
    pub(super) fn convert(&self, to: &DataType, lenient: bool) -> Result<Self> {
        let keeps_spelling =
            self.data_type().is_floating() || *self.data_type() == DataType::Boolean;
        let value = match to {
            DataType::Utf8 if keeps_spelling => &self.as_text()?,
            _ if to.is_numeric() => &self.as_number()?,
            _ => self,
        };
        Ok(Self::from([value], cast(&value.array, to, lenient)?))
    }

    /// A result that is constant if its operands are.
    pub fn from<'a>(operands: impl IntoIterator<Item = &'a Self>, array: ArrayRef) -> Self {
        let is_constant = operands.into_iter().all(|operand| operand.is_constant);
        Self { array, is_constant, guess: None }
    }

    pub fn data_type(&self) -> &DataType {
        self.array.data_type()
    }

    pub fn cast(&self, to: &DataType) -> Result<Self> {
        Ok(Self::from([self], cast(&self.array, to, false)?))
    }

    pub fn for_rows(&self, rows: usize) -> Result<ArrayRef> {
        if self.is_constant { take(&self.array, &vec![0u32; rows]) } else { Ok(self.array.clone()) }
    }

    /// Arrays of one length.
    pub fn aligned(values: &[Self]) -> Result<Vec<ArrayRef>> {
        let rows = values.iter().find(|value| !value.is_constant).map_or(1, |v| v.array.len());
        values.iter().map(|value| value.for_rows(rows)).collect()
    }

    pub fn truth(&self, rows: usize) -> Result<BooleanArray> {
        if !matches!(self.data_type(), DataType::Boolean | DataType::Null) {
            bail!(Plan, "expected a condition, not a value of type {}", name_of(self.data_type()));
        }
        Ok(self.cast(&DataType::Boolean)?.for_rows(rows)?.as_boolean().clone())
    }

    pub fn negated(&self) -> Result<Self> {
        let truth = self.truth(self.array.len())?;
        Ok(Self::from([self], Arc::new(arrow_arith::boolean::not(&truth)?)))
    }
}
