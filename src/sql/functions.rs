//! The functions by name, and those on numbers.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow_arith::temporal::DatePart;
use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float64Type, Int64Type};
use arrow_array::{ArrayRef, BooleanArray, Float64Array, Int64Array, new_null_array};
use arrow_schema::DataType;

use super::coerce::{floats, integers};
use super::compare::{compare, extreme};
use super::operators::{Comparison, Operation};
use super::strptime::strptime;
use super::types::precision_and_scale;
use super::value::Value;
use super::{arithmetic, patterns, strings, times, zones};
use crate::error::{Result, ensure, suggest};

type Compute = fn(&[Value]) -> Result<ArrayRef>;

pub struct Function {
    name: &'static str,
    arguments: RangeInclusive<usize>,
    compute: Compute,
    /// By how many bytes its result will outgrow its arguments.
    growth: fn(&[Value]) -> u64,
}

const fn function(
    name: &'static str,
    arguments: RangeInclusive<usize>,
    compute: Compute,
) -> Function {
    Function { name, arguments, compute, growth: |_| 0 }
}

const MANY: RangeInclusive<usize> = 1..=usize::MAX;

static FUNCTIONS: &[Function] = &[
    function("nullif", 2..=2, null_if),
    function("least", MANY, |all| Ok(extreme(all, Comparison::Less)?.array)),
    function("greatest", MANY, |all| Ok(extreme(all, Comparison::Greater)?.array)),
    function("abs", 1..=1, absolute),
    function("round", 1..=2, round),
    function("floor", 1..=1, |x| to_whole(&x[0], false)),
    function("ceil", 1..=1, |x| to_whole(&x[0], true)),
    function("sqrt", 1..=1, |x| real(&x[0], f64::sqrt)),
    function("exp", 1..=1, |x| real(&x[0], f64::exp)),
    function("ln", 1..=1, |x| real(&x[0], f64::ln)),
    function("log2", 1..=1, |x| real(&x[0], f64::log2)),
    function("log10", 1..=1, |x| real(&x[0], f64::log10)),
    function("pow", 2..=2, power),
    function("isnan", 1..=1, |x| {
        Ok(Arc::new(BooleanArray::from_unary(&floats(&x[0])?, f64::is_nan)))
    }),
    function("length", 1..=1, strings::length),
    function("lower", 1..=1, |x| strings::each(&x[0], strings::lower)),
    function("upper", 1..=1, |x| strings::each(&x[0], strings::upper)),
    function("trim", 1..=2, |x| strings::trim(x, [true, true])),
    function("ltrim", 1..=2, |x| strings::trim(x, [true, false])),
    function("rtrim", 1..=2, |x| strings::trim(x, [false, true])),
    function("substring", 2..=3, strings::substring),
    function("split_part", 3..=3, strings::split_part),
    Function { growth: strings::growth_by_replace, ..function("replace", 3..=3, strings::replace) },
    function("concat", MANY, |all| strings::join(all, true)),
    function("starts_with", 2..=2, |x| strings::test(x, arrow_string::like::starts_with)),
    function("ends_with", 2..=2, |x| strings::test(x, arrow_string::like::ends_with)),
    function("contains", 2..=2, |x| strings::test(x, arrow_string::like::contains)),
    function("regexp_matches", 2..=3, patterns::matches),
    function("regexp_extract", 2..=4, patterns::extract),
    function("hash", MANY, strings::hash),
    function("year", 1..=1, |x| times::part(&x[0], DatePart::Year)),
    function("quarter", 1..=1, |x| times::part(&x[0], DatePart::Quarter)),
    function("month", 1..=1, |x| times::part(&x[0], DatePart::Month)),
    function("week", 1..=1, |x| times::part(&x[0], DatePart::WeekISO)),
    function("day", 1..=1, |x| times::part(&x[0], DatePart::Day)),
    function("dayofweek", 1..=1, |x| times::part(&x[0], DatePart::DayOfWeekSunday0)),
    function("dayofyear", 1..=1, |x| times::part(&x[0], DatePart::DayOfYear)),
    function("hour", 1..=1, |x| times::part(&x[0], DatePart::Hour)),
    function("minute", 1..=1, |x| times::part(&x[0], DatePart::Minute)),
    function("second", 1..=1, |x| times::part(&x[0], DatePart::Second)),
    function("epoch", 1..=1, times::epoch),
    function("to_timestamp", 1..=1, times::from_epoch),
    function("date_trunc", 2..=2, times::truncate),
    function("date_diff", 3..=3, times::difference),
    function("strptime", 2..=2, |x| strptime(x, false)),
    function("try_strptime", 2..=2, |x| strptime(x, true)),
];

