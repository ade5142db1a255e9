//! The three masks of one task, over the rows of its table.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int32Type};
use arrow_array::{ArrayRef, Int8Array};
use arrow_schema::DataType;
use xxhash_rust::xxh3::xxh3_64;

use super::listed_rows::ListedRows;
use crate::dataflow::Worker;
use crate::formats::encode::as_text;
use crate::random::{Draws, Permutation};
use crate::stages::features::{Block, NO_CLASS, State};
use crate::stages::prelude::*;
use crate::store::read;
use crate::table::graph::split_edge_type;
use crate::table::tensor::elements;

#[derive(Serialize)]
pub struct SplitTask {
    /// The node type or the edge type.
    pub subject: String,
    /// The name of the table among the outputs, and among the `label`'s.
    pub table: String,
    pub masks: [String; 3],
    pub rule: Rule,
    pub seed: u64,
    /// The table's name in the state, if the classes are counted.
    pub counted_as: Option<String>,
}

#[derive(Serialize)]
pub enum Rule {
    /// Exactly these shares of the labelled rows, rounded down.
    Rows([f64; 3]),
    /// About these shares, with one draw for all edges between two nodes.
    Pairs([f64; 3]),
    Listed,
}

pub const SETS: [&str; 3] = ["train", "val", "test"];

pub static INTERFACE: Interface = Interface::new(
    "split_task",
    &[
        Port::one("table", "From `take_ids`."),
        Port::optional("label", "A row that lacks it is in no mask."),
        Port::optional("train", "From `take_ids`."),
        Port::optional("val", ""),
        Port::optional("test", ""),
    ],
    &[Port::one("masks", ""), Port::one("state", "")],
);

/// A row's mask is 0, 1, 2, or this.
const NO_MASK: u8 = 3;
const MOST_COUNTED_CLASSES: usize = 1 << 16;

fn are_labelled(label: Option<&Column>, rows: Range<u64>) -> Result<Vec<bool>> {
    let Some(label) = label else { return Ok(vec![true; rows.count()]) };
    let width = label.tensor().map_or(1, |tensor| tensor.width());
    let values = arrow_cast::cast(elements(&read(label, rows)?), &DataType::Float64)?;
    let is_known = |value: &f64| !value.is_nan() && *value != f64::from(NO_CLASS);
    let rows = values.as_primitive::<Float64Type>().values().chunks_exact(width);
    Ok(rows.map(|row| row.iter().all(is_known)).collect())
}

fn mask_at<T: PartialOrd>(ends: &[T; 3], position: T) -> u8 {
    ends.iter().map(|end| u8::from(*end <= position)).sum()
}

fn running<T: Copy + std::ops::Add<Output = T>>([train, val, test]: [T; 3]) -> [T; 3] {
    [train, train + val, train + val + test]
}

/// Gives the masks of this rank's rows, block after block, from whether each is labelled.
type Dealer<'a> = Box<dyn FnMut(Range<u64>, &[bool]) -> Result<Vec<u8>> + 'a>;

impl SplitTask {
    fn planned(&self, rows: u64) -> Table {
        let mask = |name: &String| Column::planned(name, DataType::Int8, rows, rows);
        Table::new(rows, self.masks.iter().map(mask).collect())
    }

