use std::ops::Range;

use super::expected::Placed;
use super::members::Members;
use super::new_ids::NewIds;
use super::structure;
use crate::dataflow::{IdLookup, Order, Rows, Worker, gather, sort_into_table};
use crate::error::Kind as ErrorKind;
use crate::formats::arrays::INDEX;
use crate::graph::{DESTINATION, Edges, Feature, PART, SOURCE, id_column, over_all_nodes};
use crate::plan::Behaviour;
use crate::readback::{Published, Tensors};
use crate::stages::prelude::*;
use crate::store::{read_below, read_ids};
use crate::table::graph::Kind;
use crate::table::ids;

/// Reads published partitions back, and proves that every node, edge and feature row of the input
/// is there once and in its place. It names the first difference, and runs anew every time. To
/// follow a `publish` stage, name that in `after`.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Verify {
    /// The folder of the partitions, or their index. They must have the original ids.
    partitions: UserPath,
}

pub static INTERFACE: Interface = Interface {
    behaviour: Behaviour::Check,
    ..Interface::new(
        "verify",
        &[
            Port::one("edges", "The graph.").of(Holds::Graph),
            Port::one("owners", "The nodes' assignment.").of(Holds::Assignment),
            Port::many("node_features", "By node type, in input order."),
            Port::many("edge_features", "By edge type, in input order."),
        ],
        &[],
    )
};

/// What is wrong with the output is a difference, not a fault of the input.
fn as_mismatch(error: crate::Error) -> crate::Error {
    if error.is_in_input() {
        crate::Error::new(ErrorKind::Mismatch, error.to_string())
    } else {
        error
    }
}

struct Check<'a> {
    worker: &'a Worker<'a>,
    inputs: &'a Inputs<'a>,
    published: Published,
    edges: Edges<'a>,
}

impl Check<'_> {
    /// The original ids, once they are known to be as many as the input's and all different.
    fn listed(&self, kind: Kind, counts: &[(&str, u64)]) -> Result<(Dataset, NewIds)> {
        self.published.require_original_ids(kind)?;
        let listed: Dataset =
            self.worker.comm.on_root(|| self.published.original_ids(kind).map_err(as_mismatch))?;
        let word = kind.singular();
        let index = &self.published.index;
        ensure!(
            listed.tables.keys().eq(counts.iter().map(|(name, _)| name)),
            Mismatch,
            "{INDEX}: the {word} types are not the input's"
        );
        let numbering = NewIds::of(&listed, self.published.parts);
        let [type_ids, ranges] = numbering.in_index(&listed);
        ensure!(
            index[format!("{word}_map")] == ranges
                && index[format!("num_{word}s")] == numbering.total()
                && index[format!("{}types", &word[..1])] == type_ids,
            Mismatch,
            "{INDEX}: the {word}s are not numbered without gaps, by partition and then by type"
        );
        for (name, count) in counts {
            members(kind, name, &listed).check_ascending(self.worker, *count)?;
        }
        Ok((listed, numbering))
    }

    fn features(&self, kind: Kind, listed: &Dataset) -> Result<usize> {
        let as_assignment =
            listed.map(|_, table| Ok(Table::planned_ids(table.rows, &[(PART, 0)])))?;
        let features = Feature::list(
            self.inputs.many(&format!("{}_features", kind.singular())),
            &as_assignment,
            false,
        )?;
        let keys: Vec<_> =
            features.iter().map(|feature| (feature.key(), feature.type_name)).collect();
        let columns: Vec<Column> = self.worker.comm.on_root(|| {
            self.published.columns(Tensors::Features(kind), &keys).map_err(as_mismatch)
        })?;
        for (feature, column) in features.iter().zip(&columns) {
            members(kind, feature.type_name, listed).check_feature(self.worker, feature, column)?;
        }
        Ok(features.len())
    }

    /// Checks the nodes' partitions, and returns the new id of every node in input order.
    fn new_ids(&self, listed: &Dataset, numbering: &NewIds) -> Result<Column> {
        let worker = self.worker;
        let total = numbering.total();
        let mut all = Column::ids(&[""]).remove(0);
        for (type_id, name) in listed.tables.keys().enumerate() {
            let nodes = members(Kind::Nodes, name, listed);
            let assigned = self.inputs.one("owners").table(name)?.select(&[PART])?;
            let expected = gather(worker, &worker.scratch, nodes.ids(), &assigned)?;
            nodes.check_parts(worker, |rows| read_ids(&expected.columns[0], rows))?;
            let new_id = |row: u64| {
                numbering.of_type(nodes.part_of(row), type_id).start + row
                    - nodes.table.part(nodes.part_of(row)).start
            };
            let read = |rows: Range<u64>| {
                Ok(Batch(vec![
                    ids::narrow(read_ids(nodes.ids(), rows.clone())?, total),
                    ids::narrow(rows.map(new_id), total),
                ]))
            };
            let sorted = sort_into_table(
                worker,
                &worker.scratch,
                Column::ids(&[""]),
                &Rows { like: nodes.table, read: &read },
                &Order::by_id(),
            )?;
            all.append(sorted.shards().cloned());
        }
        Ok(all)
    }

    /// The input's edges in the order in which the partitions list them, under new ids.
    fn placed(&self, listed: &Dataset, nodes: &NewIds, new_ids: &Column) -> Result<Dataset> {
        let worker = self.worker;
        let total = nodes.total();
        let input = self.inputs.one("edges");
        let fetched = listed.map(|at, table| {
            gather(
                worker,
                &worker.scratch,
                &table.columns[0],
                &input.tables[at].select(&[SOURCE, DESTINATION])?,
            )
        })?;
        let fetched = Dataset { graph: input.graph.clone(), ..fetched };
        let edges = Edges::of(&fetched)?;
        let lookup = IdLookup::load(worker, "the node table", (total, total), 0, |rows| {
            read_below(new_ids, rows, total)
        })?;
        listed.map(|at, table| {
            let ends = |rows: Range<u64>| {
                edges.types[at]
                    .ends
                    .iter()
                    .map(|end| {
                        Ok(ids::narrow(lookup.get(worker, &end.read(rows.clone())?)?, total))
                    })
                    .collect::<Result<_>>()
            };
            let placed = worker.compute(
                &worker.scratch,
                &fetched.tables[at],
                Column::ids(&[SOURCE, DESTINATION]),
                |rows| ends(rows).map(Batch),
            )?;
            let assigned = |rows| {
                Ok(read_ids(&placed.columns[1], rows)?
                    .into_iter()
                    .map(|id| nodes.part_of(id) as u64)
                    .collect())
            };
            members(Kind::Edges, edges.types[at].name, listed).check_parts(worker, assigned)?;
            worker.discard(&fetched.tables[at])?;
            Ok(Table { cuts: table.cuts.clone(), ..placed })
        })
    }
}

