//! The set that a node or an edge is drawn into. It follows from the seed and the user's ids alone,
//! so no row changes its set when others come, go or move.

use arrow_array::ArrayRef;
use xxhash_rust::xxh3::xxh3_64;

use super::task::ROUNDING;
use crate::error::Result;
use crate::formats::encode::as_text;
use crate::random::Draws;
use crate::table::graph::split_edge_type;

/// A row's set is 0 for training, 1 for validation, 2 for testing, or this.
pub const NO_SET: u8 = 3;

/// A hash of each id as text, so that `7` in a Parquet file is `7` in a text file.
pub fn hashes(ids: &ArrayRef) -> Result<Vec<u64>> {
    Ok(as_text(ids)?.iter().map(|id| xxh3_64(id.unwrap_or_default().as_bytes())).collect())
}

/// A rule that puts each row into a set, by the hashes of its ids.
pub struct Draw {
    /// One for each column of ids.
    of_ids: Vec<Draws>,
    of_rows: Draws,
    /// Where each set ends, between 0 and 1.
    ends: [f64; 3],
}

impl Draw {
    fn new(seed: u64, ids: &[&str], purpose: &str, [train, val, test]: [f64; 3]) -> Self {
        let ends = [train, train + val, train + val + test];
        Self {
            of_ids: ids.iter().map(|name| Draws::new(seed, name)).collect(),
            of_rows: Draws::new(seed, purpose),
            ends: ends.map(|end| if end >= 1.0 - ROUNDING { 1.0 } else { end }),
        }
    }

    /// Tasks whose training masks have other names draw independently.
    pub fn of_nodes(seed: u64, train_mask: &str, shares: [f64; 3]) -> Self {
        Self::new(seed, &["node"], train_mask, shares)
    }

    /// All edges between two nodes get one draw, whatever their direction and relation.
    pub fn of_pairs(seed: u64, edge_type: &str, shares: [f64; 3]) -> Self {
        let [source, _, destination] = split_edge_type(edge_type).unwrap_or_default();
        // A graph's only type is named `_N`, and keeps its sets when the graph gains another.
        let ends = if source == destination { ["_N"; 2] } else { [source, destination] };
        Self::new(seed, &ends, "pairs", shares)
    }

    /// All edges from one node to another get one draw.
    pub fn of_directions(seed: u64, shares: [f64; 3]) -> Self {
        Self::new(seed, &["source", "destination"], "directions", shares)
    }

    /// Each row's set, from the `hashes` of each of its columns of ids.
    pub fn sets(&self, columns: &[Vec<u64>]) -> Vec<u8> {
        let mut keys = vec![0u64; columns[0].len()];
        for (hashes, draws) in columns.iter().zip(&self.of_ids) {
            for (key, hash) in keys.iter_mut().zip(hashes) {
                *key = key.wrapping_add(draws.bits(*hash));
            }
        }
        let set = |key| {
            let drawn = self.of_rows.unit(key);
            self.ends.iter().map(|end| u8::from(*end <= drawn)).sum::<u8>()
        };
        keys.into_iter().map(set).collect()
    }
}
