//! What it costs to fill partitions beyond their limits, in units of the cut.
//!
//! It is an augmented Lagrangian. Each load has a price, which follows its excess from sweep to sweep,
//! and a spring that pushes back at once. So a partition may overshoot while it finds out which of its
//! nodes gain least from it.

use super::graph::Graph;

/// A price takes over this share of the spring's push after each sweep.
const STEP: f64 = 0.6;

/// Loads are sums of rounded shares, so an excess below this is none.
const ROUNDING: f64 = 1e-9;

/// The loads of an assignment, and what they cost. Lists are by partition, then by constraint.
pub struct Penalty {
    /// One over each constraint's limit.
    scales: Vec<f64>,
    /// Each load, in units of its limit.
    loads: Vec<f64>,
    prices: Vec<f64>,
    /// How much the spring adds to a price as a load grows by its limit.
    pub stiffness: f64,
}

impl Penalty {
    pub fn new(limits: &[f64], parts: usize) -> Self {
        let scales = Vec::from_iter(limits.iter().map(|limit| 1.0 / limit.max(1.0)));
        let zeros = vec![0.0; parts * limits.len()];
        Self { scales, loads: zeros.clone(), prices: zeros, stiffness: 1.0 }
    }

    pub fn parts(&self) -> usize {
        self.loads.len() / self.scales.len()
    }

    /// Takes the loads from an assignment.
    pub fn measure(&mut self, graph: &Graph, parts: &[u32]) {
        self.loads.fill(0.0);
        for (node, &part) in parts.iter().enumerate() {
            self.add(part, graph.weights_of(node), 1.0);
        }
    }

    /// Adds a node's weights to a partition, or with a `sign` of -1 takes them away.
    #[inline]
    pub fn add(&mut self, part: u32, weights: &[f64], sign: f64) {
        let loads = &mut self.loads[part as usize * weights.len()..];
        for ((load, weight), scale) in loads.iter_mut().zip(weights).zip(&self.scales) {
            *load += sign * weight * scale;
        }
    }

    /// How `add` would change the penalty.
    #[inline]
    pub fn change(&self, part: u32, weights: &[f64], sign: f64) -> f64 {
        let first = part as usize * weights.len();
        let held = self.loads[first..].iter().zip(&self.prices[first..]);
        let squared = |price: f64| if price > 0.0 { price * price } else { 0.0 };
        let mut change = 0.0;
        for ((load, price), (weight, scale)) in held.zip(weights.iter().zip(&self.scales)) {
            let before = price + self.stiffness * (load - 1.0);
            change += squared(before + self.stiffness * sign * weight * scale) - squared(before);
        }
        change * (0.5 / self.stiffness)
    }

    /// Raises the prices of the loads that are over their limits, and lowers the others.
    pub fn adjust_prices(&mut self) {
        for (price, load) in self.prices.iter_mut().zip(&self.loads) {
            *price = (*price + STEP * self.stiffness * (load - 1.0)).max(0.0);
        }
    }

    /// Makes all room below the limits free.
    pub fn drop_prices(&mut self) {
        self.prices.fill(0.0);
    }

    /// The mean over the partitions of their excesses, each in units of its limit.
    pub fn overload(&self) -> f64 {
        let excesses = self.loads.iter().map(|load| (load - 1.0 - ROUNDING).max(0.0));
        excesses.sum::<f64>() / self.parts() as f64
    }
}