fn members<'a>(kind: Kind, name: &str, listed: &'a Dataset) -> Members<'a> {
    Members { what: format!("{} type `{name}`", kind.singular()), table: &listed.tables[name] }
}

impl Operator for Verify {
    fn list(&self, comm: &Comm) -> Result<Listing> {
        let index = comm.once(|| Ok(Published::open(&self.partitions)?.index_file))?;
        Ok(Listing::of_named(vec![index]))
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let edges = Edges::of(inputs.one("edges"))?;
        inputs.assignment("owners").and(over_all_nodes(edges.graph, inputs.one("owners"), PART))?;
        for table in inputs.one("edges").tables.values() {
            id_column(table, SOURCE)?;
        }
        let nodes = edges.node_count();
        let count = edges.edge_count();
        let memory = IdLookup::least_bytes(nodes, nodes, inputs.ranks);
        let features = ["node_features", "edge_features"]
            .iter()
            .flat_map(|port| inputs.many(port))
            .flat_map(|dataset| dataset.tables.values());
        Ok(Estimate::of([])
            .holding(memory)
            .spilling(2 * features.map(Table::bytes).max().unwrap_or(0).max(32 * count)))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let worker = &context.worker;
        let check = Check {
            worker,
            inputs,
            published: Published::open(&self.partitions)?,
            edges: Edges::of(inputs.one("edges"))?,
        };
        let parts = check.published.parts;
        let wanted = inputs.assignment("owners")?.parts;
        ensure!(
            parts == wanted,
            Mismatch,
            "{INDEX}: there are {parts} partitions, but the assignment has {wanted}"
        );

        let counts: Vec<_> =
            check.edges.graph.nodes.iter().map(|(name, count)| (name.as_str(), *count)).collect();
        let (listed_nodes, nodes) = check.listed(Kind::Nodes, &counts)?;
        let new_ids = check.new_ids(&listed_nodes, &nodes)?;
        let (listed_edges, edges) = check.listed(
            Kind::Edges,
            &Vec::from_iter(check.edges.types.iter().map(|edges| (edges.name, edges.rows))),
        )?;
        let placed = check.placed(&listed_edges, &nodes, &new_ids)?;
        let structure_of = |part| check.published.structure(part).map_err(as_mismatch);
        let structures = worker.comm.in_turn(0..parts, structure_of)?;
        let placed = Placed { nodes: &nodes, edges: &edges, ends: &placed };
        structure::compare(worker, &check.published, &structures, placed)?;
        let features = check.features(Kind::Nodes, &listed_nodes)?
            + check.features(Kind::Edges, &listed_edges)?;

        let nodes = nodes.total();
        let edges = edges.total();
        if worker.comm.is_root() {
            tracing::info!(
                "{}: all {nodes} nodes, {edges} edges and {features} features are in their places",
                worker.stage
            );
        }
        context.record("nodes", nodes);
        context.record("edges", edges);
        context.record("features", features as u64);
        Ok(Vec::new())
    }
}
