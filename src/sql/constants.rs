//! Constants and the names of types, as SQL spells them.

use std::sync::Arc;

use arrow_array::{
    ArrayRef, BooleanArray, Decimal128Array, Float64Array, Int64Array, IntervalMonthDayNanoArray,
    NullArray, StringArray, UInt64Array,
};
use arrow_schema::{DataType, TimeUnit};
use sqlparser::ast;

use super::expr::Expr;
use super::types::TIMESTAMP;
use crate::error::quoted;
use crate::table::UTC;

pub type Parsed<T> = Result<T, String>;

pub fn unsupported(what: &impl ToString) -> String {
    format!("{} is not supported", quoted(what.to_string()))
}

pub fn data_type(sql: &ast::DataType) -> Parsed<DataType> {
    let spelt = sql.to_string().to_lowercase();
    let (name, sizes) = spelt.trim_end_matches(')').split_once('(').unwrap_or((&spelt, ""));
    let sizes = Vec::from_iter(sizes.split(',').filter_map(|size| size.trim().parse::<u8>().ok()));
    Ok(match (name, &sizes[..]) {
        ("boolean" | "bool", []) => DataType::Boolean,
        ("tinyint", []) => DataType::Int8,
        ("smallint" | "int16", []) => DataType::Int16,
        ("integer" | "int" | "int32", []) => DataType::Int32,
        ("bigint" | "int64", []) => DataType::Int64,
        ("utinyint" | "uint8", []) => DataType::UInt8,
        ("usmallint" | "uint16", []) => DataType::UInt16,
        ("uinteger" | "uint32", []) => DataType::UInt32,
        ("ubigint" | "uint64", []) => DataType::UInt64,
        ("float" | "real" | "float32", []) => DataType::Float32,
        ("double" | "double precision" | "float64", []) => DataType::Float64,
        ("decimal" | "numeric", []) => DataType::Decimal128(18, 3),
        ("decimal" | "numeric", &[digits @ 1..=38]) => DataType::Decimal128(digits, 0),
        ("decimal" | "numeric", &[digits @ 1..=38, scale]) if scale <= digits => {
            DataType::Decimal128(digits, scale as i8)
        }
        ("varchar" | "text" | "string", _) => DataType::Utf8,
        ("date", []) => DataType::Date32,
        ("time", []) => DataType::Time64(TimeUnit::Microsecond),
        ("timestamp" | "datetime", []) => TIMESTAMP,
        ("timestamptz" | "timestamp with time zone", []) => {
            DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into()))
        }
        _ => return Err(format!("the type {}", unsupported(sql))),
    })
}

/// A number with a fraction and no exponent is exact, as far as a float could tell it from others.
fn decimal(text: &str) -> Option<ArrayRef> {
    const MOST_DIGITS: u8 = f64::DIGITS as u8;
    let (whole, fraction) = text.split_once('.')?;
    let unscaled = format!("{whole}{fraction}").parse::<i128>().ok()?;
    let fits = unscaled.unsigned_abs() < 10u128.pow(MOST_DIGITS.into());
    let scale = i8::try_from(fraction.len()).ok().filter(|_| fits)?;
    let decimals =
        Decimal128Array::from(vec![unscaled]).with_precision_and_scale(MOST_DIGITS, scale);
    Some(Arc::new(decimals.ok()?))
}

pub fn number(text: &str) -> Parsed<ArrayRef> {
    let text = text.replace('_', "");
    if let Some(exact) = decimal(&text) {
        return Ok(exact);
    }
    Ok(match (text.parse::<i64>(), text.parse::<u64>(), text.parse::<f64>()) {
        (Ok(whole), ..) => Arc::new(Int64Array::from(vec![whole])),
        (_, Ok(large), _) => Arc::new(UInt64Array::from(vec![large])),
        (.., Ok(real)) => Arc::new(Float64Array::from(vec![real])),
        _ => return Err(format!("{} is not a number", quoted(text))),
    })
}

pub fn literal(value: &ast::Value) -> Parsed<Expr> {
    Ok(Expr::Literal(match value {
        ast::Value::Number(text, _) => number(text)?,
        ast::Value::SingleQuotedString(text) => Arc::new(StringArray::from(vec![text.as_str()])),
        ast::Value::Boolean(truth) => Arc::new(BooleanArray::from(vec![*truth])),
        ast::Value::Null => Arc::new(NullArray::new(1)),
        other => return Err(unsupported(other)),
    }))
}

pub fn interval(sql: &ast::Interval) -> Parsed<Expr> {
    let amount = sql.value.to_string().replace(['\'', '(', ')'], "");
    let unit = sql.leading_field.as_ref().map(ToString::to_string).unwrap_or_default();
    let has_unit = amount.contains(char::is_alphabetic) || !unit.is_empty();
    let parsed =
        arrow_cast::parse::parse_interval_month_day_nano(format!("{amount} {unit}").trim());
    match parsed.ok().filter(|_| has_unit && sql.last_field.is_none()) {
        Some(span) => Ok(Expr::Literal(Arc::new(IntervalMonthDayNanoArray::from(vec![span])))),
        None => {
            Err(format!("{} is not a constant such as INTERVAL 3 DAY", quoted(sql.to_string())))
        }
    }
}
