//! The tree of an expression.

use arrow_array::ArrayRef;
use arrow_schema::DataType;

use super::functions::Function;
use super::operators::{Comparison, Operation};

/// An expression that has been parsed.
#[derive(Clone)]
pub enum Expr {
    Column(String),
    /// One value.
    Literal(ArrayRef),
    Not(Box<Expr>),
    All(Vec<Expr>),
    Any(Vec<Expr>),
    Compare(Comparison, Box<[Expr; 2]>),
    /// Among values of one type, which may be many.
    Among(Box<Expr>, ArrayRef),
    Arithmetic(Operation, Box<[Expr; 2]>),
    /// A lenient one gives null where a value does not fit.
    Cast {
        value: Box<Expr>,
        to: DataType,
        lenient: bool,
    },
    /// The first result whose condition holds, or which has none.
    Case(Vec<(Option<Expr>, Expr)>),
    Coalesce(Vec<Expr>),
    Call(&'static Function, Vec<Expr>),
}

impl Expr {
    pub(super) fn operands(&self) -> Vec<&Self> {
        match self {
            Self::Column(_) | Self::Literal(_) => Vec::new(),
            Self::Not(one) | Self::Among(one, _) | Self::Cast { value: one, .. } => vec![one],
            Self::Compare(_, pair) | Self::Arithmetic(_, pair) => pair.iter().collect(),
            Self::All(all) | Self::Any(all) | Self::Coalesce(all) | Self::Call(_, all) => {
                all.iter().collect()
            }
            Self::Case(arms) => {
                arms.iter().flat_map(|(when, then)| when.iter().chain([then])).collect()
            }
        }
    }

    /// The name at each mention of a column.
    pub fn columns(&self) -> Vec<&str> {
        match self {
            Self::Column(name) => vec![name],
            _ => self.operands().into_iter().flat_map(Self::columns).collect(),
        }
    }

    /// Whether it, or any expression within it, is like this.
    pub(super) fn holds(&self, is_like: &dyn Fn(&Self) -> bool) -> bool {
        is_like(self) || self.operands().into_iter().any(|operand| operand.holds(is_like))
    }

    /// About the most that a row takes while it is computed, given what it takes in each column.
    pub fn row_bytes(&self, of_column: &dyn Fn(&str) -> usize) -> usize {
        let operands = self.operands().into_iter().map(|operand| operand.row_bytes(of_column));
        match self {
            Self::Column(name) => of_column(name),
            Self::Literal(value) => crate::table::array_bytes(value),
            Self::All(_) | Self::Any(_) => operands.max().unwrap_or(0),
            _ => operands.sum(),
        }
    }
}
