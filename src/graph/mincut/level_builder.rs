//! Building a level's adjacency lists: rows are routed into buckets of nodes, and each bucket is
//! sorted into its lists. The units of progress are routed ranges of the input, then sorted buckets.

use std::ops::Range;

use super::level::{LARGEST_BLOCK, Level, largest_weights};
use crate::dataflow::{
    Buckets, Counted, DenseSums, Order, Routed, Sorter, TableOutput, Takers, UnitOutput,
    UnitWriter, Worker, sort_bucket, sort_by_counting,
};
use crate::error::Result;
use crate::store::{Plain, Segment, read_ids};
use crate::table::{Batch, Column, Table, ids, length, starts};

/// What the columns of the routed rows mean.
#[derive(Clone, Copy, PartialEq)]
pub enum RowKind {
    /// A row has a node, by its place in the bucket, and its neighbour. It becomes one entry.
    Neighbours,
    /// Likewise, with the entry's weight.
    WeightedNeighbours,
    /// A row has the key `node * nodes + neighbour` and a weight. Equal keys become one entry.
    WeightedPairs,
}

/// What is known of a level before its lists are built.
pub struct LevelBuilder {
    pub kind: RowKind,
    /// About how many rows will be routed.
    pub rows: u64,
    /// A bound on the sum of all entries' weights.
    pub total_weight: u64,
    /// The nodes' weights.
    pub weights: Table,
}

/// The entries of some buckets, the degrees of their nodes, and the sum of the entries' weights.
type Lists = ((Segment, Segment), Plain<u64>);

impl LevelBuilder {
    /// `route` is not called if an earlier run has sorted all buckets. All ranks call it.
    pub fn build(
        self,
        worker: &Worker,
        route: impl FnOnce(Buckets, &Takers) -> Result<Routed>,
    ) -> Result<Level> {
        let nodes = self.weights.rows;
        let choose = || Ok(Buckets::new(worker, nodes, self.rows / 2));
        let lists = worker.resumable("lists", || {
            worker.with_choice("buckets", choose, |buckets| self.sort(worker, buckets, route))
        })?;
        let names: &[&str] = match self.kind {
            RowKind::Neighbours => &["neighbour"],
            RowKind::WeightedNeighbours | RowKind::WeightedPairs => &["neighbour", "weight"],
        };
        let mut entries = Table::new(0, Column::ids(names));
        let mut degrees = Table::new(0, Column::ids(&["degree"]));
        let mut edge_weight = 0;
        for ((some_entries, some_degrees), Plain(weight)) in lists {
            some_entries.append_to(&mut entries);
            some_degrees.append_to(&mut degrees);
            edge_weight += weight;
        }
        let degrees = degrees.columns.remove(0);
        let block_bits = (nodes / 256).clamp(1, LARGEST_BLOCK).ilog2();
        Ok(Level {
            nodes,
            is_finest: self.kind != RowKind::WeightedPairs,
            entries,
            total_weight: self.total_weight,
            edge_weight,
            block_starts: block_starts(worker, &degrees, block_bits)?,
            degrees,
            heaviest: largest_weights(worker, &self.weights)?,
            weights: self.weights,
            block_bits,
        })
    }

    fn sort(
        &self,
        worker: &Worker,
        buckets: Buckets,
        route: impl FnOnce(Buckets, &Takers) -> Result<Routed>,
    ) -> Result<Vec<Lists>> {
        let output = ListOutput {
            entries: TableOutput::new(worker, &worker.scratch),
            degrees: TableOutput::new(worker, &worker.scratch),
            edge_weight: 0,
        };
        let mut writer = UnitWriter::new(worker.units("sorted", buckets.count() as u64)?, output);
        if writer.is_complete() {
            return values(writer);
        }
        let takers = writer.takers_in_turn();
        let routed = route(buckets, &takers)?;
        worker.begin("sorting", routed.rows(), "rows");
        for bucket in takers.own() {
            writer.write_bucket(bucket, |output| {
                let nodes = buckets.range(bucket);
                let degrees = DenseSums::new(worker, nodes.clone(), 1, self.total_weight + 1);
                let pairs = Vec::new();
                let mut lists = BucketLists { builder: self, output, nodes, degrees, pairs };
                if let Some(rows) = routed.buckets.get(&bucket) {
                    lists.sort(worker, rows)?;
                }
                lists.finish()
            })?;
        }
        let lists = values(writer)?;
        routed.discard(worker)?;
        Ok(lists)
    }
}

/// Commits the last buckets, and returns those of all ranks in order.
fn values<'a>(writer: UnitWriter<'a, ListOutput<'a>>) -> Result<Vec<Lists>> {
    Ok(writer.into_units()?.finish()?.into_iter().map(|unit| unit.value).collect())
}

