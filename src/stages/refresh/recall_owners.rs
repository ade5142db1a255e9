use super::matching::{Matches, match_ids};
use super::published_graph::PublishedGraph;
use crate::graph::{Edges, ORIGINAL_ID, PART};
use crate::stages::prelude::*;
use crate::store::read_ids;
use crate::table::ids;

/// Finds the partition that each node had in the [last output](nightly.md), for `assign` to start from.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RecallOwners {
    /// The folder of the last partitions, or their index.
    previous: UserPath,
}

pub static INTERFACE: Interface = Interface::new(
    "recall_owners",
    &[
        Port::one("edges", "The graph.").of(Holds::Graph),
        Port::optional("ids", "Its raw ids. Without them, nodes are known by their input ids."),
    ],
    &[Port::one(
        "owners",
        "By node type: `part`, which for a new node is the count of partitions.",
    )],
);

/// The state of the output.
#[derive(Default, Serialize, Deserialize)]
pub struct Recalled {
    /// The last output's partitions; 0 if it had none.
    pub parts: usize,
    /// How many nodes are of types that can be known again, and how many of those were.
    pub knowable: u64,
    pub known: u64,
}

fn has_raw_ids(inputs: &Inputs) -> bool {
    inputs.optional("ids").is_some_and(|ids| !ids.tables.is_empty())
}

/// Gives `None` for rows without a key among others that have one, since their numbers may shift.
fn find(context: &Context, inputs: &Inputs, name: &str, count: u64) -> Result<Option<Matches>> {
    let previous = inputs.headers::<PublishedGraph>();
    if !has_raw_ids(inputs) {
        return Ok(Some(Matches::in_place(count, previous.count(name))));
    }
    let Some(ids) = inputs.one("ids").tables.get(name) else { return Ok(None) };
    ensure!(ids.rows == count, Input, "it has {count} nodes, but {} `ids`", ids.rows);
    Ok(Some(match previous.raw_ids(context, name)? {
        Some(earlier) => match_ids(&context.worker, ids.column(ORIGINAL_ID)?, &earlier)?,
        None => Matches::none(count, previous.count(name)),
    }))
}

fn recall(
    context: &Context,
    inputs: &Inputs,
    (name, count): (&str, u64),
    state: &mut Recalled,
) -> Result<Table> {
    let worker = &context.worker;
    let previous = inputs.headers::<PublishedGraph>();
    let parts = state.parts as u64;
    let matches = find(context, inputs, name, count)?;
    state.knowable += matches.as_ref().map_or(0, |_| count);
    let members = previous.nodes(name).and_then(|nodes| nodes.members.as_ref());
    let (Some(matches), Some(members)) = (matches, members) else {
        return worker.compute_ids(&context.outputs[0], (count, parts + 1), |rows| {
            Ok(rows.map(|_| parts).collect())
        });
    };
    let positions = matches.pick(worker, &previous.positions(worker, name)?, members.rows)?;
    let ends = Vec::from_iter((0..members.parts()).map(|part| members.part(part).end));
    let owners = worker.compute_ids(&context.outputs[0], (count, parts + 1), |rows| {
        let positions = read_ids(&positions.columns[0], rows)?.into_iter();
        Ok(positions.map(|at| ends.partition_point(|end| *end <= at) as u64).collect())
    })?;
    state.known += worker.tally("counting", &owners, |known: &mut u64, _, batch| {
        *known += ids::widen(&batch.0[0]).iter().filter(|part| **part < parts).count() as u64;
        Ok(())
    })?;
    Ok(owners)
}

impl Operator for RecallOwners {
    fn list(&self, comm: &Comm) -> Result<Listing> {
        PublishedGraph::list(comm, &self.previous, false)
    }

    fn open(&self, comm: &Comm, _: &Listing) -> Result<Headers> {
        Ok(Box::new(PublishedGraph::open(comm, &self.previous, false)?))
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let previous = inputs.headers::<PublishedGraph>();
        match (previous.outline.has_raw_ids(), has_raw_ids(inputs)) {
            (true, false) => {
                bail!(Plan, "{} has raw ids, so the input `ids` is needed", previous.name())
            }
            (false, true) => {
                bail!(Input, "{} has no raw ids by which to know its nodes", previous.name())
            }
            _ => {}
        }
        let parts = previous.outline.parts.unwrap_or(0);
        let nodes = &Edges::of(inputs.one("edges"))?.graph.nodes;
        let planned = |(name, &count): (&String, _)| {
            (name.clone(), Table::planned_ids(count, &[(PART, parts as u64 + 1)]))
        };
        let owners = Dataset::of(nodes.iter().map(planned))
            .with_state(&Recalled { parts, ..Recalled::default() })?;
        let estimate = Estimate::of([owners]).spilling(64 * nodes.values().sum::<u64>());
        Ok(estimate.holding_beside_work(previous.memory()))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let parts = inputs.headers::<PublishedGraph>().outline.parts.unwrap_or(0);
        let mut state = Recalled { parts, ..Recalled::default() };
        let mut owners = Dataset::default();
        for (name, &count) in &Edges::of(inputs.one("edges"))?.graph.nodes {
            let table = context
                .worker
                .resumable(name, || recall(context, inputs, (name, count), &mut state));
            let mut table = table.map_err(|error| error.within(format_args!("`{name}`")))?;
            PART.clone_into(&mut table.columns[0].name);
            owners.tables.insert(name.clone(), table);
        }
        Ok(vec![owners.with_state(&state)?])
    }
}