/// Those that only an operator spells.
pub static NEGATE: Function = function("-", 1..=1, negate);
pub static AT_TIME_ZONE: Function = function("AT TIME ZONE", 2..=2, zones::at_time_zone);
pub static JOIN: Function = function("||", MANY, |all| strings::join(all, false));
pub static LIKE: Function = function("LIKE", 2..=3, |x| strings::like(x, arrow_string::like::like));
pub static ILIKE: Function =
    function("ILIKE", 2..=3, |x| strings::like(x, arrow_string::like::ilike));
pub static IS_NULL: Function =
    function("IS NULL", 1..=1, |x| Ok(Arc::new(arrow_arith::boolean::is_null(&x[0].array)?)));

impl Function {
    pub fn find(name: &str, arguments: usize) -> Result<&'static Self, String> {
        let name = match name {
            "ceiling" => "ceil",
            "power" => "pow",
            "substr" => "substring",
            "datediff" => "date_diff",
            "dow" => "dayofweek",
            "doy" => "dayofyear",
            "now" | "today" | "current_date" | "current_timestamp" | "random" => {
                return Err(format!(
                    "`{name}` would give another result in each run; use a parameter, as in \
                     DATE '${{today}}'"
                ));
            }
            "count" | "sum" | "avg" | "mean" | "min" | "max" | "stddev" => {
                return Err(format!("`{name}` is over many rows, which is a job for `reduce`"));
            }
            "row_number" | "rank" | "dense_rank" => {
                return Err(format!("`{name}` is over many rows, which is a job for `window`"));
            }
            other => other,
        };
        let names = FUNCTIONS.iter().map(|function| function.name).chain(["coalesce"]);
        let function = FUNCTIONS.iter().find(|function| function.name == name);
        match function {
            None => Err(format!("unknown function `{name}`; {}", suggest(name, names))),
            Some(function) if function.arguments.contains(&arguments) => Ok(function),
            Some(_) => Err(format!("`{name}` does not take {arguments} arguments")),
        }
    }

    pub fn growth(&self, arguments: &[Value]) -> u64 {
        (self.growth)(arguments)
    }

    pub fn call(&self, arguments: &[Value]) -> Result<Value> {
        let result = (self.compute)(arguments);
        let result = result.map_err(|error| error.within(format_args!("`{}`", self.name)))?;
        Ok(Value::from(arguments, result))
    }
}

fn real(value: &Value, compute: fn(f64) -> f64) -> Result<ArrayRef> {
    Ok(Arc::new(floats(value)?.unary::<_, Float64Type>(compute)))
}

/// Rounds down, or `up`. A decimal stays exact.
fn to_whole(value: &Value, up: bool) -> Result<ArrayRef> {
    let (true, Some((_, scale @ 0..))) =
        (value.data_type().is_decimal(), precision_and_scale(value.data_type()))
    else {
        return real(value, if up { f64::ceil } else { f64::floor });
    };
    let unit = 10i128.pow(scale as u32);
    let round = |x: i128| if up { -(-x).div_euclid(unit) } else { x.div_euclid(unit) };
    let unscaled = value.cast(&DataType::Decimal128(38, scale))?.array;
    let rounded = unscaled.as_primitive::<Decimal128Type>().unary::<_, Decimal128Type>(round);
    Ok(Arc::new(rounded.with_data_type(DataType::Decimal128(38, 0))))
}

