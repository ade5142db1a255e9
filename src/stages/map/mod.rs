//! The `map` operator: a command for each row, over the process tree.

mod cells;
mod journal;
mod process;
mod promised;
mod scripts;
pub mod stage;
mod tasks;
mod values;
mod watched;
