//! Fitting `rank_gauss`: the exact score of each value, and the quantiles that serve other rows.
//!
//! The values are sorted by component. Equal values then form a *tie*, which has one rank.

use std::sync::Arc;

use arrow_array::Float64Array;
use arrow_schema::DataType;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::columns::{Columns, Dropped, Slice};
use super::learn::stored_numbers;
use super::numbers::tensor;
use super::ranks::{Elements, floats};
use super::spec::{Feature, Quantiles};
use super::state::Fitted;
use crate::dataflow::{Collector, Order, Rows, Tally, Worker, sort_into_table};
use crate::error::{Result, error};
use crate::operator::Context;
use crate::store::{Plain, read, read_batch, read_ids};
use crate::table::{Batch, Column, Table, ids, length, starts};

pub const SCRATCH_A_VALUE: u64 = 64;

/// The most quantiles of one component, and about the most of a feature.
const MOST_QUANTILES: usize = 1 << 10;
const MOST_OF_A_FEATURE: usize = 1 << 15;
const FEWEST_QUANTILES: usize = 8;

/// The sum of the hashes of rows with their places.
#[derive(Clone, Default, Serialize, Deserialize)]
struct RowsHash(u64);

impl Tally for RowsHash {
    fn merge(&mut self, other: Self) {
        self.0 = self.0.wrapping_add(other.0);
    }
}

impl RowsHash {
    fn add(&mut self, slice: &Slice, numbers: &[f64], components: usize) {
        let first = ((slice.input as u64) << 48) + slice.first;
        for (row, place) in numbers.chunks_exact(components).zip(first..) {
            self.merge(Self(xxh3_64_with_seed(bytemuck::cast_slice(row), place)));
        }
    }
}

/// Fills in the `quantiles`, and returns the scores of all elements, row after row.
pub fn fit(
    context: &Context,
    columns: &Columns,
    fitted: &mut Fitted,
    dropped: Dropped,
) -> Result<Table> {
    let worker = &context.worker;
    let components = fitted.components();
    let (values, RowsHash(hash)) =
        stored_numbers(worker, columns, fitted, |hash: &mut RowsHash, slice| {
            let mut numbers = fitted.complete_numbers(slice)?;
            hash.add(slice, &numbers, components);
            let rows = slice.first..slice.first + slice.batch.rows() as u64;
            let fates = dropped(slice.input, rows)?;
            for (row, is_dropped) in numbers.chunks_exact_mut(components).zip(fates) {
                if is_dropped {
                    row.fill(f64::NAN);
                }
            }
            Ok(numbers)
        })?;
    let elements = Elements::of(&values);
    let sorted = elements.sorted(worker)?;
    let (scores, Plain(quantiles)) = worker.step_discarding("scores", || {
        let ties = Ties::find(worker, &sorted, values.rows, elements.counts(worker)?)?;
        let (scores, quantiles) = ties.score(worker, &sorted, &fitted.feature)?;
        Ok(((scores, Plain(quantiles)), ties.starts))
    })?;
    fitted.feature.quantiles = Some(quantiles);
    fitted.ranked_rows = if columns.has_masks() { None } else { Some(hash) };

    let placed =
        Table::new(sorted.rows, vec![sorted.columns[2].clone(), scores.columns[0].clone()]);
    let rows = Rows { like: &placed, read: &|rows| read_batch(&placed, rows) };
    let in_order =
        sort_into_table(worker, &context.outputs[0], scores.schema(), &rows, &Order::by_id())?;
    for table in [&sorted, &scores] {
        worker.discard(table)?;
    }
    Ok(in_order)
}

/// For each input its rows' `scores`, if these rows are the ones that were fitted.
pub fn exact_scores(
    context: &Context,
    columns: &Columns,
    name: &str,
    fitted: &Fitted,
    scores: &Table,
) -> Result<Option<Vec<Table>>> {
    let worker = &context.worker;
    let components = fitted.components();
    let firsts = starts(columns.inputs.iter().map(|input| input.rows() * components as u64));
    if firsts.last() != Some(&scores.rows) {
        return Ok(None);
    }
    let RowsHash(hash) =
        columns.tally(worker, size_of::<f64>() * components, |hash: &mut RowsHash, slice| {
            let numbers = fitted.complete_numbers(slice)?;
            hash.add(slice, &numbers, components);
            Ok(())
        })?;
    if Some(hash) != fitted.ranked_rows {
        return Ok(None);
    }
    let result = fitted.tensors().remove(0);
    let mut tables = Vec::new();
    for (input, first) in columns.inputs.iter().zip(firsts) {
        let like = fitted.planned(name, input.rows());
        tables.push(worker.compute_pure(&context.outputs[0], &like, like.schema(), |rows| {
            let [start, end] = [rows.start, rows.end].map(|row| first + row * components as u64);
            let scores = floats(&read(&scores.columns[0], start..end)?).to_vec();
            let array = tensor(scores, &result).map_err(|(_, cause)| error!(Bug, "{cause}"))?;
            Ok(Batch(vec![array]))
        })?);
    }
    Ok(Some(tables))
}

