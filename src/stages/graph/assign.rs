use std::ops::Range;

use crate::error::suggest;
use crate::graph::mincut::{self, Constraint, MOST_CONSTRAINTS, Partitioned, Settings};
use crate::graph::{Edges, Mask, PART, Spread};
use crate::stages::params::is_default;
use crate::stages::prelude::*;
use crate::table::graph::{Kind, MOST_PARTS};
use crate::table::{Assignment, ids};

/// Assigns every node to a partition. The result depends on the graph and the parameters alone.
/// Every partition gets a node of each type that has enough.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Assign {
    /// How many partitions.
    parts: usize,
    /// `mincut` cuts few edges. `random` and `range` ignore them.
    #[serde(default)]
    method: Method,
    /// Another seed gives another assignment.
    #[serde(default)]
    seed: u64,
    /// How far above the mean a partition may be.
    #[serde(default = "three_percent")]
    tolerance: f64,
    /// What to balance beside the nodes: `types` (each node type) and `edges` (the owned edges).
    #[serde(default)]
    balance: Names,
    /// Which columns of `masks` and `edge_masks` are masks. All, if left out.
    #[serde(default, skip_serializing_if = "is_default")]
    mask_names: Names,
    /// `mincut` coarsens the graph for METIS to 200 nodes a partition, but to at most this many, or
    /// twice `parts`.
    #[serde(default = "coarsest_nodes")]
    coarsest_nodes: u64,
    /// And to at most this many edges. One rank needs 160 bytes for each.
    #[serde(default = "coarsest_edges")]
    coarsest_edges: u64,
}

/// Every rank counts the members of each pair of a partition and a node type.
const MOST_PAIRS: usize = 1 << 22;
const BYTES_A_PAIR: u64 = 24;

fn three_percent() -> f64 {
    0.03
}

fn coarsest_nodes() -> u64 {
    100_000
}

