use std::cmp::Reverse;
use std::ops::Range;

use super::weigh_edges::edge_weights;
use crate::error::suggest;
use crate::graph::mincut::{self, Constraint, Partitioned, Previous, Settings, Start};
use crate::graph::{Edges, Mask, PART, Spread, over_all_nodes};
use crate::stages::prelude::*;
use crate::stages::refresh::recall_owners::Recalled;
use crate::store::{read_below, read_ids};
use crate::table::graph::{Kind, MOST_PARTS};
use crate::table::{Assignment, ids, length};

/// Assigns every node to a partition. The result depends on the graph and the parameters alone.
/// Every partition gets a node and an edge of each type that has enough.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Assign {
    /// How many partitions.
    parts: usize,
    /// `mincut` cuts few edges. `random` and `range` then move only the nodes that `balance` needs.
    #[serde(default)]
    method: Method,
    /// Another seed gives another assignment.
    #[serde(default)]
    seed: u64,
    /// How far above the mean a partition may be.
    #[serde(default = "three_percent")]
    tolerance: f64,
    /// What to balance. If left out: the nodes, each node type, the owned edges and the masks. `types`
    /// or `edges` leaves out the other. `nodes` leaves out both, and masks that `mask_names` lacks.
    #[serde(default)]
    balance: Names,
    /// Which columns of `masks` and `edge_masks` are masks, beside those with `train` and `mask` in
    /// their names. If left out, all the columns of an input that has one number a row in each.
    #[serde(default)]
    mask_names: Names,
    /// `mincut` coarsens the graph to at most this many nodes, or twice `parts`, and then searches it in
    /// memory. Larger limits give lower cuts, and take more time.
    #[serde(default = "coarsest_nodes")]
    coarsest_nodes: u64,
    /// And to at most this many edges. A rank needs 80 bytes for each.
    #[serde(default = "coarsest_edges")]
    coarsest_edges: u64,
    /// With `previous`: the share of the old nodes that may move to lower the cut.
    #[serde(default = "one_percent")]
    most_moved: f64,
    /// With `previous`: in a graph of up to this many edges, whole groups of nodes may move too.
    #[serde(default = "regroup_edges")]
    regroup_edges: u64,
}

/// Every rank keeps a count for each pair of a partition and a node type, and a node for each pair
/// of a partition and an edge type.
const MOST_PAIRS: usize = 1 << 22;
const BYTES_A_PAIR: u64 = 24;

/// Every node has a weight for each constraint, and every partition a load. Beyond either of these
/// limits, the smallest node types are only given to every partition.
const MOST_CONSTRAINTS: usize = 1024;
const MOST_LOADS: usize = 1 << 20;

fn regroup_edges() -> u64 {
    10_000_000
}

fn one_percent() -> f64 {
    0.01
}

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
        Port::one("edges", "The graph.").of(Holds::Graph),
        Port::optional("masks", "Node features, among which are masks such as `train_mask`."),
        Port::optional("edge_masks", "Likewise for edges."),
        Port::optional("previous", "From `recall_owners`: the assignment to start from."),
        Port::optional("weights", "From `weigh_edges`: what it costs to cut each edge."),
    ],
    &[Port::one("owners", "By node type: `part`.").of(Holds::Assignment)],
)
.revised(&[Revision {
    why: "edges, types and masks are balanced by default, and every partition gets each edge type",
    may_change: |stored| {
        let params = &stored.recipe.params;
        let only_spread = stored.notes.facts.get("levels").is_none();
        let is_default = params.get("balance").is_none_or(|words| *words == serde_json::json!([]));
        params.get("parts").is_none_or(|parts| *parts != 1) && (is_default || !only_spread)
    },
}]);

impl Assign {
    fn balances(&self, word: &str) -> bool {
        self.balance.0.is_empty() || self.balance.0.iter().any(|name| name == word)
    }

