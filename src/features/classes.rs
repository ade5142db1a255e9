//! Classes that are numbers.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::columns::Columns;
use super::spec::Method;
use super::state::Fitted;
use crate::dataflow::Tally;
use crate::error::Result;
use crate::operator::Context;

/// The class of a row without a label, as gconstruct has it.
pub const NO_CLASS: i32 = i32::MIN;

/// No model has a negative class, and tables mark a missing label with one, such as -1 or -100.
pub fn is_unlabelled(class: f64) -> bool {
    class < 0.0 && class.fract() == 0.0
}

impl Fitted {
    pub fn has_numbers_as_classes(&self) -> bool {
        self.feature.transform == Method::Classes && self.encoding.is_none()
    }
}

/// The classes that a label has.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Seen {
    /// Just the two least and the two greatest are kept, which tell all cases apart.
    classes: BTreeSet<i64>,
    /// How many values are negative.
    negatives: u64,
}

impl Tally for Seen {
    fn merge(&mut self, other: Self) {
        self.negatives += other.negatives;
        self.classes.extend(other.classes);
        while self.classes.len() > 4
            && let Some(&middle) = self.classes.iter().nth(2)
        {
            self.classes.remove(&middle);
        }
    }
}

/// Refuses negative numbers that look like classes in their own right: several, or -1 against 1.
pub fn check_negatives(
    context: &Context,
    columns: &Columns,
    name: &str,
    fitted: &Fitted,
) -> Result<()> {
    let row_bytes = size_of::<f64>() * fitted.components();
    let Seen { classes, negatives: count } =
        columns.tally(&context.worker, row_bytes, |all: &mut Seen, slice| {
            let mut seen = Seen::default();
            for class in fitted.numbers(slice)? {
                if class.fract() == 0.0 && class != f64::from(NO_CLASS) {
                    seen.negatives += u64::from(is_unlabelled(class));
                    seen.classes.insert(class as i64);
                }
            }
            all.merge(seen);
            Ok(())
        })?;
    match Vec::from_iter(classes)[..] {
        [least @ -1, next @ 1] | [least, next @ ..=-1, ..] => Err(columns.fault(
            0,
            format!(
                "has the classes {least} and {next}, but a negative class means no label; number \
                 the classes from 0 with a `mapping`, such as {{\"{least}\": 0, \"{next}\": 1}}"
            ),
        )),
        [least @ ..=-1, ..] => {
            context
                .warn(format!("label `{name}`: {count} classes are {least}, and count as missing"));
            Ok(())
        }
        _ => Ok(()),
    }
}
