//! What a stage hands to the next: tables by name, where their rows are, and what they stand for.

mod backing;
mod files;
mod origin;
mod output;

pub use backing::{Access, FileColumn, FileScan, Mark, Query};
pub use files::Files;
pub use origin::{Chunk, FileRows, Origin, Survey};
pub use output::{Backing, Dataset, Selected};