    /// A node mask counts for each type apart, since a task trains on one type. An edge mask counts
    /// over all relations, as link prediction does.
    fn masks<'a>(&self, edges: &Edges<'a>, inputs: &Inputs<'a>) -> Result<Vec<Constraint<'a>>> {
        let names = &self.mask_names.0;
        let edge_counts = edges.types.iter().map(|of| (of.name.to_owned(), of.rows)).collect();
        let of_nodes =
            Mask::list(Kind::Nodes, &edges.graph.nodes, inputs.optional("masks"), names)?;
        let of_edges = Mask::list(Kind::Edges, &edge_counts, inputs.optional("edge_masks"), names)?;
        let found = Vec::from_iter(of_nodes.iter().chain(&of_edges).map(Mask::name));
        if let Some(name) = names.iter().find(|name| !found.contains(&name.as_str())) {
            bail!(Plan, "there is no `{name}` among its inputs `masks` and `edge_masks`");
        }
        let nodes_alone = !self.balances("types") && !self.balances("edges");
        let counts = |mask: &Mask| !nodes_alone || names.iter().any(|name| name == mask.name());
        let of_types = of_nodes.into_iter().filter(counts).flat_map(Mask::by_type);
        let mut masks = Vec::from_iter(of_types.map(|(name, mask)| Constraint::Mask(name, mask)));
        masks.extend(of_edges.into_iter().filter(counts).map(Constraint::EdgeMask));
        Ok(masks)
    }

    fn settings<'a>(&self, edges: &Edges<'a>, inputs: &Inputs<'a>) -> Result<Settings<'a>> {
        let mut constraints = vec![Constraint::Nodes];
        if self.balances("edges") {
            constraints.push(Constraint::Edges);
        }
        constraints.extend(self.masks(edges, inputs)?);
        if self.balances("types") && edges.graph.nodes.len() > 1 {
            let mut types = Vec::from_iter(edges.node_types());
            types.sort_by_key(|(_, nodes)| Reverse(length(nodes)));
            let most = MOST_CONSTRAINTS.min(MOST_LOADS / self.parts);
            types.truncate(most.saturating_sub(constraints.len()));
            constraints.extend(types.into_iter().map(|(name, ids)| Constraint::Type(name, ids)));
        }
        let Self { parts, tolerance, coarsest_nodes, coarsest_edges, seed, .. } = *self;
        let edge_weights =
            inputs.optional("weights").map(|given| edge_weights(edges, given)).transpose()?;
        Ok(Settings {
            parts,
            tolerance,
            constraints,
            edge_weights,
            coarsest_nodes,
            coarsest_edges,
            seed,
        })
    }

    /// The partitions that the nodes had, or else why there are none to start from.
    fn previous(&self, edges: &Edges, inputs: &Inputs) -> Result<Option<Result<Previous, String>>> {
        let Some(input) = inputs.optional("previous") else { return Ok(None) };
        let Recalled { parts, knowable, known } = input.state_as()?;
        Ok(Some(if parts != self.parts {
            Err(format!("the last output has {parts} partitions"))
        } else if 2 * known < knowable {
            Err(format!("only {known} of {knowable} nodes are in the last output"))
        } else {
            let homes = over_all_nodes(edges.graph, input, PART)?;
            let moves_groups = edges.edge_count() <= self.regroup_edges;
            Ok(Previous { homes, most_moved: self.most_moved, moves_groups })
        }))
    }

    fn start(&self, previous: Option<&Previous>) -> Start {
        match self.method {
            Method::Mincut if previous.is_some() => Start::Previous,
            Method::Mincut => Start::Multilevel,
            Method::Random => Start::Random,
            Method::Range => Start::Ranges,
        }
    }

