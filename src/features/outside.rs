//! How much of some rows lies outside what a feature was fitted on.

use super::columns::Columns;
use super::spec::Method;
use super::state::Fitted;
use crate::dataflow::Worker;
use crate::error::Result;

impl Fitted {
    /// The least and the greatest value that each component has seen, if the transform cuts off others.
    fn fitted_ranges(&self) -> Option<Vec<[f64; 2]>> {
        let feature = &self.feature;
        if feature.transform == Method::MaxMinNorm {
            let (low, high) = feature.min_val.as_ref().zip(feature.max_val.as_ref())?;
            return Some((0..self.components()).map(|at| [low.at(at), high.at(at)]).collect());
        }
        let ends = |values: &[f64]| Some([*values.first()?, *values.last()?]);
        feature.quantiles.as_ref()?.iter().map(|quantiles| ends(&quantiles.values)).collect()
    }
}

/// How many numbers lie outside the fitted range, and how many there are. It gives `None` for a
/// transform that has no range. It is a resumable operation.
pub fn count_outside(
    worker: &Worker,
    columns: &Columns,
    fitted: &Fitted,
) -> Result<Option<(u64, u64)>> {
    let Some(ranges) = fitted.fitted_ranges() else { return Ok(None) };
    let row_bytes = size_of::<f64>() * fitted.components();
    let counts = columns.tally(worker, row_bytes, |(outside, all): &mut (u64, u64), slice| {
        for (value, [low, high]) in fitted.numbers(slice)?.iter().zip(ranges.iter().cycle()) {
            *outside += u64::from(value < low || value > high);
            *all += u64::from(!value.is_nan());
        }
        Ok(())
    })?;
    Ok(Some(counts))
}

/// Says how many of all values something holds for.
pub fn share_of(some: u64, all: u64) -> String {
    format!("{some} of {all} values ({:.2}%)", 100.0 * some as f64 / all.max(1) as f64)
}
