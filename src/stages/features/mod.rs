//! Feature transforms. Each is a *fit*, which reduces the rows to a small state, and an *apply*, which
//! turns each row into a tensor under that state.

pub mod apply;
mod categories;
mod columns;
pub mod fit;
mod hub;
mod learn;
mod moments;
mod numbers;
mod numeric;
mod ranks;
pub mod saved;
mod spec;
mod state;
mod tokenizer;
pub mod transform;
mod words;

pub use categories::NO_CLASS;
pub use columns::Columns;
pub use spec::{Feature, Features, Method, check_features};
pub use state::{Block, Fitted, State};
pub use words::Words;
