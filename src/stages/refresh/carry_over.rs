use arrow_array::new_null_array;
use arrow_buffer::Buffer;
use indexmap::IndexMap;

use super::matching::{Matches, match_ids};
use super::neighbours::{self, Carried};
use super::published_graph::PublishedGraph;
use crate::dataflow::{IdLookup, Worker, gather};
use crate::error::suggest;
use crate::source::fault_in_table;
use crate::stages::prelude::*;
use crate::table::ids;

/// Puts rows that were learned on the last output, such as embeddings, into the [order of the new
/// one](nightly.md#learned-rows), by raw id.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct CarryOver {
    /// The output that the rows were learned on: partitions, or a whole graph.
    previous: UserPath,
    /// The new output.
    partitions: UserPath,
    /// The node type of a lone table. It may be left out where there is only one.
    #[serde(default, rename = "type")]
    of_type: String,
    /// What a new node gets: `zeros`, or the mean of those of its `neighbours` that have a row.
    #[serde(default)]
    fill: Fill,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Fill {
    #[default]
    Zeros,
    Neighbours,
}

pub static INTERFACE: Interface = Interface::new(
    "carry_over",
    &[Port::one(
        "rows",
        "One table, or one for each of some node types, with a row for each node.",
    )],
    &[Port::one("rows", "The same tables, with a row for each node of the new output.")],
);

/// The last output, and the new one.
type Opened = [PublishedGraph; 2];

impl CarryOver {
    /// The tables by their node types.
    fn by_type<'a>(&'a self, inputs: &Inputs<'a>) -> Result<IndexMap<&'a str, &'a Table>> {
        let [previous, today] = inputs.headers::<Opened>();
        let input = inputs.one("rows");
        let mut tables = IndexMap::new();
        for (name, table) in &input.tables {
            let name = match previous.outline.nodes.first() {
                _ if !name.is_empty() => name,
                Some((only, _)) if self.of_type.is_empty() && previous.outline.nodes.len() == 1 => {
                    only
                }
                _ => &self.of_type,
            };
            for graph in [previous, today] {
                let advice = suggest(name, graph.outline.nodes.keys());
                let Some(nodes) = graph.nodes(name) else {
                    bail!(Plan, "`type`: {} has no nodes `{name}`; {advice}", graph.name());
                };
                let has_no_key = nodes.id_files.is_empty()
                    && [previous, today].iter().any(|of| of.outline.has_raw_ids());
                ensure!(
                    !has_no_key,
                    Input,
                    "{}: the nodes of `{name}` have no raw ids to be known by",
                    graph.name()
                );
            }
            let (rows, count) = (table.rows, previous.count(name));
            if rows != count && !input.estimated {
                let cause = format!(
                    "there are {rows} rows, but {} has {count} nodes of type `{name}`",
                    previous.name()
                );
                return Err(fault_in_table(input, &cause));
            }
            if table.columns.iter().any(|column| column.name == "global_id") {
                let cause =
                    "the rows must be in the order of their nodes, without a column `global_id`";
                return Err(fault_in_table(input, cause));
            }
            tables.insert(name.as_str(), table);
        }
        Ok(tables)
    }
}

/// For each position in the new output, that in the last, or the last one's count of nodes.
fn earlier_positions(context: &Context, [previous, today]: &Opened, name: &str) -> Result<Table> {
    let worker = &context.worker;
    let earlier = worker.within("previous", || previous.raw_ids(context, name))?;
    let matches = match worker.within("today", || today.raw_ids(context, name))?.zip(earlier) {
        Some((own, earlier)) => match_ids(worker, &own, &earlier)?,
        None => Matches::in_place(today.count(name), previous.count(name)),
    };
    let positions =
        matches.pick(worker, &previous.positions(worker, name)?, previous.count(name))?;
    today.by_position(worker, name, positions)
}

