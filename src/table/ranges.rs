//! Ranges of rows, and how they are divided.

use std::ops::Range;

/// The number of rows in a range.
pub fn length(range: &Range<u64>) -> u64 {
    range.end - range.start
}

/// Share `index` of `count` nearly equal, consecutive shares of `0..total`.
pub fn share(total: u64, index: usize, count: usize) -> Range<u64> {
    let bound = |index: usize| (u128::from(total) * index as u128 / count as u128) as u64;
    bound(index)..bound(index + 1)
}

/// Share `index` of `count` nearly equal, consecutive shares of some ascending ranges.
pub fn share_of_ranges(ranges: &[Range<u64>], index: usize, count: usize) -> Vec<Range<u64>> {
    let own = share(ranges.iter().map(length).sum(), index, count);
    let mut parts = Vec::new();
    let mut before = 0;
    for range in ranges {
        let start = own.start.max(before);
        let end = own.end.min(before + length(range));
        if start < end {
            parts.push(range.start + (start - before)..range.start + (end - before));
        }
        before += length(range);
    }
    parts
}

/// Cuts `range` into ranges of `step`.
pub fn steps(range: Range<u64>, step: u64) -> impl Iterator<Item = Range<u64>> {
    let end = range.end;
    let step = step.max(1);
    range.step_by(step as usize).map(move |start| start..end.min(start.saturating_add(step)))
}

/// Zero, then the running totals of `counts`.
pub fn starts(counts: impl IntoIterator<Item = u64>) -> Vec<u64> {
    let totals = counts.into_iter().scan(0, |total, count| {
        *total += count;
        Some(*total)
    });
    std::iter::once(0).chain(totals).collect()
}

/// Into how many shards each partition of a column comes when all ranks write it. Every rank lists
/// all shards, so neighbouring ranks join theirs where these would be many or small.
pub fn runs_a_part(rows: u64, parts: usize, ranks: usize) -> usize {
    const ROWS_WORTH_A_RUN: u64 = 4096;
    let most = (rows / ROWS_WORTH_A_RUN).clamp(256, 8192.max(2 * parts as u64)) as usize;
    ranks.div_ceil((parts * ranks).div_ceil(most.max(parts)).max(1))
}
