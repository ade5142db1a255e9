//! Lays out the members that read the tables' ids, number the nodes and link the edges.

use super::find::{self, FindIds};
use super::graph_spec::{Missing, Numbering};
use super::layout::{Layout, Numbers, TableRef, at_port};
use super::link::{self, Edges, LinkEdges};
use super::number::{self, NumberIds, Sorting};
use super::tables::GraphTable;
use super::take_ids::{self, TakeIds};
use crate::stages::prelude::*;
use crate::table::graph::Kind;

/// A table, and one of its columns of ids.
type IdColumn<'t> = (&'t GraphTable<'t>, usize);

/// Reads the ids of all `tables`, and numbers each node type.
pub fn add_nodes(layout: &mut Layout, tables: &[GraphTable]) -> Result<(), Fault> {
    let graph = layout.graph;
    let node_types = graph.node_types();
    let mut columns = vec![Vec::new(); node_types.len()];
    for table in tables.iter().filter(|table| !table.by_position) {
        take_ids(layout, table)?;
        let types = match table.kind {
            Kind::Nodes => vec![table.type_name.as_str()],
            Kind::Edges => graph.ends(&graph.edges[table.position]).into(),
        };
        for (column, node_type) in types.into_iter().enumerate() {
            let at = node_types.get_index_of(node_type).expect("the tables name the types");
            columns[at].push((table, column));
        }
    }
    for (at, (node_type, columns)) in node_types.into_iter().zip(columns).enumerate() {
        number_type(layout, format!("number{at}"), node_type, &columns)?;
    }
    Ok(())
}

fn take_ids(layout: &mut Layout, table: &GraphTable) -> Result<(), Fault> {
    let graph = layout.graph;
    let mut op = TakeIds {
        table: table.reading.clone(),
        one_type: None,
        has_stated_types: false,
        allows_gaps: false,
    };
    if table.kind == Kind::Edges {
        let keys = &graph.edges[table.position];
        let [source, destination] = graph.ends(keys);
        op.one_type = Some(source == destination);
        op.has_stated_types =
            graph.homogeneous || !keys.source_type.is_empty() && !keys.destination_type.is_empty();
        op.allows_gaps = graph.missing != Missing::Error;
    }
    let name = format!("{}_ids", table.name());
    let [ids] = layout.add(name, &take_ids::INTERFACE, op, Layout::rows_of(table))?;
    layout.taken_ids.insert(table.name(), ids);
    Ok(())
}

/// `columns` are all that hold ids of the type, those of node tables first. The ones that may add
/// nodes are numbered together, and the others are looked up.
fn number_type<'a>(
    layout: &mut Layout<'a>,
    name: String,
    node_type: &'a str,
    columns: &[IdColumn],
) -> Result<(), Fault> {
    let graph = layout.graph;
    let is_listed = columns[0].0.kind == Kind::Nodes;
    let lists = usize::from(is_listed);
    let adds_nodes = !is_listed || graph.missing == Missing::Add;
    let (numbered, looked_up) = columns.split_at(if adds_nodes { columns.len() } else { 1 });

    let mut op = NumberIds {
        node_type: node_type.to_owned(),
        is_listed,
        columns: numbered.iter().map(|(_, column)| *column).collect(),
        sorting: None,
        allows_gaps: graph.missing != Missing::Error && numbered.len() > lists,
    };
    if graph.numbering == Numbering::Sorted {
        let text_ids = numbered.iter().map(|(table, _)| table.reading.text_ids);
        op.sorting = Some(Sorting { text_ids: text_ids.collect() });
    }
    let inputs = at_port("tables", numbered.iter().map(|(table, _)| layout.ids_of(table)));
    let [ids, numbers] = layout.add(name, &number::INTERFACE, op, inputs)?;
    for (index, (table, column)) in numbered[lists..].iter().enumerate() {
        let numbers =
            Numbers { table: TableRef { feed: numbers.clone(), index }, ids: ids.clone() };
        layout.numbers.insert((table.name(), *column), numbers);
    }

    for &(table, column) in looked_up {
        let is_an_end = table.kind == Kind::Edges;
        let role = if is_an_end { ["sources", "destinations"][column] } else { "numbers" };
        let op = FindIds { column, refuses_unknown: graph.missing == Missing::Error, is_an_end };
        let inputs = vec![("table", layout.ids_of(table)), ("ids", ids.clone())];
        let [found] =
            layout.add(format!("{}_{role}", table.name()), &find::INTERFACE, op, inputs)?;
        let numbers = Numbers { table: TableRef::first(found), ids: ids.clone() };
        layout.numbers.insert((table.name(), column), numbers);
    }
    layout.ids.insert(node_type, ids);
    Ok(())
}

/// Links the edge `tables`, whose ends have their numbers.
pub fn add_edges(layout: &mut Layout, tables: &[GraphTable]) -> Result<(), Fault> {
    let graph = layout.graph;
    let mut op = LinkEdges { edges: Vec::new(), unnamed_relation: graph.unnamed_relation() };
    let mut inputs = at_port("ids", layout.ids.values().cloned());
    for table in tables.iter().filter(|table| !table.by_position) {
        let keys = &graph.edges[table.position];
        let numbers = layout.numbers_of(table);
        op.edges.push(Edges {
            ends: graph.ends(keys).map(str::to_owned),
            numbers: [0, 1].map(|end| numbers[end].table.index),
            relation: graph.relation(keys).map(str::to_owned),
        });
        inputs.push(("tables", layout.ids_of(table)));
        inputs.extend(at_port("numbers", numbers.into_iter().map(|end| end.table.feed)));
    }
    let [edges, fates] = layout.add("link".to_owned(), &link::INTERFACE, op, inputs)?;
    layout.assembled.push(("edges", edges));
    layout.fates = Some(fates);
    Ok(())
}