fn coarsest_edges() -> u64 {
    500_000
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Method {
    #[default]
    Mincut,
    Random,
    Range,
}

pub static INTERFACE: Interface = Interface::new(
    "assign",
    &[
        Port::one("edges", "The graph."),
        Port::optional(
            "masks",
            "Node features, such as `train_mask`, whose marked nodes are balanced too.",
        ),
        Port::optional("edge_masks", "Likewise for edges."),
    ],
    &[Port::one("owners", "By node type: `part`.")],
);

impl Assign {
    fn settings<'a>(&self, edges: &Edges<'a>, inputs: &Inputs<'a>) -> Result<Settings<'a>> {
        let wanted = |word: &str| self.balance.0.iter().any(|name| name == word);
        let mut constraints = vec![Constraint::Nodes];
        if wanted("types") && edges.graph.nodes.len() > 1 {
            constraints
                .extend(edges.node_types().map(|(name, nodes)| Constraint::Type(name, nodes)));
        }
        constraints.extend(wanted("edges").then_some(Constraint::Edges));
        let names = &self.mask_names.0;
        let edge_counts = edges.types.iter().map(|of| (of.name.to_owned(), of.rows)).collect();
        let of_nodes =
            Mask::list(Kind::Nodes, &edges.graph.nodes, inputs.optional("masks"), names)?;
        let of_edges = Mask::list(Kind::Edges, &edge_counts, inputs.optional("edge_masks"), names)?;
        let found = Vec::from_iter(of_nodes.iter().chain(&of_edges).map(Mask::name));
        if let Some(name) = names.iter().find(|name| !found.contains(&name.as_str())) {
            bail!(Plan, "there is no `{name}` among its inputs `masks` and `edge_masks`");
        }
        constraints.extend(of_nodes.into_iter().map(Constraint::Mask));
        constraints.extend(of_edges.into_iter().map(Constraint::EdgeMask));
        let count = constraints.len();
        ensure!(
            count <= MOST_CONSTRAINTS,
            Plan,
            "{count} things to balance are above the limit of {MOST_CONSTRAINTS}"
        );
        let Self { parts, tolerance, coarsest_nodes, coarsest_edges, seed, .. } = *self;
        Ok(Settings { parts, tolerance, constraints, coarsest_nodes, coarsest_edges, seed })
    }

    /// Whether the edges can make no difference, or are not asked to.
    fn only_spreads(&self, edges: &Edges, settings: &Settings) -> bool {
        let needs_edges = settings
            .constraints
            .iter()
            .any(|constraint| !matches!(constraint, Constraint::Nodes | Constraint::Type(..)));
        self.parts == 1
            || edges.node_count() <= self.parts as u64
            || self.method != Method::Mincut && !needs_edges
    }

    /// The partitions of some nodes, numbered across all types, with no regard to edges.
    fn spread(&self, edges: &Edges, rows: Range<u64>) -> Vec<u64> {
        let of_type = |(_, nodes): (&str, Range<u64>)| {
            let within = rows.start.clamp(nodes.start, nodes.end) - nodes.start
                ..rows.end.clamp(nodes.start, nodes.end) - nodes.start;
            let spread = Spread { nodes, parts: self.parts as u64 };
            match self.method {
                _ if within.is_empty() => Vec::new(),
                Method::Random => spread.random(within, self.seed),
                _ => spread.ranges(within),
            }
        };
        edges.node_types().flat_map(of_type).collect()
    }

    fn dataset(
        &self,
        edges: &Edges,
        table: impl Fn(Table, u64) -> Result<Table>,
    ) -> Result<Dataset> {
        // DGL's tools know only these two names.
        let method = if self.method == Method::Mincut { "metis" } else { "random" }.to_owned();
        let tables = edges.node_types().map(|(name, nodes)| {
            Ok((
                name.to_owned(),
                table(
                    Table::planned_ids(nodes.end - nodes.start, &[(PART, self.parts as u64)]),
                    nodes.start,
                )?,
            ))
        });
        Ok(Dataset {
            assignment: Some(Assignment { parts: self.parts, method }),
            ..Dataset::of(tables.collect::<Result<Vec<_>>>()?)
        })
    }
}

impl Operator for Assign {
    fn check(&self) -> Result<(), Fault> {
        const BALANCES: [&str; 3] = ["nodes", "types", "edges"];
        if let Some(word) = self.balance.0.iter().find(|word| !BALANCES.contains(&word.as_str())) {
            return Err(Fault::new(
                &["balance"],
                format!(
                    "unknown value `{word}`; {}, or name it among the `masks`",
                    suggest(word, BALANCES)
                ),
            ));
        }
        Fault::unless_within("parts", self.parts, 1..=MOST_PARTS)?;
        Fault::unless_within("tolerance", self.tolerance, 0.0..=10.0)?;
        Fault::unless_within("coarsest_nodes", self.coarsest_nodes, 1..=1 << 28)?;
        Fault::unless_within("coarsest_edges", self.coarsest_edges, 1..=1 << 28)
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let edges = Edges::of(inputs.one("edges"))?;
        let settings = self.settings(&edges, inputs)?;
        let estimate = Estimate::of([self.dataset(&edges, |planned, _| Ok(planned))?]);
        if self.only_spreads(&edges, &settings) {
            return Ok(estimate);
        }
        let nodes = edges.node_count();
        let count = edges.edge_count();
        let types = edges.graph.nodes.len();
        let parts = self.parts;
        ensure!(
            types * parts <= MOST_PAIRS,
            Plan,
            "{types} node types times {parts} partitions is above the limit of {MOST_PAIRS}"
        );
        let memory =
            settings.least_bytes(nodes, count, inputs.ranks, self.method == Method::Mincut)
                + BYTES_A_PAIR * (types * parts) as u64;
        Ok(estimate
            .holding(memory)
            .spilling(count.saturating_mul(5 * ids::element_below(nodes).bytes() as u64)))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let worker = &context.worker;
        let edges = Edges::of(inputs.one("edges"))?;
        let settings = self.settings(&edges, inputs)?;
        let partitioned = match self.method {
            _ if self.only_spreads(&edges, &settings) => None,
            Method::Mincut => Some(mincut::partition(worker, &edges, &settings)?),
            _ => Some(mincut::balance(worker, &edges, &settings, |rows| {
                Ok(self.spread(&edges, rows))
            })?),
        };
        if let Some(partitioned) = &partitioned {
            context.record("levels", partitioned.levels.clone());
            partitioned.shortfalls.iter().for_each(|shortfall| context.warn(shortfall.clone()));
        }
        Ok(vec![self.dataset(&edges, |planned, first| {
            let folder = &context.outputs[0];
            let nodes = |rows: Range<u64>| first + rows.start..first + rows.end;
            match &partitioned {
                Some(Partitioned { assignment, .. }) => {
                    assignment.translate(worker, folder, &planned, |rows| Ok(nodes(rows).collect()))
                }
                None => worker.compute(folder, &planned, planned.schema(), |rows| {
                    let assignment = self.spread(&edges, nodes(rows));
                    Ok(Batch(vec![ids::narrow(assignment, self.parts as u64)]))
                }),
            }
        })?])
    }
}
