//! The `map` operator: a command for each row, over the process tree.

mod cells;
mod rows;
pub mod stage;
mod tasks;
