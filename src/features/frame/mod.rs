//! A table's columns as the tensors and statistics of PyTorch Frame.
//!
//! Categories are counted, the rows are encoded, and then numbers and times are measured. Counting and
//! measuring see only the rows that were known at some time.

mod categories;
mod choice;
mod encode;
mod order_statistics;
mod schema;
mod statistics;
mod values;
mod word;

pub use categories::count_categories;
pub use choice::{Choice, Chosen};
pub use encode::Encoder;
pub use schema::{Frame, FrameColumn, NEVER, Stype, TIME};
pub use statistics::measure;
pub use values::{as_floats, as_lists, as_ticks, ticks_per_second};
