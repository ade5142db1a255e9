//! Operators on any tables. Given tables by type, most treat each by itself.

mod aggregates;
mod decimals;
pub mod distinct;
mod extremes;
mod formula;
pub mod join;
pub mod lookup;
mod numbers;
pub mod read;
pub mod reduce;
pub mod scan;
pub mod select;
pub mod shuffle;
pub mod sort;
mod totals;
