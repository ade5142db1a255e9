//! Computing an expression for a batch of rows.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use arrow_arith::boolean::{and_kleene, is_not_null, or_kleene};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, new_null_array};
use arrow_schema::DataType;

use super::coerce::{common_type_of, give_way};
use super::expr::Expr;
use super::value::Value;
use super::{Growth, MOST_GROWTH, arithmetic, compare};
use crate::error::{Result, error};

/// Some rows of a batch, whose columns are known as expressions spell them.
pub struct Rows<'a> {
    columns: &'a HashMap<&'a str, Value>,
    count: usize,
    /// Which rows of the columns they are, unless they are all.
    chosen: Option<Vec<u32>>,
    /// Whether computing a term for all rows has failed, and is no longer worth trying.
    is_wary: bool,
    growth: Rc<Growth>,
}

/// The value of an expression for some of the rows.
type Share = (Vec<u32>, Value);

fn holds(truth: &BooleanArray, row: usize) -> bool {
    truth.is_valid(row) && truth.value(row)
}

/// Splits `rows` into those for which `truth`, which is of just these rows, holds, and the others.
fn split(rows: &[u32], truth: &BooleanArray) -> [Vec<u32>; 2] {
    let mut sides = [Vec::new(), Vec::new()];
    for (at, &row) in rows.iter().enumerate() {
        sides[usize::from(!holds(truth, at))].push(row);
    }
    sides
}

/// A blank string becomes null if it meets another type.
fn is_surely_there(values: &ArrayRef) -> Result<BooleanArray> {
    Ok(match values.as_string_opt::<i32>() {
        Some(strings) => BooleanArray::from_unary(strings, |text| !text.trim().is_empty()),
        None => is_not_null(values)?,
    })
}

impl<'a> Rows<'a> {
    pub fn new(columns: &'a HashMap<&'a str, Value>, count: usize) -> Self {
        Self::growing(columns, count, Rc::new(Growth::up_to(MOST_GROWTH)))
    }

    pub fn growing(columns: &'a HashMap<&'a str, Value>, count: usize, growth: Rc<Growth>) -> Self {
        Self { columns, count, chosen: None, is_wary: false, growth }
    }

    /// Constants with a fraction are computed exactly, but do not make a result a decimal.
    pub fn column(&self, expr: &Expr) -> Result<ArrayRef> {
        let mut value = self.value(expr)?;
        let is_fraction = |part: &Expr| matches!(part, Expr::Literal(constant) if constant.data_type().is_decimal());
        let is_decimal = |part: &Expr| match part {
            Expr::Column(name) => self.columns[name.as_str()].data_type().is_decimal(),
            Expr::Cast { to, .. } => to.is_decimal(),
            _ => false,
        };
        if value.data_type().is_decimal() && expr.holds(&is_fraction) && !expr.holds(&is_decimal) {
            value = value.cast(&DataType::Float64)?;
        }
        value.for_rows(self.count)
    }

    pub fn truth(&self, condition: &Expr) -> Result<BooleanArray> {
        self.value(condition)?.truth(self.count)
    }

    fn all(&self) -> Vec<u32> {
        (0..self.count as u32).collect()
    }

    fn only(&self, rows: &[u32]) -> Self {
        let chosen = match &self.chosen {
            None if rows.len() == self.count => None,
            None => Some(rows.to_vec()),
            Some(chosen) => Some(rows.iter().map(|&row| chosen[row as usize]).collect()),
        };
        Self { count: rows.len(), chosen, growth: self.growth.clone(), ..*self }
    }

    fn pair(&self, [left, right]: &[Expr; 2]) -> Result<[Value; 2]> {
        Ok([self.value(left)?, self.value(right)?])
    }

