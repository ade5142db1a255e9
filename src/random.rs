//! Random draws as pure functions of a seed and a row number, so that they do not depend on which
//! rank makes them, or in what order.

use xxhash_rust::xxh3::xxh3_64_with_seed;

#[derive(Clone, Copy)]
pub struct Draws(u64);

impl Draws {
    /// Draws for different purposes are independent, even under one seed.
    pub fn new(seed: u64, purpose: &str) -> Self {
        Self(xxh3_64_with_seed(purpose.as_bytes(), seed))
    }

    /// A further independent sequence, such as one for each round.
    pub fn branch(self, number: u64) -> Self {
        Self(self.bits(number))
    }

    #[inline]
    pub fn bits(self, row: u64) -> u64 {
        xxh3_64_with_seed(&row.to_le_bytes(), self.0)
    }

    /// Uniform in `0..bound`.
    #[inline]
    pub fn below(self, row: u64, bound: u64) -> u64 {
        scale(self.bits(row), bound)
    }

    /// Uniform in `[0, 1)`.
    pub fn unit(self, row: u64) -> f64 {
        (self.bits(row) >> 11) as f64 / (1u64 << 53) as f64
    }
}

/// Maps a hash evenly onto `0..bound`.
#[inline]
pub fn scale(hash: u64, bound: u64) -> u64 {
    ((u128::from(hash) * u128::from(bound)) >> 64) as u64
}
