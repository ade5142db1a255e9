//! The order in which the nodes of the last output keep theirs, and new nodes follow them.

use std::ops::Range;

use super::id_map::invert;
use super::matching::{Matches, match_ids};
use super::published_graph::PublishedGraph;
use super::same_times::match_times;
use crate::dataflow::{Order, Rows, ascends, count_below, sort_into_table};
use crate::features::frame::TIME;
use crate::graph::{Edges, ORIGINAL_ID};
use crate::stages::prelude::*;
use crate::store::read_ids;
use crate::table::ids;

/// The columns of an order: for each number its node's row as it was built, and the reverse.
pub const ROW: &str = "row";
pub const NUMBER: &str = "number";

#[derive(Serialize)]
pub struct KeepOrder {
    pub previous: PathBuf,
}

pub static INTERFACE: Interface = Interface::new(
    "keep_order",
    &[
        Port::one("edges", "The graph as it was built.").of(Holds::Graph),
        Port::one("ids", "By node type."),
        Port::optional("times", "By node type, for those without ids. They ascend."),
    ],
    &[
        Port::one("order", "By node type. A type whose nodes stay as they are has no columns."),
        Port::one(
            "survivors",
            "By node type: a row for each node that was there, with its input id then. There is no \
             column if those ids are unchanged.",
        ),
    ],
);

impl KeepOrder {
    /// The input id that each node had in the last output.
    fn find(&self, context: &Context, inputs: &Inputs, name: &str, count: u64) -> Result<Matches> {
        let worker = &context.worker;
        let previous = inputs.headers::<PublishedGraph>();
        let Some(nodes) = previous.nodes(name) else { return Ok(Matches::none(count, 0)) };
        let ids = inputs.one("ids").tables.get(name);
        let times =
            inputs.optional("times").and_then(|times| times.tables.get(name)?.column(TIME).ok());
        match (ids, previous.raw_ids(context, name)?, times, &nodes.times) {
            (Some(ids), Some(earlier), ..) => match_ids(worker, ids.column(ORIGINAL_ID)?, &earlier),
            (None, None, Some(times), Some(earlier)) => {
                match_times(worker, times, (nodes, earlier))
            }
            (None, None, None, None) => Ok(Matches::in_place(count, nodes.count)),
            _ => bail!(
                Input,
                "its nodes are not known in the same way in {}: one side alone has raw ids or \
                 times. Build without `previous`",
                previous.name()
            ),
        }
    }
}

/// Returns one type's order and its survivors.
fn order(context: &Context, matches: &Matches) -> Result<[Table; 2]> {
    let worker = &context.worker;
    let Matches { wanted: count, listed, .. } = *matches;
    let mut order = Table::new(count, Vec::new());
    if matches.are_in_place() {
        return Ok([order, Table::new(count.min(listed), Vec::new())]);
    }
    let mut earlier = matches.stored(worker)?;
    if !ascends(worker, &earlier.columns[0], 0)? {
        let pairs = |rows: Range<u64>| {
            let earlier = read_ids(&earlier.columns[0], rows.clone())?;
            Ok(Batch(vec![ids::narrow(earlier, listed + 1), ids::narrow(rows, count)]))
        };
        let like = Table::planned_ids(count, &[("", listed + 1), (ROW, count)]);
        let rows = Rows { like: &like, read: &pairs };
        let folder = &context.outputs[0];
        let mut sorted = sort_into_table(worker, folder, like.schema(), &rows, &Order::by_id())?;
        order.columns = sorted.columns.split_off(1);
        let numbers = invert(worker, folder, &order.columns[0])?.columns.remove(0);
        order.columns.push(Column { name: NUMBER.to_owned(), ..numbers });
        earlier = sorted;
    }
    let kept = worker.comm.on_root(|| count_below(&earlier.columns[0], listed as i64))?;
    if kept == listed {
        return Ok([order, Table::new(kept, Vec::new())]);
    }
    let read = |rows| read_ids(&earlier.columns[0], rows);
    Ok([order, worker.compute_ids(&context.outputs[1], (kept, listed), read)?])
}

impl Operator for KeepOrder {
    fn list(&self, comm: &Comm) -> Result<Listing> {
        PublishedGraph::list(comm, &self.previous, false)
    }

    fn open(&self, comm: &Comm, _: &Listing) -> Result<Headers> {
        Ok(Box::new(PublishedGraph::open(comm, &self.previous, false)?))
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let previous = inputs.headers::<PublishedGraph>();
        let nodes = &Edges::of(inputs.one("edges"))?.graph.nodes;
        ensure!(
            nodes.keys().any(|name| previous.nodes(name).is_some()),
            Input,
            "{} has none of this graph's node types, but `{}`",
            previous.name(),
            Vec::from_iter(previous.outline.nodes.keys().cloned()).join("`, `")
        );
        let planned = nodes.iter().map(|(name, &count)| {
            (name.clone(), Table::planned_ids(count, &[(ROW, count), (NUMBER, count)]))
        });
        let order = Dataset { estimated: true, ..Dataset::of(planned) };
        let spill = 3 * inputs.one("ids").tables.values().map(Table::bytes).sum::<u64>();
        let estimate = Estimate::of([order.clone(), order]).spilling(spill);
        Ok(estimate.holding_beside_work(previous.memory()))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let mut outputs = vec![Dataset::default(); 2];
        for (name, &count) in &Edges::of(inputs.one("edges"))?.graph.nodes {
            let work = || order(context, &self.find(context, inputs, name, count)?);
            let tables = context.worker.resumable(name, work);
            let tables = tables.map_err(|error| error.within(format_args!("`{name}`")))?;
            for (output, table) in outputs.iter_mut().zip(tables) {
                output.tables.insert(name.clone(), table);
            }
        }
        Ok(outputs)
    }
}
