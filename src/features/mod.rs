//! Feature transforms. Each is a *fit*, which reduces the rows to a small state, and an *apply*, which
//! turns each row into a tensor under that state.

mod added_tokens;
pub mod apply;
mod categories;
mod classes;
mod columns;
pub mod frame;
mod hub;
mod hub_cache;
mod learn;
mod model;
mod moments;
mod numbers;
mod numeric;
mod outside;
pub mod plain;
mod quantiles;
pub mod rank_gauss;
mod ranks;
mod restore;
pub mod saved;
mod spec;
mod state;
pub mod tokenizer;
mod tokenizer_class;
mod tokenizer_settings;
mod words;

pub use classes::{NO_CLASS, check_negatives};
pub use columns::{Columns, Dropped};
pub use hub::Hub;
pub use learn::{foreseen, learn};
pub use model::{MODEL_FILES, Model};
pub use outside::{count_outside, share_of};
pub use restore::{Saved, SavedIndex};
pub use spec::{Feature, Features, MOST_VALUES, Method, PlainRule, check_features};
pub use state::{Block, Fitted, State};
pub use words::Words;
