//! The operators that fit feature transforms and apply them.

pub mod fit;
pub mod transform;
