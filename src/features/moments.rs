//! The extremes and sums of a feature's components, which do not depend on how rows are shared out.

use serde::{Deserialize, Serialize};

use super::columns::Columns;
use super::state::Fitted;
use crate::dataflow::{Tally, Worker};
use crate::error::Result;

/// The statistics of one component's finite values.
#[derive(Clone, Serialize, Deserialize)]
pub struct Moments {
    pub least: f64,
    pub greatest: f64,
    pub sum: ExactSum,
    pub count: u64,
    /// How many rows lack it.
    pub missing: u64,
}

/// Floats added as integers, one for each band of exponents, so that their order is of no account.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ExactSum(Vec<(u8, i128)>);

impl ExactSum {
    /// A mantissa, shifted within its band, leaves room for 2^58 values.
    const BAND: u64 = 16;
    const MANTISSA_BITS: u64 = 52;

    fn add_to_band(&mut self, band: u8, amount: i128) {
        match self.0.iter_mut().find(|(known, _)| *known == band) {
            Some((_, sum)) => *sum += amount,
            None => self.0.push((band, amount)),
        }
    }

    pub fn merge(&mut self, other: Self) {
        for (band, sum) in other.0 {
            self.add_to_band(band, sum);
        }
    }

    #[inline]
    pub fn add(&mut self, value: f64) {
        let bits = value.abs().to_bits();
        let exponent = (bits >> Self::MANTISSA_BITS).max(1);
        let mantissa = bits - ((exponent - 1) << Self::MANTISSA_BITS);
        let amount = i128::from(mantissa) << (exponent % Self::BAND);
        self.add_to_band((exponent / Self::BAND) as u8, if value < 0.0 { -amount } else { amount });
    }

    pub fn value(&self) -> f64 {
        const LEAST_POWER: i32 = -1075;
        let mut bands = self.0.clone();
        bands.sort_unstable();
        let scaled = |(band, sum): (u8, i128)| {
            // In two steps, since the lowest band's unit is below the least float.
            let power = i32::from(band) * Self::BAND as i32 + LEAST_POWER;
            sum as f64 * 2f64.powi(power / 2) * 2f64.powi(power - power / 2)
        };
        bands.into_iter().rev().map(scaled).sum::<f64>() + 0.0
    }
}

/// The moments of each component. It is empty until a row has been seen.
#[derive(Clone, Default, Serialize, Deserialize)]
struct ByComponent(Vec<Moments>);

impl Tally for ByComponent {
    fn merge(&mut self, other: Self) {
        if self.0.is_empty() {
            *self = other;
            return;
        }
        for (moments, more) in self.0.iter_mut().zip(other.0) {
            moments.absorb(more);
        }
    }
}

impl Moments {
    fn absorb(&mut self, other: Self) {
        self.least = self.least.min(other.least);
        self.greatest = self.greatest.max(other.greatest);
        self.sum.merge(other.sum);
        self.count += other.count;
        self.missing += other.missing;
    }

    /// The moments of each component. The sums stay 0 unless they are wanted.
    pub fn measure(
        worker: &Worker,
        columns: &Columns,
        fitted: &Fitted,
        wants_sums: bool,
    ) -> Result<Vec<Self>> {
        let sum = ExactSum::default();
        let none = Self { least: f64::MAX, greatest: f64::MIN, sum, count: 0, missing: 0 };
        let components = fitted.components();
        let ByComponent(mut all) =
            columns.tally(worker, size_of::<f64>() * components, |ByComponent(own), slice| {
                own.resize(components, none.clone());
                for row in fitted.numbers(slice)?.chunks_exact(components) {
                    for (moments, &value) in own.iter_mut().zip(row) {
                        if !value.is_finite() {
                            moments.missing += u64::from(value.is_nan());
                            continue;
                        }
                        // Either zero may be the lesser, so there is only one.
                        moments.least = moments.least.min(value + 0.0);
                        moments.greatest = moments.greatest.max(value + 0.0);
                        moments.count += 1;
                        if wants_sums {
                            moments.sum.add(value);
                        }
                    }
                }
                Ok(())
            })?;
        all.resize(components, none);
        Ok(all)
    }
}

#[cfg(test)]
mod tests {
    use super::ExactSum;

    fn sum(values: &[f64]) -> f64 {
        let mut sum = ExactSum::default();
        values.iter().for_each(|value| sum.add(*value));
        sum.value()
    }

    #[test]
    fn a_sum_is_the_same_in_any_order_and_loses_nothing_to_cancellation() {
        assert_eq!(sum(&[1e100, 1.5, -1e100, 5e-324, -0.25]), 1.25);
        assert_eq!(sum(&[5e-324, 5e-324]), 1e-323);
        let mut random = fastrand::Rng::with_seed(1);
        let draw = |_| (random.f64() - 0.5) * 2f64.powi(random.i32(-40..40));
        let mut values = Vec::from_iter((0..2000).map(draw));
        let first = sum(&values);
        assert!((first / values.iter().sum::<f64>() - 1.0).abs() < 1e-9);
        for _ in 0..20 {
            random.shuffle(&mut values);
            assert_eq!(sum(&values).to_bits(), first.to_bits());
        }
    }
}
