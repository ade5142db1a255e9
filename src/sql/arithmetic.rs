//! The operators on numbers and times. Integers are computed in 64 bits, and never wrap round.

use std::sync::Arc;

use arrow_arith::arity::try_binary;
use arrow_arith::numeric;
use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float64Type};
use arrow_array::{Array, ArrowNativeTypeOp, Decimal128Array};
use arrow_schema::DataType::{self, *};
use arrow_schema::{ArrowError, TimeUnit};

use super::cast::with_zone;
use super::coerce::common_type_of;
use super::operators::Operation::{self, *};
use super::types::{TIMESTAMP, is_moment, is_zoned, name_of};
use super::value::Value;
use crate::error::{Error, Result, bail, error};

fn apply(operation: Operation, left: &Value, right: &Value) -> Result<Value> {
    let kernel = match operation {
        Add => numeric::add,
        Subtract => numeric::sub,
        Multiply => numeric::mul,
        Divide | DivideWhole => numeric::div,
        Remainder => numeric::rem,
    };
    Ok(Value::from([left, right], kernel(left, right).map_err(explain)?))
}

fn explain(cause: ArrowError) -> Error {
    match cause {
        ArrowError::DivideByZero => error!(Input, "division by zero; NULLIF(x, 0) gives null"),
        other => other.into(),
    }
}

fn is_span(data_type: &DataType) -> bool {
    matches!(data_type, Interval(_) | Duration(_))
}

/// For whole numbers that no 64 bits hold both of. Arrow's quotient of decimals has a fraction.
fn divide_wide(pair: [Value; 2]) -> Result<Value> {
    const WIDE: DataType = Decimal128(38, 0);
    let arrays = Value::aligned(&[pair[0].cast(&WIDE)?, pair[1].cast(&WIDE)?])?;
    let [left, right] = [0, 1].map(|at| arrays[at].as_primitive::<Decimal128Type>());
    let quotients: Decimal128Array = try_binary(left, right, i128::div_checked).map_err(explain)?;
    Ok(Value::from(&pair, Arc::new(quotients.with_data_type(WIDE))))
}

fn of_numbers(operation: Operation, left: Value, right: Value) -> Result<Value> {
    let common = match (common_type_of(&[left.clone(), right.clone()])?, operation) {
        (Float16 | Float32, _) => Float32,
        (_, Divide) => Float64,
        (UInt64, _) if [&left, &right].iter().any(|side| *side.data_type() == UInt64) => UInt64,
        (other, _) if other.is_integer() || other == Null => Int64,
        (Decimal128(_, 0), DivideWhole) => return divide_wide([left, right]),
        (other, DivideWhole) if other.is_decimal() => Float64,
        (other, _) => other,
    };
    // Decimals keep their own scales, from which that of a product follows.
    let operand = |value: &Value| match (value.data_type(), &common) {
        (Decimal128(..), Decimal128(..)) => Ok(value.clone()),
        (own, Decimal128(..)) if own.is_integer() => value.cast(&Decimal128(20, 0)),
        _ => value.cast(&common),
    };
    let (left, right) = (operand(&left)?, operand(&right)?);
    if operation == DivideWhole && common.is_floating() {
        refuse_zeros(&left, &right)?;
    }
    apply(operation, &left, &right)
}

/// Arrow divides floats by zero as `/` does, which `//` refuses.
fn refuse_zeros(dividends: &Value, divisors: &Value) -> Result<()> {
    let pair = Value::aligned(&[dividends.clone(), divisors.cast(&Float64)?])?;
    for (row, divisor) in pair[1].as_primitive::<Float64Type>().iter().enumerate() {
        if divisor == Some(0.0) && pair[0].is_valid(row) {
            return Err(explain(ArrowError::DivideByZero));
        }
    }
    Ok(())
}

fn days(date: &Value) -> Result<Value> {
    let days = arrow_cast::cast(&date.cast(&Date32)?.array, &Int32)?;
    Value::from([date], days).cast(&Int64)
}

pub fn compute(operation: Operation, [left, right]: [Value; 2]) -> Result<Value> {
    let (left, right) = (left.as_number()?, right.as_number()?);
    let is_number = |data_type: &DataType| data_type.is_numeric() || *data_type == Null;
    let is_time = |data_type: &DataType| is_moment(data_type) || *data_type == Utf8;
    match (left.data_type(), operation, right.data_type()) {
        (a, _, b) if is_number(a) && is_number(b) => of_numbers(operation, left, right),
        // A column without values may be of dates.
        (Null, Add | Subtract, _) | (_, Add | Subtract, Null) => {
            let nulls = if *left.data_type() == Null { left } else { right };
            Ok(nulls)
        }
        (a, Add, b) if is_time(b) && (is_span(a) || a.is_integer() && is_moment(b)) => {
            compute(Add, [right, left])
        }
        (Date32 | Date64, Add | Subtract, b) if b.is_integer() => {
            let moved = apply(operation, &days(&left)?, &right.cast(&Int64)?)?.cast(&Int32)?;
            Ok(Value::from([&moved], arrow_cast::cast(&moved.array, &Date32)?))
        }
        (a, Add | Subtract, b) if is_time(a) && is_span(b) => {
            let unit = if let Timestamp(unit, _) = a { *unit } else { TimeUnit::Microsecond };
            let unit = unit.max(TimeUnit::Microsecond);
            let span = if let Duration(_) = b { right.cast(&Duration(unit))? } else { right };
            let moved = apply(operation, &left.cast(&Timestamp(unit, None))?, &span)?;
            Ok(Value::from([&moved], with_zone(&moved.array, is_zoned(a))?))
        }
        (a, Subtract, b) if is_time(a) && is_time(b) && (is_moment(a) || is_moment(b)) => {
            match common_type_of(&[left.clone(), right.clone()])? {
                Date32 | Date64 => apply(Subtract, &days(&left)?, &days(&right)?),
                common => {
                    let [left, right] =
                        [left, right].map(|side| side.cast(&common)?.cast(&TIMESTAMP));
                    apply(Subtract, &left?, &right?)
                }
            }
        }
        (a, _, b) => {
            let sign = ["+", "-", "*", "/", "//", "%"][operation as usize];
            bail!(Plan, "there is no {} {sign} {}; convert one with CAST", name_of(a), name_of(b))
        }
    }
}
