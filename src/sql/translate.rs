//! From the parser's tree to the few kinds of expression that are computed.

use arrow_array::ArrayRef;
use arrow_schema::DataType;
use sqlparser::ast::{self, BinaryOperator as Binary, Expr as Sql, UnaryOperator as Unary};

use super::constants::{Parsed, data_type, interval, literal, number, unsupported};
use super::expr::Expr;
use super::functions::{AT_TIME_ZONE, Function, ILIKE, IS_NULL, JOIN, LIKE, NEGATE};
use super::operators::{Comparison, Operation};
use crate::table::concat;

const DEEPEST_OPERATORS: usize = 200;
/// `BETWEEN` and the like repeat their operand.
const MOST_TERMS: usize = 100_000;

pub fn plain_name(name: &ast::ObjectName) -> Option<String> {
    let [only] = &name.0[..] else { return None };
    Some(only.as_ident()?.value.clone())
}

fn compare(how: Comparison, left: Expr, right: Expr) -> Expr {
    Expr::Compare(how, Box::new([left, right]))
}

fn not_if(negated: bool, condition: Expr) -> Expr {
    if negated { Expr::Not(Box::new(condition)) } else { condition }
}

/// The operands of a chain of one operator, which nests to the left.
fn chain<'s>(mut sql: &'s Sql, operator: &Binary) -> Vec<&'s Sql> {
    let mut operands = Vec::new();
    while let Sql::BinaryOp { left, op, right } = sql
        && op == operator
    {
        operands.push(&**right);
        sql = left;
    }
    operands.push(sql);
    operands.reverse();
    operands
}

#[derive(Default)]
pub struct Translator {
    depth: usize,
    terms: usize,
}

impl Translator {
    pub fn expr(&mut self, sql: &Sql) -> Parsed<Expr> {
        self.depth += 1;
        self.terms += usize::from(!matches!(sql, Sql::Value(_)));
        if self.depth > DEEPEST_OPERATORS {
            return Err(format!("its operators nest deeper than the limit of {DEEPEST_OPERATORS}"));
        } else if self.terms > MOST_TERMS {
            return Err(format!("it expands to more than the limit of {MOST_TERMS} terms"));
        }
        let expr = self.translate(sql);
        self.depth -= 1;
        expr
    }

