//! Sums of floats that do not depend on their order, so that ranks may add up before they exchange.

use serde::{Deserialize, Serialize};

/// A sum of finite floats, which is rounded only when its value is asked for.
///
/// Two floats hold about 106 bits, and most sums need no more. The bits beyond them go to `rest`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ExactSum {
    high: f64,
    /// It collects what was rounded off `high`.
    low: f64,
    rest: Bands,
}

/// The rounded sum, and what was rounded off (Knuth's TwoSum). After an overflow, that is not finite.
#[inline(always)]
fn two_sum(a: f64, b: f64) -> (f64, f64) {
    let sum = a + b;
    let from_b = sum - a;
    (sum, (a - (sum - from_b)) + (b - from_b))
}

impl ExactSum {
    /// Returns by how much `heap_bytes` has grown.
    #[inline(always)]
    pub fn add(&mut self, value: f64) -> usize {
        let (high, carry) = two_sum(self.high, value);
        let (low, lost) = two_sum(self.low, carry);
        if !lost.is_finite() {
            return self.rest.add(value);
        }
        (self.high, self.low) = (high, low);
        if lost == 0.0 { 0 } else { self.rest.add(lost) }
    }

    pub fn merge(&mut self, other: Self) {
        self.add(other.high);
        self.add(other.low);
        for (band, sum) in other.rest.0 {
            self.rest.add_to_band(band, sum);
        }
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
        self.rest.bytes()
    }

    /// The float that is nearest to the sum.
    pub fn value(&self) -> f64 {
        if self.rest.0.is_empty() {
            return self.high + self.low;
        }
        let mut all = self.rest.clone();
        all.add(self.high);
        all.add(self.low);
        all.nearest_float()
    }
}

/// A band has this many exponents. A mantissa, shifted within its band, leaves room for 2^58 values.
const BAND: u32 = 16;
const MANTISSA_BITS: u64 = 52;

/// Finite floats added as integers, one for each band of exponents. The bands ascend.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Bands(Box<[(u8, i128)]>);

impl Bands {
    fn bytes(&self) -> usize {
        size_of_val(&*self.0)
    }

    fn add_to_band(&mut self, band: u8, amount: i128) {
        match self.0.binary_search_by_key(&band, |(known, _)| *known) {
            Ok(at) => self.0[at].1 += amount,
            Err(at) => self.0 = [&self.0[..at], &[(band, amount)], &self.0[at..]].concat().into(),
        }
    }

    /// Returns by how many bytes it has grown.
    #[cold]
    fn add(&mut self, value: f64) -> usize {
        let before = self.bytes();
        let bits = value.abs().to_bits();
        let exponent = (bits >> MANTISSA_BITS).max(1);
        let mantissa = bits - ((exponent - 1) << MANTISSA_BITS);
        let amount = i128::from(mantissa) << (exponent as u32 % BAND);
        let band = (exponent as u32 / BAND) as u8;
        self.add_to_band(band, if value < 0.0 { -amount } else { amount });
        self.bytes() - before
    }

    /// The sum in digits of one band each, with their bands, from the lowest. No digit is 0 or has
    /// more than half the unit of the next, so lower digits cannot cancel a higher one.
    fn digits(&self) -> Vec<(i32, i128)> {
        let mut digits = Vec::new();
        let mut sums = self.0.iter().peekable();
        let mut band = self.0.first().map_or(0, |(band, _)| *band);
        let mut left = 0;
        while left != 0 || sums.peek().is_some() {
            if let Some((_, sum)) = sums.next_if(|(next, _)| *next == band) {
                left += sum;
            }
            let carry = (left + (1 << (BAND - 1))) >> BAND;
            if left != carry << BAND {
                digits.push((i32::from(band), left - (carry << BAND)));
            }
            left = carry;
            band += 1;
        }
        digits
    }

    fn nearest_float(&self) -> f64 {
        /// The highest digits of this many bands have more bits than a float, and fit an integer.
        const LEADING: i32 = 6;
        const POWER_OF_LOWEST_BAND: i32 = -1075;
        let digits = self.digits();
        let Some(&(highest, _)) = digits.last() else { return 0.0 };
        let lowest = highest + 1 - LEADING;
        // It counts halves of the lowest leading band's unit. One half stands for all lower digits,
        // since they can only break a tie.
        let mut halves = 0;
        for &(band, digit) in &digits {
            if band < lowest {
                halves = digit.signum();
            } else {
                halves += digit << ((band - lowest) as u32 * BAND + 1);
            }
        }
        // The scale is applied in two steps, since it may be below the least float.
        let power = lowest * BAND as i32 + POWER_OF_LOWEST_BAND - 1;
        let two_to = |power: i32| f64::from_bits(((power + 1023) as u64) << MANTISSA_BITS);
        halves as f64 * two_to(power / 2) * two_to(power - power / 2)
    }
}

#[cfg(test)]
mod tests {
    use super::ExactSum;

    fn sum(values: &[f64]) -> ExactSum {
        let mut sum = ExactSum::default();
        for value in values {
            sum.add(*value);
        }
        sum
    }

    #[test]
    fn a_sum_loses_nothing_to_cancellation_or_overflow() {
        assert_eq!(sum(&[1e100, 1.5, -1e100, 5e-324, -0.25]).value(), 1.25);
        assert_eq!(sum(&[1e100, 1.0, 5e-324, 5e-324, -1.0, -1e100]).value(), 1e-323);
        assert_eq!(sum(&[f64::MAX, f64::MAX, 3.0, -f64::MAX, -f64::MAX]).value(), 3.0);
        assert_eq!(sum(&[-f64::MAX, -f64::MAX]).value(), f64::NEG_INFINITY);
        assert_eq!(sum(&[-0.0]).value().to_bits(), 0);
        let mut left = sum(&[0.1; 100_000]);
        left.add(1e-300);
        left.add_product(-0.1, 100_000.0);
        assert_eq!(left.value(), 1e-300);
    }

    #[test]
    fn the_least_part_breaks_a_tie() {
        let half = f64::EPSILON / 2.0;
        assert_eq!(sum(&[1.0, half]).value(), 1.0);
        assert_eq!(sum(&[1.0, half, 1e-300]).value(), 1.0 + f64::EPSILON);
        assert_eq!(sum(&[1.0, 3.0 * half, -1e-300]).value(), 1.0 + f64::EPSILON);
    }

    #[test]
    fn a_sum_is_the_nearest_float_in_any_order_and_any_parts() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            // Integers of up to 120 bits can be added exactly without floats.
            let bits = random.u32(1..=53);
            let shifts = random.u32(1..=68);
            let draw = |_| i128::from(random.i64(..) >> (64 - bits)) << random.u32(..shifts);
            let integers = Vec::from_iter((0..60).map(draw));
            let scale = 2f64.powi(random.i32(-1000..880));
            let mut values = Vec::from_iter(integers.iter().map(|value| *value as f64 * scale));
            values.extend([1e300, -1e300].repeat(random.usize(..2)));
            random.shuffle(&mut values);
            let (first, second) = values.split_at(random.usize(..60));
            let mut whole = sum(first);
            whole.merge(sum(second));
            assert_eq!(whole.value(), integers.iter().sum::<i128>() as f64 * scale);
        }
    }
}
