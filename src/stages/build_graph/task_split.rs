//! The three masks of one task, over the rows of its table.

use std::collections::BTreeMap;
use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int32Type};
use arrow_array::{ArrayRef, BooleanArray};
use arrow_buffer::BooleanBuffer;
use arrow_schema::DataType;

use super::draw::{Draw, NO_SET, hashes};
use super::listed_rows::{ListedRows, check_lists};
use super::set_by_values::{Conditions, named_sets};
use super::task::SETS;
use crate::dataflow::{TableOutput, Tally};
use crate::features::{Block, NO_CLASS, State};
use crate::params::is_default;
use crate::source::{Reuse, Stream};
use crate::stages::prelude::*;
use crate::store::{digest_of, read, read_ids};
use crate::table::graph::split_edge_type;
use crate::table::length;
use crate::table::tensor::{Element, elements};

/// Puts each row of one table into a set, or into none.
#[derive(Serialize)]
pub struct SplitTask {
    /// The node type or the edge type, which also names the output's table.
    pub subject: String,
    /// The table that has the labels within `label`.
    #[serde(skip_serializing_if = "is_default")]
    pub label_table: usize,
    pub masks: [String; 3],
    pub mask_element: Element,
    pub rule: Rule,
    pub seed: u64,
    /// Whether the output `state` counts the training rows of each class.
    pub counts_classes: bool,
    /// Whether the lists may have ids that the table lacks.
    #[serde(skip_serializing_if = "is_default")]
    pub drops_unknown: bool,
}

/// The shares for one kind of [`Draw`], the lists among the inputs, or the rows' own values.
#[derive(Serialize)]
pub enum Rule {
    Nodes([f64; 3]),
    Pairs([f64; 3]),
    Directions([f64; 3]),
    Listed,
    Conditions([Option<String>; 3]),
    Named,
}

pub static INTERFACE: Interface = Interface::new(
    "split_task",
    &[
        Port::one("table", "From `take_ids` or `number_ids`; for values, from `take_columns`."),
        Port::optional("label", "A row that lacks it is in no mask."),
        Port::many("has_labels", "Columns of booleans. A row with a false one is in no mask."),
        Port::optional("train", "From `take_ids`."),
        Port::optional("val", ""),
        Port::optional("test", ""),
    ],
    &[Port::one("masks", ""), Port::one("state", "").of(Holds::State)],
)
.incremental()
.revised(&[
    Revision {
        why: "a row's mask follows from its ids, not from its position or its type's name",
        may_change: |stored| {
            let params = &stored.recipe.params;
            let subject = params["subject"].as_str().and_then(split_edge_type);
            let is_within_named_type = subject.is_some_and(|[a, _, b]| a == b && a != "_N");
            let has_rule = |name: &str| params["rule"].get(name).is_some();
            has_rule("Rows") || has_rule("Pairs") && is_within_named_type
        },
    },
    Revision {
        why: "an id that is unknown, or is listed in two sets, is refused",
        may_change: |stored| stored.recipe.params["rule"] == "Listed",
    },
]);

const MOST_COUNTED_CLASSES: usize = 1 << 16;

/// What a split counts on its way.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Counts {
    /// For each label, the rows that lack it.
    unlabelled: Vec<u64>,
    /// The training rows of each class.
    classes: BTreeMap<i32, u64>,
}

impl Tally for Counts {
    fn merge(&mut self, other: Self) {
        self.unlabelled.resize(self.unlabelled.len().max(other.unlabelled.len()), 0);
        for (count, more) in self.unlabelled.iter_mut().zip(other.unlabelled) {
            *count += more;
        }
        for (class, count) in other.classes {
            *self.classes.entry(class).or_default() += count;
        }
    }
}

fn are_labelled(label: &Column, rows: Range<u64>) -> Result<Vec<bool>> {
    let width = label.tensor().map_or(1, |tensor| tensor.width());
    let values = arrow_cast::cast(elements(&read(label, rows)?), &DataType::Float64)?;
    let is_known = |value: &f64| !value.is_nan() && *value != f64::from(NO_CLASS);
    let rows = values.as_primitive::<Float64Type>().values().chunks_exact(width);
    Ok(rows.map(|row| row.iter().all(is_known)).collect())
}

