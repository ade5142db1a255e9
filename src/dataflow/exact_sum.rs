//! Sums of floats that do not depend on their order, so that ranks may add up before they exchange.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// A mantissa, shifted within its band, leaves room for 2^58 values.
const BAND: u32 = 16;
const MANTISSA_BITS: u64 = 52;

/// Finite floats added as integers, one for each band of exponents. The bands ascend.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ExactSum(SmallVec<[(u8, i128); 2]>);

impl ExactSum {
    #[inline]
    fn add_to_band(&mut self, band: u8, amount: i128) {
        let at = self.0.iter().filter(|(known, _)| *known < band).count();
        match self.0.get_mut(at) {
            Some((known, sum)) if *known == band => *sum += amount,
            _ => self.0.insert(at, (band, amount)),
        }
    }

    pub fn merge(&mut self, other: Self) {
        for (band, sum) in other.0 {
            self.add_to_band(band, sum);
        }
    }

    #[inline]
    pub fn add(&mut self, value: f64) {
        if value == 0.0 {
            return;
        }
        let bits = value.abs().to_bits();
        let exponent = (bits >> MANTISSA_BITS).max(1);
        let mantissa = bits - ((exponent - 1) << MANTISSA_BITS);
        let amount = i128::from(mantissa) << (exponent as u32 % BAND);
        self.add_to_band(
            (exponent as u32 / BAND) as u8,
            if value < 0.0 { -amount } else { amount },
        );
    }

    /// Adds a product without rounding it. Returns false, and adds nothing, if it overflows.
    #[inline]
    pub fn add_product(&mut self, a: f64, b: f64) -> bool {
        let rounded = a * b;
        if rounded.is_finite() {
            self.add(rounded);
            self.add(a.mul_add(b, -rounded));
        }
        rounded.is_finite()
    }

    /// The memory that it takes beside its own size.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        if self.0.spilled() { self.0.capacity() * size_of::<(u8, i128)>() } else { 0 }
    }

    /// Each band is rounded once. Where bands may all but cancel, take the value of `carried`.
    pub fn value(&self) -> f64 {
        const LEAST_POWER: i32 = -1075;
        let two_to = |power: i32| f64::from_bits(((power + 1023) as u64) << MANTISSA_BITS);
        let scaled = |&(band, sum): &(u8, i128)| {
            // In two steps, since the lowest band's unit is below the least float.
            let power = i32::from(band) * BAND as i32 + LEAST_POWER;
            sum as f64 * two_to(power / 2) * two_to(power - power / 2)
        };
        self.0.iter().rev().map(scaled).sum::<f64>() + 0.0
    }

    /// The same sum, in which no band has more than half the unit of the next.
    pub fn carried(mut self) -> Self {
        let mut at = 0;
        while let Some(&(band, sum)) = self.0.get(at) {
            let carry = (sum + (1 << (BAND - 1))) >> BAND;
            if carry != 0 {
                self.0[at].1 -= carry << BAND;
                self.add_to_band(band + 1, carry);
            }
            at += 1;
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::ExactSum;

    fn sum(values: &[f64]) -> ExactSum {
        let mut sum = ExactSum::default();
        values.iter().for_each(|value| sum.add(*value));
        sum
    }

    #[test]
    fn a_sum_is_the_same_in_any_order_and_loses_nothing_to_cancellation() {
        assert_eq!(sum(&[1e100, 1.5, -1e100, 5e-324, -0.25]).value(), 1.25);
        assert_eq!(sum(&[5e-324, 5e-324]).value(), 1e-323);
        let mut random = fastrand::Rng::with_seed(1);
        let draw = |_| (random.f64() - 0.5) * 2f64.powi(random.i32(-40..40));
        let mut values = Vec::from_iter((0..2000).map(draw));
        let first = sum(&values).value();
        assert!((first / values.iter().sum::<f64>() - 1.0).abs() < 1e-9);
        for _ in 0..20 {
            random.shuffle(&mut values);
            assert_eq!(sum(&values).value().to_bits(), first.to_bits());
        }
    }

    #[test]
    fn carrying_keeps_what_is_left_where_bands_cancel() {
        let mut left = sum(&[0.1; 1_000_000]);
        left.add_product(-0.1, 1_000_000.0);
        left.add(1e-30);
        assert_eq!(left.carried().value(), 1e-30);
    }
}
