//! Applying one fitted feature to rows.

use std::ops::Range;

use special::Error as _;

use super::categories::Categories;
use super::columns::{Columns, Stretch};
use super::learn::stored_numbers;
use super::numbers::tensor;
use super::ranks::{floats, ranks, ranks_of_distinct};
use super::spec::Method;
use super::state::{Fitted, State};
use super::tokenizer::{self, Tokenizer};
use crate::stages::prelude::*;
use crate::store::read;

/// For each of some rows of an input, whether it will be dropped. It may be empty if none will.
pub type Dropped<'a> = &'a dyn Fn(usize, Range<u64>) -> Result<Vec<bool>>;

/// An estimate of what `apply` gives, for each input.
pub fn foresee(state: &Dataset, inputs: &[&Dataset]) -> Result<(Vec<Table>, Estimate)> {
    let mut tables =
        Vec::from_iter(inputs.iter().map(|input| Table::new(input.rows(), Vec::new())));
    let mut memory = 0;
    let mut spill = 0;
    for (name, fitted) in State::features(state)? {
        let columns = Columns::find(inputs, &fitted.feature.columns_of(&name))?;
        super::learn::foreseen(&columns, &fitted.feature)?;
        memory =
            memory.max(columns.memory() + state.tables.get(&name).map_or(0, tokenizer::memory));
        for table in &mut tables {
            table.columns.extend(fitted.planned(&name, table.rows).columns);
        }
        if fitted.feature.transform == Method::RankGauss {
            const BYTES_A_VALUE: u64 = 48;
            let rows: u64 = inputs.iter().map(|input| input.rows()).sum();
            spill = spill.max(rows.saturating_mul(BYTES_A_VALUE * fitted.components() as u64));
        }
    }
    Ok((tables, Estimate::of([]).holding_beside_work(memory).spilling(spill)))
}

/// For each input, the tensors of all features of a `state`. Rows that are `dropped` have no rank.
pub fn apply(
    context: &Context,
    state: &Dataset,
    inputs: &[&Dataset],
    dropped: Dropped,
) -> Result<Vec<Table>> {
    let worker = &context.worker;
    let mut tables =
        Vec::from_iter(inputs.iter().map(|input| Table::new(input.rows(), Vec::new())));
    for (name, fitted) in State::features(state)? {
        let method = fitted.feature.transform;
        let columns = Columns::find(inputs, &fitted.feature.columns_of(&name))?
            .laborious(method == Method::TokenizeHf);
        let like = fitted.planned(&name, 0);
        let map = |encode: &mut dyn FnMut(&Stretch) -> Result<Batch>| {
            let row_bytes = size_of::<f64>() * fitted.tensors()[0].width();
            columns.map(worker, &context.outputs[0], like.schema(), row_bytes, encode)
        };
        let made = match method {
            Method::RankGauss => rank_gauss(context, &columns, &fitted, &like, dropped)?,
            Method::TokenizeHf => {
                let tokenizer = Tokenizer::load(context, &fitted, state.table(&name)?)?;
                map(&mut |stretch| tokenizer.encode(stretch))?
            }
            _ if fitted.encoding.is_some() => {
                let mut categories = Categories::new(&fitted);
                let made = map(&mut |stretch| categories.encode(stretch))?;
                let unknown = worker.comm.sum(categories.unknown)?;
                if unknown > 0 {
                    context.warn(format!(
                        "feature `{name}`: {unknown} values are not in its `mapping`, and mark nothing"
                    ));
                }
                made
            }
            _ => map(&mut |stretch| fitted.encode_numbers(stretch))?,
        };
        tables.iter_mut().zip(made).for_each(|(table, more)| table.columns.extend(more.columns));
    }
    Ok(tables)
}

fn rank_gauss(
    context: &Context,
    columns: &Columns,
    fitted: &Fitted,
    like: &Table,
    dropped: Dropped,
) -> Result<Vec<Table>> {
    let worker = &context.worker;
    let values = stored_numbers(worker, columns, fitted, |stretch| {
        let mut numbers = fitted.complete_numbers(stretch)?;
        let rows = stretch.first..stretch.first + stretch.batch.rows() as u64;
        let rows = numbers.chunks_exact_mut(fitted.components()).zip(dropped(stretch.input, rows)?);
        rows.filter(|(_, is_dropped)| *is_dropped).for_each(|(row, _)| row.fill(f64::NAN));
        Ok(numbers)
    })?;
    let rank = if fitted.feature.uniquify { ranks_of_distinct } else { ranks };
    let ranked = rank(worker, &values)?;
    let limit = 1.0 - fitted.feature.epsilon.unwrap_or(1e-6);
    let result = fitted.tensors().remove(0);
    let mut first = 0;
    let of_input = |input: &&Dataset| {
        let own = fitted.planned("", input.rows());
        let table = worker.compute(&context.outputs[0], &own, like.schema(), |rows| {
            let ranks = read(&ranked.columns[0], first + rows.start..first + rows.end)?;
            let normal = floats(&ranks).iter().map(|rank| rank.clamp(-limit, limit).inv_error());
            let array = tensor(normal.collect(), &result).map_err(|(_, e)| error!(Bug, "{e}"))?;
            Ok(Batch(vec![array]))
        });
        first += input.rows();
        table
    };
    columns.inputs.iter().map(of_input).collect()
}
