//! Dense numbers for the ids of one node type, in the order of their first mention.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Int64Array, StringArray};
use arrow_schema::DataType;

use super::mentions::{Mentions, first_gap, first_wrong};
use crate::dataflow::{
    Numbered, Order, Rows, Worker, find_repeats, gather, number_strings, sort_into_table,
};
use crate::stages::prelude::*;
use crate::store::{read, read_batch, read_ids};
use crate::table::ids;

/// Numbers one type's nodes, and the mentions of them that may add nodes.
#[derive(Serialize)]
pub struct NumberIds {
    pub node_type: String,
    /// Whether the first of the `tables` lists the type's nodes.
    pub is_listed: bool,
    /// For each of the `tables`, its column of ids.
    pub columns: Vec<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sorting: Option<Sorting>,
    /// Whether a mention may be null. It then gets the number that follows the last node's. No key
    /// has this, since that of `take_ids` does.
    #[serde(skip)]
    pub allows_gaps: bool,
}

/// Nodes that are not listed ascend by id, and text that is all whole numbers counts as those.
#[derive(Serialize)]
pub struct Sorting {
    /// For each of the `tables`, whether its strings must stay strings.
    pub text_ids: Vec<bool>,
}

pub static INTERFACE: Interface = Interface::new(
    "number_ids",
    &[Port::many("tables", "From `take_ids`.")],
    &[
        Port::one("ids", "`orig` and `new`."),
        Port::one("numbers", "A table for each input but the list."),
    ],
);

const STANDS_TWICE: &str = "stands twice";

/// The ids from 1, as strings.
fn counted_ids(worker: &Worker, count: u64) -> Result<Table> {
    let like = Table::planned_ids(count, &[("", u64::MAX)]);
    worker.compute_pure(&worker.scratch, &like, vec![Column::new("", DataType::Utf8)], |rows| {
        Ok(Batch(vec![Arc::new(StringArray::from_iter_values(
            rows.map(|row| (row + 1).to_string()),
        ))]))
    })
}

/// A list with no other mentions needs no more than a check that no id stands twice.
fn number_list(worker: &Worker, list: &Mentions, strings: Table) -> Result<Numbered> {
    let repeats = find_repeats(worker, &strings)?;
    let mut first = u64::MAX;
    for rows in worker.id_blocks(worker.share(repeats.rows)) {
        first = read_ids(&repeats.columns[0], rows)?.into_iter().fold(first, u64::min);
    }
    if repeats.rows > 0 {
        return Err(list.fault(worker.comm.all_reduce(first, u64::min)?, STANDS_TWICE));
    }
    let like = Table::planned_ids(strings.rows, &[("", strings.rows)]);
    let numbers = worker.compute_pure(&worker.scratch, &like, like.schema(), |rows| {
        Ok(Batch(vec![ids::narrow(rows, strings.rows)]))
    })?;
    Ok(Numbered { numbers, strings })
}

/// Whether any mention is null or empty. All ranks call it.
fn any_gap(worker: &Worker, columns: &[Mentions]) -> Result<bool> {
    let mut has_gap = false;
    for of in columns {
        for rows in worker.own_blocks(&of.table.tables[0]) {
            has_gap = has_gap || first_gap(&read(of.column(), rows)?).is_some();
        }
    }
    worker.comm.any(has_gap)
}

/// Numbers mentions among which the empty string is a gap. Those get the count of the other strings.
fn number_around_gaps(worker: &Worker, mentions: &Table) -> Result<Numbered> {
    // The empty string goes first, so its number is 0.
    let one_row = Table::planned_ids(1, &[("", u64::MAX)]);
    let mut all = worker.compute_pure(&worker.scratch, &one_row, mentions.schema(), |rows| {
        Ok(Batch(vec![Arc::new(StringArray::from_iter_values(rows.map(|_| "")))]))
    })?;
    all.append(mentions);
    let Numbered { numbers, strings } = number_strings(worker, &all)?;
    let count = strings.rows - 1;
    let like = Table::planned_ids(mentions.rows, &[("", count + 1)]);
    let numbers = worker.compute_pure(&worker.scratch, &like, like.schema(), |rows| {
        let found = read_ids(&numbers.columns[0], rows.start + 1..rows.end + 1)?.into_iter();
        let shifted = found.map(|number| number.checked_sub(1).unwrap_or(count));
        Ok(Batch(vec![ids::narrow(shifted, count + 1)]))
    })?;
    let like = Table { rows: count, ..strings.clone() };
    let strings = worker.compute_pure(&worker.scratch, &like, strings.schema(), |rows| {
        read_batch(&strings, rows.start + 1..rows.end + 1)
    })?;
    Ok(Numbered { numbers, strings })
}

