//! The command lines of `map`: their templates, and how another program will read each word.

pub mod code;
pub mod template;
