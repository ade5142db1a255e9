//! The contract between the executor and the operators: what an operator is, and what it is given.

mod context;
mod contract;
mod estimate;
mod inputs;
mod listing;
mod signatures;

pub use context::Context;
pub use contract::{Commands, Macro, Op, Operator};
pub use estimate::Estimate;
pub use inputs::{Headers, Inputs};
pub use listing::Listing;
pub use signatures::{built, of_macro, of_operator};