    pub(super) fn value(&self, expr: &Expr) -> Result<Value> {
        match expr {
            Expr::Column(name) => {
                let column = self.columns.get(name.as_str());
                let column = column.ok_or_else(|| error!(Plan, "no column `{name}`"))?;
                self.chosen
                    .as_ref()
                    .map_or_else(|| Ok(column.clone()), |chosen| column.take(chosen))
            }
            Expr::Literal(value) => Ok(Value::constant(value.clone())),
            Expr::Not(condition) => self.value(condition)?.negated(),
            Expr::All(terms) => self.connect(terms, false),
            Expr::Any(terms) => self.connect(terms, true),
            Expr::Compare(how, pair) => compare::compare(*how, self.pair(pair)?),
            Expr::Among(value, list) => compare::among(&self.value(value)?, list),
            Expr::Arithmetic(operation, pair) => arithmetic::compute(*operation, self.pair(pair)?),
            Expr::Cast { value, to, lenient } => self.value(value)?.convert(to, *lenient),
            Expr::Case(arms) => self.case(arms),
            Expr::Coalesce(values) => self.coalesce(values),
            Expr::Call(function, arguments) => {
                let values = arguments.iter().map(|one| self.value(one));
                let values = values.collect::<Result<Vec<_>>>()?;
                // A constant is made once, but may then be copied into every row.
                let is_constant = values.iter().all(|value| value.is_constant);
                let copies = if is_constant { self.count.max(1) as u64 } else { 1 };
                self.growth.add(function.growth(&values).saturating_mul(copies))?;
                function.call(&values)
            }
        }
    }

    /// A term may fail for rows that an earlier one has decided, by being `decisive`.
    fn connect(&self, terms: &[Expr], decisive: bool) -> Result<Value> {
        let mut so_far = self.truth(&terms[0])?;
        for term in &terms[1..] {
            let for_open_rows = || {
                let is_open = |row: &u32| {
                    so_far.is_null(*row as usize) || so_far.value(*row as usize) != decisive
                };
                let open = Vec::from_iter(self.all().into_iter().filter(is_open));
                let value = Self { is_wary: true, ..self.only(&open) }.value(term)?;
                self.merge(vec![(open, value)])?.truth(self.count)
            };
            let for_all = if self.is_wary { None } else { self.truth(term).ok() };
            let next = for_all.map_or_else(for_open_rows, Ok)?;
            so_far =
                if decisive { or_kleene(&so_far, &next)? } else { and_kleene(&so_far, &next)? };
        }
        Ok(Value::of_rows(Arc::new(so_far)))
    }

    fn case(&self, arms: &[(Option<Expr>, Expr)]) -> Result<Value> {
        let mut open = self.all();
        let mut shares = Vec::new();
        for (condition, result) in arms {
            let taken;
            [taken, open] = match condition {
                Some(condition) => split(&open, &self.only(&open).truth(condition)?),
                None => [open, Vec::new()],
            };
            let value = self.only(&taken).value(result)?;
            shares.push((taken, value));
        }
        self.merge(shares)
    }

    fn coalesce(&self, values: &[Expr]) -> Result<Value> {
        let mut open = self.all();
        let mut shares = Vec::new();
        for value in values {
            let value = self.only(&open).value(value)?;
            let [_, still_open] = split(&open, &is_surely_there(&value.for_rows(open.len())?)?);
            shares.push((std::mem::replace(&mut open, still_open), value));
        }
        self.merge(shares)
    }

    /// Each row gets the first of its values that is not null.
    fn merge(&self, shares: Vec<Share>) -> Result<Value> {
        const NULL: (usize, usize) = (0, 0);
        let (rows, mut values): (Vec<_>, Vec<_>) = shares.into_iter().unzip();
        give_way(&mut values, true)?;
        let common = common_type_of(&values)?;
        if common == DataType::Null {
            return Ok(Value::constant(new_null_array(&common, 1)));
        }
        let mut arrays = vec![new_null_array(&common, 1)];
        let mut sources = vec![NULL; self.count];
        for (rows, value) in rows.iter().zip(&values) {
            let array = value.cast(&common)?.array;
            for (at, &row) in rows.iter().enumerate() {
                let at = if value.is_constant { 0 } else { at };
                if sources[row as usize] == NULL && array.is_valid(at) {
                    sources[row as usize] = (arrays.len(), at);
                }
            }
            arrays.push(array);
        }
        let arrays = Vec::from_iter(arrays.iter().map(AsRef::as_ref));
        Ok(Value::of_rows(arrow_select::interleave::interleave(&arrays, &sources)?))
    }
}
