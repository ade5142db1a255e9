//! Expressions in SQL's syntax, with SQL's nulls. Where dialects differ, they follow DuckDB's.
//!
//! Types are not worked out apart: an expression is checked by computing it for no rows.

mod aggregate;
mod arithmetic;
mod bounds;
mod call;
mod cast;
mod coerce;
mod compare;
mod constants;
mod evaluate;
mod expr;
mod functions;
mod growth;
mod operators;
mod parameters;
mod parse;
mod patterns;
mod strings;
mod strptime;
mod times;
mod translate;
mod types;
mod value;
mod zones;

pub use aggregate::{Aggregate, Threshold, parse_aggregate};
pub use call::{Call, parse_call};
pub use cast::cast;
pub use evaluate::Rows;
pub use expr::Expr;
pub use growth::{Growth, MOST_GROWTH};
pub use parameters::{Parameter, bind};
pub use parse::{Item, parse_condition, parse_items};
pub use types::{common_type, is_moment, name_of};
pub use value::Value;
