//! The ways in which rows move, shared by all stages: one route-by-key, one external sort and one
//! lookup service.

mod collect;
mod gather;
mod lookup;
mod number;
mod order;
mod progress;
mod route;
mod sort;
mod sorter;
mod splitters;
mod sums;
mod wide;
mod wire;
mod worker;

pub use collect::{Collector, piece_bytes, share_pieces};
pub use gather::gather;
pub use lookup::IdLookup;
pub use number::{Numbered, number_strings};
pub use order::{Keys, Order, comparable};
pub use route::{Keyed, route, route_to_table};
pub use sort::{Rows, bucket_count, sort, sort_into_table, sort_partitions};
pub use sorter::Sorter;
pub use splitters::KeyRanges;
pub use sums::{Buckets, RowSums};
pub use wide::{is_wide, route_rows};
pub use worker::Worker;
