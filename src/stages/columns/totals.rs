//! The running results of one aggregate, for some groups of rows.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, Float64Array, Int64Array};
use arrow_schema::DataType;

use super::decimals::DecimalSums;
use super::extremes::Extremes;
use super::float_sums::{FloatSums, Of, Statistic};
use super::numbers::{Fold, Number, numbers, numeric};
use crate::stages::prelude::*;
use crate::table::tensor::{Element, TensorType};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Function {
    Fold(Fold),
    Mean,
    Count,
    CountDistinct,
    Variance(Of),
    Deviation(Of),
}

impl Function {
    /// Whether it computes with its values, and does not just compare or count them.
    pub fn adds(self) -> bool {
        matches!(self, Self::Fold(Fold::Sum) | Self::Mean | Self::Variance(_) | Self::Deviation(_))
    }

    fn statistic(self) -> Option<Statistic> {
        match self {
            Self::Fold(Fold::Sum) => Some(Statistic::Sum),
            Self::Mean => Some(Statistic::Mean),
            Self::Variance(of) => Some(Statistic::Variance(of)),
            Self::Deviation(of) => Some(Statistic::Deviation(of)),
            _ => None,
        }
    }
}

/// One aggregate's running results.
#[derive(Clone, Serialize, Deserialize)]
pub enum Totals {
    Counts(Vec<i64>),
    Integers(Cells<i128>),
    /// Only minima and maxima are computed so.
    Floats(Cells<f64>),
    FloatSums(FloatSums),
    Decimals(DecimalSums),
    Extremes(Extremes),
}

/// A running number for each element of each group.
#[derive(Clone, Serialize, Deserialize)]
pub struct Cells<N> {
    /// It is `None` for a mean.
    fold: Option<Fold>,
    input: TensorType,
    groups: usize,
    cells: Vec<Cell<N>>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Cell<N> {
    /// It means nothing while the count is 0.
    value: N,
    count: u64,
}

impl<N: Number> Cell<N> {
    fn value(self) -> Option<N> {
        (self.count > 0).then_some(self.value)
    }

    #[inline]
    fn absorb(&mut self, later: Self, fold: Fold) {
        self.value = fold.apply(self.value(), later.value()).unwrap_or_default();
        self.count += later.count;
    }
}

impl<N: Number> Cells<N> {
    fn new(fold: Option<Fold>, input: TensorType) -> Self {
        Self { fold, input, groups: 0, cells: Vec::new() }
    }

    fn output(&self) -> TensorType {
        let element = self.fold.map_or(Element::Float64, |fold| fold.result(self.input.element));
        self.input.with_element(element)
    }

    fn group_bytes(&self) -> usize {
        size_of::<Cell<N>>() * self.input.width()
    }

    fn grow(&mut self, groups: usize) {
        self.groups = groups;
        self.cells.resize(groups * self.input.width(), Cell::default());
    }

    fn add(&mut self, array: &ArrayRef, group_of: impl Fn(usize) -> usize) -> Result<()> {
        let fold = self.fold.unwrap_or(Fold::Sum);
        if self.input.shape.is_empty() && array.null_count() == 0 {
            for (row, value) in N::values(array)?.into_iter().enumerate() {
                self.cells[group_of(row)].absorb(Cell { value, count: 1 }, fold);
            }
            return Ok(());
        }
        let width = self.input.width().max(1);
        for (row, values) in numbers::<N>(array)?.chunks(width).enumerate() {
            for (cell, value) in self.cells[group_of(row) * width..].iter_mut().zip(values) {
                cell.absorb(
                    Cell { value: value.unwrap_or_default(), count: value.is_some().into() },
                    fold,
                );
            }
        }
        Ok(())
    }

    fn absorb(&mut self, group: usize, later: &Self) {
        let fold = self.fold.unwrap_or(Fold::Sum);
        for (cell, later) in self.cells[group * self.input.width()..].iter_mut().zip(&later.cells) {
            cell.absorb(*later, fold);
        }
    }

    fn results(&self) -> Result<ArrayRef> {
        let output = self.output();
        let cells = self.cells.iter();
        let flat = match self.fold {
            Some(Fold::Sum) => N::array(cells.map(|cell| Some(cell.value)), output.element)?,
            Some(_) => {
                // Either zero may have come first, and adding makes them one.
                let extremes = cells.map(|cell| Some(cell.value()? + N::default()));
                N::array(extremes, output.element)?
            }
            None => {
                let means = cells.map(|cell| Some(cell.value()?.to_float() / cell.count as f64));
                Arc::new(Float64Array::from_iter(means))
            }
        };
        Ok(output.nest(self.groups, flat))
    }
}

impl Totals {
    /// Only a count goes without a column.
    pub fn new(function: Function, column: Option<&Column>) -> Result<Self> {
        let (fold, column) = match (function, column) {
            (Function::Count | Function::CountDistinct, _) | (_, None) => {
                return Ok(Self::Counts(Vec::new()));
            }
            (Function::Fold(fold), Some(column)) => (Some(fold), column),
            (Function::Mean, Some(column)) => (None, column),
            (Function::Variance(_) | Function::Deviation(_), Some(column)) => {
                let decimals = TensorType::scalar(Element::Float64);
                let input = if column.data_type.is_decimal() { decimals } else { numeric(column)? };
                let statistic = function.statistic().expect("it is made of sums");
                return Ok(Self::FloatSums(FloatSums::new(statistic, &input)));
            }
        };
        let data_type = &column.data_type;
        let has_order =
            data_type.is_temporal() || data_type.is_decimal() || *data_type == DataType::Utf8;
        if has_order && matches!(fold, Some(Fold::Min | Fold::Max)) {
            if let Some(doubt) = &column.doubt {
                bail!(
                    Input,
                    "{doubt}. To compare it as text, set its entry in `types` to \"string\""
                );
            }
            return Ok(Self::Extremes(Extremes::new(data_type.clone(), fold == Some(Fold::Min))));
        }
        if let DataType::Decimal32(_, scale)
        | DataType::Decimal64(_, scale)
        | DataType::Decimal128(_, scale)
        | DataType::Decimal256(_, scale) = *data_type
        {
            return Ok(Self::Decimals(DecimalSums::new(scale, fold.is_none())));
        }
        let input = numeric(column)?;
        Ok(match function.statistic() {
            _ if !input.element.is_float() => Self::Integers(Cells::new(fold, input)),
            Some(statistic) => Self::FloatSums(FloatSums::new(statistic, &input)),
            None => Self::Floats(Cells::new(fold, input)),
        })
    }

