//! Sums of floats, and the means and variances that follow from them, for some groups of rows.

use arrow_array::{Array, ArrayRef};

use super::numbers::{Number, numbers};
use crate::dataflow::ExactSum;
use crate::stages::prelude::*;
use crate::table::tensor::{Element, TensorType};

/// What is made of the sums.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Statistic {
    Sum,
    Mean,
    Variance(Of),
    Deviation(Of),
}

/// What the rows are taken for.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Of {
    Sample,
    Population,
}

/// A running sum for each element of each group.
#[derive(Clone, Serialize, Deserialize)]
pub struct FloatSums {
    has_squares: bool,
    output: TensorType,
    groups: usize,
    cells: Vec<Cell>,
    /// It is empty unless a variance needs the sums of squares.
    squares: Vec<ExactSum>,
    heap_bytes: usize,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Cell {
    finite: ExactSum,
    /// The sum of the infinities and NaNs, or else 0.
    others: f64,
    count: u64,
}

impl FloatSums {
    pub fn new(statistic: Statistic, input: &TensorType) -> Self {
        let output = input.with_element(Element::Float64);
        let has_squares = matches!(statistic, Statistic::Variance(_) | Statistic::Deviation(_));
        Self {
            has_squares,
            output,
            groups: 0,
            cells: Vec::new(),
            squares: Vec::new(),
            heap_bytes: 0,
        }
    }

    pub fn output(&self) -> &TensorType {
        &self.output
    }

    /// Whether they are the same sums as `other`, if both are of one column.
    pub fn are_like(&self, other: &Self) -> bool {
        self.has_squares == other.has_squares
    }

    pub fn group_bytes(&self) -> usize {
        // The squares have twice the bits, and so outgrow their place.
        const SQUARES: usize = 256;
        let squares = if self.has_squares { SQUARES } else { 0 };
        (size_of::<Cell>() + squares) * self.output.width()
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.cells[..]) + size_of_val(&self.squares[..]) + self.heap_bytes
    }

    pub fn grow(&mut self, groups: usize) {
        self.groups = groups;
        self.cells.resize_with(groups * self.output.width(), Cell::default);
        if self.has_squares {
            self.squares.resize_with(self.cells.len(), ExactSum::default);
        }
    }

    /// Changes one cell, and counts the memory that this takes.
    #[inline]
    fn change(&mut self, at: usize, change: impl FnOnce(&mut Cell, Option<&mut ExactSum>)) {
        let heap_bytes = |sums: &Self| {
            sums.cells[at].finite.heap_bytes()
                + sums.squares.get(at).map_or(0, ExactSum::heap_bytes)
        };
        let before = heap_bytes(self);
        change(&mut self.cells[at], self.squares.get_mut(at));
        self.heap_bytes += heap_bytes(self) - before;
    }

    #[inline(always)]
    fn add_one(&mut self, at: usize, value: f64) {
        if value.is_finite() && !self.has_squares {
            let cell = &mut self.cells[at];
            cell.count += 1;
            self.heap_bytes += cell.finite.add(value);
        } else {
            self.add_with_care(at, value);
        }
    }

    /// It also keeps the squares, and values that are not finite.
    #[inline(never)]
    fn add_with_care(&mut self, at: usize, value: f64) {
        self.change(at, |cell, squares| {
            cell.count += 1;
            if !value.is_finite() {
                cell.others += value;
            } else if squares.is_some_and(|squares| !squares.add_product(value, value)) {
                cell.others = f64::NAN;
            } else {
                cell.finite.add(value);
            }
        });
    }

    pub fn add(&mut self, array: &ArrayRef, group_of: impl Fn(usize) -> usize) -> Result<()> {
        if self.output.shape.is_empty() && array.null_count() == 0 {
            for (row, value) in f64::values(array)?.into_iter().enumerate() {
                self.add_one(group_of(row), value);
            }
            return Ok(());
        }
        let width = self.output.width().max(1);
        for (row, values) in numbers::<f64>(array)?.chunks(width).enumerate() {
            for (at, value) in (group_of(row) * width..).zip(values) {
                if let Some(value) = value {
                    self.add_one(at, *value);
                }
            }
        }
        Ok(())
    }

    /// Adds the one group of `other` to a group.
    pub fn absorb(&mut self, group: usize, other: Self) {
        let mut more_squares = other.squares.into_iter();
        for (at, more) in (group * self.output.width()..).zip(other.cells) {
            self.change(at, |cell, squares| {
                cell.finite.merge(more.finite);
                cell.others += more.others;
                cell.count += more.count;
                if let Some(squares) = squares {
                    squares.merge(more_squares.next().unwrap_or_default());
                }
            });
        }
    }

    /// The squares are taken around the rounded mean before anything else is rounded, so values that
    /// lie close together lose no digits.
    fn variance(&self, at: usize, of: Of) -> Option<f64> {
        let Cell { finite, others, count } = &self.cells[at];
        let freedom = count.checked_sub(u64::from(of == Of::Sample)).filter(|left| *left > 0)?;
        let count = *count as f64;
        let mean = finite.value() / count;
        let mut rest = finite.clone();
        rest.add_product(-mean, count);
        let rest = rest.value();
        let square = mean * mean;
        let mut around = self.squares[at].clone();
        let fits = around.add_product(-square, count)
            && around.add_product(-mean.mul_add(mean, -square), count)
            && around.add_product(-2.0 * mean, rest);
        if *others != 0.0 || !fits {
            return Some(f64::NAN);
        }
        Some((around.value() - rest * rest / count).max(0.0) / freedom as f64)
    }

    fn result(&self, statistic: Statistic, at: usize) -> Option<f64> {
        let Cell { finite, others, count } = &self.cells[at];
        match statistic {
            Statistic::Sum => Some(finite.value() + others),
            Statistic::Mean if *count == 0 => None,
            Statistic::Mean => Some((finite.value() + others) / *count as f64),
            Statistic::Variance(of) => self.variance(at, of),
            Statistic::Deviation(of) => self.variance(at, of).map(f64::sqrt),
        }
    }

    pub fn results(&self, statistic: Statistic) -> Result<ArrayRef> {
        let flat = f64::array(
            (0..self.cells.len()).map(|at| self.result(statistic, at)),
            Element::Float64,
        )?;
        Ok(self.output.nest(self.groups, flat))
    }
}
