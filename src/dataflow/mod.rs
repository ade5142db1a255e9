//! The ways in which rows move, shared by all stages: one route-by-key, one external sort and one
//! lookup service.

mod collect;
mod lookup;
mod order;
mod progress;
mod route;
mod sorter;
mod wire;
mod worker;

pub use collect::{Collector, piece_bytes, share_pieces};
pub use lookup::{IdLookup, Lookup};
pub use order::{Keys, Order};
pub use route::{Keyed, route, route_to_table};
pub use sorter::{Emit, Sorter};
pub use worker::Worker;
