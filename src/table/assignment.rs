//! What tables stand for where they divide rows among partitions.

use serde::{Deserialize, Serialize};

/// The number of partitions in an assignment, and the method that made it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assignment {
    pub parts: usize,
    pub method: String,
}
