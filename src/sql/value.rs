//! What an expression gives: a value for each row, or one for all.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, Datum};
use arrow_schema::DataType;

use super::types::{cast, name_of};
use crate::error::{Result, bail};
use crate::table::take;

#[derive(Clone)]
pub struct Value {
    pub array: ArrayRef,
    /// Whether the array is one value, which stands for every row.
    pub is_constant: bool,
}

impl Datum for Value {
    fn get(&self) -> (&dyn Array, bool) {
        (&self.array, self.is_constant)
    }
}

impl Value {
    pub fn constant(array: ArrayRef) -> Self {
        Self { array, is_constant: true }
    }

    pub fn of_rows(array: ArrayRef) -> Self {
        Self { array, is_constant: false }
    }

    /// A result that is constant if its operands are.
    pub fn from<'a>(operands: impl IntoIterator<Item = &'a Self>, array: ArrayRef) -> Self {
        Self { array, is_constant: operands.into_iter().all(|operand| operand.is_constant) }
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
