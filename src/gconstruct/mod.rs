//! Translates the configuration of GraphStorm's gconstruct into a plan.

mod blocks;
mod entries;
mod format;
mod gsprocessing;
mod plan;
mod reader;
mod request;
mod translate;

pub use request::Request;
pub use translate::{Translation, translate};
