//! Ids that a file stores as something other than text, spelt as a text file would have them.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, StringArray};
use arrow_schema::DataType;

use crate::error::quoted;
use crate::formats::encode::as_text;
use crate::formats::tensors::{RowFault, cast_exactly};
use crate::table::uuids_as_text;

/// UUIDs get their usual form, and whole numbers lose their fraction. Other bytes are text where
/// they are UTF-8, and hexadecimal where they are not.
pub fn spell_ids(ids: &ArrayRef) -> Result<ArrayRef, RowFault> {
    let spelt = |ids: &ArrayRef| as_text(ids).map_err(|cause| (0, cause.to_string()));
    let texts: StringArray = match ids.data_type() {
        DataType::FixedSizeBinary(16) => uuids_as_text(ids.as_fixed_size_binary()),
        DataType::FixedSizeBinary(_) => {
            ids.as_fixed_size_binary().iter().map(spell_bytes).collect()
        }
        DataType::Binary => ids.as_binary::<i32>().iter().map(spell_bytes).collect(),
        stored if stored.is_floating() => spelt(&cast_exactly(ids, &DataType::Int64)?)?,
        stored if stored.is_decimal() => {
            let decimals = spelt(ids)?;
            let wholes = decimals.iter().enumerate().map(|(row, decimal)| {
                decimal.map(without_fraction).transpose().map_err(|cause| (row, cause))
            });
            wholes.collect::<Result<_, _>>()?
        }
        _ => spelt(ids)?,
    };
    Ok(Arc::new(texts))
}

fn spell_bytes(bytes: Option<&[u8]>) -> Option<String> {
    let bytes = bytes?;
    Some(match str::from_utf8(bytes) {
        Ok(text) => text.to_owned(),
        Err(_) => bytes.iter().map(|byte| format!("{byte:02x}")).collect(),
    })
}

fn without_fraction(decimal: &str) -> Result<&str, String> {
    let (whole, fraction) = decimal.split_once('.').unwrap_or((decimal, ""));
    match fraction.bytes().all(|digit| digit == b'0') {
        true => Ok(whole),
        false => Err(format!("the id {} is not a whole number", quoted(decimal))),
    }
}
