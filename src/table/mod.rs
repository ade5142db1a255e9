//! The data model: tables, their columns, and the shards that hold them.
//!
//! These types only describe where rows lie. They are small, every rank has them, and a manifest
//! stores them. Rows themselves travel as [`Batch`]es.

mod assignment;
mod batch;
mod bounds;
mod column;
mod fields;
pub mod graph;
pub mod ids;
mod pieces;
mod ranges;
mod rows;
pub mod scattered;
mod shard;
mod size;
mod spelling;
pub mod tensor;
mod text;

pub use assignment::Assignment;
pub use batch::{Batch, concat, copy_rows, is_absent_binary, take};
pub use bounds::Bounds;
pub use column::Column;
pub use fields::{field_of, fields_below};
pub use graph::Graph;
pub use pieces::strings_of_views;
pub use ranges::{length, runs_a_part, share, share_of_ranges, starts, steps};
pub use rows::{Table, find_name};
pub use shard::{Encoding, IpcBlock, RawArray, RowGroups, Shard, files_of, shared_path};
pub use size::{RowSizes, array_bytes};
pub use text::{UTC, floats_as_text, uuids_as_text};
