//! The running results of one aggregate, for some groups of rows.

use std::sync::Arc;

use arrow_array::{ArrayRef, Float64Array, Int64Array};

use super::numbers::{Fold, Number, numbers};
use crate::stages::prelude::*;
use crate::table::tensor::{Element, TensorType};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Function {
    Fold(Fold),
    Mean,
    Count,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Totals {
    function: Function,
    input: TensorType,
    cells: Cells,
}

/// One for each group's each element.
#[derive(Clone, Serialize, Deserialize)]
enum Cells {
    Integers(Vec<Cell<i128>>),
    Floats(Vec<Cell<f64>>),
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Cell<N> {
    value: Option<N>,
    count: u64,
}

macro_rules! with_cells {
    ($cells:expr, $name:ident => $body:expr) => {
        match $cells {
            Cells::Integers($name) => $body,
            Cells::Floats($name) => $body,
        }
    };
}

impl<N: Number> Cell<N> {
    fn absorb(&mut self, later: Self, fold: Fold) {
        *self =
            Self { value: fold.apply(self.value, later.value), count: self.count + later.count };
    }
}

impl Totals {
    pub fn new(function: Function, input: TensorType) -> Self {
        let cells = if input.element.is_float() {
            Cells::Floats(Vec::new())
        } else {
            Cells::Integers(Vec::new())
        };
        Self { function, input, cells }
    }

    pub fn input(&self) -> &TensorType {
        &self.input
    }

    /// A group's cells are far larger than the numbers that go into them.
    pub fn group_bytes(&self) -> usize {
        size_of::<Cell<i128>>() * self.input.width()
    }

    pub fn output(&self) -> TensorType {
        self.input.with_element(match self.function {
            Function::Fold(fold) => fold.result(self.input.element),
            Function::Mean => Element::Float64,
            Function::Count => Element::Int64,
        })
    }

    pub fn counts(&self) -> bool {
        self.function == Function::Count
    }

    fn fold(&self) -> Fold {
        if let Function::Fold(fold) = self.function { fold } else { Fold::Sum }
    }

    /// Makes room for this many groups.
    pub fn grow(&mut self, groups: usize) {
        let wanted = groups * self.input.width();
        with_cells!(&mut self.cells, cells => cells.resize(cells.len().max(wanted), Cell::default()));
    }

    /// Adds rows, in order, each to the group that `group_of` gives.
    pub fn add(&mut self, array: &ArrayRef, group_of: impl Fn(usize) -> usize) -> Result<()> {
        let (fold, width) = (self.fold(), self.input.width().max(1));
        with_cells!(&mut self.cells, cells => {
            for (row, values) in numbers(array)?.chunks(width).enumerate() {
                for (cell, &value) in cells[group_of(row) * width..].iter_mut().zip(values) {
                    cell.absorb(Cell { value, count: value.is_some().into() }, fold);
                }
            }
        });
        Ok(())
    }

    /// Adds the totals of later rows, group by group.
    pub fn absorb(&mut self, later: &Self) {
        let fold = self.fold();
        match (&mut self.cells, &later.cells) {
            (Cells::Integers(ours), Cells::Integers(theirs)) => {
                ours.iter_mut().zip(theirs).for_each(|(a, b)| a.absorb(*b, fold))
            }
            (Cells::Floats(ours), Cells::Floats(theirs)) => {
                ours.iter_mut().zip(theirs).for_each(|(a, b)| a.absorb(*b, fold))
            }
            _ => unreachable!("both are of one column"),
        }
    }

    /// Takes out the results of the first groups, and frees their cells.
    pub fn drain(&mut self, groups: usize) -> Result<ArrayRef> {
        let (output, function) = (self.output(), self.function);
        let flat: ArrayRef = with_cells!(&mut self.cells, cells => {
            let cells = cells.drain(..groups * output.width());
            match function {
                Function::Fold(Fold::Sum) => {
                    let sums = cells.map(|cell| Some(cell.value.unwrap_or_default()));
                    Number::array(sums, output.element)?
                }
                Function::Fold(_) => Number::array(cells.map(|cell| cell.value), output.element)?,
                Function::Mean => {
                    let means = cells.map(|cell| Some(cell.value?.to_float() / cell.count as f64));
                    Arc::new(means.collect::<Float64Array>())
                }
                Function::Count => {
                    Arc::new(Int64Array::from_iter_values(cells.map(|cell| cell.count as i64)))
                }
            }
        });
        with_cells!(&mut self.cells, cells => *cells = cells.to_vec());
        Ok(output.nest(groups, flat))
    }
}
