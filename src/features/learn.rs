//! Fitting one feature: its shape, and whichever options it lacks.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, Float64Array};
use arrow_schema::DataType;
use serde::{Deserialize, Serialize};

use super::columns::{Columns, Slice};
use super::moments::{Moments, deviations};
use super::numbers::{has_brackets, parsed};
use super::ranks::{medians, most_frequent, vectors};
use super::spec::{Components, Feature, Imputer, MOST_VALUES, Method};
use super::state::{Encoding, Fitted};
use super::words::Words;
use super::{categories, plain};
use crate::dataflow::{Tally, Worker};
use crate::error::{Result, bail};
use crate::formats::tensors::{common_element, element_of, list_lengths};
use crate::table::tensor::{Element, type_name};
use crate::table::{Batch, Column, Table};

fn item_type(column: &Column) -> &DataType {
    match &column.data_type {
        DataType::List(item) | DataType::FixedSizeList(item, _) => item.data_type(),
        scalar => scalar,
    }
}

fn is_text(column: &Column) -> bool {
    *item_type(column) == DataType::Utf8 || column.is_guessed && column.data_type.is_temporal()
}

/// What the columns' types show, with guesses for the rest. It refuses types that cannot serve.
pub fn foreseen(columns: &Columns, name: &str, feature: &Feature) -> Result<Fitted> {
    if feature.plain.is_some() {
        return plain::foreseen(columns, name, feature);
    }
    let reads_numbers = feature.transform.is_numeric() || feature.transform.is_label();
    for at in 0..columns.count() {
        let fits = |column: &&Column| match &column.data_type {
            DataType::Decimal128(..) | DataType::Null => true,
            _ if reads_numbers => is_text(column) || element_of(&column.data_type).is_some(),
            whole if feature.transform == Method::TokenizeHf => !whole.is_nested(),
            _ => !item_type(column).is_nested(),
        };
        if let Some(column) = columns.versions(at).find(|column| !fits(column)) {
            let found = type_name(&column.data_type);
            let method = feature.transform.name();
            return Err(columns.fault(at, format!("is {found}, which `{method}` cannot take")));
        }
    }
    let shape = |at| columns.column(0, at).tensor().map(|tensor| tensor.shape).unwrap_or_default();
    let shapes = (0..columns.count()).map(shape).collect();
    Ok(Fitted::new(feature.clone(), shapes))
}

/// Finds the shape of the feature `name`, and the options that it lacks. All ranks call it.
pub fn learn(worker: &Worker, columns: &Columns, name: &str, feature: &Feature) -> Result<Fitted> {
    let mut fitted = foreseen(columns, name, feature)?;
    fitted.encoding = encoding(worker, columns, feature)?;
    match feature.transform {
        Method::TokenizeHf => {}
        Method::EdgeDstHardNegative => {
            let longest = longest(worker, columns, |slice| {
                let ids = slice.read(0, |ids| Words::of_ids(ids, feature.separator.as_deref()))?;
                Ok(ids.rows().map(|row| row.len()).max())
            })?;
            fitted.shapes = vec![vec![longest.max(1)]];
        }
        _ if fitted.encoding.is_some() => {
            fitted.shapes = vec![Vec::new()];
            if feature.mapping.as_ref().is_none_or(|mapping| mapping.is_empty()) {
                fitted.feature.mapping = Some(categories::mapping(worker, columns, feature)?);
            }
        }
        _ => {
            let shapes = (0..columns.count()).map(|at| shape(worker, columns, at, feature));
            fitted.shapes = shapes.collect::<Result<_>>()?;
            check_width(columns, &fitted)?;
            learn_numbers(worker, columns, &mut fitted)?;
        }
    }
    check_width(columns, &fitted)?;
    Ok(fitted)
}

fn check_width(columns: &Columns, fitted: &Fitted) -> Result<()> {
    match fitted.tensors()[0].width() {
        0 => Err(columns.fault(0, "has empty lists")),
        1..=MOST_VALUES => Ok(()),
        width => Err(columns.fault(
            0,
            format!("would give {width} values a row, above the limit of {MOST_VALUES}"),
        )),
    }
}

fn encoding(worker: &Worker, columns: &Columns, feature: &Feature) -> Result<Option<Encoding>> {
    let column = columns.column(0, 0);
    let has_several = feature.separator.is_some() || column.data_type.is_nested();
    let words = if has_several { Encoding::Marks } else { Encoding::Position };
    match feature.transform {
        Method::ToCategorical => Ok(Some(Encoding::Marks)),
        Method::Classes if feature.mapping.is_some() || feature.separator.is_some() => {
            Ok(Some(words))
        }
        Method::Classes if columns.versions(0).any(is_text) => {
            // Numbers with a stray word would be numbered anew.
            if let Some(doubt) = columns.versions(0).find_map(|column| column.doubt.as_ref()) {
                bail!(Input, "{doubt}");
            }
            let spells_lists = columns.first(worker, |slice| {
                let texts = &slice.batch.0[0];
                Ok((texts.null_count() < texts.len()).then(|| has_brackets(texts)))
            })?;
            Ok((spells_lists != Some(true)).then_some(words))
        }
        _ => Ok(None),
    }
}

