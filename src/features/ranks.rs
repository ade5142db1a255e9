//! What takes a sort of each component's values: the order itself, medians and the most frequent values.
//!
//! The values are a table with one column, of vectors of float64. A NaN in it takes no part.

use std::ops::Range;

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_schema::DataType;

use crate::dataflow::{Order, Rows, Worker, sort, sort_into_table};
use crate::error::Result;
use crate::store::read;
use crate::table::tensor::{Element, TensorType, elements};
use crate::table::{Batch, Column, Table, ids, starts};

pub fn vectors(width: usize) -> TensorType {
    TensorType { element: Element::Float64, shape: vec![width] }
}

pub fn floats(array: &ArrayRef) -> &[f64] {
    elements(array).as_primitive::<Float64Type>().values()
}

/// All elements of the values, row after row.
pub struct Elements<'a> {
    values: &'a Table,
    width: u64,
}

impl<'a> Elements<'a> {
    pub fn of(values: &'a Table) -> Self {
        Self { values, width: values.columns[0].tensor().map_or(1, |t| t.width() as u64) }
    }

    fn like(&self) -> Table {
        Table::planned_ids(self.values.rows * self.width, &[("", u64::MAX); 3])
    }

    /// Each one's value, component and position.
    fn read(&self, positions: Range<u64>) -> Result<Batch> {
        let rows = positions.start / self.width..positions.end.div_ceil(self.width);
        let skipped = (positions.start % self.width) as usize;
        let whole = read(&self.values.columns[0], rows)?;
        Ok(Batch(vec![
            elements(&whole).slice(skipped, positions.clone().count()),
            ids::narrow(positions.clone().map(|position| position % self.width), self.width),
            ids::narrow(positions, self.values.rows * self.width),
        ]))
    }

    /// By component, and then by value, with NaN last.
    fn order(&self) -> Order {
        if self.width == 1 { Order::by_id() } else { Order::by_columns(vec![1, 0]) }
    }

    /// Each element's value, component and position. Component `c` is in the rows from `c` times the rows of the values.
    pub fn sorted(&self, worker: &Worker) -> Result<Table> {
        let schema = [vec![Column::new("", DataType::Float64)], Column::ids(&["", ""])].concat();
        let rows = Rows { like: &self.like(), read: &|positions| self.read(positions) };
        sort_into_table(worker, &worker.scratch, schema, &rows, &self.order())
    }

    /// By component, how many values are not NaN.
    pub fn counts(&self, worker: &Worker) -> Result<Vec<u64>> {
        let mut counts = vec![0; self.width as usize];
        for rows in worker.blocks(self.values, worker.share(self.values.rows)) {
            for row in floats(&read(&self.values.columns[0], rows)?).chunks_exact(counts.len()) {
                for (count, value) in counts.iter_mut().zip(row) {
                    *count += u64::from(!value.is_nan());
                }
            }
        }
        worker.comm.sum_each(counts)
    }
}

/// Each component's median. Of two middle values the lower counts, as in Spark.
pub fn medians(worker: &Worker, values: &Table) -> Result<Vec<f64>> {
    let elements = Elements::of(values);
    let counts = elements.counts(worker)?;
    let sorted = elements.sorted(worker)?;
    let firsts = starts(counts.iter().map(|_| values.rows));
    let medians = worker.comm.in_turn(counts.iter().zip(firsts), |(count, first)| {
        let middle = first + count.saturating_sub(1) / 2;
        Ok(floats(&read(&sorted.columns[0], middle..middle + 1)?)[0] + 0.0)
    })?;
    worker.discard(&sorted)?;
    Ok(medians)
}

/// Each component's most frequent value. Of values that are equally frequent the least counts.
pub fn most_frequent(worker: &Worker, values: &Table) -> Result<Vec<f64>> {
    type Run = (u64, f64);
    let better = |a: Run, b: Run| if b.0 > a.0 || b.0 == a.0 && b.1 < a.1 { b } else { a };
    let elements = Elements::of(values);
    let mut best = vec![(0, 0.0); elements.width as usize];
    let mut current = (0, f64::NAN);
    let mut length = 0;
    let rows = Rows { like: &elements.like(), read: &|positions| elements.read(positions) };
    // Equal keys share a bucket, so one rank sees all of a run.
    sort(worker, &rows, &elements.order(), |_, batch| {
        let pairs = ids::widen(&batch.0[1]).into_iter().zip(floats(&batch.0[0]));
        for (component, &value) in pairs.filter(|(_, value)| !value.is_nan()) {
            length = if current == (component, value) { length + 1 } else { 1 };
            current = (component, value);
            best[component as usize] = better(best[component as usize], (length, value + 0.0));
        }
        Ok(())
    })?;
    let merge =
        |a: Vec<Run>, b: Vec<Run>| a.into_iter().zip(b).map(|(a, b)| better(a, b)).collect();
    Ok(worker.comm.all_reduce(best, merge)?.into_iter().map(|(_, value)| value).collect())
}
