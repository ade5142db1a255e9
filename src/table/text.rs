//! Values as the text that other programs make of them.

use std::fmt::Debug;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type};
use arrow_array::{Array, FixedSizeBinaryArray, StringArray};

/// The zone of times that have one. It is an offset, which Arrow knows without a database.
pub const UTC: &str = "+00:00";

/// Floats of 32 or 64 bits as Python and DuckDB spell them; none for other types.
pub fn floats_as_text(floats: &dyn Array) -> Option<StringArray> {
    if let Some(floats) = floats.as_primitive_opt::<Float32Type>() {
        return Some(floats.iter().map(|value| value.map(float_as_text)).collect());
    }
    let floats = floats.as_primitive_opt::<Float64Type>()?;
    Some(floats.iter().map(|value| value.map(float_as_text)).collect())
}

/// Rust's debug form, but for the exponent.
fn float_as_text(value: impl Debug) -> String {
    let text = format!("{value:?}").to_lowercase();
    match text.split_once('e').map(|(digits, power)| (digits, power.parse::<i32>())) {
        Some((digits, Ok(power))) => format!("{digits}e{power:+03}"),
        _ => text,
    }
}

/// Values of 16 bytes in the form of UUIDs.
pub fn uuids_as_text(uuids: &FixedSizeBinaryArray) -> StringArray {
    let spell = |bytes: &[u8]| {
        let digits = format!("{:032x}", u128::from_be_bytes(*bytes.first_chunk()?));
        Some([0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digits[group]).join("-"))
    };
    uuids.iter().map(|uuid| uuid.and_then(spell)).collect()
}

#[cfg(test)]
mod tests {
    use super::float_as_text;

    #[test]
    fn floats_are_spelt_as_python_spells_them() {
        let spelt =
            [1.0, 0.1, 1e-4, 1.5e-5, 1e16, -2e100, f64::NAN, f64::INFINITY].map(float_as_text);
        assert_eq!(spelt, ["1.0", "0.1", "0.0001", "1.5e-05", "1e+16", "-2e+100", "nan", "inf"]);
        assert_eq!(float_as_text(0.1f32), "0.1");
    }
}
