//! The stages that `build_graph` expands to. Each is given just what its result depends on, so that
//! a change runs no other again.

use super::align::{self, AlignNodes};
use super::edge_features::{self, AlignEdges};
use super::find::{self, FindIds};
use super::layout::{Layout, all};
use super::learning::Learning;
use super::link::{self, Edges, LinkEdges};
use super::nulls::is_label;
use super::number::{self, NumberIds, Sorting};
use super::spec::EdgeTable;
use super::split::{self, Split};
use super::stage::{BuildGraph, FRONT, Missing, Numbering};
use super::tables::GraphTable;
use super::take_features::{self, TakeFeatures};
use super::take_ids::{self, TakeIds};
use crate::plan::{Feed, Pipeline};
use crate::stages::operator::Op;
use crate::stages::prelude::*;
use crate::table::graph::Kind;

/// The stages that read one table.
struct Taken {
    name: String,
    kind: Kind,
    ids: Feed,
    text_ids: bool,
    features: Option<Feed>,
    labels: Vec<String>,
}

/// A column of ids in one.
struct Mention<'a> {
    table: &'a Taken,
    column: usize,
    name: String,
}

impl Taken {
    fn mention(&self, column: usize, suffix: &str) -> Mention<'_> {
        Mention { table: self, column, name: format!("{}_{suffix}", self.name) }
    }

    fn end(&self, end: usize) -> Mention<'_> {
        self.mention(end, ["sources", "destinations"][end])
    }
}

pub fn lay_out(graph: &BuildGraph) -> Result<Pipeline<Op>, Fault> {
    let mut layout = Layout::new(graph);
    let tables = graph.tables();
    let (node_tables, edge_tables) = tables.split_at(graph.nodes.len());
    let mut nodes = Vec::new();
    for table in node_tables.iter().filter(|table| !table.by_position) {
        nodes.push((&table.subject, layout.take(table, None, false)?));
    }
    let mut edges = Vec::new();
    for (table, keys) in
        edge_tables.iter().zip(&graph.edges).filter(|(table, _)| !table.by_position)
    {
        let [source, destination] = graph.ends(keys);
        let has_stated_types =
            graph.homogeneous || !keys.source_type.is_empty() && !keys.destination_type.is_empty();
        edges.push((keys, layout.take(table, Some(source == destination), has_stated_types)?));
    }
    for (at, node_type) in graph.node_types().into_iter().enumerate() {
        let own = nodes.iter().filter(|(subject, _)| *subject == node_type).map(|(_, taken)| taken);
        let ends = edges.iter().flat_map(|(table, taken)| {
            (0..2).filter(|&end| graph.ends(table)[end] == node_type).map(|end| taken.end(end))
        });
        layout.add_nodes(at, node_type, &Vec::from_iter(own), ends.collect())?;
    }
    Learning::lay_out(&mut layout, node_tables)?;
    let linked = layout.add_edges(&edges)?;
    Learning::lay_out(&mut layout, edge_tables)?;
    if !graph.split.is_empty() {
        layout.add_split(linked)?;
    }
    layout.front.extend(all("ids", layout.ids.into_values()));
    Ok(Pipeline { members: layout.members, front: &FRONT, inputs: layout.front })
}

impl<'a> Layout<'a> {
    fn take(
        &mut self,
        table: &GraphTable,
        one_type: Option<bool>,
        has_stated_types: bool,
    ) -> Result<Taken, Fault> {
        let name = table.name();
        let rows = Self::rows_of(table);
        let is_split = self.graph.split_on == table.kind && !self.graph.split.is_empty();
        let labels =
            table.features.keys().filter(|name| is_split && is_label(&self.graph.labels, name));
        let allows_gaps = one_type.is_some() && self.graph.missing != Missing::Error;
        let op = TakeIds { table: table.reading.clone(), one_type, has_stated_types, allows_gaps };
        let [ids] = self.add(format!("{name}_ids"), &take_ids::INTERFACE, op, rows.clone())?;
        self.taken_ids.insert(name.clone(), ids.clone());
        let mut features = None;
        if !table.features.is_empty() {
            let op =
                TakeFeatures { table: table.reading.clone(), features: table.features.clone() };
            let [taken] =
                self.add(format!("{name}_features"), &take_features::INTERFACE, op, rows)?;
            features = Some(taken);
        }
        let text_ids = table.reading.text_ids;
        Ok(Taken {
            name,
            kind: table.kind,
            ids,
            text_ids,
            features,
            labels: labels.cloned().collect(),
        })
    }

