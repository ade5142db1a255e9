//! Hash joins: [`Join`] for whole rows, and [`Search`] for the row numbers of raw ids.
//!
//! Both have the same two strategies. If the *build side* fits in memory, every rank holds all of
//! it, and no row of the *probe side* moves: a broadcast hash join. Otherwise both sides meet in
//! buckets by hash: a Grace hash join. Either way the result is in the order of the probe side,
//! whose ranges are its units of progress, so a later run may go on with the other strategy.

mod broadcast;
mod build_side;
mod grace;
mod merge;
mod pairs;
mod questions;
mod run;
mod search;
mod sides;

pub use search::Search;
pub use sides::{How, Join, Side};