    fn by_rows(
        &self,
        worker: &Worker,
        like: &Table,
        label: Option<&Column>,
        shares: [f64; 3],
    ) -> Result<Dealer<'static>> {
        let mut own = 0;
        for rows in worker.blocks(like, worker.share(like.rows)) {
            own += are_labelled(label, rows)?.into_iter().map(u64::from).sum::<u64>();
        }
        let mut next = worker.comm.scan(own, |a, b| a + b)?.unwrap_or(0);
        let count = worker.comm.sum(own)?;
        let draws = Draws::new(self.seed, &format!("{} {}", self.subject, self.masks[0]));
        let order = Permutation::new(draws, count);
        let ends = running(shares.map(|share| (count as f64 * share) as u64));
        Ok(Box::new(move |_, labelled| {
            let mut deal = || {
                next += 1;
                mask_at(&ends, order.at(next - 1))
            };
            Ok(labelled.iter().map(|known| if *known { deal() } else { NO_MASK }).collect())
        }))
    }

    /// A draw depends on the two ids alone, so it holds in both directions and in every relation.
    fn by_pairs<'a>(&self, ids: &'a Table, shares: [f64; 3]) -> Dealer<'a> {
        let [source, _, destination] = split_edge_type(&self.subject).unwrap_or_default();
        let of_types = [source, destination].map(|node_type| Draws::new(self.seed, node_type));
        let draws = Draws::new(self.seed, "pairs");
        Box::new(move |rows, _| {
            let mut pairs = vec![0u64; rows.clone().count()];
            for (end, draws) in ids.columns.iter().zip(of_types) {
                for (pair, id) in pairs.iter_mut().zip(&as_text(&read(end, rows.clone())?)?) {
                    *pair =
                        pair.wrapping_add(draws.bits(xxh3_64(id.unwrap_or_default().as_bytes())));
                }
            }
            let ends = running(shares);
            Ok(pairs.into_iter().map(|pair| mask_at(&ends, draws.unit(pair))).collect())
        })
    }

    fn by_lists(&self, context: &Context, inputs: &Inputs) -> Result<Dealer<'static>> {
        let ids = &inputs.one("table").tables[0];
        let mut lists = Vec::new();
        for (mask, set) in SETS.into_iter().enumerate().rev() {
            let Some(listed) = inputs.optional(set) else { continue };
            let rows = ListedRows::find(&context.worker, ids, &listed.tables[0])?;
            if rows.count() == 0 && listed.rows() > 0 {
                let name = &self.masks[mask];
                let subject = &self.subject;
                context.warn(format!("none of the ids listed for `{name}` is in `{subject}`"));
            }
            lists.push((mask as u8, rows));
        }
        Ok(Box::new(move |rows, _| {
            let mut masks = vec![NO_MASK; rows.clone().count()];
            for (mask, listed) in &mut lists {
                let within = listed.next_within(&rows)?.into_iter();
                within.for_each(|row| masks[(row - rows.start) as usize] = *mask);
            }
            Ok(masks)
        }))
    }

    fn state(&self, label: Option<&Column>, counts: BTreeMap<i32, u64>) -> Dataset {
        let class_counts = label.map(|label| (label.name.clone(), counts)).into_iter().collect();
        let block = Block { class_counts, ..Block::default() };
        State(self.counted_as.clone().map(|table| (table, block)).into_iter().collect())
            .into_dataset()
    }
}

fn count_classes(counts: &mut BTreeMap<i32, u64>, label: &ArrayRef, masks: &[u8]) -> Result<()> {
    let classes = elements(label).as_primitive::<Int32Type>().values();
    let rows = classes.chunks(classes.len().div_ceil(masks.len().max(1)).max(1)).zip(masks);
    for class in rows.filter(|(_, mask)| **mask == 0).flat_map(|(row, _)| row) {
        *counts.entry(*class).or_default() += 1;
    }
    ensure!(
        counts.len() <= MOST_COUNTED_CLASSES,
        Input,
        "there are more than {MOST_COUNTED_CLASSES} classes to count"
    );
    Ok(())
}

impl Operator for SplitTask {
    /// Shares of rows need no ids.
    fn streams(&self) -> bool {
        matches!(self.rule, Rule::Rows(_))
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let masks = Dataset::of([(self.table.clone(), self.planned(inputs.one("table").rows()))]);
        Ok(Estimate::of([masks, self.state(None, BTreeMap::new())]))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let worker = &context.worker;
        let ids = &inputs.one("table").tables[0];
        let label = inputs.optional("label").map(|label| label.table(&self.table)).transpose()?;
        let label = label.map(|table| &table.columns[0]);
        let mut like = self.planned(ids.rows);
        like.columns.extend(label.cloned());
        let mut deal = match self.rule {
            Rule::Rows(shares) => self.by_rows(worker, &like, label, shares)?,
            Rule::Pairs(shares) => {
                like.columns.extend(ids.columns.iter().cloned());
                self.by_pairs(ids, shares)
            }
            Rule::Listed => self.by_lists(context, inputs)?,
        };
        let mut unlabelled = 0;
        let mut counts = BTreeMap::new();
        let masks =
            worker.compute(&context.outputs[0], &like, self.planned(0).schema(), |rows| {
                let labelled = are_labelled(label, rows.clone())?;
                let mut masks = deal(rows.clone(), &labelled)?;
                for (mask, _) in masks.iter_mut().zip(labelled).filter(|(_, known)| !known) {
                    unlabelled += 1;
                    *mask = NO_MASK;
                }
                if let Some(label) = label.filter(|_| self.counted_as.is_some()) {
                    count_classes(&mut counts, &read(label, rows)?, &masks)?;
                }
                let flags = |wanted| {
                    Int8Array::from_iter_values(masks.iter().map(|m| (*m == wanted).into()))
                };
                Ok(Batch((0..NO_MASK).map(|mask| Arc::new(flags(mask)) as ArrayRef).collect()))
            })?;
        let unlabelled = worker.comm.sum(unlabelled)?;
        if let Some(Column { name, .. }) = label.filter(|_| unlabelled > 0) {
            let subject = &self.subject;
            context.warn(format!(
                "{unlabelled} rows of `{subject}` lack `{name}`, and are in no mask"
            ));
        }
        let counts = worker.comm.all_reduce(counts, |mut all, more| {
            more.into_iter().for_each(|(class, count)| *all.entry(class).or_default() += count);
            all
        })?;
        Ok(vec![Dataset::of([(self.table.clone(), masks)]), self.state(label, counts)])
    }
}
