//! The types of SQL, and the one in which two others meet.

use arrow_schema::DataType::{self, *};
use arrow_schema::TimeUnit;

use crate::table::UTC;
use crate::table::tensor::type_name;

pub const TIMESTAMP: DataType = Timestamp(TimeUnit::Microsecond, None);

/// Lengths of time, in the microseconds that a timestamp counts.
pub const SECOND: i64 = 1_000_000;
pub const DAY: i64 = 86_400 * SECOND;

/// This type holds every integer.
const WHOLE: DataType = Decimal128(20, 0);

pub fn name_of(data_type: &DataType) -> String {
    match data_type {
        Utf8 => "string".to_owned(),
        Date32 | Date64 => "date".to_owned(),
        Timestamp(_, None) => "timestamp".to_owned(),
        Timestamp(_, Some(_)) => "timestamptz".to_owned(),
        Time32(_) | Time64(_) => "time".to_owned(),
        Interval(_) | Duration(_) => "interval".to_owned(),
        other => type_name(other),
    }
}

pub fn is_moment(data_type: &DataType) -> bool {
    matches!(data_type, Date32 | Date64 | Timestamp(..))
}

pub fn precision_and_scale(data_type: &DataType) -> Option<(u8, i8)> {
    match *data_type {
        Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale) => Some((precision, scale)),
        _ => data_type.is_integer().then_some((20, 0)),
    }
}

/// The type in which values of two types are compared, if they can be.
pub fn common_type(a: &DataType, b: &DataType) -> Option<DataType> {
    let both = |holds: fn(&DataType) -> bool| holds(a) && holds(b);
    let zone = (is_zoned(a) || is_zoned(b)).then(|| UTC.into());
    Some(match (a, b) {
        (Timestamp(one, _), Timestamp(other, _)) => Timestamp(*one.max(other), zone),
        (Timestamp(unit, _), other) | (other, Timestamp(unit, _))
            if is_moment(other) || matches!(other, Utf8 | Null) =>
        {
            Timestamp(*unit.max(&TimeUnit::Microsecond), zone)
        }
        _ if a == b => a.clone(),
        (Null, other) | (other, Null) => other.clone(),
        (FixedSizeBinary(16), Utf8) | (Utf8, FixedSizeBinary(16)) => Utf8,
        (Date32 | Date64, Date32 | Date64 | Utf8) | (Utf8, Date32 | Date64) => Date32,
        (Duration(_) | Interval(_), Duration(_) | Interval(_)) => Duration(TimeUnit::Microsecond),
        _ if both(DataType::is_unsigned_integer) => UInt64,
        (UInt64, _) | (_, UInt64) if both(DataType::is_integer) => WHOLE,
        _ if both(DataType::is_integer) => Int64,
        (Float64, _) | (_, Float64) if both(DataType::is_numeric) => Float64,
        (Float16 | Float32, _) | (_, Float16 | Float32) if both(DataType::is_numeric) => Float32,
        _ => {
            let [a, b] = [precision_and_scale(a)?, precision_and_scale(b)?];
            let scale = a.1.max(b.1);
            let digits = (a.0 as i8 - a.1).max(b.0 as i8 - b.1);
            Decimal128((digits + scale).min(38) as u8, scale)
        }
    })
}

pub fn is_zoned(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(_, Some(_)))
}