    fn each<'s>(&mut self, all: impl IntoIterator<Item = &'s Sql>) -> Parsed<Vec<Expr>> {
        all.into_iter().map(|sql| self.expr(sql)).collect()
    }

    fn call<'s>(
        &mut self,
        name: &str,
        arguments: impl IntoIterator<Item = &'s Sql>,
    ) -> Parsed<Expr> {
        let arguments = self.each(arguments)?;
        match name.to_lowercase().as_str() {
            "coalesce" | "ifnull" if !arguments.is_empty() => Ok(Expr::Coalesce(arguments)),
            name => Ok(Expr::Call(Function::find(name, arguments.len())?, arguments)),
        }
    }

    fn translate(&mut self, sql: &Sql) -> Parsed<Expr> {
        let is_negated = matches!(
            sql,
            Sql::IsNotNull(_) | Sql::IsNotDistinctFrom(..) | Sql::IsTrue(_) | Sql::IsFalse(_)
        );
        let expr = match sql {
            Sql::Identifier(name) => {
                let is_clock =
                    name.quote_style.is_none() && name.value.eq_ignore_ascii_case("current_date");
                if is_clock {
                    self.call(&name.value, [])?
                } else {
                    Expr::Column(name.value.clone())
                }
            }
            // This is a field of a struct, or a column whose prefix ends in a dot.
            Sql::CompoundIdentifier(names) => {
                Expr::Column(Vec::from_iter(names.iter().map(|name| name.value.as_str())).join("."))
            }
            Sql::Value(value) => literal(&value.value)?,
            Sql::Interval(span) => interval(span)?,
            Sql::Nested(inner) | Sql::UnaryOp { op: Unary::Plus, expr: inner } => {
                self.expr(inner)?
            }
            Sql::UnaryOp { op: Unary::Not, expr } => not_if(true, self.expr(expr)?),
            Sql::UnaryOp { op: Unary::Minus, expr } => match &**expr {
                Sql::Value(ast::ValueWithSpan { value: ast::Value::Number(text, _), .. }) => {
                    Expr::Literal(number(&format!("-{text}"))?)
                }
                other => Expr::Call(&NEGATE, vec![self.expr(other)?]),
            },
            Sql::BinaryOp { left, op, right } => self.binary(sql, left, op, right)?,
            Sql::IsNull(value) | Sql::IsNotNull(value) => {
                Expr::Call(&IS_NULL, vec![self.expr(value)?])
            }
            Sql::IsDistinctFrom(left, right) | Sql::IsNotDistinctFrom(left, right) => {
                compare(Comparison::Distinct, self.expr(left)?, self.expr(right)?)
            }
            Sql::IsTrue(value) | Sql::IsNotTrue(value) => compare(
                Comparison::Distinct,
                self.expr(value)?,
                literal(&ast::Value::Boolean(true))?,
            ),
            Sql::IsFalse(value) | Sql::IsNotFalse(value) => compare(
                Comparison::Distinct,
                self.expr(value)?,
                literal(&ast::Value::Boolean(false))?,
            ),
            Sql::Between { expr, negated, low, high } => {
                let above = compare(Comparison::AtLeast, self.expr(expr)?, self.expr(low)?);
                let below = compare(Comparison::AtMost, self.expr(expr)?, self.expr(high)?);
                not_if(*negated, Expr::All(vec![above, below]))
            }
            Sql::In { expr, target: ast::InTarget::List(list), negated, global: false }
                if !list.is_empty() =>
            {
                not_if(*negated, self.among(expr, list)?)
            }
            Sql::Like { negated, any: false, expr, pattern, escape_char }
            | Sql::ILike { negated, any: false, expr, pattern, escape_char } => {
                let function = if let Sql::Like { .. } = sql { &LIKE } else { &ILIKE };
                let arguments = [&**expr, pattern].into_iter().chain(escape_char.as_deref());
                not_if(*negated, Expr::Call(function, self.each(arguments)?))
            }
            Sql::Cast { kind, expr, data_type: to, format: None } => Expr::Cast {
                value: Box::new(self.expr(expr)?),
                to: data_type(to)?,
                lenient: matches!(kind, ast::CastKind::TryCast | ast::CastKind::SafeCast),
            },
            Sql::TypedString(typed) => Expr::Cast {
                value: Box::new(literal(&typed.value.value)?),
                to: data_type(&typed.data_type)?,
                lenient: false,
            },
            Sql::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref())?
            }
            other => self.function(other)?,
        };
        Ok(not_if(is_negated, expr))
    }

    fn binary(&mut self, sql: &Sql, left: &Sql, op: &Binary, right: &Sql) -> Parsed<Expr> {
        let mut pair = || Parsed::Ok(Box::new([self.expr(left)?, self.expr(right)?]));
        Ok(match op {
            Binary::Eq => Expr::Compare(Comparison::Equal, pair()?),
            Binary::NotEq => Expr::Compare(Comparison::Unequal, pair()?),
            Binary::Lt => Expr::Compare(Comparison::Less, pair()?),
            Binary::LtEq => Expr::Compare(Comparison::AtMost, pair()?),
            Binary::Gt => Expr::Compare(Comparison::Greater, pair()?),
            Binary::GtEq => Expr::Compare(Comparison::AtLeast, pair()?),
            Binary::Plus => Expr::Arithmetic(Operation::Add, pair()?),
            Binary::Minus => Expr::Arithmetic(Operation::Subtract, pair()?),
            Binary::Multiply => Expr::Arithmetic(Operation::Multiply, pair()?),
            Binary::Divide => Expr::Arithmetic(Operation::Divide, pair()?),
            Binary::DuckIntegerDivide => Expr::Arithmetic(Operation::DivideWhole, pair()?),
            Binary::Modulo => Expr::Arithmetic(Operation::Remainder, pair()?),
            Binary::And => Expr::All(self.each(chain(sql, op))?),
            Binary::Or => Expr::Any(self.each(chain(sql, op))?),
            Binary::StringConcat => Expr::Call(&JOIN, self.each(chain(sql, op))?),
            other => return Err(format!("the operator {}", unsupported(other))),
        })
    }

    /// Constants of one type are looked up at once, unless they are few.
    fn among(&mut self, value: &Sql, list: &[Sql]) -> Parsed<Expr> {
        const FEW: usize = 8;
        let mut terms = Vec::new();
        let mut constants = indexmap::IndexMap::<DataType, Vec<ArrayRef>>::new();
        for item in self.each(list)? {
            match item {
                Expr::Literal(one) if list.len() > FEW && *one.data_type() != DataType::Null => {
                    constants.entry(one.data_type().clone()).or_default().push(one);
                }
                other => terms.push(compare(Comparison::Equal, self.expr(value)?, other)),
            }
        }
        for alike in constants.values() {
            let list = concat(alike).map_err(|error| error.to_string())?;
            terms.push(Expr::Among(Box::new(self.expr(value)?), list));
        }
        Ok(Expr::Any(terms))
    }

    fn case(
        &mut self,
        operand: Option<&Sql>,
        arms: &[ast::CaseWhen],
        otherwise: Option<&Sql>,
    ) -> Parsed<Expr> {
        let mut all = Vec::new();
        for ast::CaseWhen { condition, result } in arms {
            let condition = match operand {
                Some(operand) => {
                    compare(Comparison::Equal, self.expr(operand)?, self.expr(condition)?)
                }
                None => self.expr(condition)?,
            };
            all.push((Some(condition), self.expr(result)?));
        }
        all.extend(self.each(otherwise)?.into_iter().map(|result| (None, result)));
        Ok(Expr::Case(all))
    }

    /// SQL gives some functions a syntax of their own.
    fn function(&mut self, sql: &Sql) -> Parsed<Expr> {
        use ast::{CeilFloorKind::DateTimeField as To, DateTimeField::NoDateTime, TrimWhereField};
        match sql {
            Sql::Extract { field, expr, .. } => self.call(&field.to_string(), [&**expr]),
            Sql::AtTimeZone { timestamp, time_zone } => {
                Ok(Expr::Call(&AT_TIME_ZONE, self.each([&**timestamp, time_zone])?))
            }
            Sql::Ceil { expr, field: To(NoDateTime) } => self.call("ceil", [&**expr]),
            Sql::Floor { expr, field: To(NoDateTime) } => self.call("floor", [&**expr]),
            Sql::Substring { expr, substring_from: Some(from), substring_for, .. } => {
                self.call("substring", [&**expr, from].into_iter().chain(substring_for.as_deref()))
            }
            Sql::Trim { expr, trim_where, trim_what, trim_characters } => {
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "ltrim",
                    Some(TrimWhereField::Trailing) => "rtrim",
                    _ => "trim",
                };
                let letters =
                    trim_what.as_deref().into_iter().chain(trim_characters.iter().flatten());
                self.call(name, [&**expr].into_iter().chain(letters))
            }
            Sql::Function(ast::Function { name, args, filter: None, over: None, .. }) => {
                let name = plain_name(name).ok_or_else(|| unsupported(sql))?;
                let arguments = match args {
                    ast::FunctionArguments::List(list) => &list.args[..],
                    _ => &[],
                };
                let plain = arguments.iter().map(|argument| match argument {
                    ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(value)) => Ok(value),
                    _ => Function::find(&name.to_lowercase(), 1).and(Err(unsupported(sql))),
                });
                self.call(&name, plain.collect::<Parsed<Vec<_>>>()?)
            }
            Sql::In { .. } | Sql::Exists { .. } | Sql::Subquery(_) => {
                Err(format!("{}; a `join` can look in another table", unsupported(sql)))
            }
            _ => Err(unsupported(sql)),
        }
    }
}
