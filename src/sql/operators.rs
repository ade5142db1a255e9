//! SQL's binary operators.

/// An operator that compares two values.
#[derive(Clone, Copy, PartialEq)]
pub enum Comparison {
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
    /// Null is a value like any other.
    Distinct,
}

/// An arithmetic operator.
#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
    DivideWhole,
    Remainder,
}