    /// Whether the edges can make no difference, or are not asked to.
    fn only_spreads(
        &self,
        edges: &Edges,
        settings: &Settings,
        previous: Option<&Previous>,
    ) -> bool {
        let needs_edges = settings
            .constraints
            .iter()
            .any(|constraint| !matches!(constraint, Constraint::Nodes | Constraint::Type(..)));
        self.parts == 1
            || edges.node_count() <= self.parts as u64
            || self.method != Method::Mincut && !needs_edges && previous.is_none()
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

    /// Likewise, where the nodes that have a home stay there.
    fn spread_new(
        &self,
        edges: &Edges,
        previous: Option<&Previous>,
        rows: Range<u64>,
    ) -> Result<Vec<u64>> {
        let mut parts = self.spread(edges, rows.clone());
        if let Some(previous) = previous {
            let none = self.parts as u64;
            for (part, home) in parts.iter_mut().zip(read_below(&previous.homes, rows, none + 1)?) {
                *part = if home == none { *part } else { home };
            }
        }
        Ok(parts)
    }

    /// Says how many of the old nodes have moved. All ranks call it.
    fn report_moves(
        &self,
        context: &Context,
        edges: &Edges,
        previous: &Previous,
        owners: &Dataset,
    ) -> Result<()> {
        let worker = &context.worker;
        let now = Table::new(edges.node_count(), vec![over_all_nodes(edges.graph, owners, PART)?]);
        let (old, moved) =
            worker.tally("counting", &now, |(old, moved): &mut (u64, u64), first, batch| {
                let homes = read_ids(&previous.homes, first..first + batch.rows() as u64)?;
                for (home, part) in homes.into_iter().zip(ids::widen(&batch.0[0])) {
                    let is_old = home != self.parts as u64;
                    *old += u64::from(is_old);
                    *moved += u64::from(is_old && home != part);
                }
                Ok(())
            })?;
        context.record("nodes_moved", moved);
        if worker.comm.is_root() {
            tracing::info!(
                "{}: {moved} of {old} old nodes moved to another partition",
                worker.stage
            );
        }
        Ok(())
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
        Fault::unless_within("most_moved", self.most_moved, 0.0..=1.0)?;
        Fault::unless_within("tolerance", self.tolerance, 0.0..=10.0)?;
        Fault::unless_within("coarsest_nodes", self.coarsest_nodes, 1..=1 << 28)?;
        Fault::unless_within("coarsest_edges", self.coarsest_edges, 1..=1 << 28)
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let edges = Edges::of(inputs.one("edges"))?;
        let settings = self.settings(&edges, inputs)?;
        let estimate = Estimate::of([self.dataset(&edges, |planned, _| Ok(planned))?]);
        let previous = self.previous(&edges, inputs)?.and_then(Result::ok);
        let start = self.start(previous.as_ref());
        if self.only_spreads(&edges, &settings, previous.as_ref()) {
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
        let pairs = ((types + edges.types.len()) * parts) as u64;
        let memory = mincut::least_bytes(&settings, nodes, count, inputs.ranks, start)
            + BYTES_A_PAIR * pairs;
        Ok(estimate
            .holding(memory)
            .spilling(count.saturating_mul(5 * ids::element_below(nodes).bytes() as u64)))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let worker = &context.worker;
        let edges = Edges::of(inputs.one("edges"))?;
        let settings = self.settings(&edges, inputs)?;
        let previous = self.previous(&edges, inputs)?;
        if let Some(Err(why)) = &previous {
            context.warn(format!("{why}, so the nodes are assigned anew"));
        }
        let previous = previous.as_ref().and_then(|previous| previous.as_ref().ok());
        let partitioned = match (self.method, previous) {
            _ if self.only_spreads(&edges, &settings, previous) => None,
            (Method::Mincut, None) => Some(mincut::partition(worker, &edges, &settings)?),
            (Method::Mincut, Some(previous)) => {
                Some(mincut::refresh(worker, &edges, &settings, previous)?)
            }
            _ => Some(mincut::balance(worker, &edges, &settings, self.start(previous), |rows| {
                self.spread_new(&edges, previous, rows)
            })?),
        };
        if let Some(partitioned) = &partitioned {
            context.record("levels", partitioned.levels.clone());
            for shortfall in &partitioned.shortfalls {
                context.warn(shortfall.clone());
            }
        }
        let owners = self.dataset(&edges, |planned, first| {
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
        })?;
        if let Some(previous) = previous {
            self.report_moves(context, &edges, previous, &owners)?;
        }
        Ok(vec![owners])
    }
}
