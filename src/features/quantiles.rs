//! The state of `rank_gauss`: some values with their ranks, between which others are interpolated.

use special::Error as _;

use super::spec::{Feature, Quantiles};
use super::state::Fitted;

impl Feature {
    /// What `rank_gauss` makes of a rank from -1 to 1.
    pub fn score(&self, rank: f64) -> f64 {
        let limit = 1.0 - self.epsilon.unwrap_or(1e-6);
        rank.clamp(-limit, limit).inv_error()
    }
}

impl Quantiles {
    /// A value beyond the ends gets the score of the nearer one. Without any values, all get 0.
    fn score(&self, feature: &Feature, value: f64) -> f64 {
        if self.values.is_empty() {
            return 0.0;
        }
        let above = self.values.partition_point(|known| *known <= value);
        let below = above.saturating_sub(1);
        let low = feature.score(self.ranks[below]);
        if above == 0 || above == self.values.len() {
            return low;
        }
        // Halves cannot overflow when they are subtracted.
        let [start, end] = [self.values[below] / 2.0, self.values[above] / 2.0];
        let share = if start < end { (value / 2.0 - start) / (end - start) } else { 0.0 };
        low + share * (feature.score(self.ranks[above]) - low)
    }
}

impl Fitted {
    /// Replaces rows of numbers by their scores. NaN stays.
    pub fn interpolate_scores(&self, numbers: &mut [f64]) {
        let components = self.feature.quantiles.iter().flatten().cycle();
        for (value, quantiles) in numbers.iter_mut().zip(components) {
            if !value.is_nan() {
                *value = quantiles.score(&self.feature, *value);
            }
        }
    }
}
