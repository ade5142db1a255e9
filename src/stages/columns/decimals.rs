//! Exact sums of decimals, and their means, for some groups of rows.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Decimal128Type;
use arrow_array::{ArrayRef, Decimal128Array, Float64Array};
use arrow_schema::{DECIMAL128_MAX_PRECISION as DIGITS, DataType};

use crate::sql;
use crate::stages::prelude::*;

#[derive(Clone, Serialize, Deserialize)]
pub struct DecimalSums {
    scale: i8,
    is_mean: bool,
    groups: Vec<Sum>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Sum {
    /// None once it has overflowed.
    unscaled: Option<i128>,
    count: u64,
}

impl Sum {
    fn absorb(&mut self, later: Self) {
        self.unscaled = self.unscaled.zip(later.unscaled).and_then(|(a, b)| a.checked_add(b));
        self.count += later.count;
    }

    fn value(&self) -> Result<i128> {
        let fitting = self.unscaled.filter(|sum| sum.unsigned_abs() < 10u128.pow(DIGITS.into()));
        fitting.ok_or_else(|| error!(Input, "the sum has more than {DIGITS} digits"))
    }
}

impl DecimalSums {
    pub const GROUP_BYTES: usize = size_of::<Sum>();

    pub fn new(scale: i8, is_mean: bool) -> Self {
        Self { scale, is_mean, groups: Vec::new() }
    }

    fn sum_type(&self) -> DataType {
        DataType::Decimal128(DIGITS, self.scale)
    }

    pub fn output(&self) -> DataType {
        if self.is_mean { DataType::Float64 } else { self.sum_type() }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.groups[..])
    }

    pub fn grow(&mut self, groups: usize) {
        self.groups.resize(groups, Sum { unscaled: Some(0), count: 0 });
    }

    pub fn add(&mut self, array: &ArrayRef, group_of: impl Fn(usize) -> usize) -> Result<()> {
        let values = sql::cast(array, &self.sum_type(), false)?;
        for (row, unscaled) in values.as_primitive::<Decimal128Type>().iter().enumerate() {
            if unscaled.is_some() {
                self.groups[group_of(row)].absorb(Sum { unscaled, count: 1 });
            }
        }
        Ok(())
    }

    pub fn absorb(&mut self, group: usize, other: &Self) {
        self.groups[group].absorb(other.groups[0]);
    }

    pub fn results(&self) -> Result<ArrayRef> {
        let sums = self.groups.iter().map(Sum::value).collect::<Result<Vec<_>>>()?;
        if !self.is_mean {
            return Ok(Arc::new(Decimal128Array::from(sums).with_data_type(self.sum_type())));
        }
        let unit = 10f64.powi(self.scale.into());
        let mean = |(sum, group): (i128, &Sum)| {
            (group.count > 0).then(|| sum as f64 / (unit * group.count as f64))
        };
        Ok(Arc::new(Float64Array::from_iter(sums.into_iter().zip(&self.groups).map(mean))))
    }
}
