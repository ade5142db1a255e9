//! A key is *hot* in a batch if it has so many of the rows that the rank which takes it would have
//! more than its share. Only its first row travels, with a subtotal of the others.
//!
//! No result depends on which keys are hot, so each batch decides for itself.

use std::sync::Arc;

use arrow_array::builder::{ArrayBuilder, BinaryBuilder};

use super::hashed::Hashed;
use super::key_index::{ABSENT, KeyIndex};
use super::summing::Summing;
use crate::error::Result;
use crate::random::Draws;
use crate::table::Batch;

/// A key that is not hot has less than about an eighth of a rank's share.
const SAMPLES_A_RANK: usize = 64;
const LEAST_SAMPLES: usize = 256;
const HOT_SAMPLES: u32 = 8;

/// The keys that are frequent in a sample of the rows.
fn find_hot(keys: &Batch, ranks: usize) -> Result<KeyIndex> {
    let rows = keys.rows();
    let count = rows.min(LEAST_SAMPLES.max(SAMPLES_A_RANK * ranks));
    // Even steps could miss a key that comes in a rhythm.
    let draws = Draws::new(0, "hot keys");
    let place =
        |at: usize| at * rows / count + draws.below(at as u64, (rows / count) as u64) as usize;
    let sample = keys.take(&Vec::from_iter((0..count).map(place)))?;
    let mut seen = vec![0; count];
    let mut hot_rows = Vec::new();
    for (row, key) in KeyIndex::new().insert(&Hashed::of(&sample.0)?).into_iter().enumerate() {
        seen[key as usize] += 1;
        if seen[key as usize] == HOT_SAMPLES {
            hot_rows.push(row);
        }
    }
    let mut hot = KeyIndex::new();
    hot.insert(&Hashed::of(&sample.take(&hot_rows)?.0)?);
    Ok(hot)
}

/// The rows that must travel. The batch begins with `keys` columns, and its operands follow the first
/// `kept`. Where there are aggregates, a last column has the subtotals, which are mostly null.
pub fn condense(
    mut batch: Batch,
    [keys, kept]: [usize; 2],
    summing: &dyn Summing,
    ranks: usize,
) -> Result<Batch> {
    let keys = Batch(batch.0[..keys].to_vec());
    let hot = find_hot(&keys, ranks)?;
    // For each hot key that has come: the position of its first row in the result, and its other rows.
    let mut groups = Vec::<(usize, Vec<u32>)>::new();
    let operands = Batch(batch.0[kept..].to_vec());
    if hot.count() > 0 {
        let mut travelling = Vec::new();
        let mut group_of = vec![None; hot.count()];
        for (row, key) in (0u32..).zip(hot.find(&Hashed::of(&keys.0)?)) {
            if key == ABSENT {
                travelling.push(row);
            } else if let Some::<usize>(group) = group_of[key as usize] {
                groups[group].1.push(row);
            } else {
                group_of[key as usize] = Some(groups.len());
                groups.push((travelling.len(), Vec::new()));
                travelling.push(row);
            }
        }
        batch = batch.take(&travelling)?;
    }
    if summing.group_bytes() == 0 {
        return Ok(batch);
    }
    let mut subtotals = BinaryBuilder::with_capacity(batch.rows(), 0);
    for (first, others) in groups {
        subtotals.append_nulls(first - subtotals.len());
        subtotals.append_value(summing.subtotal(&operands.take(&others)?.0, others.len())?);
    }
    subtotals.append_nulls(batch.rows() - subtotals.len());
    Ok(batch.with(Arc::new(subtotals.finish())))
}
