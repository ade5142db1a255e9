//! A frame takes its categories and statistics from the last output, and says what lies outside them.

use std::collections::HashSet;

use arrow_array::cast::AsArray;
use arrow_array::types::Float32Type;

use crate::features::frame::{Frame, FrameColumn, Stype};
use crate::features::share_of;
use crate::stages::prelude::*;
use crate::table::tensor::elements;

fn earlier_of<'a>(earlier: &'a Frame, column: &FrameColumn) -> Option<&'a FrameColumn> {
    earlier.columns.iter().find(|of| of.name == column.name && of.stype == column.stype)
}

/// Whether the last output has categories for a column.
pub fn has_categories(earlier: &Frame, column: &FrameColumn) -> bool {
    earlier_of(earlier, column).is_some_and(|of| of.categories.is_some())
}

/// Gives the columns what the last output had for them. Those that `has_categories` come with the
/// counts of all their rows.
pub fn take_over(context: &Context, frame: &mut Frame, earlier: &Frame) -> Result<()> {
    frame.time.clone_from(&earlier.time);
    for column in &mut frame.columns {
        let name = column.name.clone();
        let Some(was) = earlier_of(earlier, column) else {
            context
                .warn(format!("column `{name}` is new since the last output, so it is fitted now"));
            continue;
        };
        if let Some((now, then)) = column.categories.as_ref().zip(was.categories.as_ref()) {
            let (kind, earlier_kind) = (&now.kind, &then.kind);
            ensure!(
                kind == earlier_kind || now.words.is_empty() || then.words.is_empty(),
                Input,
                "column `{name}` has categories of {kind}, and the last output of {earlier_kind}; \
                 CAST it, or set `refit` to true"
            );
            let known = HashSet::<&String>::from_iter(&then.words);
            let counts = now.words.iter().zip(&now.counts);
            let unknown =
                counts.filter(|(word, _)| !known.contains(word)).map(|(_, count)| count).sum();
            report(
                context,
                &name,
                (unknown, now.counts.iter().sum()),
                "are of new categories, and count as nulls",
            );
        }
        *column = FrameColumn { width: column.width, ..was.clone() };
    }
    Ok(())
}

fn report(context: &Context, column: &str, (outside, all): (u64, u64), what: &str) {
    context.add("values_outside", outside);
    if outside > 0 {
        context.warn(format!("column `{column}`: {} {what}", share_of(outside, all)));
    }
}

/// Puts the `carried` statistics in place of those that were measured. All ranks call it.
pub fn keep_statistics(
    context: &Context,
    tensors: &Table,
    frame: &mut Frame,
    carried: &Frame,
) -> Result<()> {
    let columns = frame.columns.iter_mut().zip(&carried.columns);
    let mut times = vec![(&mut frame.time, &carried.time)];
    for (column, was) in columns {
        column.numbers = was.numbers.clone().or(column.numbers.take());
        times.push((&mut column.times, &was.times));
    }
    for (now, then) in times {
        if let Some((now, then)) = now.as_mut().zip(then.as_ref()) {
            let first = now.first.min(then.first);
            *now = then.clone();
            now.first = first;
        }
    }

    let numerical = Vec::from_iter(carried.of_type(Stype::Numerical));
    if numerical.iter().all(|column| column.numbers.is_none()) {
        return Ok(());
    }
    let numbers = tensors.select(&[Stype::Numerical.name()])?;
    let counts =
        context.worker.tally("comparing", &numbers, |counts: &mut Vec<(u64, u64)>, _, batch| {
            counts.resize(numerical.len(), (0, 0));
            for row in
                elements(&batch.0[0]).as_primitive::<Float32Type>().values().chunks(numerical.len())
            {
                for ((value, column), (outside, all)) in
                    row.iter().zip(&numerical).zip(&mut *counts)
                {
                    if let Some(known) = column.numbers.as_ref().filter(|_| !value.is_nan()) {
                        let range = known.quantiles[0]..=known.quantiles[4];
                        *outside += u64::from(!range.contains(&f64::from(*value)));
                        *all += 1;
                    }
                }
            }
            Ok(())
        })?;
    for (column, counts) in numerical.iter().zip(counts) {
        report(context, &column.name, counts, "lie outside the range that was fitted");
    }
    Ok(())
}
