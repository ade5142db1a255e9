//! Applying one fitted feature to rows.

use super::categories::{Categories, WordCounts};
use super::columns::{Columns, Slice};
use super::plain;
use super::rank_gauss::exact_scores;
use super::spec::Method;
use super::state::{Fitted, State};
use super::tokenizer::{self, Tokenizer};
use crate::dataset::Dataset;
use crate::error::Result;
use crate::operator::{Context, Estimate};
use crate::plan::Revision;
use crate::table::{Batch, Table};

/// The corrections of the operators that call `apply`. Unknown categories were their only warning.
pub const REVISIONS: [Revision; 1] = [Revision {
    why: "a feature of which no category is known is refused",
    may_change: |stored| !stored.notes.warnings.is_empty(),
}];

/// An estimate of what `apply` gives, for each input.
pub fn foresee(state: &Dataset, inputs: &[&Dataset]) -> Result<(Vec<Table>, Estimate)> {
    let mut tables =
        Vec::from_iter(inputs.iter().map(|input| Table::new(input.rows(), Vec::new())));
    let mut memory = 0;
    for (name, fitted) in State::features(state)? {
        let columns = Columns::find(inputs, &fitted.feature, &name)?;
        super::learn::foreseen(&columns, &name, &fitted.feature)?;
        let held = match state.tables.get(&name) {
            Some(model) if fitted.feature.transform == Method::TokenizeHf => {
                tokenizer::memory(model)
            }
            _ => fitted.unpacked_bytes(),
        };
        memory = memory.max(columns.memory() + held);
        for table in &mut tables {
            table.columns.extend(fitted.planned(&name, table.rows).columns);
        }
    }
    Ok((tables, Estimate::of([]).holding_beside_work(memory + state.catalogue_bytes(1))))
}

/// For each input, the tensors of all features of a `state`.
pub fn apply(context: &Context, state: &Dataset, inputs: &[&Dataset]) -> Result<Vec<Table>> {
    let mut tables =
        Vec::from_iter(inputs.iter().map(|input| Table::new(input.rows(), Vec::new())));
    for (name, fitted) in State::features(state)? {
        let fitted = fitted.unpack()?;
        let made = context
            .worker
            .resumable(&name, || apply_one(context, state, inputs, &name, &fitted))?;
        for (table, more) in tables.iter_mut().zip(made) {
            table.columns.extend(more.columns);
        }
    }
    Ok(tables)
}

fn apply_one(
    context: &Context,
    state: &Dataset,
    inputs: &[&Dataset],
    name: &str,
    fitted: &Fitted,
) -> Result<Vec<Table>> {
    let worker = &context.worker;
    let method = fitted.feature.transform;
    let columns =
        Columns::find(inputs, &fitted.feature, name)?.laborious(method == Method::TokenizeHf);
    let width = match fitted.feature.plain {
        Some(_) => fitted.components(),
        None => fitted.tensors()[0].width(),
    };
    let row_bytes = size_of::<f64>() * width;
    let folder = &context.outputs[0];
    let schema = || fitted.planned(name, 0).schema();
    let map = |encode: &dyn Fn(&Slice) -> Result<Batch>| {
        let (tables, ()) =
            columns.map(worker, folder, schema(), row_bytes, |_, rows| encode(rows))?;
        Ok(tables)
    };
    if let Some(rule) = fitted.feature.plain {
        return map(&|slice| plain::encode(slice, name, fitted, rule));
    }
    if method == Method::TokenizeHf {
        let tokenizer = Tokenizer::load(context, fitted, state.table(name)?)?;
        return map(&|slice| tokenizer.encode(slice));
    }
    if fitted.encoding.is_some() {
        let categories = Categories::new(fitted);
        let encode = |counts: &mut WordCounts, slice: &Slice| categories.encode(slice, counts);
        let (made, counts) = columns.map(worker, folder, schema(), row_bytes, encode)?;
        check_known(context, &columns, name, counts)?;
        return Ok(made);
    }
    if fitted.ranked_rows.is_some()
        && let Some(made) = exact_scores(context, &columns, name, fitted, state.table(name)?)?
    {
        return Ok(made);
    }
    map(&|slice| fitted.encode_numbers(slice))
}

/// Some categories may be new. If all are, the feature would be zeros, so its `mapping` is another's.
fn check_known(context: &Context, columns: &Columns, name: &str, counts: WordCounts) -> Result<()> {
    let WordCounts { known, unknown, stranger } = counts;
    if let (0, Some((_, stranger))) = (known, stranger) {
        let cause = format!(
            "has values such as {stranger}, and none of them is in the `mapping` of the feature \
             `{name}`; check its `separator` and spelling, or fit the feature anew"
        );
        return Err(columns.fault(0, cause));
    }
    if unknown > 0 {
        context.warn(format!(
            "feature `{name}`: {unknown} values are not in its `mapping`, and mark nothing; that is \
             {:.2}% of all",
            100.0 * unknown as f64 / (known + unknown) as f64
        ));
    }
    Ok(())
}
