//! The `verify` operator.
//!
//! It works the other way round from the dispatch. It starts from the original ids that the files
//! claim, proves that they name every node and edge once, fetches those rows from the input, and
//! compares. It shares no code with the stages that number, lay out and write partitions.

mod counter;
mod difference;
mod expected;
mod members;
mod new_ids;
pub mod stage;
mod structure;
