//! The edges of all tables under dense ids, by edge type.

use std::ops::Range;

use arrow_array::cast::AsArray;
use indexmap::{IndexMap, IndexSet};

use super::mentions::Mentions;
use super::relations::servable;
use crate::dataflow::{Keyed, Worker, number_strings, route_to_table};
use crate::graph::{DESTINATION, SOURCE};
use crate::stages::prelude::*;
use crate::store::{Folder, read, read_ids};
use crate::table::graph::MOST_TYPES;
use crate::table::{Graph, ids};

/// Makes the graph's edges from the numbers of all edge tables' ends.
#[derive(Serialize)]
pub struct LinkEdges {
    /// One for each of the `tables`.
    pub edges: Vec<Edges>,
    pub unnamed_relation: &'static str,
}

/// How one edge table is linked.
#[derive(Serialize)]
pub struct Edges {
    /// The node types.
    pub ends: [String; 2],
    /// For each end, the table that has its numbers within its input among the `numbers`.
    pub numbers: [usize; 2],
    /// The relation's name; `None` if a column has the names.
    pub relation: Option<String>,
}

pub static INTERFACE: Interface = Interface::new(
    "link_edges",
    &[
        Port::many("tables", "From `take_ids`."),
        Port::many("numbers", "Two for each table, of its ends."),
        Port::many("ids", "From `number_ids`, for each node type."),
    ],
    &[Port::one("edges", ""), Port::one("fates", "See `Fates`.")],
);

/// What became of one table's rows.
pub struct Fates<'a> {
    /// The edge type of each of its relations, with its count of edges.
    pub types: Vec<(&'a str, u64)>,
    /// Each row's relation, or their count if it was dropped. None if all are of the first.
    pub relations: Option<&'a Column>,
}

/// They are stored as a table under the number of the edge table, and one without columns for each
/// relation, under that number and its type.
impl<'a> Fates<'a> {
    pub fn of(all: &'a Dataset, table: usize) -> Self {
        let prefix = format!("{table} ");
        let types = all
            .tables
            .iter()
            .filter_map(|(name, edges)| Some((name.strip_prefix(&prefix)?, edges.rows)));
        Self {
            types: types.collect(),
            relations: all.tables.get(&table.to_string()).map(|fates| &fates.columns[0]),
        }
    }

    fn add_type(all: &mut Dataset, table: usize, edge_type: &str, rows: u64) {
        all.tables.insert(format!("{table} {edge_type}"), Table::new(rows, Vec::new()));
    }
}

/// The rows that `read` gives, less the dropped ones, cut into one partition a relation.
pub fn by_relation(
    worker: &Worker,
    folder: &Folder,
    like: &Table,
    relations: &Column,
    count: usize,
    read: impl Fn(Range<u64>) -> Result<Batch>,
) -> Result<Table> {
    let keyed = |rows: Range<u64>| {
        let mut parts = read_ids(relations, rows.clone())?;
        let kept = Vec::from_iter((0..parts.len()).filter(|&row| parts[row] < count as u64));
        parts.retain(|part| *part < count as u64);
        Ok(Keyed { batch: read(rows)?.take(&kept)?, parts })
    };
    route_to_table(worker, folder, "sorting edges by relation", like, count.max(1), keyed)
}

/// Appends rows to the table of one edge type.
pub fn extend(dataset: &mut Dataset, name: &str, more: &Table) -> Result<()> {
    let table =
        dataset.tables.entry(name.to_owned()).or_insert_with(|| Table::new(0, more.schema()));
    let heading = |column: &Column| (column.name.clone(), column.data_type.clone());
    ensure!(
        table.columns.iter().map(heading).eq(more.columns.iter().map(heading)),
        Input,
        "the tables of edge type `{name}` differ in their features, or in their types"
    );
    table.append(more);
    Ok(())
}

/// One table's relations in the order of their first edges, and each row's if they differ.
struct Relations {
    names: Vec<String>,
    numbers: Option<Table>,
}

impl Edges {
    fn relations(&self, worker: &Worker, table: &Dataset) -> Result<Relations> {
        if let Some(name) = &self.relation {
            return Ok(Relations { names: vec![name.clone()], numbers: None });
        }
        let mentions = Mentions { table, position: 2 };
        let numbered = number_strings(worker, &mentions.strings(worker, false)?)?;
        let count = numbered.strings.rows;
        let name = &mentions.column().name;
        ensure!(
            count <= MOST_TYPES as u64,
            Input,
            "column `{name}` names {count} relations, above the limit of {MOST_TYPES}"
        );
        let names = read(&numbered.strings.columns[0], 0..count)?;
        let names = names.as_string::<i32>().iter().flatten().map(str::to_owned).collect();
        Ok(Relations { names, numbers: Some(numbered.numbers) })
    }

