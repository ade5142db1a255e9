//! Counts the nodes and the edges that have been added and removed since the last output.
//!
//! An edge is known by its two ends. Each type's first edges are as a rule those of the last output,
//! which a sum of hashes proves. Otherwise only the edges in buckets whose sums differ are sorted.

use std::ops::Range;

use super::edge_lists::EdgeLists;
use super::published_graph::PublishedGraph;
use crate::dataflow::{Collector, Counter, IdLookup, Order, Rows, Worker, sort};
use crate::graph::Edges;
use crate::random::{Draws, scale};
use crate::stages::prelude::*;
use crate::store::read_batch;
use crate::table::ids;

#[derive(Serialize)]
pub struct Changes {
    pub previous: PathBuf,
}

pub static INTERFACE: Interface = Interface::new(
    "count_changes",
    &[
        Port::one("edges", "The graph, in its kept order.").of(Holds::Graph),
        Port::one("survivors", "From `keep_order`."),
    ],
    &[Port::one("counts", "").of(Holds::State)],
);

/// Takes the sources and the destinations of some edges.
type VisitEdges<'v> = &'v mut dyn FnMut(&[u64], &[u64]) -> Result<()>;

/// Both graphs' edges, between today's nodes.
struct Comparison<'a> {
    worker: &'a Worker<'a>,
    today: &'a Edges<'a>,
    earlier: &'a EdgeLists,
    /// Today's number of each earlier slot, or the count of nodes for one that is gone.
    labels: IdLookup,
    draws: Draws,
}

/// Today's number of the node at each place of the last output. All ranks call it.
fn numbers_today(worker: &Worker, inputs: &Inputs, today: &Edges) -> Result<Column> {
    let previous = inputs.headers::<PublishedGraph>();
    let gone = today.node_count();
    let mut all = Table::new(0, Column::ids(&[""]));
    for (name, nodes) in &previous.outline.nodes {
        let first = today.node_types().find(|(own, _)| own == name).map_or(0, |(_, ids)| ids.start);
        let survivors = inputs.one("survivors").tables.get(name).cloned().unwrap_or_default();
        let numbers = worker.compute_ids(&worker.scratch, (nodes.count, gone + 1), |ids| {
            let Some(earlier) = survivors.columns.first() else {
                return Ok(ids
                    .map(|id| if id < survivors.rows { first + id } else { gone })
                    .collect());
            };
            let mut counter = Counter::new(worker, earlier, ids.start as i64)?;
            let mut numbers = Vec::new();
            for id in ids.start as i64..ids.end as i64 {
                let before = counter.count_below(id)?;
                numbers.push(if counter.count_below(id + 1)? > before {
                    first + before
                } else {
                    gone
                });
            }
            Ok(numbers)
        })?;
        all.append(&previous.by_position(worker, name, numbers)?);
    }
    Ok(all.columns.remove(0))
}

