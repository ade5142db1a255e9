//! Operators on any tables. Given tables by type, most treat each by itself.

mod aggregates;
pub mod lookup;
mod numbers;
pub mod read;
pub mod reduce;
pub mod scan;
pub mod shuffle;
pub mod sort;
mod totals;
