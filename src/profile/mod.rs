//! What a published graph holds, read back from its files: for the end of a run, `show` and the report.

mod contents;
mod degrees;
mod values;

pub use contents::{Contents, Feature, Features, Members};
pub use degrees::{Degrees, degrees};
pub use values::{Statistics, rows_over_time, statistics};
