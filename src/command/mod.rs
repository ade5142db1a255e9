//! Running users' commands: their templates, how another program will read each word, their
//! processes, and the record of their outcomes.

pub mod code;
mod guard;
pub mod outcomes;
pub mod process;
mod promised;
pub mod python;
pub mod scripts;
pub mod sent_files;
pub mod task;
pub mod template;
