//! The ways in which rows move, shared by all stages.
//!
//! Routing by key is at the bottom. The sample sort, the hash joins, hash aggregation and the
//! numbering of strings build on it, beside one lookup service. Each of them can commit its progress
//! inside a stage, as [`resume`] explains.

mod ascending;
mod buckets;
mod collect;
mod compute;
mod exact_sum;
mod gather;
mod group;
mod hashed;
mod hot_keys;
mod join;
mod key_index;
mod key_ranges;
mod lookup;
mod number;
mod order;
mod outlet;
mod pace;
mod placement;
mod progress;
mod recorder;
mod resume;
mod route;
mod route_table;
mod runs;
mod scan;
mod sort;
mod sort_scan;
mod sorter;
mod splitters;
mod spread;
mod summing;
mod sums;
mod takers;
mod tally;
mod unit_writer;
mod units;
mod wide;
mod wire;
mod worker;

pub use ascending::{Counter, ascends, count_below, read_integers};
pub use collect::Collector;
pub use exact_sum::ExactSum;
pub use gather::gather;
pub use group::Grouping;
pub use join::{How, Join, Search, Side};
pub use key_ranges::KeyRanges;
pub use lookup::IdLookup;
pub use number::{Numbered, distances_of_repeats, find_repeats, number_strings};
pub use order::{Order, comparable};
pub use outlet::{Cursor, Destination, Outlet, Receipt};
pub use pace::Pace;
pub use placement::{Extents, Member, Run, Teams};
pub use progress::PROGRESS;
pub use resume::name_by_content;
pub use route::{RangeRouting, Routed};
pub use route_table::{route_rows, route_share_to_table, route_to_table};
pub use runs::{Keyed, routing_bytes};
pub use scan::{Mapped, Scan, Visit};
pub use sort::{sort, sort_bucket, sort_into_table, sort_unordered};
pub use sort_scan::sort_scan;
pub use sorter::Sorter;
pub use splitters::Rows;
pub use summing::Summing;
pub use sums::{Buckets, DenseSums, sum_by_id};
pub use takers::Takers;
pub use tally::{Least, Tally};
pub use unit_writer::{TableOutput, TableWriter, UnitOutput, UnitWriter};
pub use wide::is_wide;
pub use worker::Worker;
