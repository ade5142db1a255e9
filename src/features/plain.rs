//! Plain features, which keep their columns' own type and shape. Fitting finds the shape and the gaps.
//!
//! The first input is a graph's table. A second one has a row of nulls for each node that it lacks.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float16Type, Float32Type, Float64Type};
use arrow_array::{Array, ArrayRef, BooleanArray, Int32Array, Scalar};
use arrow_buffer::NullBuffer;
use arrow_schema::DataType;
use serde::{Deserialize, Serialize};

use super::columns::{Columns, Dropped, Slice};
use super::spec::{Feature, PlainRule};
use super::state::Fitted;
use crate::dataflow::{Tally, Worker};
use crate::error::{Result, bail, error};
use crate::formats::npy::checked_tensor;
use crate::formats::tensors::{
    common_element, convert, element_of, flatten, list_lengths, side_by_side, without_nulls,
};
use crate::operator::Context;
use crate::params::Fill;
use crate::source::{fault_in_row, fault_in_table};
use crate::table::Batch;
use crate::table::tensor::Element;

/// What the columns' types show. The length of a list is a guess.
pub fn foreseen(columns: &Columns, name: &str, feature: &Feature) -> Result<Fitted> {
    let mut elements = Vec::new();
    let mut shapes = Vec::new();
    for at in 0..columns.count() {
        let column = columns.column(0, at);
        let element = match element_of(&column.data_type) {
            Some(element) if columns.count() == 1 || !column.data_type.is_nested() => element,
            _ => bail!(
                Input,
                "feature `{name}`: column `{}` is {}, but a feature is columns of numbers, or one \
                 of lists",
                column.name,
                column.data_type
            ),
        };
        let row_bytes = (column.bytes() / column.rows().max(1)) as usize;
        let guess = vec![(row_bytes / element.bytes()).max(1)];
        shapes.push(column.tensor().map_or(guess, |tensor| tensor.shape));
        elements.push(element);
    }
    let mut fitted = Fitted::new(feature.clone(), shapes);
    if feature.plain != Some(PlainRule::HasLabel) {
        fitted.feature.out_dtype = Some(common_element(&elements));
    }
    Ok(fitted)
}

/// Settles the shape and the type of the feature `name` of a node type or an edge type, and refuses
/// or reports its gaps. All ranks call it.
pub fn fit(
    context: &Context,
    columns: &Columns,
    name: &str,
    type_name: &str,
    feature: &Feature,
    dropped: Dropped,
) -> Result<Fitted> {
    let worker = &context.worker;
    let mut fitted = foreseen(columns, name, feature)?;
    if columns.column(0, 0).tensor().is_none() {
        let shape = columns.first(worker, |slice| Ok(list_lengths(&slice.batch.0[0])))?;
        let no_shape = || error!(Input, "feature `{name}`: every row is null, so it has no shape");
        fitted.shapes = vec![shape.ok_or_else(no_shape)?];
    }
    let tensor = fitted.tensors().remove(0);
    checked_tensor(tensor.element, &tensor.shape)
        .map_err(|cause| error!(Input, "feature `{name}`: {cause}"))?;
    let Some(rule @ (PlainRule::Refuse | PlainRule::Fill(_) | PlainRule::Nan(_))) = feature.plain
    else {
        return Ok(fitted);
    };

    let what = format!("feature `{name}` of `{type_name}`");
    let Gaps { count, first } = Gaps::find(worker, columns, &fitted, rule, dropped)?;
    match (rule, first) {
        (PlainRule::Nan(_), None) if tensor.element.is_float() => {}
        // The gaps of dropped rows still need some value.
        (_, None) => fitted.feature.plain = Some(PlainRule::Zero),
        (PlainRule::Fill(fill), _) => {
            context.warn(format!("{what} has {count} nulls; they became {fill}"));
        }
        (PlainRule::Nan(fill), _) => {
            if fill.is_none() && !tensor.element.is_float() {
                fitted.feature.out_dtype = Some(Element::Float64);
            }
            context.warn(Fill(fill).warning(&what, count, fitted.tensors()[0].element));
        }
        (_, Some((input, row))) => {
            const ADVICE: &str = "set `fill_nulls` to the number that stands in, name the feature \
                                  in `labels` if it is one, or make it a transform with an `imputer`";
            let table = columns.inputs[0];
            if input == 0 {
                let cause = format!("feature `{name}` has a null or NaN; {ADVICE}");
                return Err(fault_in_row(table, row, &cause));
            }
            let cause = format!("{what} is null for the nodes that have no row here; {ADVICE}");
            return Err(fault_in_table(table, &cause));
        }
    }
    Ok(fitted)
}

/// The gaps in the rows that are not dropped.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Gaps {
    count: u64,
    /// The input and the row of the first.
    first: Option<(usize, u64)>,
}