/// Gives the sets of some rows from the columns that the rule needs.
type Dealer<'a> = Box<dyn Fn(Range<u64>, Batch) -> Result<Vec<u8>> + 'a>;

impl SplitTask {
    fn planned(&self, rows: u64) -> Table {
        let mask = |name: &String| Column::planned(name, self.mask_element.data_type(), rows, rows);
        Table::new(rows, self.masks.iter().map(mask).collect())
    }

    /// The columns of the `table` that the rule needs.
    fn needed(&self, table: &Dataset) -> Result<Vec<usize>> {
        Ok(match &self.rule {
            Rule::Nodes(_) | Rule::Listed | Rule::Named => vec![0],
            Rule::Pairs(_) | Rule::Directions(_) => vec![0, 1],
            Rule::Conditions(texts) => Conditions::new("", table, texts)?.chain.needed(),
        })
    }

    fn dealer<'a>(
        &self,
        context: &'a Context,
        inputs: &Inputs,
        table: &'a Dataset,
    ) -> Result<Dealer<'a>> {
        let worker = &context.worker;
        let draw = match self.rule {
            Rule::Conditions(ref texts) => {
                let conditions = Conditions::new(worker.stage, table, texts)?;
                return Ok(Box::new(move |rows, batch| {
                    conditions.sets(worker, rows.start, &batch)
                }));
            }
            Rule::Named => {
                return Ok(Box::new(|rows, batch| named_sets(table, rows.start, &batch)));
            }
            Rule::Nodes(shares) => Draw::of_nodes(self.seed, &self.masks[0], shares),
            Rule::Pairs(shares) => Draw::of_pairs(self.seed, &self.subject, shares),
            Rule::Directions(shares) => Draw::of_directions(self.seed, shares),
            Rule::Listed => return self.by_lists(context, inputs),
        };
        Ok(Box::new(move |_, Batch(ids)| {
            Ok(draw.sets(&ids.iter().map(hashes).collect::<Result<Vec<_>>>()?))
        }))
    }

    fn by_lists(&self, context: &Context, inputs: &Inputs) -> Result<Dealer<'static>> {
        let ids = &inputs.one("table").tables[0];
        let given =
            Vec::from_iter(SETS.into_iter().filter_map(|set| Some((set, inputs.optional(set)?))));
        check_lists(context, &self.subject, ids, &given, self.drops_unknown)?;
        let mut lists = Vec::new();
        for (set, name) in (0..).zip(SETS) {
            if let Some(list) = inputs.optional(name) {
                lists.push((set, ListedRows::find(&context.worker, ids, &list.tables[0])?));
            }
        }
        Ok(Box::new(move |rows, _| {
            let mut sets = vec![NO_SET; rows.clone().count()];
            for (set, listed) in &lists {
                for row in listed.within(&rows)? {
                    sets[(row - rows.start) as usize] = *set;
                }
            }
            Ok(sets)
        }))
    }

    fn state(&self, label: Option<&Column>, counts: BTreeMap<i32, u64>) -> Dataset {
        let class_counts = label.map(|label| (label.name.clone(), counts)).into_iter().collect();
        let block = Block { class_counts, ..Block::default() };
        let mut state = State::default();
        if self.counts_classes {
            state.0.insert(String::new(), block);
        }
        state.into_dataset()
    }

    /// The three masks of some rows.
    fn masks_of(&self, sets: &[u8]) -> Result<Batch> {
        let mut masks = Vec::new();
        for wanted in 0..NO_SET {
            let marks = BooleanBuffer::collect_bool(sets.len(), |row| sets[row] == wanted);
            masks.push(arrow_cast::cast(
                &BooleanArray::from(marks),
                &self.mask_element.data_type(),
            )?);
        }
        Ok(Batch(masks))
    }

    /// Where the table alone decides, the files that the previous result had are not read again.
    fn split_new_files(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let table = inputs.one("table");
        let has_other_inputs = inputs.all().count() > 1 || matches!(self.rule, Rule::Listed);
        if has_other_inputs || table.by_file.is_empty() {
            return context.worker.resumable("split", || self.split(context, inputs, table));
        }
        let work = digest_of(&(INTERFACE.version(), self));
        let keys = table.by_file.iter().map(|file| digest_of(&(file.key, work)));
        let reuse = Reuse::find(context.previous, keys.collect());
        let new_files = reuse.new_files();
        let split = || self.split(context, inputs, &table.of_files_at(&new_files));
        let mut outputs =
            context.worker.resumable(&format!("split {:016x}", digest_of(&new_files)), split)?;
        let masks = &mut outputs[0];
        let rows = Vec::from_iter(table.by_file.iter().map(|file| file.rows));
        (masks.tables[0], masks.by_file) = reuse.merge(std::mem::take(&mut masks.tables[0]), &rows);
        Ok(outputs)
    }

    fn split(&self, context: &Context, inputs: &Inputs, table: &Dataset) -> Result<Vec<Dataset>> {
        let worker = &context.worker;
        let label = inputs.optional("label").map(|all| &all.tables[self.label_table].columns[0]);
        let flags = inputs.many("has_labels").iter().flat_map(|flags| &flags.tables[0].columns);
        let labels = Vec::from_iter(label.into_iter().chain(flags));
        let mut like = self.planned(table.rows());
        like.columns.extend(labels.iter().copied().cloned());
        let deal = self.dealer(context, inputs, table)?;
        let stream = Stream::open(
            worker,
            table,
            &table.tables[0].with_spellings_apart(),
            &self.needed(table)?,
        )?;
        let visit = |counts: &mut Counts, masks: &mut TableOutput, first: u64, ids: Batch| {
            counts.unlabelled.resize(labels.len(), 0);
            for rows in worker.blocks(&like, first..first + ids.rows() as u64) {
                let ids = ids.slice((rows.start - first) as usize, length(&rows) as usize);
                let mut sets = deal(rows.clone(), ids)?;
                for (at, column) in labels.iter().enumerate() {
                    let known = if at == 0 && label.is_some() {
                        are_labelled(column, rows.clone())?
                    } else {
                        read_ids(column, rows.clone())?.into_iter().map(|flag| flag != 0).collect()
                    };
                    for (set, is_known) in sets.iter_mut().zip(known) {
                        if !is_known {
                            counts.unlabelled[at] += 1;
                            *set = NO_SET;
                        }
                    }
                }
                if let Some(label) = label
                    && self.counts_classes
                {
                    count_classes(&mut counts.classes, &read(label, rows)?, &sets)?;
                }
                masks.push(&self.masks_of(&sets)?)?;
            }
            Ok(())
        };
        let (folder, schema) = (&context.outputs[0], self.planned(0).schema());
        let (masks, counts) = worker.map_and_tally("splitting", &stream, folder, schema, visit)?;
        for (Column { name, .. }, count) in labels.iter().zip(counts.unlabelled) {
            if count > 0 {
                let subject = &self.subject;
                context
                    .warn(format!("{count} rows of `{subject}` lack `{name}`, and are in no mask"));
            }
        }
        Ok(vec![Dataset::of([(self.subject.clone(), masks)]), self.state(label, counts.classes)])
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
    fn access(&self) -> Access {
        if !matches!(self.rule, Rule::Listed) { Access::Scan } else { Access::Random }
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let masks = Dataset::of([(self.subject.clone(), self.planned(inputs.one("table").rows()))]);
        let memory = Stream::memory(inputs.one("table"), &self.needed(inputs.one("table"))?);
        Ok(Estimate::of([masks, self.state(None, BTreeMap::new())]).holding(memory))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        self.split_new_files(context, inputs)
    }
}
