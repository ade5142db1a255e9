//! The extremes and sums of a feature's components, which do not depend on how rows are shared out.

use serde::{Deserialize, Serialize};

use super::columns::Columns;
use super::spec::Components;
use super::state::Fitted;
use crate::dataflow::{ExactSum, Tally, Worker};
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

/// The sum of one component's squared distances from its mean, and their count.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Squares(ExactSum, u64);

impl Tally for Squares {
    fn merge(&mut self, other: Self) {
        self.0.merge(other.0);
        self.1 += other.1;
    }
}

/// The standard deviation of each component's finite and imputed values, as a population's.
pub fn deviations(
    worker: &Worker,
    columns: &Columns,
    fitted: &Fitted,
    means: &Components,
) -> Result<Vec<f64>> {
    let components = fitted.components();
    let all =
        columns.tally(worker, size_of::<f64>() * components, |all: &mut Vec<Squares>, slice| {
            all.resize(components, Squares::default());
            for row in fitted.complete_numbers(slice)?.chunks_exact(components) {
                for (at, value) in row.iter().enumerate().filter(|(_, value)| value.is_finite()) {
                    all[at].0.add((value - means.at(at)).powi(2).min(f64::MAX));
                    all[at].1 += 1;
                }
            }
            Ok(())
        })?;
    Ok(all.into_iter().map(|Squares(sum, count)| (sum.value() / count as f64).sqrt()).collect())
}
