//! Classes that are numbers.

use std::collections::BTreeSet;

use super::columns::Columns;
use super::spec::Method;
use super::state::Fitted;
use crate::stages::prelude::*;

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

/// Refuses negative numbers that look like classes in their own right: several, or -1 against 1.
pub fn check_negatives(
    context: &Context,
    columns: &Columns,
    name: &str,
    fitted: &Fitted,
) -> Result<()> {
    // The two least and the two greatest classes tell the cases apart.
    fn keep_extremes(mut classes: BTreeSet<i64>) -> BTreeSet<i64> {
        while classes.len() > 4
            && let Some(&middle) = classes.iter().nth(2)
        {
            classes.remove(&middle);
        }
        classes
    }
    let mut own = BTreeSet::new();
    let mut count = 0;
    columns.scan(&context.worker, size_of::<f64>() * fitted.components(), |stretch| {
        for class in fitted.numbers(stretch)? {
            if class.fract() == 0.0 && class != f64::from(NO_CLASS) {
                count += u64::from(is_unlabelled(class));
                own.insert(class as i64);
            }
        }
        own = keep_extremes(std::mem::take(&mut own));
        Ok(())
    })?;
    let comm = context.worker.comm;
    let count = comm.sum(count)?;
    let classes = comm.all_reduce(own, |all, more| keep_extremes(&all | &more))?;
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
