//! The stages that `build_graph` expands to. Each is given just what its result depends on, so that
//! a change runs no other again.

use std::collections::HashMap;

use super::align::{self, AlignNodes};
use super::edge_features::{self, AlignEdges};
use super::find::{self, FindIds};
use super::link::{self, Edges, LinkEdges};
use super::number::{self, NumberIds};
use super::reading::Reading;
use super::spec::Composed;
use super::split::{self, Split};
use super::stage::{BuildGraph, FRONT, Missing};
use super::take_features::{self, TakeFeatures};
use super::take_ids::{self, TakeIds};
use crate::plan::{Feed, Link, Member, Pipeline};
use crate::stages::operator::{Op, built};
use crate::stages::prelude::*;
use crate::table::graph::Kind;

type Feeds = Vec<(&'static str, Feed)>;

struct Layout<'a> {
    graph: &'a BuildGraph,
    members: Vec<Member<Op>>,
    /// By node type.
    ids: Vec<Feed>,
    /// Where the numbers of each column of ids are, by its name.
    numbers: HashMap<String, Feed>,
    labelled: Vec<Feed>,
    front: Feeds,
}

/// The stages that read one table.
struct Taken {
    name: String,
    ids: Feed,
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

fn all(port: &'static str, feeds: impl IntoIterator<Item = Feed>) -> Feeds {
    feeds.into_iter().map(|feed| (port, feed)).collect()
}

pub fn lay_out(graph: &BuildGraph) -> Result<Pipeline<Op>, Fault> {
    let mut layout = Layout {
        graph,
        members: Vec::new(),
        ids: Vec::new(),
        numbers: HashMap::new(),
        labelled: Vec::new(),
        front: Vec::new(),
    };
    let mut nodes = Vec::new();
    for (at, table) in graph.nodes.iter().enumerate() {
        let ids = TakeIds { table: table.reading(), one_type: None };
        nodes.push(layout.take(Kind::Nodes, at, ids, &table.rows, table.features.composed())?);
    }
    let mut edges = Vec::new();
    for (at, table) in graph.edges.iter().enumerate() {
        let [source, destination] = graph.ends(table);
        let ids = TakeIds { table: table.reading(), one_type: Some(source == destination) };
        edges.push(layout.take(Kind::Edges, at, ids, &table.rows, table.features.composed())?);
    }
    for (at, node_type) in graph.node_types().into_iter().enumerate() {
        let own = graph
            .nodes
            .iter()
            .zip(&nodes)
            .filter(|(table, _)| graph.node_type(&table.node_type) == node_type);
        let ends = graph.edges.iter().zip(&edges).flat_map(|(table, taken)| {
            (0..2)
                .filter(|&end| graph.ends(table)[end] == node_type)
                .map(|end| taken.end(end))
                .collect::<Vec<_>>()
        });
        layout.add_nodes(
            at,
            node_type,
            &Vec::from_iter(own.map(|(_, taken)| taken)),
            ends.collect(),
        )?;
    }
    let linked = layout.add_edges(&edges)?;
    if !graph.split.is_empty() {
        layout.add_split(linked)?;
    }
    layout.front.extend(all("ids", layout.ids));
    Ok(Pipeline { members: layout.members, front: &FRONT, inputs: layout.front })
}

impl Layout<'_> {
    /// Returns the stage's first outputs.
    fn add<const N: usize>(
        &mut self,
        name: String,
        interface: &'static Interface,
        op: impl Operator + Serialize + 'static,
        inputs: Feeds,
    ) -> Result<[Feed; N], Fault> {
        let stage = self.members.len();
        self.members.push(Member { name, interface, built: built(op)?, inputs });
        Ok(std::array::from_fn(|output| Feed::Member(Link { stage, output })))
    }

