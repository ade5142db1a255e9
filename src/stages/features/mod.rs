//! Feature transforms. Each is a *fit*, which reduces the rows to a small state, and an *apply*, which
//! turns each row into a tensor under that state.

mod added_tokens;
pub mod apply;
mod categories;
mod classes;
mod columns;
pub mod fit;
mod hub;
mod hub_cache;
mod learn;
mod model;
mod moments;
mod numbers;
mod numeric;
mod plain;
mod quantiles;
mod rank_gauss;
mod ranks;
mod restore;
pub mod saved;
mod spec;
mod state;
mod tokenizer;
mod tokenizer_class;
mod tokenizer_settings;
pub mod transform;
mod words;

pub use classes::NO_CLASS;
pub use columns::Columns;
pub use restore::SavedIndex;
pub use spec::{Feature, Features, Method, PlainRule, check_features};
pub use state::{Block, Fitted, State};
pub use words::Words;
