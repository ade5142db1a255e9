//! The types of the columns that a function returns: as a plan declares them, and as its batches must
//! keep to them.

use arrow_array::ArrayRef;
use arrow_cast::CastOptions;
use arrow_schema::DataType;

use super::caller::Returned;
use crate::features::MOST_VALUES;
use crate::formats::tensors::cast_exactly;
use crate::stages::dialect::TypeName;
use crate::stages::prelude::*;
use crate::table::tensor::type_name;

/// A type of `read`, or a vector of those such as `float32[384]`, or a list such as `string[]`.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub struct Declared {
    spelling: String,
    pub data_type: DataType,
}

impl TryFrom<String> for Declared {
    type Error = String;

    fn try_from(spelling: String) -> Result<Self, String> {
        let parts = spelling.strip_suffix(']').and_then(|open| open.split_once('['));
        let item =
            TypeName::try_from(parts.map_or(&spelling[..], |(item, _)| item).to_owned())?.data_type;
        let data_type = match parts.map(|(_, length)| (length, length.parse::<usize>())) {
            None => item,
            Some(("", _)) => DataType::new_list(item, true),
            Some((_, Ok(length @ 1..=MOST_VALUES))) => {
                DataType::new_fixed_size_list(item, length as i32, true)
            }
            Some(_) => {
                return Err(format!("expected a length from 1 to {MOST_VALUES} in the brackets"));
            }
        };
        Ok(Self { spelling, data_type })
    }
}

impl From<Declared> for String {
    fn from(declared: Declared) -> Self {
        declared.spelling
    }
}

fn item_of(data_type: &DataType) -> Option<&DataType> {
    match data_type {
        DataType::List(item) | DataType::FixedSizeList(item, _) => Some(item.data_type()),
        _ => None,
    }
}

/// Whether values of one type mean the same in another. Fractions are cut off nowhere.
fn may_convert(from: &DataType, to: &DataType) -> bool {
    match (item_of(from), item_of(to)) {
        _ if from == to || from.is_null() => true,
        (Some(from), Some(to)) => may_convert(from, to) && !(from.is_floating() && to.is_integer()),
        (None, None) => {
            let are_times =
                matches!([from, to], [DataType::Timestamp(..), DataType::Timestamp(..)]);
            from.is_numeric() && to.is_numeric() || are_times
        }
        _ => false,
    }
}

/// The type that suits a column of which two batches had these.
pub fn wider(one: DataType, other: DataType) -> DataType {
    let widens = one.is_integer() && other.is_floating();
    if widens || !may_convert(&other, &one) && may_convert(&one, &other) { other } else { one }
}

fn convert(array: &ArrayRef, column: &Column) -> Result<ArrayRef, String> {
    let (from, to) = (array.data_type(), &column.data_type);
    let converted = match to {
        _ if from == to => return Ok(array.clone()),
        _ if !may_convert(from, to) => Err(String::new()),
        _ if to.is_integer() && !from.is_null() => {
            cast_exactly(array, to).map_err(|(_, cause)| format!(" ({cause})"))
        }
        _ => {
            let strict = CastOptions { safe: false, ..CastOptions::default() };
            arrow_cast::cast_with_options(array, to, &strict).map_err(|cause| format!(" ({cause})"))
        }
    };
    converted.map_err(|cause| {
        let [from, to] = [from, to].map(type_name);
        format!(
            "it returned `{}` as {from}, not as {to}{cause}; `adds` declares the types",
            column.name
        )
    })
}

/// The returned columns in the order and the types of `schema`.
pub fn conform(returned: &Returned, schema: &[Column]) -> Result<Batch, String> {
    let names =
        |columns: &[Column]| Vec::from_iter(columns.iter().map(|of| &of.name[..])).join("`, `");
    let other = || {
        format!("it returned the columns `{}`, not `{}`", names(&returned.schema), names(schema))
    };
    if returned.schema.len() != schema.len() {
        return Err(other());
    }
    let mut arrays = Vec::new();
    for column in schema {
        let at =
            returned.schema.iter().position(|own| own.name == column.name).ok_or_else(other)?;
        arrays.push(convert(&returned.batch.0[at], column)?);
    }
    Ok(Batch(arrays))
}
