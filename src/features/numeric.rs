//! The transforms of numbers that go row by row.

use super::classes::{NO_CLASS, is_unlabelled};
use super::columns::Slice;
use super::numbers::tensor;
use super::spec::{Components, Feature, Method};
use super::state::Fitted;
use crate::error::Result;
use crate::table::Batch;

/// Python's `//`, which decides the bucket of a value that lies on an edge. `divisor` is positive.
fn floor_divide(dividend: f64, divisor: f64) -> f64 {
    ((dividend - dividend.rem_euclid(divisor)) / divisor).round()
}

fn buckets(feature: &Feature, values: &[f64]) -> Vec<f64> {
    let count = feature.bucket_cnt.unwrap_or(1);
    let [one_end, other_end] = feature.range.unwrap_or_default();
    let start = one_end.min(other_end);
    let end = one_end.max(other_end);
    let size = (end - start) / count as f64;
    let reach = feature.slide_window_size.unwrap_or(0.0) / 2.0;
    let bucket = |value: f64| match value {
        _ if value >= end => count - 1,
        _ => (floor_divide(value.max(start) - start, size) as usize).min(count - 1),
    };
    let mut marks = vec![0.0; values.len() * count];
    for (row, value) in marks.chunks_exact_mut(count).zip(values).filter(|(_, v)| !v.is_nan()) {
        row[bucket(value - reach)..=bucket(value + reach)].fill(1.0);
    }
    marks
}

impl Fitted {
    fn each_component(&self, given: &Option<Components>) -> Vec<f64> {
        let value = |component| given.as_ref().map_or(f64::NAN, |given| given.at(component));
        (0..self.components()).map(value).collect()
    }

    fn fault_at(&self, slice: &Slice, element: usize, cause: String) -> crate::Error {
        let components = self.components();
        slice.fault(self.column_of(element % components), (element / components, cause))
    }

    /// The numbers with the missing ones imputed. Others that are not finite must be allowed.
    pub fn complete_numbers(&self, slice: &Slice) -> Result<Vec<f64>> {
        let mut numbers = self.numbers(slice)?;
        if self.feature.imputed.is_some() {
            let imputed = self.each_component(&self.feature.imputed);
            for (value, with) in numbers.iter_mut().zip(imputed.iter().cycle()) {
                if value.is_nan() {
                    *value = *with;
                }
            }
        }
        let must_be_finite = !self.feature.keep_nan && !self.feature.transform.is_label();
        let Some(at) = numbers.iter().position(|value| must_be_finite && !value.is_finite()) else {
            return Ok(numbers);
        };
        let cause = if numbers[at].is_nan() {
            "a number is null or NaN; set an `imputer`, or"
        } else {
            "a number is infinite;"
        };
        let advice = "let it through with `keep_nan` (for `construct`, --no-feature-validate)";
        Err(self.fault_at(slice, at, format!("{cause} {advice}")))
    }

    pub fn encode_numbers(&self, slice: &Slice) -> Result<Batch> {
        let feature = &self.feature;
        let mut numbers = self.complete_numbers(slice)?;
        match feature.transform {
            Method::MaxMinNorm => {
                let lows = self.each_component(&feature.min_val);
                let highs = self.each_component(&feature.max_val);
                for (value, (low, high)) in numbers.iter_mut().zip(lows.iter().zip(&highs).cycle())
                {
                    *value = ((*value - low) / (high - low)).clamp(0.0, 1.0);
                }
            }
            Method::Standard => {
                let sums = self.each_component(&feature.sum);
                for (value, sum) in numbers.iter_mut().zip(sums.iter().cycle()) {
                    *value /= sum;
                }
            }
            Method::ZScore => {
                let means = self.each_component(&feature.mean);
                let deviations = self.each_component(&feature.std);
                for (value, (mean, std)) in
                    numbers.iter_mut().zip(means.iter().zip(&deviations).cycle())
                {
                    *value = (*value - mean) / std;
                }
            }
            Method::RankGauss => self.interpolate_scores(&mut numbers),
            Method::BucketNumerical => numbers = buckets(feature, &numbers),
            Method::Classes => {
                for value in &mut numbers {
                    if value.is_nan() || is_unlabelled(*value) {
                        *value = NO_CLASS.into();
                    }
                }
            }
            _ => {}
        }
        let for_each = feature.bucket_cnt.unwrap_or(1);
        let encoded = tensor(numbers, &self.tensors()[0]);
        Ok(Batch(vec![encoded.map_err(|(at, cause)| self.fault_at(slice, at / for_each, cause))?]))
    }
}