fn block_starts(worker: &Worker, degrees: &Column, block_bits: u32) -> Result<Vec<u64>> {
    let mut sizes = vec![0; degrees.rows().div_ceil(1 << block_bits) as usize];
    for nodes in worker.id_blocks(worker.share(degrees.rows())) {
        worker.comm.check()?;
        for (node, degree) in nodes.clone().zip(read_ids(degrees, nodes)?) {
            sizes[(node >> block_bits) as usize] += degree;
        }
    }
    Ok(starts(worker.comm.sum_each(sizes)?))
}

/// The lists of a rank's open unit.
struct ListOutput<'a> {
    entries: TableOutput<'a>,
    degrees: TableOutput<'a>,
    edge_weight: u64,
}

impl ListOutput<'_> {
    fn push(&mut self, entries: &Batch) -> Result<()> {
        let weight = entries.0.get(1).map(|weights| ids::widen(weights).into_iter().sum());
        self.edge_weight += weight.unwrap_or(entries.rows() as u64);
        self.entries.push(entries)
    }
}

impl UnitOutput for ListOutput<'_> {
    type Value = Lists;

    fn end_unit(&mut self) -> Result<Lists> {
        let segments = (self.entries.end_unit()?, self.degrees.end_unit()?);
        Ok((segments, Plain(std::mem::take(&mut self.edge_weight))))
    }

    fn seal(&mut self) -> Result<()> {
        self.entries.seal()?;
        self.degrees.seal()
    }
}

/// Turns the sorted rows of one bucket into lists.
struct BucketLists<'b, 'a> {
    builder: &'b LevelBuilder,
    output: &'b mut ListOutput<'a>,
    nodes: Range<u64>,
    degrees: DenseSums,
    /// Keys with their summed weights. The last is held back, since the next batch may add to it.
    pairs: Vec<(u64, u64)>,
}

impl BucketLists<'_, '_> {
    fn sort(&mut self, worker: &Worker, rows: &Table) -> Result<()> {
        if self.builder.kind != RowKind::WeightedPairs
            && let Some(counted) = sort_by_counting(worker, rows, length(&self.nodes))?
        {
            return self.push_counted(worker, &counted);
        }
        let mut sorter = Sorter::new(worker, Order::by_id());
        sort_bucket(worker, &mut sorter, rows, &mut |batch| self.push(batch))
    }

    fn push_counted(&mut self, worker: &Worker, counted: &Counted) -> Result<()> {
        for (node, &count) in self.nodes.clone().zip(&counted.counts) {
            self.degrees.add(node, 0, count.into(), &mut self.output.degrees)?;
        }
        for rows in worker.id_blocks(0..counted.values.rows() as u64) {
            self.output.push(&counted.values.slice(rows.start as usize, length(&rows) as usize))?;
        }
        Ok(())
    }

    fn push(&mut self, Batch(mut columns): Batch) -> Result<()> {
        let keys = ids::widen(&columns.remove(0));
        if self.builder.kind != RowKind::WeightedPairs {
            let nodes = Vec::from_iter(keys.into_iter().map(|place| self.nodes.start + place));
            return self.write(&nodes, &Batch(columns));
        }
        for (key, weight) in keys.into_iter().zip(ids::widen(&columns[0])) {
            match self.pairs.last_mut() {
                Some(last) if last.0 == key => last.1 += weight,
                _ => self.pairs.push((key, weight)),
            }
        }
        self.write_pairs(self.pairs.len().saturating_sub(1))
    }

    fn write_pairs(&mut self, count: usize) -> Result<()> {
        let nodes = self.builder.weights.rows;
        let pairs = &self.pairs[..count];
        let entries = Batch(vec![
            ids::narrow(pairs.iter().map(|(key, _)| key % nodes), nodes),
            ids::narrow(pairs.iter().map(|(_, weight)| *weight), self.builder.total_weight + 1),
        ]);
        let owners = Vec::from_iter(self.pairs.drain(..count).map(|(key, _)| key / nodes));
        self.write(&owners, &entries)
    }

    /// `nodes` has the node of each entry.
    fn write(&mut self, nodes: &[u64], entries: &Batch) -> Result<()> {
        for run in nodes.chunk_by(|a, b| a == b) {
            self.degrees.add(run[0], 0, run.len() as u64, &mut self.output.degrees)?;
        }
        self.output.push(entries)
    }

    fn finish(mut self) -> Result<()> {
        if !self.pairs.is_empty() {
            self.write_pairs(self.pairs.len())?;
        }
        self.degrees.finish(&mut self.output.degrees)
    }
}
