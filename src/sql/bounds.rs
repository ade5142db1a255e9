//! Whether a condition can hold in a stretch of rows of which only bounds are known.

use std::collections::HashMap;

use arrow_array::ArrayRef;
use arrow_schema::DataType;

use super::compare::compare;
use super::evaluate::Rows;
use super::expr::Expr;
use super::functions::IS_NULL;
use super::operators::Comparison;
use super::value::Value;
use crate::table::Bounds;

/// What is known of a file's stretches of rows, by column.
struct Stretches<'a> {
    count: usize,
    bounds: &'a HashMap<&'a str, Bounds>,
    /// The columns that have one value in each stretch.
    constants: HashMap<&'a str, Value>,
}

impl Expr {
    /// For each of `count` stretches: false only if the condition holds for none of its rows.
    pub fn may_hold(&self, count: usize, bounds: &HashMap<&str, Bounds>) -> Vec<bool> {
        let constants = bounds.iter().filter(|(_, bounds)| bounds.is_constant);
        // They are the names of folders, whose types were guessed.
        let guessed = |bounds: &Bounds| Value::guessed(bounds.least.clone(), None);
        let constants = constants.map(|(name, bounds)| (*name, guessed(bounds))).collect();
        Stretches { count, bounds, constants }.may_be(self, true)
    }
}

impl Comparison {
    fn mirrored(self) -> Self {
        match self {
            Self::Less => Self::Greater,
            Self::AtMost => Self::AtLeast,
            Self::Greater => Self::Less,
            Self::AtLeast => Self::AtMost,
            other => other,
        }
    }

    fn opposite(self) -> Option<Self> {
        Some(match self {
            Self::Equal => Self::Unequal,
            Self::Unequal => Self::Equal,
            Self::Less => Self::AtLeast,
            Self::AtMost => Self::Greater,
            Self::Greater => Self::AtMost,
            Self::AtLeast => Self::Less,
            Self::Distinct => return None,
        })
    }
}

fn combine(
    all: impl Iterator<Item = Vec<bool>>,
    join: fn(bool, bool) -> bool,
) -> Option<Vec<bool>> {
    all.reduce(|a, b| a.into_iter().zip(b).map(|(a, b)| join(a, b)).collect())
}

impl Stretches<'_> {
    fn may_be(&self, condition: &Expr, wanted: bool) -> Vec<bool> {
        self.judge(condition, wanted).unwrap_or_else(|| vec![true; self.count])
    }

    fn judge(&self, condition: &Expr, wanted: bool) -> Option<Vec<bool>> {
        if let Ok(truth) = Rows::new(&self.constants, self.count).truth(condition)
            && condition.columns().iter().all(|name| self.constants.contains_key(name))
        {
            return Some(truth.iter().map(|truth| truth == Some(wanted)).collect());
        }
        match condition {
            Expr::Not(inner) => self.judge(inner, !wanted),
            Expr::All(terms) | Expr::Any(terms) => {
                let needs_all = matches!(condition, Expr::All(_)) == wanted;
                let terms = terms.iter().map(|term| self.may_be(term, wanted));
                combine(terms, if needs_all { |a, b| a && b } else { |a, b| a || b })
            }
            Expr::Compare(how, pair) => {
                let how = if wanted { *how } else { how.opposite()? };
                match &**pair {
                    [Expr::Column(name), other] => self.may_compare(name, how, &constant(other)?),
                    [other, Expr::Column(name)] => {
                        self.may_compare(name, how.mirrored(), &constant(other)?)
                    }
                    _ => None,
                }
            }
            Expr::Among(value, list) if wanted => self.may_be_among(value, list),
            Expr::Call(function, arguments) if std::ptr::eq(*function, &IS_NULL) => {
                let bounds = self.bounds_of(&arguments[0])?;
                Some(if wanted {
                    bounds.may_have_nulls.clone()
                } else {
                    bounds.may_have_values.clone()
                })
            }
            _ => None,
        }
    }

    fn bounds_of(&self, value: &Expr) -> Option<&Bounds> {
        let Expr::Column(name) = value else { return None };
        self.bounds.get(name.as_str())
    }

    fn may_be_among(&self, value: &Expr, list: &ArrayRef) -> Option<Vec<bool>> {
        const MOST_TRIED: usize = 1000;
        let Expr::Column(name) = value else { return None };
        let equal =
            |at| self.may_compare(name, Comparison::Equal, &Value::constant(list.slice(at, 1)));
        let each = (list.len() <= MOST_TRIED).then(|| (0..list.len()).map(equal))?;
        combine(each.collect::<Option<Vec<_>>>()?.into_iter(), |a, b| a || b)
    }

    fn may_compare(&self, column: &str, how: Comparison, constant: &Value) -> Option<Vec<bool>> {
        let bounds = self.bounds.get(column)?;
        // Strings that are read as something else are not in its order.
        if *bounds.least.data_type() == DataType::Utf8 && *constant.data_type() != DataType::Utf8 {
            return None;
        }
        let test = |bound: &ArrayRef, how: Comparison| {
            let truth = compare(how, [Value::of_rows(bound.clone()), constant.clone()]).ok()?;
            Some(Vec::from_iter(
                truth.truth(self.count).ok()?.iter().map(|truth| truth != Some(false)),
            ))
        };
        let by_bounds = match how {
            Comparison::Less | Comparison::AtMost => test(&bounds.least, how)?,
            Comparison::Greater | Comparison::AtLeast => test(&bounds.greatest, how)?,
            Comparison::Equal => {
                let sides = [
                    test(&bounds.least, Comparison::AtMost)?,
                    test(&bounds.greatest, Comparison::AtLeast)?,
                ];
                combine(sides.into_iter(), |a, b| a && b)?
            }
            Comparison::Unequal => combine(
                [test(&bounds.least, how)?, test(&bounds.greatest, how)?].into_iter(),
                |a, b| a || b,
            )?,
            Comparison::Distinct => return None,
        };
        combine([by_bounds, bounds.may_have_values.clone()].into_iter(), |a, b| a && b)
    }
}

fn constant(value: &Expr) -> Option<Value> {
    Rows::new(&HashMap::new(), 1).value(value).ok().filter(|value| value.is_constant)
}