impl Comparison<'_> {
    #[inline]
    fn hash(&self, source: u64, destination: u64) -> u64 {
        self.draws.bits(source.wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(destination))
    }

    /// Goes through this rank's share of today's edges. Unless `all` is set, those of a type end at
    /// the count that it had.
    fn scan_today(&self, all: bool, visit: VisitEdges) -> Result<()> {
        for of_type in &self.today.types {
            let had = self.earlier.counts.get(of_type.name).copied().unwrap_or(0);
            let count = if all { of_type.rows } else { had.min(of_type.rows) };
            for rows in self.worker.id_blocks(self.worker.share(count)) {
                self.worker.comm.check()?;
                visit(&of_type.ends[0].read(rows.clone())?, &of_type.ends[1].read(rows)?)?;
            }
        }
        Ok(())
    }

    /// For each of some buckets, whether the earlier edges in it differ from today's first ones.
    fn differing_buckets(&self, count: u64) -> Result<Vec<bool>> {
        let mut sums = vec![0u64; count as usize];
        let mut add = |sign: u64, sources: &[u64], destinations: &[u64]| {
            for (&source, &destination) in sources.iter().zip(destinations) {
                let hash = self.hash(source, destination);
                let sum = &mut sums[scale(hash, count) as usize];
                *sum = sum.wrapping_add(hash.wrapping_mul(sign));
            }
            Ok(())
        };
        self.earlier.scan(self.worker, &self.labels, |sources, ends| add(1, sources, ends))?;
        self.scan_today(false, &mut |sources, ends| add(u64::MAX, sources, ends))?;
        self.worker.comm.all_reduce_array(&mut sums, u64::wrapping_add)?;
        Ok(sums.into_iter().map(|sum| sum != 0).collect())
    }

    /// The edges of both graphs in the buckets that differ. The third column is 1 for an earlier one.
    fn suspects(&self, differs: &[bool]) -> Result<Table> {
        let worker = self.worker;
        let bound = self.labels.bound();
        let mut collector = Collector::new(worker, &worker.scratch);
        let mut keep = |side: u64, sources: &[u64], destinations: &[u64]| {
            let is_suspect = |(source, destination): &(&u64, &u64)| {
                differs[scale(self.hash(**source, **destination), differs.len() as u64) as usize]
            };
            let (sources, destinations): (Vec<u64>, Vec<u64>) =
                sources.iter().zip(destinations).filter(is_suspect).unzip();
            let sides = ids::narrow(sources.iter().map(|_| side), 2);
            let batch =
                Batch(vec![ids::narrow(sources, bound), ids::narrow(destinations, bound), sides]);
            collector.push(worker.comm.rank(), &batch)
        };
        self.earlier.scan(worker, &self.labels, |sources, ends| keep(1, sources, ends))?;
        self.scan_today(true, &mut |sources, ends| keep(0, sources, ends))?;
        collector.finish(Column::ids(&["src", "dst", "is_earlier"]))
    }

    fn count_removed(self) -> Result<u64> {
        const MOST_BUCKETS: u64 = 1 << 22;
        const BYTES_A_BUCKET: u64 = 16;
        let worker = self.worker;
        if !self.differing_buckets(1)?[0] {
            return Ok(0);
        }
        let suspects = {
            let wanted = MOST_BUCKETS.min(self.today.edge_count()) * BYTES_A_BUCKET;
            let memory = worker.budget.reserve_some(wanted.min(worker.budget.free() / 4));
            let count =
                worker.comm.all_reduce((memory.bytes() / BYTES_A_BUCKET).max(1), u64::min)?;
            self.suspects(&self.differing_buckets(count)?)?
        };
        drop(self);

        let mut removed = 0;
        let mut last = None;
        // This is how many more of the last edge the earlier graph has.
        let mut surplus = 0i64;
        let rows = Rows { like: &suspects, read: &|rows: Range<u64>| read_batch(&suspects, rows) };
        sort(worker, &rows, &Order::by_first(2), |_, batch| {
            let [sources, destinations, sides] = [0, 1, 2].map(|at| ids::widen(&batch.0[at]));
            for (edge, is_earlier) in sources.into_iter().zip(destinations).zip(sides) {
                if last.replace(edge) != Some(edge) {
                    removed += std::mem::take(&mut surplus).max(0) as u64;
                }
                surplus += if is_earlier == 1 { 1 } else { -1 };
            }
            Ok(())
        })?;
        worker.comm.sum(removed + surplus.max(0) as u64)
    }
}

impl Operator for Changes {
    fn list(&self, comm: &Comm) -> Result<Listing> {
        PublishedGraph::list(comm, &self.previous, true)
    }

    fn open(&self, comm: &Comm, _: &Listing) -> Result<Headers> {
        Ok(Box::new(PublishedGraph::open(comm, &self.previous, true)?))
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let outline = &inputs.headers::<PublishedGraph>().outline;
        let nodes: u64 = outline.nodes.values().map(|nodes| nodes.count).sum();
        let slots = nodes.max(outline.edges.as_ref().map_or(0, EdgeLists::local_nodes));
        let bound = Edges::of(inputs.one("edges"))?.node_count() + 1;
        let memory = IdLookup::least_bytes(slots, bound, inputs.ranks);
        Ok(Estimate::of([Dataset::default()]).holding_beside_work(memory).spilling(8 * slots))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let worker = &context.worker;
        let previous = inputs.headers::<PublishedGraph>();
        let today = Edges::of(inputs.one("edges"))?;
        let kept = inputs.one("survivors").rows();
        let had: u64 = previous.outline.nodes.values().map(|nodes| nodes.count).sum();
        let mut counts = vec![("nodes", today.node_count() - kept, had - kept)];
        if let Some(earlier) = &previous.outline.edges {
            let removed = worker.unrecorded(|| {
                let numbers = numbers_today(worker, inputs, &today)?;
                let labels = earlier.label(worker, &numbers, today.node_count() + 1)?;
                let draws = Draws::new(0, "changes");
                Comparison { worker, today: &today, earlier, labels, draws }.count_removed()
            })?;
            let had: u64 = earlier.counts.values().sum();
            counts.push(("edges", today.edge_count() + removed - had, removed));
        }
        for (what, added, removed) in counts {
            context.record(&format!("{what}_added"), added);
            context.record(&format!("{what}_removed"), removed);
            if worker.comm.is_root() {
                let since = previous.name();
                tracing::info!(
                    "{}: {added} {what} added and {removed} removed since {since}",
                    worker.stage
                );
            }
        }
        if kept == 0 && had > 0 {
            context.warn(format!("no node of {} is in this graph", previous.name()));
        }
        Ok(vec![Dataset::default()])
    }
}