    /// `tables` are the type's own, and `ends` its columns in edge tables.
    fn add_nodes(
        &mut self,
        at: usize,
        node_type: &'a str,
        tables: &[&Taken],
        ends: Vec<Mention>,
    ) -> Result<(), Fault> {
        let later = tables.iter().skip(1).map(|table| table.mention(0, "numbers"));
        let others = Vec::from_iter(later.chain(ends));
        let makes_nodes = tables.is_empty() || self.graph.missing == Missing::Add;
        let (numbered, looked_up) = others.split_at(if makes_nodes { others.len() } else { 0 });

        let first = tables.first().map(|table| (table.ids.clone(), (0, None)));
        let mentions =
            numbered.iter().map(|of| (of.table.ids.clone(), (of.column, Some(of.name.clone()))));
        let (feeds, mentions): (Vec<_>, _) = first.into_iter().chain(mentions).unzip();
        let sources = tables.first().copied().into_iter().chain(numbered.iter().map(|of| of.table));
        let sorting = (self.graph.numbering == Numbering::Sorted)
            .then(|| Sorting { text_ids: sources.map(|table| table.text_ids).collect() });
        let is_listed = !tables.is_empty();
        let allows_gaps = self.graph.missing != Missing::Error && !numbered.is_empty();
        let op = NumberIds {
            node_type: node_type.to_owned(),
            is_listed,
            mentions,
            sorting,
            allows_gaps,
        };
        let [ids, numbers] =
            self.add(format!("number{at}"), &number::INTERFACE, op, all("tables", feeds))?;
        self.numbers.extend(numbered.iter().map(|of| (of.name.clone(), numbers.clone())));
        for of in looked_up {
            let refuses_unknown = self.graph.missing == Missing::Error;
            let is_an_end = of.table.kind == Kind::Edges;
            let op =
                FindIds { column: of.column, name: of.name.clone(), refuses_unknown, is_an_end };
            let inputs = vec![("table", of.table.ids.clone()), ("ids", ids.clone())];
            let [numbers] = self.add(of.name.clone(), &find::INTERFACE, op, inputs)?;
            self.numbers.insert(of.name.clone(), numbers);
        }

        for (at, table) in
            tables.iter().enumerate().filter(|(at, table)| *at > 0 || table.features.is_some())
        {
            let numbers = (at > 0).then(|| table.mention(0, "numbers").name);
            let mut inputs =
                [all("ids", [ids.clone()]), all("features", table.features.clone())].concat();
            if let Some(name) = &numbers {
                inputs.extend([
                    ("table", table.ids.clone()),
                    ("numbers", self.numbers[name].clone()),
                ]);
            }
            let op =
                AlignNodes { numbers, nulls: self.graph.nulls(), labels: table.labels.clone() };
            let [features, labelled] =
                self.add(format!("{}_aligned", table.name), &align::INTERFACE, op, inputs)?;
            self.front.push(("node_features", features));
            self.labelled.extend((!table.labels.is_empty()).then_some(labelled));
        }
        self.ids.insert(node_type, ids);
        Ok(())
    }

    fn add_edges(&mut self, linked: &[(&EdgeTable, Taken)]) -> Result<Feed, Fault> {
        let graph = self.graph;
        let tables = Vec::from_iter(linked.iter().map(|(_, taken)| taken));
        let edges = Vec::from_iter(linked.iter().map(|(table, taken)| Edges {
            ends: graph.ends(table).map(str::to_owned),
            numbers: [0, 1].map(|end| taken.end(end).name),
            relation: graph.relation(table).map(str::to_owned),
        }));
        let numbers =
            edges.iter().flat_map(|edges| &edges.numbers).map(|name| self.numbers[name].clone());
        let ids = tables.iter().map(|table| table.ids.clone());
        let inputs =
            [all("tables", ids), all("numbers", numbers), all("ids", self.ids.values().cloned())]
                .concat();
        let op = LinkEdges { edges, unnamed_relation: graph.unnamed_relation() };
        let [linked, fates] = self.add("link".to_owned(), &link::INTERFACE, op, inputs)?;
        self.front.push(("edges", linked.clone()));
        self.fates = Some(fates.clone());

        let features = all("features", tables.iter().filter_map(|table| table.features.clone()));
        if !features.is_empty() {
            let labels = Vec::from_iter(tables.iter().flat_map(|table| table.labels.clone()));
            let has_labels = !labels.is_empty();
            let has_features = tables.iter().map(|table| table.features.is_some()).collect();
            let op = AlignEdges { has_features, nulls: graph.nulls(), labels };
            let inputs = [all("fates", [fates]), features].concat();
            let [features, labelled] =
                self.add("edges_aligned".to_owned(), &edge_features::INTERFACE, op, inputs)?;
            self.front.push(("edge_features", features));
            self.labelled.extend(has_labels.then_some(labelled));
        }
        Ok(linked)
    }

    fn add_split(&mut self, edges: Feed) -> Result<(), Fault> {
        let (port, edges) = match self.graph.split_on {
            Kind::Nodes => ("node_features", None),
            Kind::Edges => ("edge_features", Some(edges)),
        };
        let op = Split { shares: self.graph.split.clone(), seed: self.graph.seed };
        let ids = all("ids", self.ids.values().cloned());
        let inputs = [ids, all("edges", edges), all("labelled", self.labelled.clone())].concat();
        let [masks] = self.add("split".to_owned(), &split::INTERFACE, op, inputs)?;
        self.front.push((port, masks));
        Ok(())
    }
}
