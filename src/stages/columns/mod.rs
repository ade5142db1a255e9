//! Operators on any tables. Given tables by type, most treat each by itself.

mod aggregates;
mod decimals;
pub mod distinct;
mod extremes;
mod float_sums;
mod formula;
pub mod join;
pub mod limit;
pub mod lookup;
mod numbers;
mod operands;
mod ordering;
pub mod read;
pub mod reduce;
mod running;
pub mod scan;
pub mod select;
pub mod shuffle;
pub mod sort;
mod totals;
pub mod union;
pub mod window;
