//! The aggregates that `reduce` computes, from their text.

use super::numbers::Fold;
use super::totals::Function;
use crate::error::suggest;
use crate::sql::{Call, parse_call};

const FUNCTIONS: [(&str, Function); 5] = [
    ("sum", Function::Fold(Fold::Sum)),
    ("min", Function::Fold(Fold::Min)),
    ("max", Function::Fold(Fold::Max)),
    ("mean", Function::Mean),
    ("count", Function::Count),
];

/// An aggregate, such as `sum(x)`.
pub struct Formula {
    pub function: Function,
    /// Only a count goes without one.
    pub column: Option<String>,
}

impl Formula {
    pub fn parse(text: &str) -> Result<Self, String> {
        let Call { function: name, column } = parse_call(text)?;
        let known = FUNCTIONS.iter().find(|(known, _)| known.eq_ignore_ascii_case(&name));
        let Some(&(_, function)) = known else {
            let advice = suggest(&name, FUNCTIONS.map(|(name, _)| name));
            return Err(format!("unknown function `{name}`; {advice}"));
        };
        if column.is_none() && function != Function::Count {
            return Err(format!("expected `{name}(column)`"));
        }
        Ok(Self { function, column })
    }
}
