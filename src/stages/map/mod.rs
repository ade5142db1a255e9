//! The `map` operator: a command for each row, over the process tree.

mod journal;
mod process;
mod promised;
pub mod stage;
mod tasks;
mod template;
mod values;
mod watched;