    pub fn output(&self) -> DataType {
        match self {
            Self::Counts(_) => DataType::Int64,
            Self::Integers(cells) => cells.output().data_type(),
            Self::Floats(cells) => cells.output().data_type(),
            Self::FloatSums(sums) => sums.output().data_type(),
            Self::Decimals(sums) => sums.output(),
            Self::Extremes(extremes) => extremes.data_type.clone(),
        }
    }

    /// A group's cells are far larger than the numbers that go into them.
    pub fn group_bytes(&self) -> usize {
        match self {
            Self::Counts(_) => size_of::<i64>(),
            Self::Integers(cells) => cells.group_bytes(),
            Self::Floats(cells) => cells.group_bytes(),
            Self::FloatSums(sums) => sums.group_bytes(),
            Self::Decimals(_) => DecimalSums::GROUP_BYTES,
            Self::Extremes(_) => Extremes::GROUP_BYTES,
        }
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::Counts(counts) => size_of_val(&counts[..]),
            Self::Integers(cells) => size_of_val(&cells.cells[..]),
            Self::Floats(cells) => size_of_val(&cells.cells[..]),
            Self::FloatSums(sums) => sums.bytes(),
            Self::Decimals(sums) => sums.bytes(),
            Self::Extremes(extremes) => extremes.bytes(),
        }
    }

    pub fn counts(&self) -> bool {
        matches!(self, Self::Counts(_))
    }

    /// Makes room for this many groups, which are no fewer than before.
    pub fn grow(&mut self, groups: usize) {
        match self {
            Self::Counts(counts) => counts.resize(groups, 0),
            Self::Integers(cells) => cells.grow(groups),
            Self::Floats(cells) => cells.grow(groups),
            Self::FloatSums(sums) => sums.grow(groups),
            Self::Decimals(sums) => sums.grow(groups),
            Self::Extremes(extremes) => extremes.grow(groups),
        }
    }

    /// Adds rows, each to the group that `group_of` gives.
    pub fn add(&mut self, array: &ArrayRef, group_of: impl Fn(usize) -> usize) -> Result<()> {
        match self {
            Self::Counts(counts) => {
                match array.logical_nulls() {
                    Some(nulls) => nulls.valid_indices().for_each(|row| counts[group_of(row)] += 1),
                    None => (0..array.len()).for_each(|row| counts[group_of(row)] += 1),
                }
                Ok(())
            }
            Self::Integers(cells) => cells.add(array, group_of),
            Self::Floats(cells) => cells.add(array, group_of),
            Self::FloatSums(sums) => sums.add(array, group_of),
            Self::Decimals(sums) => sums.add(array, group_of),
            Self::Extremes(extremes) => extremes.add(array, group_of),
        }
    }

    /// Adds the one group of `other` to a group.
    pub fn absorb(&mut self, group: usize, other: Self) {
        match (self, other) {
            (Self::Counts(ours), Self::Counts(theirs)) => ours[group] += theirs[0],
            (Self::Integers(ours), Self::Integers(theirs)) => ours.absorb(group, &theirs),
            (Self::Floats(ours), Self::Floats(theirs)) => ours.absorb(group, &theirs),
            (Self::FloatSums(ours), Self::FloatSums(theirs)) => ours.absorb(group, theirs),
            (Self::Decimals(ours), Self::Decimals(theirs)) => ours.absorb(group, &theirs),
            (Self::Extremes(ours), Self::Extremes(theirs)) => ours.absorb(group, &theirs),
            _ => unreachable!("both are of one column"),
        }
    }

    /// Whether they also give the results of `other`, if both are of one column. The sums of floats serve
    /// for a mean too.
    pub fn serve_for(&self, other: &Self) -> bool {
        matches!((self, other), (Self::FloatSums(own), Self::FloatSums(other)) if own.are_like(other))
    }

    /// `function` is the one that they were made for, or one that they serve for.
    pub fn results(&self, function: Function) -> Result<ArrayRef> {
        match self {
            Self::Counts(counts) => Ok(Arc::new(Int64Array::from(counts.clone()))),
            Self::Integers(cells) => cells.results(),
            Self::Floats(cells) => cells.results(),
            Self::FloatSums(sums) => {
                sums.results(function.statistic().expect("it is made of sums"))
            }
            Self::Decimals(sums) => sums.results(),
            Self::Extremes(extremes) => extremes.results(),
        }
    }
}
