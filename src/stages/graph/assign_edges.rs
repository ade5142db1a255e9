use crate::dataflow::IdLookup;
use crate::formats::partition::Container;
use crate::graph::{EdgeType, Edges, PART, count_parts, over_all_nodes, served};
use crate::stages::prelude::*;
use crate::store::read_below;
use crate::table::graph::Kind;

/// Assigns every edge to the partition of its destination, so that its features can follow it.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct AssignEdges {
    /// The output's format, to refuse here what `write_features` would refuse later.
    // It changes no result, so it is no part of the key.
    #[serde(default, skip_serializing)]
    #[schemars(with = "Option<String>")]
    format: Option<Container>,
}

pub static INTERFACE: Interface = Interface::new(
    "assign_edges",
    &[
        Port::one("edges", "The graph.").of(Holds::Graph),
        Port::one("owners", "The nodes' assignment.").of(Holds::Assignment),
        Port::many("features", "If given, edge types that have no table here are left out.")
            .if_absent(IfAbsent::HandOn("owners")),
    ],
    &[Port::one("owners", "By edge type: `part`.").of(Holds::Assignment)],
);

fn wanted<'e>(edges: &'e Edges, inputs: &Inputs) -> Vec<&'e EdgeType<'e>> {
    let is_given = |name| {
        let all = inputs.many("features");
        all.is_empty() || all.iter().any(|features| features.tables.contains_key(name))
    };
    edges.types.iter().filter(|edge_type| is_given(edge_type.name)).collect()
}

fn has_features(edge_type: &str, inputs: &Inputs) -> bool {
    let mut tables = inputs.many("features").iter().filter_map(|all| all.tables.get(edge_type));
    tables.any(|table| !table.columns.is_empty())
}

impl Operator for AssignEdges {
    fn access(&self) -> Access {
        Access::Features
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let edges = Edges::of(inputs.one("edges"))?;
        let assignment = inputs.assignment("owners")?;
        over_all_nodes(edges.graph, inputs.one("owners"), PART)?;
        let parts = assignment.parts as u64;
        let wanted = wanted(&edges, inputs);
        let tables = wanted
            .iter()
            .map(|edges| (edges.name.to_owned(), Table::planned_ids(edges.rows, &[(PART, parts)])));
        let nodes = if wanted.is_empty() { 0 } else { edges.node_count() };
        let of_edges = Dataset { assignment: Some(assignment.clone()), ..Dataset::of(tables) };
        Ok(Estimate::of([of_edges]).holding(IdLookup::least_bytes(nodes, parts, inputs.ranks)))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let worker = &context.worker;
        let edges = Edges::of(inputs.one("edges"))?;
        let mut output = self.describe(inputs)?.outputs.remove(0);
        let wanted = wanted(&edges, inputs);
        if wanted.is_empty() {
            return Ok(vec![output]);
        }
        let column = over_all_nodes(edges.graph, inputs.one("owners"), PART)?;
        let parts = inputs.assignment("owners")?.parts as u64;
        let of_nodes =
            IdLookup::load(worker, "the node table", (edges.node_count(), parts), 0, |rows| {
                read_below(&column, rows, parts)
            })?;
        for (edge_type, table) in wanted.into_iter().zip(output.tables.values_mut()) {
            let destinations = |rows| edge_type.ends[1].read(rows);
            *table = worker.resumable("edges", || {
                of_nodes.translate(worker, &context.outputs[0], table, destinations)
            })?;
            if self.format == Some(Container::Dgl) && has_features(edge_type.name, inputs) {
                let own = worker.share(table.rows);
                let members = count_parts(worker, table.column(PART)?, own, parts as usize)?;
                served::check_members(
                    Kind::Edges,
                    edge_type.name,
                    &worker.comm.sum_each(members)?,
                )?;
            }
        }
        Ok(vec![output])
    }
}
