//! A price on the room in each partition, in units of the cut.
//!
//! A hard limit jams: a full partition keeps nodes that gain little there, and turns away others
//! that would gain much. So a partition may overshoot for a while. Its price then rises until the
//! nodes that gain least have left.

use serde::{Deserialize, Serialize};

use super::loads::Loads;

/// The lowest price makes all of a constraint's total cost this share of the cut.
const LEAST_SHARE: f64 = 0.02;
const HIGHEST_PRICE: f64 = 1e12;

/// The most that a steady price changes in a round.
const STEP: f64 = 0.1;
/// Any excess counts as at least this many leeways, so that none lasts.
const LEAST_EXCESS: f64 = 0.1;

/// Grows like an exponential, in arithmetic that every processor rounds alike.
fn growth(change: f64) -> f64 {
    if change > 0.0 { 1.0 + change } else { 1.0 / (1.0 - change) }
}

/// A price for each partition and constraint, in that order. Every rank has the same.
#[derive(Serialize, Deserialize)]
pub struct Prices {
    /// These prices hold the loads at their limits. They change slowly, and carry over to the next level.
    steady: Vec<f64>,
    /// These add a push against the present excess, and are what nodes pay.
    current: Vec<f64>,
    width: usize,
    /// The cut of the initial partition gives the prices their scale.
    first_cut: u64,
}

impl Prices {
    pub fn new(parts: usize, width: usize, first_cut: u64) -> Self {
        let free = vec![0.0; parts * width];
        Self { steady: free.clone(), current: free, width, first_cut }
    }

    /// What a node pays to be in a partition.
    #[inline]
    pub fn rent(&self, part: u64, weights: &[u64]) -> f64 {
        let prices = &self.current[part as usize * self.width..];
        prices.iter().zip(weights).map(|(price, weight)| price * *weight as i64 as f64).sum()
    }

    /// The highest price for each constraint.
    pub fn highest(&self) -> Vec<f64> {
        let of = |at| self.current.iter().skip(at).step_by(self.width).copied().fold(0.0, f64::max);
        (0..self.width).map(of).collect()
    }

    /// Sets the prices for the next round. With `only_excess`, room below the limits is free.
    pub fn adjust(&mut self, loads: &Loads, only_excess: bool) {
        let prices = self.steady.iter_mut().zip(&mut self.current);
        for ((steady, current), (excess, total)) in prices.zip(loads.excesses()) {
            if only_excess && excess <= 0.0 {
                *current = 0.0;
                continue;
            }
            let least = LEAST_SHARE * self.first_cut.max(1) as f64 / total.max(1) as f64;
            let pressure = if excess > 0.0 { excess.max(LEAST_EXCESS) } else { excess };
            let changed = *steady * growth(STEP * pressure.clamp(-1.0, 1.0));
            *steady = changed.min(HIGHEST_PRICE).max(least);
            *current = *steady * growth(excess) * growth(excess);
        }
    }
}