/// Whether each string is the one spelling of an integer.
fn are_whole(worker: &Worker, strings: &Table) -> Result<bool> {
    let is_whole = |text: &str| text.parse::<i64>().is_ok_and(|number| number.to_string() == text);
    let mut has_others = false;
    for rows in worker.blocks(strings, worker.share(strings.rows)) {
        has_others = has_others
            || !read(&strings.columns[0], rows)?.as_string::<i32>().iter().flatten().all(is_whole);
    }
    Ok(!worker.comm.any(has_others)?)
}

/// Numbers the strings anew, in their order as values of this type.
fn ascending(worker: &Worker, numbered: &Numbered, id_type: &DataType) -> Result<Numbered> {
    let count = numbered.strings.rows;
    let keyed = |rows: Range<u64>| {
        let strings = read(&numbered.strings.columns[0], rows.clone())?;
        Ok(Batch(vec![arrow_cast::cast(&strings, id_type)?, strings, ids::narrow(rows, count)]))
    };
    let schema = vec![Column::new("", DataType::Utf8), Column::new("", DataType::Int64)];
    let rows = Rows { like: &numbered.strings, read: &keyed };
    let mut strings = sort_into_table(worker, &worker.scratch, schema, &rows, &Order::by_first(1))?;
    let earlier = Table::new(count, strings.columns.split_off(1));
    let paired =
        |rows: Range<u64>| Ok(read_batch(&earlier, rows.clone())?.with(ids::narrow(rows, count)));
    let rows = Rows { like: &earlier, read: &paired };
    let sorted =
        sort_into_table(worker, &worker.scratch, Column::ids(&[""]), &rows, &Order::by_id())?;
    // A gap keeps its number, which follows the last string's.
    let like = Table::planned_ids(count + 1, &[("", count + 1)]);
    let new = worker.compute_pure(&worker.scratch, &like, like.schema(), |rows| {
        let mut numbers = read_ids(&sorted.columns[0], rows.start.min(count)..rows.end.min(count))?;
        if rows.contains(&count) {
            numbers.push(count);
        }
        Ok(Batch(vec![ids::narrow(numbers, count + 1)]))
    })?;
    let numbers = gather(worker, &worker.scratch, &numbered.numbers.columns[0], &new)?;
    Ok(Numbered { numbers, strings })
}

