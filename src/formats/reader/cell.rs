//! What one field of text is.

#[derive(Clone, Copy, PartialEq)]
pub enum Cell {
    Empty,
    /// A word for a missing value, such as `NA`.
    Gap,
    Flag(bool),
    Integer(i64),
    Real(f64),
    /// A number with separators, whose meaning depends on the country: `12,5` or `1 200`. Or
    /// one with a sign of money, or of per cent.
    Grouped,
    /// Several numbers.
    Vector,
    /// Any other text with a digit.
    Code,
    Word,
}

const GAPS: [&str; 9] = ["NA", "N/A", "n/a", "\\N", "NULL", "null", "None", "<NA>", "(null)"];

impl Cell {
    /// `field` has no blanks around it.
    pub fn of(field: &str, decimal_comma: bool) -> Self {
        if let Ok(integer) = field.parse() {
            return Self::Integer(integer);
        }
        let real = match decimal_comma {
            true if field.contains('.') => None,
            true => field.replacen(',', ".", 1).parse::<f64>().ok(),
            false => field.parse().ok(),
        };
        let has_digit = || field.bytes().any(|byte| byte.is_ascii_digit());
        match real {
            Some(real) if real.is_finite() || !has_digit() => Self::Real(real),
            _ if field.is_empty() => Self::Empty,
            _ if GAPS.contains(&field) => Self::Gap,
            _ if field.eq_ignore_ascii_case("true") => Self::Flag(true),
            _ if field.eq_ignore_ascii_case("false") => Self::Flag(false),
            _ if !has_digit() || is_spreadsheet_error(field.as_bytes()) => Self::Word,
            _ if is_grouped(field) || is_amount(field) || has_comma_and_power(field) => {
                Self::Grouped
            }
            None if vector(field).all(|item| item.is_some()) => Self::Vector,
            _ => Self::Code,
        }
    }

    /// Not so `nan` and `inf`, which may as well be names.
    pub fn is_finite_number(self) -> bool {
        matches!(self, Self::Integer(_)) || matches!(self, Self::Real(real) if real.is_finite())
    }
}

/// As in `1,5E-05`.
fn has_comma_and_power(field: &str) -> bool {
    field.contains(',') && field.replacen(',', ".", 1).parse::<f64>().is_ok()
}

fn is_amount(field: &str) -> bool {
    let bare = field.trim_matches(['$', '€', '£', '¥', '%']).trim();
    bare.len() < field.len() && (bare.parse::<f64>().is_ok() || is_grouped(bare))
}

/// Whether all separators but the last stand before three digits.
fn is_grouped(field: &str) -> bool {
    let groups = field.trim_start_matches('-').split(['.', ',', '\'', ' ', '\u{a0}', '\u{202f}']);
    let groups: Vec<_> = groups.collect();
    let [first, middle @ .., last] = &groups[..] else { return false };
    let before_last = field[..field.len() - last.len()].chars().next_back();
    groups.iter().all(|group| !group.is_empty() && group.bytes().all(|byte| byte.is_ascii_digit()))
        && middle.iter().all(|group| group.len() == 3 && first.len() <= 3)
        && (last.len() == 3 || matches!(before_last, Some('.' | ',')))
}

/// The items of `[0.5, 1.5]`, `0.5 1.5` and the like; none for one that is no number.
pub fn vector(field: &str) -> impl Iterator<Item = Option<f64>> {
    let items = field.trim_matches(['[', ']', '(', ')']).split([',', ';']);
    items.flat_map(|item| {
        let gap = item.trim().is_empty().then_some(None);
        item.split_ascii_whitespace().map(|number| number.parse().ok()).chain(gap)
    })
}

/// What spreadsheets put in a cell whose formula failed. It only looks like a comment.
pub fn is_spreadsheet_error(text: &[u8]) -> bool {
    const ERRORS: [&str; 7] = ["#N/A", "#DIV/0!", "#REF!", "#VALUE!", "#NAME?", "#NUM!", "#NULL!"];
    ERRORS.iter().any(|error| text.starts_with(error.as_bytes()))
}

/// Whether a power of ten stands for lost digits, as in Excel's `1.23457E+11`, but not R's `1e+05`.
pub fn is_shortened(field: &str) -> bool {
    let Some((mantissa, power)) = field.split_once('+') else { return false };
    let digits = mantissa.bytes().filter(u8::is_ascii_digit).count();
    power.parse().is_ok_and(|power| digits <= power) && (mantissa.ends_with('E') || digits > 4)
}
