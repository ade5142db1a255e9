//! The `database` macro: tables with keys and times become a temporal graph.
//!
//! Each row is a node, and each foreign key a pair of relations. A table's rows are numbered by time,
//! with ties in input order, so that "in time order" is "by number". `members` lays out the stages.

mod assemble;
mod carried;
mod check_task;
mod dated;
mod description;
mod find_rows;
mod fitted;
mod forecast;
mod frames;
mod key_columns;
mod labels;
mod link_rows;
mod members;
mod number_keys;
mod order_rows;
mod partition_features;
mod relbench_rows;
mod take_times;
mod task;
mod windows;

pub use assemble::{About, Links};
pub use description::Database;
pub use fitted::FittedFrames;
pub use forecast::{ENTITY, LABEL, TaskSummary};
pub use members::INTERFACE;
pub use order_rows::ROW;
