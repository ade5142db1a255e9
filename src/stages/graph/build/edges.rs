//! The rows of one edge table under dense ids, split by relation.

use arrow_array::cast::AsArray;

use super::nodes::{Dictionary, Mentions};
use crate::dataflow::{Keyed, route_to_table};
use crate::graph::{DESTINATION, SOURCE};
use crate::stages::prelude::*;
use crate::stages::source::Ingested;
use crate::store::{read, read_batch};
use crate::table::graph::MOST_TYPES;
use crate::table::ids;

/// The node type at one end of the edges.
pub struct End<'a> {
    pub dictionary: &'a Dictionary<'a>,
    /// Edges to nodes from this number on are dropped.
    pub count: u64,
}

/// The relations that the third column names, in the order of their first edges.
pub fn relations<'a>(
    context: &Context,
    input: &'a Ingested<'a>,
) -> Result<(Dictionary<'a>, Vec<String>)> {
    let dictionary = Dictionary::build(context, vec![Mentions { input, column: 2 }])?;
    let (strings, name) = (dictionary.strings(), &input.table.columns[2].name);
    ensure!(
        strings.rows <= MOST_TYPES as u64,
        Input,
        "column `{name}` names {} relations, above the limit of {MOST_TYPES}",
        strings.rows
    );
    let names = read(&strings.columns[0], 0..strings.rows)?
        .as_string::<i32>()
        .iter()
        .flatten()
        .map(str::to_owned)
        .collect();
    Ok((dictionary, names))
}

/// A scratch table of the ends and then the features, cut into one partition a relation.
pub fn split(
    context: &Context,
    input: &Ingested,
    ends: [End; 2],
    relations: Option<&Dictionary>,
    features: &Table,
) -> Result<Table> {
    let (worker, numbers) = (&context.worker, |of: &Dictionary, column, rows| {
        of.numbers(Mentions { input, column }, rows)
    });
    worker.begin("numbering edges", input.table.rows, "edges");
    let share = worker.own_blocks(features).map(|rows| {
        let (sources, destinations) = (
            numbers(ends[0].dictionary, 0, rows.clone())?,
            numbers(ends[1].dictionary, 1, rows.clone())?,
        );
        let kept: Vec<usize> = (0..sources.len())
            .filter(|&row| sources[row] < ends[0].count && destinations[row] < ends[1].count)
            .collect();
        let parts = relations
            .map_or(Ok(vec![0; sources.len()]), |relations| numbers(relations, 2, rows.clone()))?;
        let mut batch = Batch(vec![
            ids::narrow(sources, ends[0].count),
            ids::narrow(destinations, ends[1].count),
        ]);
        batch.0.extend(read_batch(features, rows)?.0);
        Ok(Keyed { batch: batch.take(&kept)?, parts: kept.iter().map(|&row| parts[row]).collect() })
    });
    let schema = [Column::ids(&[SOURCE, DESTINATION]), features.schema()].concat();
    let parts = relations.map_or(1, |relations| relations.strings().rows.max(1)) as usize;
    route_to_table(worker, &worker.scratch, &Table::new(features.rows, schema), parts, share)
}