    /// The edges, cut into one partition a relation; and the rows' fates, unless they are all alike.
    fn link(
        &self,
        context: &Context,
        numbers: &[&Dataset],
        counts: &IndexMap<String, u64>,
        relations: &Relations,
    ) -> Result<(Table, Option<Table>)> {
        let worker = &context.worker;
        let ends = [0, 1].map(|end| &numbers[end].tables[self.numbers[end]]);
        let bounds = self.ends.each_ref().map(|name| counts[name]);
        let like =
            Table::planned_ids(ends[0].rows, &[(SOURCE, bounds[0]), (DESTINATION, bounds[1])]);
        let read_end =
            |end: usize, rows: &Range<u64>| read_ids(&ends[end].columns[0], rows.clone());
        let read = |rows: Range<u64>| {
            let narrow = |end: usize| Ok(ids::narrow(read_end(end, &rows)?, bounds[end]));
            [0, 1].into_iter().map(narrow).collect::<Result<_>>().map(Batch)
        };
        let mut drops = false;
        for rows in worker.id_blocks(worker.share(like.rows)) {
            for end in [0, 1] {
                drops |= ids::first_outside(&read_end(end, &rows)?, bounds[end]).is_some();
            }
        }
        if !worker.comm.any(drops)? && relations.numbers.is_none() {
            return Ok((
                worker.compute_pure(&context.outputs[0], &like, like.schema(), read)?,
                None,
            ));
        }
        let count = relations.names.len();
        let fates =
            worker.compute_pure(&context.outputs[1], &like, Column::ids(&[""]), |rows| {
                let mut fates = match &relations.numbers {
                    Some(numbers) => read_ids(&numbers.columns[0], rows.clone())?,
                    None => rows.clone().map(|_| 0).collect(),
                };
                for end in [0, 1] {
                    for (fate, node) in fates.iter_mut().zip(read_end(end, &rows)?) {
                        if node >= bounds[end] {
                            *fate = count as u64;
                        }
                    }
                }
                Ok(Batch(vec![ids::narrow(fates, count as u64 + 1)]))
            })?;
        Ok((
            by_relation(worker, &context.outputs[0], &like, &fates.columns[0], count, read)?,
            Some(fates),
        ))
    }
}

impl LinkEdges {
    fn link_all(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let nodes = node_counts(inputs);
        let tables = self.edges.iter().zip(inputs.many("tables"));
        let relations = tables.map(|(edges, table)| edges.relations(&context.worker, table));
        let relations = relations.collect::<Result<Vec<_>>>()?;
        let served = served_names(context, &relations);

        let mut all = Dataset::default();
        let mut fates = Dataset::default();
        for (at, (edges, relations)) in self.edges.iter().zip(&relations).enumerate() {
            let numbers = &inputs.many("numbers")[2 * at..][..2];
            let (linked, rows) = edges.link(context, numbers, &nodes, relations)?;
            fates.tables.extend(rows.map(|rows| (at.to_string(), rows)));
            for (part, relation) in relations.names.iter().enumerate() {
                let name = self.edge_type(edges, &served[relation]);
                extend(&mut all, &name, &linked.only_part(part))?;
                Fates::add_type(&mut fates, at, &name, linked.part_rows(part));
            }
        }
        let dropped =
            inputs.many("tables").iter().map(|table| table.rows()).sum::<u64>() - all.rows();
        context.add("dropped_edges", dropped);
        if dropped > 0 {
            context.warn(format!(
                "dropped {dropped} edges whose ends are null, or not in the node tables"
            ));
        }
        let renamed = served.into_iter().filter(|(name, served)| name != served);
        let renamed = renamed.map(|(name, served)| (served, name)).collect();
        all.graph = Some(Graph { name: String::new(), nodes, renamed });
        Ok(vec![all, fates])
    }

    fn edge_type(&self, edges: &Edges, relation: &str) -> String {
        let [source, destination] = &edges.ends;
        let relation = if relation.is_empty() { self.unnamed_relation } else { relation };
        format!("{source}:{relation}:{destination}")
    }
}

fn node_counts(inputs: &Inputs) -> IndexMap<String, u64> {
    let types = inputs.many("ids").iter().flat_map(|ids| &ids.tables);
    types.map(|(name, ids)| (name.clone(), ids.rows)).collect()
}

/// The name under which DGL can serve each relation.
fn served_names(context: &Context, all: &[Relations]) -> IndexMap<String, String> {
    let names =
        Vec::from_iter(IndexSet::<String>::from_iter(all.iter().flat_map(|of| of.names.clone())));
    let served = IndexMap::from_iter(names.iter().cloned().zip(servable(&names)));
    let renamed = Vec::from_iter(served.iter().filter(|(name, served)| name != served));
    if let Some((name, served)) = renamed.first() {
        context.warn(format!(
            "renamed {} relations for DGL, such as `{name}` to `{served}`; metadata.json lists them",
            renamed.len()
        ));
    }
    served
}

impl Operator for LinkEdges {
    /// It reads no column of the `tables` but that of relations.
    fn access(&self) -> Access {
        if self.edges.iter().all(|edges| edges.relation.is_some()) {
            Access::Scan
        } else {
            Access::Random
        }
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let nodes = node_counts(inputs);
        let mut all = Dataset { estimated: true, ..Dataset::default() };
        let mut fates = all.clone();
        for (at, (edges, table)) in self.edges.iter().zip(inputs.many("tables")).enumerate() {
            let relation = servable(&[edges.relation.clone().unwrap_or_default()]).remove(0);
            let name = self.edge_type(edges, &relation);
            let ends = [(SOURCE, nodes[&edges.ends[0]]), (DESTINATION, nodes[&edges.ends[1]])];
            extend(&mut all, &name, &Table::planned_ids(table.rows(), &ends))?;
            Fates::add_type(&mut fates, at, &name, table.rows());
        }
        all.graph = Some(Graph { name: String::new(), nodes, renamed: IndexMap::new() });
        let is_open_ended = self.edges.iter().any(|edges| edges.relation.is_none());
        Ok(Estimate { is_open_ended, ..Estimate::of([all, fates]) })
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        context.worker.resumable("link", || self.link_all(context, inputs))
    }
}