/// The length of the longest list.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Longest(usize);

impl Tally for Longest {
    fn merge(&mut self, other: Self) {
        self.0 = self.0.max(other.0);
    }
}

fn longest(
    worker: &Worker,
    columns: &Columns,
    measure: impl Fn(&Slice) -> Result<Option<usize>>,
) -> Result<usize> {
    let Longest(length) =
        columns.with_all_rows().tally(worker, 1, |longest: &mut Longest, slice| {
            longest.merge(Longest(measure(slice)?.unwrap_or(0)));
            Ok(())
        })?;
    Ok(length)
}

/// The shape of the first row with a value, or of the longest list if the others are padded.
fn shape(worker: &Worker, columns: &Columns, at: usize, feature: &Feature) -> Result<Vec<usize>> {
    if let Some(tensor) = columns.column(0, at).tensor() {
        return Ok(tensor.shape);
    }
    let lists = |slice: &Slice| slice.read(at, |a| parsed(a, feature.separator.as_deref()));
    let first = columns.first(worker, |slice| {
        let lists = lists(slice)?;
        Ok(if lists.logical_null_count() < lists.len() { list_lengths(&lists) } else { None })
    })?;
    let first = first.unwrap_or_default();
    if !feature.pad || first.len() != 1 {
        return Ok(first);
    }
    let longest = longest(worker, columns, |slice| {
        Ok(lists(slice)?.as_list_opt::<i32>().and_then(|lists| lists.offsets().lengths().max()))
    })?;
    Ok(vec![longest])
}

/// All rows' numbers, as a scratch table of vectors. `numbers` gives those of some rows.
pub fn stored_numbers<T: Tally>(
    worker: &Worker,
    columns: &Columns,
    fitted: &Fitted,
    numbers: impl Fn(&mut T, &Slice) -> Result<Vec<f64>>,
) -> Result<(Table, T)> {
    let vectors = vectors(fitted.components());
    let mut all = Table::new(0, vec![Column::new("", vectors.data_type())]);
    let (tables, tally) = columns.map(
        worker,
        &worker.scratch,
        all.schema(),
        vectors.row_bytes(),
        |tally, slice| {
            // Keys are compared by their bits, so there is one zero and one NaN.
            let plain = |value: f64| if value.is_nan() { f64::NAN } else { value + 0.0 };
            let flat =
                Float64Array::from_iter_values(numbers(tally, slice)?.into_iter().map(plain));
            Ok(Batch(vec![vectors.nest(slice.batch.rows(), Arc::new(flat))]))
        },
    )?;
    for table in &tables {
        all.append(table);
    }
    Ok((all, tally))
}

fn learn_numbers(worker: &Worker, columns: &Columns, fitted: &mut Fitted) -> Result<()> {
    let given = fitted.feature.clone();
    check_lengths(columns, fitted)?;
    let lacks_imputed = given.imputer.is_some() && given.imputed.is_none();
    let lacks_sum = given.transform == Method::Standard && given.sum.is_none();
    let lacks_ends = given.transform == Method::MaxMinNorm
        && (given.min_val.is_none() || given.max_val.is_none());
    let lacks_type = given.transform == Method::Target && given.out_dtype.is_none();
    let lacks_spread =
        given.transform == Method::ZScore && (given.mean.is_none() || given.std.is_none());
    if !(lacks_imputed || lacks_sum || lacks_ends || lacks_type || lacks_spread) {
        return finish_state(columns, fitted);
    }
    let moments =
        Moments::measure(worker, columns, fitted, lacks_sum || lacks_imputed || lacks_spread)?;
    if lacks_type {
        let is_whole = moments.iter().all(|moments| moments.missing == 0);
        fitted.feature.out_dtype = Some(target_element(columns, is_whole));
        return Ok(());
    }
    if let Some(component) = moments.iter().position(|moments| moments.count == 0) {
        return Err(columns.fault(fitted.column_of(component), "has no numbers"));
    }
    if let Some(imputer) = given.imputer
        && lacks_imputed
    {
        let finite = |_: &mut (), slice: &Slice| {
            let numbers = fitted.numbers(slice)?.into_iter();
            Ok(numbers.map(|value| if value.is_finite() { value } else { f64::NAN }).collect())
        };
        let stored = || stored_numbers(worker, columns, fitted, finite);
        fitted.feature.imputed = Some(Components::Each(match imputer {
            Imputer::Mean => moments.iter().map(|of| of.sum.value() / of.count as f64).collect(),
            Imputer::Median => medians(worker, &stored()?.0)?,
            Imputer::MostFrequent => most_frequent(worker, &stored()?.0)?,
        }));
    }
    let imputed = fitted.feature.imputed.clone();
    // Each component's moments, and the number that its missing rows get, if any do.
    let each = |value: &dyn Fn(&Moments, Option<f64>) -> f64| {
        let mut values = Vec::new();
        for (at, of) in moments.iter().enumerate() {
            let stand_in = if of.missing > 0 { imputed.as_ref() } else { None };
            values.push(value(of, stand_in.map(|imputed| imputed.at(at))));
        }
        Components::Each(values)
    };
    let pool = |values: Components, join: fn(f64, f64) -> f64| {
        if !given.pooled {
            return values;
        }
        Components::Each(Vec::from_iter(values.listed().iter().copied().reduce(join)))
    };
    if lacks_sum {
        let sums = each(&|of, more| of.sum.value() + more.unwrap_or(0.0) * of.missing as f64);
        fitted.feature.sum = Some(pool(sums, |a, b| a + b));
    }
    if lacks_spread {
        let means = each(&|of, more| match more {
            // The mean of a constant may be off in its last digit, which would pass for a spread.
            _ if of.least == of.greatest && more.is_none_or(|more| more == of.least) => of.least,
            Some(more) => {
                (of.sum.value() + more * of.missing as f64) / (of.count + of.missing) as f64
            }
            None => of.sum.value() / of.count as f64,
        });
        let means = fitted.feature.mean.get_or_insert(means).clone();
        if fitted.feature.std.is_none() {
            fitted.feature.std =
                Some(Components::Each(deviations(worker, columns, fitted, &means)?));
        }
    }
    if lacks_ends {
        let floor = given.min_bound.unwrap_or(f64::MIN);
        let ceiling = given.max_bound.unwrap_or(f64::MAX);
        let least = each(&|of, more| of.least.min(more.unwrap_or(f64::MAX)).max(floor));
        let greatest = each(&|of, more| of.greatest.max(more.unwrap_or(f64::MIN)).min(ceiling));
        fitted.feature.min_val.get_or_insert(pool(least, f64::min));
        fitted.feature.max_val.get_or_insert(pool(greatest, f64::max));
    }
    finish_state(columns, fitted)
}