fn power(arguments: &[Value]) -> Result<ArrayRef> {
    let arrays = Value::aligned(arguments)?;
    let [base, exponent] = [0, 1].map(|at| floats(&Value::of_rows(arrays[at].clone())));
    let powers: Float64Array = arrow_arith::arity::binary(&base?, &exponent?, f64::powf)?;
    Ok(Arc::new(powers))
}

fn whole(number: i64) -> Value {
    Value::constant(Arc::new(Int64Array::from(vec![number])))
}

fn negate(arguments: &[Value]) -> Result<ArrayRef> {
    match &arguments[0] {
        span if matches!(span.data_type(), DataType::Interval(_) | DataType::Duration(_)) => {
            Ok(arrow_arith::numeric::neg(&span.array)?)
        }
        number => Ok(arithmetic::compute(Operation::Multiply, [number.clone(), whole(-1)])?.array),
    }
}

fn absolute(arguments: &[Value]) -> Result<ArrayRef> {
    match &arguments[0] {
        number if number.data_type().is_unsigned_integer() => Ok(number.array.clone()),
        number if number.data_type().is_floating() => {
            arrow_cast::cast(&real(number, f64::abs)?, number.data_type()).map_err(Into::into)
        }
        number => {
            let negated = Value::from([number], negate(arguments)?);
            Ok(extreme(&[negated, number.clone()], Comparison::Greater)?.array)
        }
    }
}

/// Halves go away from zero.
fn round(arguments: &[Value]) -> Result<ArrayRef> {
    let number = &arguments[0];
    let digits = integers(arguments.get(1).unwrap_or(&whole(0)))?;
    ensure!(digits.is_constant, Plan, "the number of digits must be a constant");
    let Some(digits) = digits.array.as_primitive::<Int64Type>().iter().next().flatten() else {
        return Ok(new_null_array(number.data_type(), number.array.len()));
    };
    if let Some((_, scale)) = precision_and_scale(number.data_type()) {
        return round_exactly(number, scale, digits);
    }
    let scale = 10f64.powi(digits.unsigned_abs().min(300) as i32);
    let rounded = floats(number)?.unary::<_, Float64Type>(|x| match digits {
        ..0 => (x / scale).round() * scale,
        _ if (x * scale).is_finite() => (x * scale).round() / scale,
        _ => x,
    });
    let to = if number.data_type().is_decimal() { &DataType::Float64 } else { number.data_type() };
    Ok(Value::of_rows(Arc::new(rounded)).cast(to)?.array)
}

/// For integers and decimals, which a float would not hold.
fn round_exactly(number: &Value, scale: i8, digits: i64) -> Result<ArrayRef> {
    let Ok(dropped @ 1..) = u32::try_from(i64::from(scale) - digits.clamp(-100, 100)) else {
        return Ok(number.array.clone());
    };
    let wide = DataType::Decimal128(38, scale);
    let unscaled = number.cast(&wide)?.array;
    let to_step = |x: i128, step: i128| x.saturating_add(x.signum() * (step / 2)) / step * step;
    let rounded = (unscaled.as_primitive::<Decimal128Type>())
        .unary::<_, Decimal128Type>(|x| 10i128.checked_pow(dropped).map_or(0, |s| to_step(x, s)));
    let to = match number.data_type() {
        own if own.is_integer() => own.clone(),
        _ => DataType::Decimal128(38, digits.max(0) as i8),
    };
    Ok(Value::of_rows(Arc::new(rounded.with_data_type(wide))).cast(&to)?.array)
}

fn null_if(arguments: &[Value]) -> Result<ArrayRef> {
    let equal = compare(Comparison::Equal, [0, 1].map(|at| arguments[at].clone()))?.array;
    Ok(arrow_select::nullif::nullif(&arguments[0].for_rows(equal.len())?, equal.as_boolean())?)
}
