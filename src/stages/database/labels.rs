//! From a forecast's sorted entries to its labels.
//!
//! An *entry* has a key, which stands for a seed time and an entity, and a value. A value is that of
//! an event in the window, or NaN, which says that the entity is to get a label.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_array::builder::{Int64Builder, ListBuilder};
use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type};
use arrow_array::{ArrayRef, Float64Array, Int64Array};
use arrow_schema::DataType;

use super::windows::{Function, Question, SeedTimes};
use crate::dataflow::{TableWriter, Worker, read_integers};
use crate::stages::prelude::*;
use crate::store::{Folder, read_batch};

/// The value of an entry that only calls for a label.
pub const PRESENT: f64 = f64::NAN;

pub fn label_type(question: &Question) -> DataType {
    match question.function {
        Function::List => DataType::new_list(DataType::Int64, true),
        _ if question.threshold.is_some() => DataType::Int64,
        _ => DataType::Float64,
    }
}

/// The entries of one key.
#[derive(Default)]
struct Group {
    key: i64,
    is_present: bool,
    count: u64,
    /// The sum or the extreme of the values.
    total: f64,
    linked: BTreeSet<i64>,
}

impl Group {
    fn add(&mut self, function: Function, value: f64) {
        if value.is_nan() {
            self.is_present = true;
            return;
        }
        match function {
            Function::List => drop(self.linked.insert(value as i64)),
            _ if self.count == 0 => self.total = value,
            Function::Min => self.total = self.total.min(value),
            Function::Max => self.total = self.total.max(value),
            Function::Count | Function::Sum | Function::Avg => self.total += value,
        }
        self.count += 1;
    }
}

/// Turns sorted entries into labels.
pub struct Labelling<'a> {
    pub question: &'a Question,
    pub seeds: &'a SeedTimes,
    /// A key is a seed time's position times this, plus the entity.
    pub entities: i64,
}

impl Labelling<'_> {
    /// Gives each group a row of `schema`: its time, its entity and its label. All ranks call it.
    pub fn run(
        &self,
        worker: &Worker,
        folder: &Folder,
        entries: &Table,
        schema: Vec<Column>,
    ) -> Result<Table> {
        let mut labels = TableWriter::begin(worker, folder, entries.rows)?;
        labels.write_scan("labelling", entries, |output, first, batch| {
            output.push(&self.label(self.groups_from(worker, entries, first, &batch)?))
        })?;
        labels.finish(schema)
    }

    /// The groups that begin in a batch. The last may go on in later rows.
    fn groups_from(
        &self,
        worker: &Worker,
        entries: &Table,
        first: u64,
        batch: &Batch,
    ) -> Result<Vec<Group>> {
        let function = self.question.function;
        let earlier = read_integers(&entries.columns[0], first.saturating_sub(1)..first)?.pop();
        let mut groups = Vec::<Group>::new();
        for (key, value) in pairs(batch).filter(|(key, _)| Some(*key) != earlier) {
            if groups.last().is_none_or(|last| last.key != key) {
                groups.push(Group { key, ..Group::default() });
            }
            let last = groups.len() - 1;
            groups[last].add(function, value);
        }
        let Some(last) = groups.last_mut() else { return Ok(groups) };
        let mut next = first + batch.rows() as u64;
        let mut step = 64;
        while next < entries.rows {
            worker.comm.check()?;
            let more = read_batch(entries, next..entries.rows.min(next + step))?;
            for (key, value) in pairs(&more) {
                if key != last.key {
                    return Ok(groups);
                }
                last.add(function, value);
            }
            next += step;
            step = (2 * step).min(worker.batch_rows(16));
        }
        Ok(groups)
    }

    fn label(&self, mut groups: Vec<Group>) -> Batch {
        let Question { function, threshold, active, .. } = *self.question;
        groups.retain(|group| {
            (group.is_present || active.is_none()) && (group.count > 0 || function.has_zero())
        });
        let numbers = groups.iter().map(|group| match function {
            Function::Avg => group.total / group.count as f64,
            _ => group.total,
        });
        let labels: ArrayRef = match (function, threshold) {
            (Function::List, _) => {
                let mut lists = ListBuilder::new(Int64Builder::new());
                for group in &groups {
                    lists.append_value(group.linked.iter().copied().map(Some));
                }
                Arc::new(lists.finish())
            }
            (_, Some(threshold)) => Arc::new(Int64Array::from_iter_values(
                numbers.map(|n| i64::from(threshold.holds_of(n))),
            )),
            (_, None) => Arc::new(Float64Array::from_iter_values(numbers)),
        };
        let times = groups.iter().map(|group| self.seeds.0[(group.key / self.entities) as usize]);
        let entities = groups.iter().map(|group| group.key % self.entities);
        Batch(vec![
            Arc::new(Int64Array::from_iter_values(times)),
            Arc::new(Int64Array::from_iter_values(entities)),
            labels,
        ])
    }
}

fn pairs(entries: &Batch) -> impl Iterator<Item = (i64, f64)> {
    let keys = entries.0[0].as_primitive::<Int64Type>().values();
    let values = entries.0[1].as_primitive::<Float64Type>().values();
    keys.iter().copied().zip(values.iter().copied())
}