/// The table with one more row, of zeros where it has numbers and else of nulls.
fn ending_with_zeros(worker: &Worker, table: &Table) -> Result<Table> {
    let mut all = Table::new(table.rows, table.columns.clone());
    let one_row = Table::planned_ids(1, &[("", 1)]);
    all.append(&worker.compute_pure(&worker.scratch, &one_row, table.schema(), |rows| {
        let rows = rows.count();
        let blank = |column: &Column| match column.tensor() {
            Some(tensor) => {
                tensor.array(rows, Buffer::from_vec(vec![0u8; rows * tensor.row_bytes()]))
            }
            None => new_null_array(&column.data_type, rows),
        };
        Ok(Batch(table.columns.iter().map(blank).collect()))
    })?);
    Ok(all)
}

impl CarryOver {
    fn carry(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Table>> {
        let worker = &context.worker;
        let graphs = inputs.headers::<Opened>();
        let folder = if self.fill == Fill::Zeros { &context.outputs[0] } else { &worker.scratch };
        let mut all = IndexMap::new();
        for (name, table) in self.by_type(inputs)? {
            let positions = worker.resumable(name, || earlier_positions(context, graphs, name))?;
            let new = worker.tally("counting", &positions, |new: &mut u64, _, batch| {
                *new +=
                    ids::widen(&batch.0[0]).iter().filter(|at| **at == table.rows).count() as u64;
                Ok(())
            })?;
            let kept = positions.rows - new;
            ensure!(kept > 0 || new == 0, Input, "no node of `{name}` is in {}", graphs[0].name());
            context.add("rows_carried", kept);
            context.add("rows_filled", new);
            let rows =
                gather(worker, folder, &positions.columns[0], &ending_with_zeros(worker, table)?)?;
            all.insert(name, Carried { positions, none: table.rows, rows });
        }
        match self.fill {
            Fill::Zeros => Ok(all.into_values().map(|carried| carried.rows).collect()),
            Fill::Neighbours => neighbours::fill(context, &graphs[1], &all),
        }
    }
}

impl Operator for CarryOver {
    fn list(&self, comm: &Comm) -> Result<Listing> {
        let mut listing = PublishedGraph::list(comm, &self.previous, false)?;
        let more = PublishedGraph::list(comm, &self.partitions, self.fill == Fill::Neighbours)?;
        listing.named.extend(more.named);
        listing.tables.extend(more.tables);
        Ok(listing)
    }

    fn open(&self, comm: &Comm, _: &Listing) -> Result<Headers> {
        let previous = PublishedGraph::open(comm, &self.previous, false)?;
        let today = PublishedGraph::open(comm, &self.partitions, self.fill == Fill::Neighbours)?;
        Ok(Box::new([previous, today]))
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let [previous, today] = inputs.headers::<Opened>();
        let tables = self.by_type(inputs)?;
        let mut memory = previous.memory().max(today.memory());
        if self.fill == Fill::Neighbours {
            let Some(edges) = &today.outline.edges else {
                bail!(
                    Input,
                    "{}: its edges cannot be read, so `fill` must be \"zeros\"",
                    today.name()
                );
            };
            neighbours::check(tables.values().copied())?;
            let nodes: u64 = today.outline.nodes.values().map(|nodes| nodes.count).sum();
            memory +=
                IdLookup::least_bytes(nodes.max(edges.local_nodes()), 2 * nodes + 1, inputs.ranks);
        }
        let planned =
            |at: usize, table: &Table| Ok(table.planned_with_rows(today.count(tables.keys()[at])));
        let output = inputs.one("rows").map(planned)?;
        let spill = 2 * output.checkpoint_bytes();
        Ok(Estimate::of([output]).holding_beside_work(memory).spilling(spill))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let tables = context.worker.resumable("carrying", || self.carry(context, inputs))?;
        Ok(vec![inputs.one("rows").map(|at, _| Ok(tables[at].clone()))?])
    }
}
