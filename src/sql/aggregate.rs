//! An aggregate of an expression, which may be compared with a number: `sum(price * count) > 100`.

use serde::Serialize;
use sqlparser::ast::{self, BinaryOperator, FunctionArg, FunctionArgExpr, FunctionArguments};

use super::parse::{on_a_deep_stack, parse};

/// A function over many rows.
pub struct Aggregate {
    /// It is in small letters.
    pub function: String,
    /// The text of the expression; `None` for `*`.
    pub argument: Option<String>,
    pub threshold: Option<Threshold>,
}

/// A comparison with a number.
#[derive(Clone, Copy, Serialize)]
pub struct Threshold {
    number: f64,
    /// Whether it holds of a value below the number, at it, and above it.
    holds: [bool; 3],
}

impl Threshold {
    pub fn holds_of(&self, value: f64) -> bool {
        self.holds[usize::from(value >= self.number) + usize::from(value > self.number)]
    }

    fn of(operator: &BinaryOperator, number: &ast::Expr) -> Option<Self> {
        let holds = match operator {
            BinaryOperator::Lt => [true, false, false],
            BinaryOperator::LtEq => [true, true, false],
            BinaryOperator::Eq => [false, true, false],
            BinaryOperator::NotEq => [true, false, true],
            BinaryOperator::GtEq => [false, true, true],
            BinaryOperator::Gt => [false, false, true],
            _ => return None,
        };
        let number: f64 = number.to_string().trim_matches(['(', ')']).parse().ok()?;
        number.is_finite().then_some(Self { number, holds })
    }
}

/// Returns `None` for SQL of another form.
pub fn parse_aggregate(text: &str) -> Result<Option<Aggregate>, String> {
    on_a_deep_stack(|| Ok(aggregate_of(&parse(text, |parser| parser.parse_expr())?)))
}

fn aggregate_of(whole: &ast::Expr) -> Option<Aggregate> {
    let (call, threshold) = match whole {
        ast::Expr::BinaryOp { left, op, right } => (&**left, Some(Threshold::of(op, right)?)),
        call => (call, None),
    };
    let ast::Expr::Function(function) = call else { return None };
    let FunctionArguments::List(list) = &function.args else { return None };
    let [FunctionArg::Unnamed(argument)] = &list.args[..] else { return None };
    // DISTINCT, FILTER, OVER and the like would show in the text.
    if function.to_string() != format!("{}({argument})", function.name) {
        return None;
    }
    let argument = match argument {
        FunctionArgExpr::Wildcard => None,
        FunctionArgExpr::Expr(expr) => Some(expr.to_string()),
        _ => return None,
    };
    Some(Aggregate { function: function.name.to_string().to_lowercase(), argument, threshold })
}