/// The column's own type, if that has room for what is missing and DGL can serve it.
fn target_element(columns: &Columns, is_whole: bool) -> Element {
    let elements = columns.versions(0).map(|column| element_of(&column.data_type));
    match elements.collect::<Option<Vec<_>>>().map(|elements| common_element(&elements)) {
        Some(element) if element.is_float() => element,
        Some(Element::Uint16 | Element::Uint32 | Element::Uint64) if is_whole => Element::Int64,
        Some(element) if is_whole => element,
        _ => Element::Float64,
    }
}

fn check_lengths(columns: &Columns, fitted: &Fitted) -> Result<()> {
    let Feature { imputed, min_val, max_val, sum, mean, std, .. } = &fitted.feature;
    let components = fitted.components();
    for (key, given) in [
        ("imputed", imputed),
        ("min_val", min_val),
        ("max_val", max_val),
        ("sum", sum),
        ("mean", mean),
        ("std", std),
    ] {
        let length = given.as_ref().map_or(1, |given| given.listed().len());
        if length != 1 && length != components && length * columns.count() != components {
            let cause = format!("gives {components} numbers a row, but `{key}` has {length}");
            return Err(columns.fault(0, cause));
        }
    }
    match fitted.feature.quantiles.as_ref().map(Vec::len) {
        Some(length) if length != components => {
            let cause = format!("gives {components} numbers a row, but `quantiles` has {length}");
            Err(columns.fault(0, cause))
        }
        _ => Ok(()),
    }
}

/// Makes the state lists, as gconstruct saves it, and refuses one that would divide by zero.
fn finish_state(columns: &Columns, fitted: &mut Fitted) -> Result<()> {
    let Feature { imputed, min_val, max_val, sum, mean, std, .. } = &mut fitted.feature;
    for given in [imputed, min_val, max_val, sum, mean, std].into_iter().flatten() {
        *given = Components::Each(given.listed().to_vec());
        if !given.listed().iter().all(|value| value.is_finite()) {
            return Err(columns.fault(0, "has a sum that is too large for float64"));
        }
    }
    let Feature { min_val, max_val, sum, std, .. } = &fitted.feature;
    for component in 0..fitted.components() {
        let at = |given: &Option<Components>| given.as_ref().map(|given| given.at(component));
        let cause = match (at(min_val).zip(at(max_val)), at(sum)) {
            (Some((low, high)), _) if low >= high => format!(
                "cannot be scaled from {low} to {high}; leave a constant column out, or set \
                 `min_val` and `max_val`"
            ),
            (_, Some(0.0)) => "has the sum 0, which `standard` cannot divide by".to_owned(),
            _ if at(std).is_some_and(|std| std <= 0.0) => {
                "has no spread, which `z_score` would divide by; leave a constant column out, or set \
                 `std`"
                    .to_owned()
            }
            _ => continue,
        };
        return Err(columns.fault(fitted.column_of(component), cause));
    }
    Ok(())
}
