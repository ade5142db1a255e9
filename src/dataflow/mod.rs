//! The ways in which rows move, shared by all stages: one route-by-key, one external sort, one
//! lookup service, and the join and the grouping that build on them.

mod collect;
mod gather;
mod group;
mod hashed;
mod join;
mod key_index;
mod lookup;
mod number;
mod order;
mod outlet;
mod pace;
mod placement;
mod progress;
mod resume;
mod route;
mod scan;
mod sort;
mod sorter;
mod splitters;
mod spread;
mod sums;
mod wide;
mod wire;
mod worker;

pub use collect::Collector;
pub use gather::gather;
pub use group::{Grouping, Summing};
pub use join::{How, Join, Side};
pub use lookup::IdLookup;
pub use number::{Numbered, Search, find_repeats, number_strings};
pub use order::{Keys, Order, comparable};
pub use outlet::{Cursor, Destination, Outlet, Receipt};
pub use pace::Pace;
pub use placement::{Extents, Member, Run, Teams};
pub use route::{Keyed, Routed, route_to_table, routing_bytes};
pub use scan::{Scan, Visit};
pub use sort::{Rows, bucket_count, sort, sort_buckets, sort_into_table};
pub use sorter::Sorter;
pub use splitters::KeyRanges;
pub use sums::{Buckets, RowSums};
pub use wide::{is_wide, route_rows};
pub use worker::Worker;
