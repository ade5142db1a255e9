//! What a forecast asks of each entity, and at which seed times.
//!
//! The window of a seed time t is (t, t + window]. Times are compared in whole seconds, as samplers
//! compare them, so no event in a window is ever sampled from its seed.

use std::ops::Range;

use super::dated::{Moment, Span};
use crate::sql::Threshold;
use crate::stages::prelude::*;

const MOST_SEED_TIMES: i64 = 10_000;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Function {
    Count,
    Sum,
    Avg,
    Min,
    Max,
    List,
}

impl Function {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "count" => Self::Count,
            "sum" => Self::Sum,
            "avg" | "mean" => Self::Avg,
            "min" => Self::Min,
            "max" => Self::Max,
            "list" => Self::List,
            _ => return None,
        })
    }

    /// Whether an entity without events has a label, which is then 0.
    pub fn has_zero(self) -> bool {
        matches!(self, Self::Count | Self::Sum)
    }
}

#[derive(Serialize)]
pub struct Question {
    pub condition: Option<String>,
    pub function: Function,
    /// The expression that is aggregated, if there is one.
    pub operand: Option<String>,
    pub threshold: Option<Threshold>,
    pub window: Span,
    pub active: Option<Span>,
    /// The validation time and the test time.
    pub cuts: [Moment; 2],
}

impl Question {
    /// RelBench's name for the kind of task.
    pub fn task_type(&self) -> &'static str {
        match self.function {
            Function::List => "recommendation",
            _ if self.threshold.is_some() => "binary_classification",
            _ => "regression",
        }
    }
}

/// The seed times, ascending. Those of training go back from the validation time, window by window.
/// The last two are the validation time and the test time.
pub struct SeedTimes(pub Vec<i64>);

impl SeedTimes {
    /// `span` has the times of the database's first row and of its last.
    pub fn new(question: &Question, span: Option<[i64; 2]>) -> Result<Self> {
        let Question { window, cuts: [val, test], .. } = *question;
        let Some([first, last]) = span else { bail!(Input, "no row has a time") };
        ensure!(
            test.0 + window.0 <= last,
            Input,
            "the test window ends at {}, but the last row is of {}, so its labels would be \
             incomplete; choose an earlier `test_timestamp` or a shorter `window`",
            Moment(test.0 + window.0),
            Moment(last)
        );
        let count = val.0.saturating_sub(first) / window.0;
        let first = Moment(first);
        ensure!(
            count > 0,
            Input,
            "no window of {window} lies between the first row, of {first}, and {val}"
        );
        ensure!(
            count <= MOST_SEED_TIMES,
            Input,
            "{count} windows lie between the first row, of {first}, and {val}; the limit is {MOST_SEED_TIMES}"
        );
        let earlier = (0..=count).rev().map(|steps| val.0 - steps * window.0);
        Ok(Self(earlier.chain([test.0]).collect()))
    }

    /// The positions of the seed times in `start..end`.
    pub fn within(&self, start: i64, end: i64) -> Range<usize> {
        let before = |bound: i64| self.0.partition_point(|time| *time < bound);
        before(start)..before(end)
    }

    /// The positions of the seed times of training, of validation, and of the test.
    pub fn splits(&self) -> [Range<usize>; 3] {
        let count = self.0.len();
        [0..count - 2, count - 2..count - 1, count - 1..count]
    }
}
