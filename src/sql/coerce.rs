//! Implicit conversions, by which values take the type that their use calls for.

use arrow_array::cast::AsArray;
use arrow_array::{Array, Float64Array};
use arrow_schema::DataType::{self, *};

use super::cast::cast;
use super::types::{common_type, is_moment, name_of};
use super::value::Value;
use crate::error::{Result, ensure, error};

/// The type of a constant beside values of another type, which it takes on if it can.
fn adapted(constant: &Value, other: &DataType) -> DataType {
    let fits = || cast(&constant.array, other, false).is_ok();
    match constant.data_type() {
        Utf8 if !other.is_nested()
            && !is_moment(other)
            && *other != FixedSizeBinary(16)
            && *other != Null
            && fits() =>
        {
            other.clone()
        }
        Float64 | Decimal128(..)
            if matches!(other, Float16 | Float32) && constant.cast(&Float32).is_ok() =>
        {
            Float32
        }
        own if own.is_integer() && other.is_integer() && fits() => other.clone(),
        own => own.clone(),
    }
}

/// Lets guessed columns take the type of what they meet: text beside strings, numbers beside
/// numbers. With `to_any_string`, also beside a constant that their own type cannot hold.
pub fn give_way(values: &mut [Value], to_any_string: bool) -> Result<()> {
    for at in (0..values.len()).filter(|&at| values[at].guess.is_some()).collect::<Vec<_>>() {
        let own = values[at].data_type().clone();
        let is_text = |other: &Value| {
            let fits =
                || cast(&other.array, &own, false).is_ok_and(|as_own| as_own.null_count() == 0);
            // The digits of a code count, so '250.1' is not 250.10.
            let is_code = own.is_floating() && values[at].is_spelt();
            *other.data_type() == Utf8
                && (!other.is_constant || to_any_string && (is_code || !fits()))
        };
        let is_number = |other: &Value| other.data_type().is_numeric() && other.guess.is_none();
        if own != Utf8 && values.iter().any(is_text) {
            values[at] = values[at].as_text()?;
        } else if own == Utf8 && values.iter().any(is_number) {
            values[at] = values[at].as_number()?;
        }
    }
    Ok(())
}

pub fn common_type_of(values: &[Value]) -> Result<DataType> {
    let mut common = Null;
    let mut constants_last = Vec::from_iter(values);
    constants_last.sort_by_key(|value| (value.is_constant, *value.data_type() == Utf8));
    let has_rows = values.iter().any(|value| !value.is_constant);
    for value in constants_last {
        let adapts = value.is_constant && (has_rows || *value.data_type() == Utf8);
        let own = if adapts { adapted(value, &common) } else { value.data_type().clone() };
        common = common_type(&common, &own).ok_or_else(|| {
            let [a, b] = [&common, &own].map(name_of);
            error!(Plan, "{a} and {b} do not go together; convert one with CAST")
        })?;
    }
    Ok(common)
}

pub fn unified<const N: usize>(values: [Value; N]) -> Result<[Value; N]> {
    let common = common_type_of(&values)?;
    let mut values = values;
    for value in &mut values {
        *value = value.cast(&common)?;
    }
    Ok(values)
}

/// The value as `to`, if its own type is of the kind.
pub fn expect(value: &Value, is_kind: fn(&DataType) -> bool, to: &DataType) -> Result<Value> {
    let value = &match to {
        Utf8 => value.as_text()?,
        _ if to.is_numeric() => value.as_number()?,
        _ => value.clone(),
    };
    let own = value.data_type();
    let fits = is_kind(own) || *own == Null;
    ensure!(fits, Plan, "expected {}, not {}; convert it with CAST", name_of(to), name_of(own));
    value.cast(to)
}

pub fn integers(value: &Value) -> Result<Value> {
    expect(value, DataType::is_integer, &Int64)
}

pub fn floats(value: &Value) -> Result<Float64Array> {
    Ok(expect(value, DataType::is_numeric, &Float64)?.array.as_primitive().clone())
}

pub fn strings(value: &Value) -> Result<Value> {
    expect(value, |own| *own == Utf8, &Utf8)
}

/// The text of an argument that must be the same for all rows. `what` names it in an error.
pub fn constant_text(value: &Value, what: &str) -> Result<String> {
    let texts = value.array.as_string_opt::<i32>().filter(|_| value.is_constant);
    let text = texts.and_then(|texts| texts.iter().next().flatten());
    text.map(str::to_owned).ok_or_else(|| error!(Plan, "{what} must be a constant string"))
}