    fn take(
        &mut self,
        kind: Kind,
        at: usize,
        ids: TakeIds,
        rows: &Option<String>,
        features: Composed,
    ) -> Result<Taken, Fault> {
        let list = format!("{}s", kind.singular());
        let name = format!("{list}{at}");
        let keys = vec![list, at.to_string(), "rows".to_owned()];
        let rows = all("rows", rows.clone().map(|reference| Feed::Outside { keys, reference }));
        let is_split = self.graph.split_on == kind && !self.graph.split.is_empty();
        let labels =
            features.keys().filter(|name| is_split && self.graph.is_label(name)).cloned().collect();
        let table: Reading = ids.table.clone();
        let [ids] = self.add(format!("{name}_ids"), &take_ids::INTERFACE, ids, rows.clone())?;
        let mut taken = Taken { name, ids, features: None, labels };
        if !features.is_empty() {
            let name = format!("{}_features", taken.name);
            let [features] =
                self.add(name, &take_features::INTERFACE, TakeFeatures { table, features }, rows)?;
            taken.features = Some(features);
        }
        Ok(taken)
    }

    /// `tables` are the type's own, and `ends` its columns in edge tables.
    fn add_nodes(
        &mut self,
        at: usize,
        node_type: &str,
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
        let op =
            NumberIds { node_type: node_type.to_owned(), is_listed: !tables.is_empty(), mentions };
        let [ids, numbers] =
            self.add(format!("number{at}"), &number::INTERFACE, op, all("tables", feeds))?;
        self.numbers.extend(numbered.iter().map(|of| (of.name.clone(), numbers.clone())));
        for of in looked_up {
            let refuses_unknown = self.graph.missing == Missing::Error;
            let op = FindIds { column: of.column, name: of.name.clone(), refuses_unknown };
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
            let op = AlignNodes {
                numbers,
                fill_nulls: self.graph.fill_nulls,
                labels: table.labels.clone(),
            };
            let [features, labelled] =
                self.add(format!("{}_aligned", table.name), &align::INTERFACE, op, inputs)?;
            self.front.push(("node_features", features));
            self.labelled.extend((!table.labels.is_empty()).then_some(labelled));
        }
        self.ids.push(ids);
        Ok(())
    }

    fn add_edges(&mut self, tables: &[Taken]) -> Result<Feed, Fault> {
        let graph = self.graph;
        let edges = Vec::from_iter(graph.edges.iter().zip(tables).map(|(table, taken)| Edges {
            ends: graph.ends(table).map(str::to_owned),
            numbers: [0, 1].map(|end| taken.end(end).name),
            relation: table.relation_column.is_empty().then(|| table.relation.clone()),
        }));
        let numbers =
            edges.iter().flat_map(|edges| &edges.numbers).map(|name| self.numbers[name].clone());
        let ids = tables.iter().map(|table| table.ids.clone());
        let inputs =
            [all("tables", ids), all("numbers", numbers), all("ids", self.ids.clone())].concat();
        let op = LinkEdges { edges, unnamed_relation: graph.unnamed_relation() };
        let [linked, fates] = self.add("link".to_owned(), &link::INTERFACE, op, inputs)?;
        self.front.push(("edges", linked.clone()));

        let features = all("features", tables.iter().filter_map(|table| table.features.clone()));
        if !features.is_empty() {
            let labels = Vec::from_iter(tables.iter().flat_map(|table| table.labels.clone()));
            let has_labels = !labels.is_empty();
            let has_features = tables.iter().map(|table| table.features.is_some()).collect();
            let op = AlignEdges { has_features, fill_nulls: graph.fill_nulls, labels };
            let inputs = [all("fates", [fates]), features].concat();
            let [features, labelled] =
                self.add("edges_aligned".to_owned(), &edge_features::INTERFACE, op, inputs)?;
            self.front.push(("edge_features", features));
            self.labelled.extend(has_labels.then_some(labelled));
        }
        Ok(linked)
    }

    fn add_split(&mut self, edges: Feed) -> Result<(), Fault> {
        let (port, rows) = match self.graph.split_on {
            Kind::Nodes => ("node_features", self.ids.clone()),
            Kind::Edges => ("edge_features", vec![edges]),
        };
        let op = Split { shares: self.graph.split.clone(), seed: self.graph.seed };
        let inputs = [all("rows", rows), all("labelled", self.labelled.clone())].concat();
        let [masks] = self.add("split".to_owned(), &split::INTERFACE, op, inputs)?;
        self.front.push((port, masks));
        Ok(())
    }
}
