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

/// The numbers below a count in a random order, of which any place can be computed alone.
pub struct Permutation {
    keys: [u64; 4],
    count: u64,
    bits: u32,
}

impl Permutation {
    pub fn new(draws: Draws, count: u64) -> Self {
        let keys = std::array::from_fn(|round| draws.bits(round as u64));
        Self { keys, count, bits: count.max(4).next_power_of_two().ilog2() }
    }

    /// Each round permutes the numbers of so many bits. One beyond the count goes through again.
    pub fn at(&self, mut place: u64) -> u64 {
        loop {
            for key in self.keys {
                place =
                    place.wrapping_mul(key | 1).wrapping_add(key >> 16) & ((1 << self.bits) - 1);
                place ^= place >> (self.bits / 2);
            }
            if place < self.count {
                return place;
            }
        }
    }
}

/// Maps a hash evenly onto `0..bound`.
#[inline]
pub fn scale(hash: u64, bound: u64) -> u64 {
    ((u128::from(hash) * u128::from(bound)) >> 64) as u64
}

#[cfg(test)]
mod tests {
    use super::{Draws, Permutation};

    #[test]
    fn a_permutation_has_each_number_once_and_favours_no_stretch_or_stride() {
        for count in [1, 2, 3, 5, 64, 65, 1000, 40_000] {
            let order = Permutation::new(Draws::new(count, "test"), count);
            let places = Vec::from_iter((0..count).map(|place| order.at(place)));
            let mut sorted = places.clone();
            sorted.sort_unstable();
            assert!(sorted.into_iter().eq(0..count));
            for (taken, step) in [(5000, 1), (5000, 8)].into_iter().filter(|_| count == 40_000) {
                let chosen = places.iter().step_by(step).take(taken).filter(|at| **at < count / 10);
                assert!((420..580).contains(&chosen.count()));
            }
        }
    }
}