impl Tally for Gaps {
    fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.first = self.first.into_iter().chain(other.first).min();
    }
}

impl Gaps {
    fn find(
        worker: &Worker,
        columns: &Columns,
        fitted: &Fitted,
        rule: PlainRule,
        dropped: Dropped,
    ) -> Result<Self> {
        let width = fitted.components();
        columns.tally(worker, size_of::<f64>() * width, |Self { count, first }, slice| {
            let values = values_of(slice, fitted)?;
            let Some(present) = present(&values, rule) else { return Ok(()) };
            let rows = slice.first..slice.first + slice.batch.rows() as u64;
            let dropped = dropped(slice.input, rows)?;
            for at in (!present.inner()).set_indices() {
                if dropped.get(at / width) != Some(&true) {
                    *count += 1;
                    first.get_or_insert((slice.input, slice.first + (at / width) as u64));
                }
            }
            Ok(())
        })
    }
}

/// The values of all rows end to end, with their nulls, in the columns' own type.
fn values_of(slice: &Slice, fitted: &Fitted) -> Result<ArrayRef> {
    let values = match &slice.batch.0[..] {
        [only] => flatten(only, &fitted.shapes[0]),
        several => {
            let elements = several.iter().filter_map(|column| element_of(column.data_type()));
            side_by_side(several, common_element(&Vec::from_iter(elements)))
        }
    };
    values.map_err(|fault| slice.fault_in_row(fault))
}

/// Which values are no gap under this rule; `None` if there is no gap.
fn present(values: &ArrayRef, rule: PlainRule) -> Option<NullBuffer> {
    let are_numbers = match values.data_type() {
        _ if matches!(rule, PlainRule::Nan(_)) => None,
        DataType::Float16 => {
            Some(BooleanArray::from_unary(values.as_primitive::<Float16Type>(), |v| !v.is_nan()))
        }
        DataType::Float32 => {
            Some(BooleanArray::from_unary(values.as_primitive::<Float32Type>(), |v| !v.is_nan()))
        }
        DataType::Float64 => {
            Some(BooleanArray::from_unary(values.as_primitive::<Float64Type>(), |v| !v.is_nan()))
        }
        _ => None,
    };
    let are_numbers = are_numbers.map(|flags| NullBuffer::new(flags.values().clone()));
    NullBuffer::union(values.nulls(), are_numbers.as_ref()).filter(|all| all.null_count() > 0)
}

/// The tensors of some rows, without gaps.
pub fn encode(slice: &Slice, name: &str, fitted: &Fitted, rule: PlainRule) -> Result<Batch> {
    let rows = slice.batch.rows();
    let tensor = fitted.tensors().remove(0);
    let values = values_of(slice, fitted)?;
    let values = match rule {
        PlainRule::HasLabel => have_labels(&values, rows, name),
        PlainRule::Refuse | PlainRule::Zero => filled(values, 0),
        PlainRule::Fill(fill) => filled(values, fill),
        PlainRule::Nan(fill) => convert(&values, tensor.element)
            .and_then(|values| without_nulls(values, fill))
            .map(|values| values.expect("the type holds what nulls become")),
    };
    let values = values.map_err(|error| error.within(format_args!("feature `{name}`")))?;
    Ok(Batch(vec![tensor.nest(rows, values)]))
}

/// The values with `fill` in place of each null and NaN.
fn filled(values: ArrayRef, fill: i32) -> Result<ArrayRef> {
    let Some(present) = present(&values, PlainRule::Fill(fill)) else { return Ok(values) };
    if !values.data_type().is_floating() {
        return Ok(without_nulls(values, Some(fill))?.expect("a number was given"));
    }
    let fill = arrow_cast::cast(&Int32Array::from(vec![fill]), values.data_type())?;
    let present = BooleanArray::from(present.into_inner());
    Ok(arrow_select::zip::zip(&present, &values, &Scalar::new(fill))?)
}

/// Whether each row has a value that is neither null nor NaN. An integer is a class, and so a
/// negative one says that there is none, unless the label is named `target`.
fn have_labels(values: &ArrayRef, rows: usize, name: &str) -> Result<ArrayRef> {
    let is_class = !values.data_type().is_floating() && !name.eq_ignore_ascii_case("target");
    let is_known = |value: f64| if is_class { value >= 0.0 } else { !value.is_nan() };
    let width = values.len() / rows.max(1);
    let values = arrow_cast::cast(values, &DataType::Float64)?;
    let mut labelled = vec![false; rows];
    for (at, value) in values.as_primitive::<Float64Type>().iter().enumerate() {
        labelled[at / width] |= value.is_some_and(is_known);
    }
    Ok(Arc::new(BooleanArray::from(labelled)))
}
