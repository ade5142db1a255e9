//! Numbers as people write them: with a decimal point or comma, and with grouped digits.

use serde::{Deserialize, Serialize};

/// The mark before a number's fraction. The other one may group its digits.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum DecimalMark {
    Point,
    Comma,
}

/// A number that was parsed from text.
#[derive(Clone, Copy, PartialEq)]
pub enum Number {
    Integer(i64),
    Real(f64),
}

/// Other spellings, such as `Nan`, are names.
const SPECIAL: [&str; 8] = ["nan", "NaN", "NAN", "inf", "Inf", "INF", "Infinity", "infinity"];

/// These group digits under either mark.
const SEPARATORS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];

impl Number {
    /// Reads a number as programs write it, with a point and no groups.
    #[inline]
    pub fn plain(field: &str) -> Option<Self> {
        if let Ok(integer) = field.parse() {
            return Some(Self::Integer(integer));
        }
        let real = field.parse::<f64>().ok()?;
        let is_meant = real.is_finite() || SPECIAL.contains(&field.trim_start_matches(['-', '+']));
        is_meant.then_some(Self::Real(real))
    }

    /// Reads a number under a decimal mark; without one, only a plain number.
    #[inline]
    pub fn parse(field: &str, mark: Option<DecimalMark>) -> Option<Self> {
        match mark {
            None => Self::plain(field),
            Some(DecimalMark::Point) => Self::plain(field).or_else(|| local(field, '.', ',')),
            Some(DecimalMark::Comma) if field.contains('.') => local(field, ',', '.'),
            Some(DecimalMark::Comma) => Self::plain(field).or_else(|| local(field, ',', '.')),
        }
    }

    pub fn real(self) -> f64 {
        match self {
            Self::Integer(value) => value as f64,
            Self::Real(value) => value,
        }
    }
}

fn local(field: &str, mark: char, other_mark: char) -> Option<Number> {
    Number::plain(&plain_spelling(field, mark, other_mark)?)
}

/// The same digits with a point and no groups, if the groups are well formed.
fn plain_spelling(field: &str, mark: char, other_mark: char) -> Option<String> {
    let (sign, unsigned) = match field.strip_prefix(['-', '−']) {
        Some(unsigned) => ("-", unsigned),
        None => ("", field.strip_prefix('+').unwrap_or(field)),
    };
    let end = unsigned.find(mark).unwrap_or(unsigned.len());
    let (whole, fraction) = unsigned.split_at(end);
    let mut plain = String::with_capacity(field.len());
    plain += sign;
    match whole.chars().find(|letter| !letter.is_ascii_digit()) {
        None => plain += whole,
        Some(separator) if separator == other_mark || SEPARATORS.contains(&separator) => {
            if !is_grouped(whole, separator) {
                return None;
            }
            plain.extend(whole.split(separator));
        }
        Some(_) => return None,
    }
    if let Some(digits) = fraction.strip_prefix(mark) {
        if !digits.starts_with(|letter: char| letter.is_ascii_digit()) {
            return None;
        }
        plain.push('.');
        plain += digits;
    }
    Some(plain)
}

/// Groups have three digits. In India, all but the last have two.
fn is_grouped(whole: &str, separator: char) -> bool {
    let groups = Vec::from_iter(whole.split(separator));
    let [first, middle @ .., last] = &groups[..] else { return false };
    let have = |digits: usize| middle.iter().all(|group| group.len() == digits);
    let is_address =
        separator == '.' && groups.len() == 4 && groups.iter().all(|g| g.parse::<u8>().is_ok());
    groups.iter().all(|group| group.bytes().all(|byte| byte.is_ascii_digit()))
        && (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && last.len() == 3
        && (have(3) || separator == ',' && first.len() < 3 && have(2))
        && !is_address
}

/// Whether a power of ten stands for lost digits, as in Excel's `1.23457E+11`, but not R's `1e+05`.
pub fn is_shortened(field: &str) -> bool {
    let Some((mantissa, power)) = field.split_once('+') else { return false };
    let digits = mantissa.bytes().filter(u8::is_ascii_digit).count();
    power.parse().is_ok_and(|power| digits <= power) && (mantissa.ends_with('E') || digits > 4)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mark_reads_its_own_numbers() {
        for (field, with_point, with_comma) in [
            ("-7", Some(-7.0), Some(-7.0)),
            ("12,5", None, Some(12.5)),
            ("1,200", Some(1200.0), Some(1.2)),
            ("1.200", Some(1.2), Some(1200.0)),
            ("0.125", Some(0.125), None),
            ("15,300.25", Some(15300.25), None),
            ("−1\u{a0}200,5", None, Some(-1200.5)),
            ("1'200", Some(1200.0), Some(1200.0)),
            ("12,34,567", Some(1234567.0), None),
            ("1,5E-02", None, Some(0.015)),
            ("1,2,3", None, None),
            ("12,", None, None),
            ("192.168.100.200", None, None),
            ("Nan", None, None),
            ("1e999", None, None),
        ] {
            let read = |mark| Number::parse(field, Some(mark)).map(Number::real);
            let found = (read(DecimalMark::Point), read(DecimalMark::Comma));
            assert_eq!(found, (with_point, with_comma), "{field}");
        }
    }
}
