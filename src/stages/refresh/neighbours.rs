//! Rows for new nodes: the mean of the carried rows of their neighbours, along edges in either
//! direction.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{ArrayRef, Float64Array};
use arrow_schema::DataType;
use indexmap::IndexMap;

use super::published_graph::PublishedGraph;
use crate::dataflow::{Collector, Order, Rows, Worker, count_below, gather, sort_into_table};
use crate::stages::prelude::*;
use crate::store::{read, read_batch, read_ids};
use crate::table::tensor::elements;
use crate::table::{ids, length, starts, steps};

/// One type's rows in the order of the new output, with zeros for its new nodes.
pub struct Carried {
    /// Each node's earlier position, which for a new one is `none`.
    pub positions: Table,
    pub none: u64,
    pub rows: Table,
}

/// Refuses tables whose rows cannot be averaged with each other's.
pub fn check<'a>(mut tables: impl Iterator<Item = &'a Table>) -> Result<()> {
    let Some(first) = tables.next() else { return Ok(()) };
    for column in &first.columns {
        let has_floats = column.tensor().is_some_and(|tensor| tensor.element.is_float());
        ensure!(has_floats, Input, "column `{}` holds no floats, so it has no mean", column.name);
    }
    let types = |table: &Table| Vec::from_iter(table.columns.iter().map(|of| of.data_type.clone()));
    let are_alike = tables.all(|table| types(table) == types(first));
    ensure!(are_alike, Input, "the node types' rows differ in shape, so `fill` must be \"zeros\"");
    Ok(())
}

/// For each place: twice its row among all carried rows, and 1 more if its node is new. A node without
/// a row has twice their count.
fn labels(
    worker: &Worker,
    graph: &PublishedGraph,
    all: &IndexMap<&str, Carried>,
    firsts: &[u64],
) -> Result<Column> {
    let no_row = 2 * firsts[all.len()];
    let mut labels = Table::new(0, Column::ids(&[""]));
    for (name, nodes) in &graph.outline.nodes {
        labels.append(&worker.compute_ids(&worker.scratch, (nodes.count, no_row + 1), |rows| {
            let Some((at, _, carried)) = all.get_full(name.as_str()) else {
                return Ok(rows.map(|_| no_row).collect());
            };
            let earlier = read_ids(&carried.positions.columns[0], rows.clone())?;
            let label =
                |(row, earlier)| 2 * (firsts[at] + row) + u64::from(earlier == carried.none);
            Ok(rows.zip(earlier).map(label).collect())
        })?);
    }
    Ok(labels.columns.remove(0))
}

/// For each edge between a new node and a carried one: their rows, ascending.
fn pairs(worker: &Worker, graph: &PublishedGraph, labels: &Column, count: u64) -> Result<Table> {
    let edges = graph.outline.edges.as_ref().expect("it was described");
    let mut collector = Collector::new(worker, &worker.scratch);
    edges.scan(worker, &edges.label(worker, labels, 2 * count + 1)?, |sources, destinations| {
        let (mut new, mut old) = (Vec::new(), Vec::new());
        for (&source, &destination) in sources.iter().zip(destinations) {
            for [one, other] in [[source, destination], [destination, source]] {
                if one % 2 == 1 && other % 2 == 0 && other < 2 * count {
                    new.push(one / 2);
                    old.push(other / 2);
                }
            }
        }
        collector.push(
            worker.comm.rank(),
            &Batch(vec![ids::narrow(new, count), ids::narrow(old, count)]),
        )
    })?;
    let found = collector.finish(Column::ids(&["new", "old"]))?;
    let rows = Rows { like: &found, read: &|rows| read_batch(&found, rows) };
    sort_into_table(worker, &worker.scratch, found.schema(), &rows, &Order::by_first(2))
}

fn as_floats(array: &ArrayRef) -> Result<Vec<f64>> {
    let floats = arrow_cast::cast(elements(array), &DataType::Float64)?;
    Ok(floats.as_primitive::<Float64Type>().values().to_vec())
}

/// Some rows of a column, with means in place of zeros. `values` has the row of a neighbour of each of
/// the `new` nodes.
fn with_means(
    worker: &Worker,
    column: &Column,
    rows: Range<u64>,
    new: &Column,
    values: &Column,
) -> Result<ArrayRef> {
    let given = read(column, rows.clone())?;
    let entries = count_below(new, rows.start as i64)?..count_below(new, rows.end as i64)?;
    if entries.is_empty() {
        return Ok(given);
    }
    let tensor = column.tensor().expect("it was checked");
    let width = tensor.width();
    let mut sums = as_floats(&given)?;
    let mut counts = vec![0u64; length(&rows) as usize];
    for entries in steps(entries, worker.batch_rows(8 * width)) {
        let floats = as_floats(&read(values, entries.clone())?)?;
        for (node, row) in read_ids(new, entries)?.into_iter().zip(floats.chunks(width)) {
            let at = (node - rows.start) as usize;
            counts[at] += 1;
            for (sum, value) in sums[at * width..].iter_mut().zip(row) {
                *sum += value;
            }
        }
    }
    for (row, count) in sums.chunks_mut(width).zip(counts) {
        for sum in row {
            *sum /= count.max(1) as f64;
        }
    }
    let means: ArrayRef = Arc::new(Float64Array::from(sums));
    Ok(tensor.nest(given.len(), arrow_cast::cast(&means, &tensor.element.data_type())?))
}

/// The tables of all types with their new nodes filled in. All ranks call it.
pub fn fill(
    context: &Context,
    graph: &PublishedGraph,
    all: &IndexMap<&str, Carried>,
) -> Result<Vec<Table>> {
    let worker = &context.worker;
    let Some((_, first)) = all.first() else { return Ok(Vec::new()) };
    let mut rows = Table::new(0, first.rows.schema());
    for carried in all.values() {
        rows.append(&carried.rows);
    }
    let firsts = starts(all.values().map(|carried| carried.rows.rows));
    let labels = labels(worker, graph, all, &firsts)?;
    // The unsorted pairs depend on the ranks.
    let pairs = worker.step("pairs", || pairs(worker, graph, &labels, rows.rows))?;
    let has_new_nodes =
        context.notes.borrow().facts.get("rows_filled").is_some_and(|count| *count != 0);
    if pairs.rows == 0 && has_new_nodes {
        context.warn("no new node has a neighbour with a row, so all get zeros".to_owned());
    }
    let values = gather(worker, &worker.scratch, &pairs.columns[1], &rows)?;
    let mut tables = Vec::new();
    for (carried, first) in all.values().zip(firsts) {
        let like = &carried.rows;
        tables.push(worker.compute_pure(&context.outputs[0], like, like.schema(), |own| {
            let own = first + own.start..first + own.end;
            let fill = |(column, values)| {
                with_means(worker, column, own.clone(), &pairs.columns[0], values)
            };
            rows.columns.iter().zip(&values.columns).map(fill).collect::<Result<_>>().map(Batch)
        })?);
    }
    Ok(tables)
}
