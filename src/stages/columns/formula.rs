//! The aggregates that `reduce` computes, from their text.

use super::float_sums::Of;
use super::numbers::Fold;
use super::totals::Function;
use crate::error::suggest;
use crate::sql::{Call, parse_call};

const FUNCTIONS: [(&str, Function); 12] = [
    ("sum", Function::Fold(Fold::Sum)),
    ("min", Function::Fold(Fold::Min)),
    ("max", Function::Fold(Fold::Max)),
    ("mean", Function::Mean),
    ("count", Function::Count),
    ("avg", Function::Mean),
    ("stddev", Function::Deviation(Of::Sample)),
    ("stddev_samp", Function::Deviation(Of::Sample)),
    ("stddev_pop", Function::Deviation(Of::Population)),
    ("variance", Function::Variance(Of::Sample)),
    ("var_samp", Function::Variance(Of::Sample)),
    ("var_pop", Function::Variance(Of::Population)),
];

/// An aggregate, such as `sum(x)`.
pub struct Formula {
    pub function: Function,
    /// A column's name or an expression. Only a count goes without one.
    pub argument: Option<String>,
}

/// What follows the word `DISTINCT`, if an argument begins with it.
fn after_distinct(argument: &str) -> Option<&str> {
    let (word, rest) = argument.split_at_checked("distinct".len())?;
    let is_word = word.eq_ignore_ascii_case("distinct")
        && rest.starts_with(|next: char| next.is_whitespace() || next == '(');
    is_word.then(|| rest.trim_start())
}

impl Formula {
    pub fn parse(text: &str) -> Result<Self, String> {
        let Call { function: name, argument } = parse_call(text)?;
        let known = FUNCTIONS.iter().find(|(known, _)| known.eq_ignore_ascii_case(&name));
        let Some(&(_, function)) = known else {
            let advice = suggest(&name, FUNCTIONS.map(|(name, _)| name));
            return Err(format!("unknown function `{name}`; {advice}"));
        };
        match (function, &argument) {
            (Function::Count, Some(argument)) if after_distinct(argument).is_some() => {
                let argument = after_distinct(argument).map(str::to_owned);
                Ok(Self { function: Function::CountDistinct, argument })
            }
            (Function::Count, _) | (_, Some(_)) => Ok(Self { function, argument }),
            (_, None) => Err(format!("expected `{name}(column)`")),
        }
    }
}