/// The ties among the sorted elements. The NaNs at a component's end are in none.
struct Ties {
    /// Where each begins. The table is cut by the rank in whose share that is.
    starts: Table,
    /// The elements of one component.
    rows: u64,
    /// By component, how many elements are not NaN.
    counts: Vec<u64>,
    /// By component, the number of its first tie, and then the number of ties.
    firsts: Vec<u64>,
}

impl Ties {
    fn find(worker: &Worker, sorted: &Table, rows: u64, counts: Vec<u64>) -> Result<Self> {
        let mut collector = Collector::new(worker, &worker.scratch);
        let mut ties = vec![0; counts.len()];
        let own = worker.share(sorted.rows);
        collector.expect(length(&own));
        for block in worker.id_blocks(own) {
            worker.comm.check()?;
            let from = block.start.saturating_sub(1);
            let values = read(&sorted.columns[0], from..block.end)?;
            let values = floats(&values);
            let value = |position: u64| values[(position - from) as usize];
            let mut starts = Vec::new();
            for position in block.filter(|position| !value(*position).is_nan()) {
                if position.is_multiple_of(rows) || value(position) != value(position - 1) {
                    ties[(position / rows) as usize] += 1;
                    starts.push(position);
                }
            }
            collector.push(worker.comm.rank(), &Batch(vec![ids::narrow(starts, sorted.rows)]))?;
        }
        let firsts = starts(worker.comm.sum_each(ties)?);
        let starts = collector.finish_cut(Column::ids(&[""]), worker.comm.size())?;
        Ok(Self { starts, rows, counts, firsts })
    }

    /// A tie's rank from -1 to 1, where `start` says at which element it and the next one begin.
    fn rank(&self, tie: u64, component: usize, uniquify: bool, start: impl Fn(u64) -> u64) -> f64 {
        let ties = self.firsts[component]..self.firsts[component + 1];
        let (place, count) = if uniquify {
            ((tie - ties.start) as f64, length(&ties))
        } else {
            let first = component as u64 * self.rows;
            let count = self.counts[component];
            let end = if tie + 1 < ties.end { start(tie + 1) - first } else { count };
            ((start(tie) - first + end - 1) as f64 / 2.0, count)
        };
        if count == 1 { 0.0 } else { (place / (count - 1) as f64 - 0.5) * 2.0 }
    }

    /// The score of each sorted element, and each component's quantiles.
    ///
    /// Where a component has too many ties to keep all, the range of scores is cut into equal cells,
    /// and the first and the last tie of each are kept. So a frequent value keeps its exact score,
    /// and no score that is interpolated is off by more than a cell.
    fn score(
        &self,
        worker: &Worker,
        sorted: &Table,
        feature: &Feature,
    ) -> Result<(Table, Vec<Quantiles>)> {
        let most = (MOST_OF_A_FEATURE / self.counts.len()).clamp(FEWEST_QUANTILES, MOST_QUANTILES);
        let top = feature.score(1.0);
        let cell = |score: f64| ((score / top + 1.0) / 2.0 * (most / 2 - 1) as f64) as usize;
        let mut kept = Vec::new();
        let mut next = self.starts.part(worker.comm.rank()).start;
        let schema = vec![Column::new("", DataType::Float64)];
        let scores = worker.compute(&worker.scratch, sorted, schema, |block| {
            // A tie may reach in from before the block, and its neighbours' ranks are needed too.
            let from = next.saturating_sub(1);
            let near = from..self.starts.rows.min(next + length(&block) + 2);
            let near = read_ids(&self.starts.columns[0], near)?;
            let start = |tie: u64| near[(tie - from) as usize];
            let values = read(&sorted.columns[0], block.clone())?;
            let mut scores = Vec::with_capacity(values.len());
            let mut current = None;
            // The score of the tie after the current one, where it has been worked out already.
            let mut following = None;
            for (position, &value) in block.zip(floats(&values)) {
                if value.is_nan() {
                    scores.push(f64::NAN);
                    continue;
                }
                let component = (position / self.rows) as usize;
                let rank = |tie| self.rank(tie, component, feature.uniquify, start);
                let score = |tie| feature.score(rank(tie));
                if next < self.starts.rows && start(next) == position {
                    let ties = self.firsts[component]..self.firsts[component + 1];
                    let before =
                        (next > ties.start).then(|| current.unwrap_or_else(|| score(next - 1)));
                    let own = following.unwrap_or_else(|| score(next));
                    following = (next + 1 < ties.end).then(|| score(next + 1));
                    let is_at_edge =
                        [before, following].map(|other| other.map(cell)) != [Some(cell(own)); 2];
                    if is_at_edge || length(&ties) <= most as u64 {
                        kept.push((component, value, rank(next)));
                    }
                    current = Some(own);
                    next += 1;
                }
                scores.push(*current.get_or_insert_with(|| score(next - 1)));
            }
            Ok(Batch(vec![Arc::new(Float64Array::from(scores))]))
        })?;
        let mut quantiles = vec![Quantiles::default(); self.counts.len()];
        for (component, value, rank) in worker.comm.all_concat(kept)? {
            // JSON has no infinity, so the largest float stands in for it.
            let value = value.clamp(f64::MIN, f64::MAX);
            if quantiles[component].values.last() != Some(&value) {
                quantiles[component].values.push(value);
                quantiles[component].ranks.push(rank);
            }
        }
        Ok((scores, quantiles))
    }
}
