//! The lookup service: rows of a table by row number, from any rank.
//!
//! A table that fits the budget is held whole. A larger one is sharded over the ranks, which then
//! answer each other in every `get`, so all ranks must call it equally often.

mod ids;
mod rows;
mod stripes;

pub use ids::IdLookup;
pub use rows::Lookup;
