//! Comparisons. NaN equals itself and is above all numbers, and the two zeros are equal.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{Array, ArrayRef, BooleanArray, new_null_array};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use arrow_ord::cmp;
use arrow_row::{RowConverter, SortField};
use arrow_schema::{DataType, TimeUnit};
use rustc_hash::FxHashSet;

use super::cast::cast;
use super::coerce::{common_type_of, give_way, unified};
use super::operators::Comparison;
use super::types::name_of;
use super::value::Value;
use crate::error::{Result, ensure};

/// Arrow compares the bits of floats, and the fields of intervals.
fn canonical(value: &Value) -> Result<Value> {
    let data_type = value.data_type();
    ensure!(!data_type.is_nested(), Plan, "{} cannot be compared", name_of(data_type));
    Ok(match data_type {
        DataType::Null => value.cast(&DataType::Boolean)?,
        DataType::Interval(_) => value.cast(&DataType::Duration(TimeUnit::Microsecond))?,
        _ if data_type.is_floating() => {
            let floats = cast(&value.array, &DataType::Float64, false)?;
            let one_form = |x: f64| if x.is_nan() { f64::NAN.abs() } else { x + 0.0 };
            let floats = floats.as_primitive::<Float64Type>().unary::<_, Float64Type>(one_form);
            Value::from([value], Arc::new(floats))
        }
        _ => value.clone(),
    })
}

pub fn compare(how: Comparison, mut operands: [Value; 2]) -> Result<Value> {
    // Text has another order than dates and numbers, so only equality may fall back on it.
    let is_equality = matches!(how, Comparison::Equal | Comparison::Unequal | Comparison::Distinct);
    give_way(&mut operands, is_equality)?;
    let [left, right] = unified(operands)?;
    let kernel = match how {
        Comparison::Equal => cmp::eq,
        Comparison::Unequal => cmp::neq,
        Comparison::Less => cmp::lt,
        Comparison::AtMost => cmp::lt_eq,
        Comparison::Greater => cmp::gt,
        Comparison::AtLeast => cmp::gt_eq,
        Comparison::Distinct => cmp::distinct,
    };
    Ok(Value::from([&left, &right], Arc::new(kernel(&canonical(&left)?, &canonical(&right)?)?)))
}

/// Whether each value is in a list without nulls.
pub fn among(value: &Value, list: &ArrayRef) -> Result<Value> {
    if *value.data_type() == DataType::Null {
        return Ok(Value::from([value], new_null_array(&DataType::Boolean, value.array.len())));
    }
    // The list takes on the values' type if all of it can.
    let mut pair = [value.clone(), Value::constant(list.clone())];
    give_way(&mut pair, true)?;
    let [value, list] = &pair;
    let common = common_type_of(&[Value::of_rows(value.array.clone()), list.clone()])?;
    let values = canonical(&value.cast(&common)?)?.array;
    let converter = RowConverter::new(vec![SortField::new(values.data_type().clone())])?;
    let list = converter.convert_columns(&[canonical(&list.cast(&common)?)?.array])?;
    let list = FxHashSet::from_iter(list.iter());
    let nulls: Option<NullBuffer> = values.logical_nulls();
    let values = converter.convert_columns(&[values])?;
    let found = BooleanBuffer::from_iter(values.iter().map(|row| list.contains(&row)));
    Ok(Value::from([value], Arc::new(BooleanArray::new(found, nulls))))
}

/// The least or the greatest of the values that are not null.
pub fn extreme(values: &[Value], better: Comparison) -> Result<Value> {
    let common = common_type_of(values)?;
    let mut best = values[0].cast(&common)?;
    for value in &values[1..] {
        let arrays = Value::aligned(&[value.cast(&common)?, best.clone()])?;
        let wins = compare(better, [0, 1].map(|at| Value::of_rows(arrays[at].clone())))?;
        let is_first = arrow_arith::boolean::is_null(&arrays[1])?;
        let wins = arrow_arith::boolean::or_kleene(wins.array.as_boolean(), &is_first)?;
        best = Value::from([value, &best], arrow_select::zip::zip(&wins, &arrays[0], &arrays[1])?);
    }
    Ok(best)
}
