//! A graph's edges under their input ids, and the columns of ids that graph stages exchange.

use std::ops::Range;

use crate::dataflow::Worker;
use crate::dataset::Dataset;
use crate::error::{Result, bail, ensure, error};
use crate::store::read_below;
use crate::table::graph::split_edge_type;
use crate::table::{Column, Graph, Table, starts};

/// The names of the columns that graph stages exchange.
pub const SOURCE: &str = "src";
pub const DESTINATION: &str = "dst";
pub const PART: &str = "part";
pub const WEIGHT: &str = "weight";
pub const NEW_ID: &str = "id";
pub const ORIGINAL_ID: &str = "orig";

/// A graph's edges under their input ids.
#[derive(Clone)]
pub struct Edges<'a> {
    pub graph: &'a Graph,
    pub types: Vec<EdgeType<'a>>,
}

/// The edges of one type.
#[derive(Clone)]
pub struct EdgeType<'a> {
    pub name: &'a str,
    pub rows: u64,
    /// The sources, then the destinations.
    pub ends: [Ends<'a>; 2],
}

/// One end of all edges of a type.
#[derive(Clone)]
pub struct Ends<'a> {
    column: &'a Column,
    /// The position of its node type.
    pub node_type: usize,
    /// Where that type's nodes are when all types stand end to end.
    nodes: Range<u64>,
}

impl<'a> Edges<'a> {
    pub fn of(dataset: &'a Dataset) -> Result<Self> {
        let (Some(graph), None) = (&dataset.graph, &dataset.assignment) else {
            bail!(Plan, "its input is not a graph's edges under their input ids");
        };
        let firsts = starts(graph.nodes.values().copied());
        let edge_type = |(name, table): (&'a String, &'a Table)| {
            let unknown = || error!(Plan, "`{name}` is not an edge type of the graph");
            let [source, _, destination] = split_edge_type(name).ok_or_else(unknown)?;
            let ends = |column: &str, node_type: &str| -> Result<_> {
                let at = graph.nodes.get_index_of(node_type).ok_or_else(unknown)?;
                Ok(Ends {
                    column: id_column(table, column)?,
                    node_type: at,
                    nodes: firsts[at]..firsts[at + 1],
                })
            };
            Ok(EdgeType {
                name,
                rows: table.rows,
                ends: [ends(SOURCE, source)?, ends(DESTINATION, destination)?],
            })
        };
        Ok(Self { graph, types: dataset.tables.iter().map(edge_type).collect::<Result<_>>()? })
    }

    pub fn node_count(&self) -> u64 {
        self.graph.nodes.values().sum()
    }

    pub fn edge_count(&self) -> u64 {
        self.types.iter().map(|edge_type| edge_type.rows).sum()
    }

    /// Each node type, and where its nodes are when all types stand end to end.
    pub fn node_types(&self) -> impl Iterator<Item = (&'a str, Range<u64>)> + use<'a> {
        let firsts = starts(self.graph.nodes.values().copied());
        self.graph
            .nodes
            .iter()
            .zip(firsts)
            .map(|((name, count), first)| (name.as_str(), first..first + count))
    }

    /// The sources (`end` 0) or destinations (1) of some edges, with the types of both the edges and
    /// the nodes end to end.
    pub fn read_ends(&self, end: usize, edges: Range<u64>) -> Result<Vec<u64>> {
        let mut nodes = Vec::new();
        let mut first = 0;
        for edge_type in &self.types {
            let row = |edge: u64| edge.saturating_sub(first).min(edge_type.rows);
            let rows = row(edges.start)..row(edges.end);
            first += edge_type.rows;
            if rows.is_empty() {
                continue;
            }
            let more = edge_type.ends[end].read(rows)?;
            if nodes.is_empty() { nodes = more } else { nodes.extend(more) }
        }
        Ok(nodes)
    }
}

/// One column of a table for each node type, as a column over all nodes.
pub fn over_all_nodes(graph: &Graph, dataset: &Dataset, column: &str) -> Result<Column> {
    let mut all = Column::ids(&[column]).remove(0);
    for (name, count) in &graph.nodes {
        let table = dataset.table(name)?;
        let agree = table.rows == *count || dataset.estimated;
        ensure!(
            agree,
            Input,
            "the graph has {count} nodes of type `{name}`, but `{column}` has {} rows",
            table.rows
        );
        all.append(id_column(table, column)?.shards.iter().cloned());
    }
    Ok(all)
}

impl Ends<'_> {
    /// The nodes of these edges, numbered across all types.
    pub fn read(&self, rows: Range<u64>) -> Result<Vec<u64>> {
        let mut ids = read_below(self.column, rows, self.nodes.end - self.nodes.start)?;
        if self.nodes.start > 0 {
            for id in &mut ids {
                *id += self.nodes.start;
            }
        }
        Ok(ids)
    }
}

/// The column of this name, which must hold integers.
pub fn id_column<'a>(table: &'a Table, name: &str) -> Result<&'a Column> {
    let column = table.column(name)?;
    ensure!(
        column.data_type.is_integer(),
        Plan,
        "column `{name}` is {}, but ids are integers",
        column.data_type
    );
    Ok(column)
}

/// How many of these rows belong to each partition.
pub fn count_parts(
    worker: &Worker,
    assignment: &Column,
    rows: Range<u64>,
    parts: usize,
) -> Result<Vec<u64>> {
    let mut counts = vec![0; parts];
    for rows in worker.id_blocks(rows) {
        worker.comm.check()?;
        for part in read_below(assignment, rows, parts as u64)? {
            counts[part as usize] += 1;
        }
    }
    Ok(counts)
}
