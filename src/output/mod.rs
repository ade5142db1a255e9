//! How the ranks write files for users together, and go on with them after a crash.
//!
//! Files wait in a `Staging` until they are published. `arrays` and `feature_mover` fill files whose
//! layouts are known, and `encoded` writes those whose sizes show only as they are written.

pub mod arrays;
mod context;
pub mod encoded;
pub mod feature_journal;
pub mod feature_mover;
pub mod feature_rows;
mod file_journal;
mod staged_files;
pub mod staging;

pub use context::OutputContext;