impl NumberIds {
    fn columns<'a>(&self, inputs: &Inputs<'a>) -> Vec<Mentions<'a>> {
        let tables = inputs.many("tables").iter().zip(&self.columns);
        tables.map(|(table, position)| Mentions { table, position: *position }).collect()
    }

    /// The nodes that the edges' files count. They come first, and some may have no edges.
    fn counted(&self, columns: &[Mentions]) -> u64 {
        let counted = |of: &Mentions| of.table.origin.as_ref()?.counted_nodes[of.position];
        if self.is_listed { 0 } else { columns.iter().filter_map(counted).max().unwrap_or(0) }
    }

    /// Ids are integers again in GraphStorm's map if all columns have one such type.
    fn id_schema(&self, columns: &[Mentions]) -> Vec<Column> {
        let counted = (self.counted(columns) > 0).then_some(&DataType::Int64);
        let mut types = columns.iter().map(|of| &of.column().data_type).chain(counted);
        let common = types.next().filter(|first| types.all(|other| other == *first));
        vec![
            Column::new("orig", common.cloned().unwrap_or(DataType::Utf8)),
            Column::new("new", DataType::Int64),
        ]
    }

    fn number(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let worker = &context.worker;
        let columns = self.columns(inputs);
        let mut all = counted_ids(worker, self.counted(&columns))?;
        let has_gaps = self.allows_gaps && any_gap(worker, &columns)?;
        let mut firsts = Vec::new();
        for of in &columns {
            firsts.push(all.rows);
            all.append(&of.strings(worker, has_gaps)?);
        }
        let mut numbered = if self.is_listed && columns.len() == 1 {
            number_list(worker, &columns[0], all.clone())?
        } else if has_gaps {
            number_around_gaps(worker, &all)?
        } else {
            number_strings(worker, &all)?
        };
        let mut schema = self.id_schema(&columns);
        if let Some(Sorting { text_ids }) = &self.sorting {
            let may_be_whole = columns
                .iter()
                .zip(text_ids)
                .all(|(of, stays_text)| of.column().data_type.is_integer() || !stays_text);
            if may_be_whole
                && !schema[0].data_type.is_integer()
                && are_whole(worker, &numbered.strings)?
            {
                schema[0].data_type = DataType::Int64;
            }
            if !self.is_listed {
                numbered = ascending(worker, &numbered, &schema[0].data_type)?;
            }
        }
        let numbers = &numbered.numbers.columns[0];
        let count = numbered.strings.rows;

        let known = if self.is_listed { columns[0].table.rows() } else { count };
        let listed = 0..if self.is_listed { known } else { 0 };
        if let Some(row) = first_wrong(worker, numbers, listed, |row, number| row != number)? {
            return Err(columns[0].fault(row, STANDS_TWICE));
        }
        context.add("added_nodes", count - known);
        if count > known {
            let added = count - known;
            let name = &self.node_type;
            context
                .warn(format!("added {added} nodes of type `{name}` that its first table lacks"));
        }

        let ids = worker.compute_pure(
            &context.outputs[0],
            &numbered.strings,
            schema.clone(),
            |rows| {
                let new = Int64Array::from_iter_values(rows.clone().map(|id| id as i64));
                let orig = arrow_cast::cast(
                    &read(&numbered.strings.columns[0], rows)?,
                    &schema[0].data_type,
                )?;
                Ok(Batch(vec![orig, Arc::new(new)]))
            },
        )?;
        let mut wanted = Dataset::default();
        for (of, first) in columns.iter().zip(firsts).skip(self.is_listed.into()) {
            let bound = count + u64::from(has_gaps);
            let like = Table::planned_ids(of.table.rows(), &[("", bound)]);
            let table =
                worker.compute_pure(&context.outputs[1], &like, Column::ids(&[""]), |rows| {
                    Ok(Batch(vec![ids::narrow(
                        read_ids(numbers, first + rows.start..first + rows.end)?,
                        bound,
                    )]))
                })?;
            wanted.tables.insert(wanted.tables.len().to_string(), table);
        }
        Ok(vec![Dataset::of([(self.node_type.clone(), ids)]), wanted])
    }
}

impl Operator for NumberIds {
    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        const USUAL_DEGREE: u64 = 16;
        let columns = self.columns(inputs);
        let count = columns[0].table.rows().div_ceil(if self.is_listed { 1 } else { USUAL_DEGREE });
        let planned = |column: Column| {
            Column::planned(&column.name, column.data_type, count, count.saturating_mul(16))
        };
        let ids = Table::new(count, self.id_schema(&columns).into_iter().map(planned).collect());
        let unlisted = columns.iter().skip(self.is_listed.into()).enumerate();
        let numbers = unlisted
            .map(|(at, of)| (at.to_string(), Table::planned_ids(of.table.rows(), &[("", count)])));
        let outputs = [Dataset::of([(self.node_type.clone(), ids)]), Dataset::of(numbers)];
        let spill =
            |of: &Mentions| of.column().bytes().saturating_add(of.table.rows().saturating_mul(24));
        let spill = columns.iter().map(spill).fold(0, u64::saturating_add);
        Ok(Estimate::of(outputs.map(|output| Dataset { estimated: true, ..output }))
            .spilling(spill))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        context.worker.resumable("number", || self.number(context, inputs))
    }
}
