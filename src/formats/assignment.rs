//! The description of an assignment folder.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::document::{Document, Fault, typed};
use crate::error::Result;
use crate::table::graph::MOST_PARTS;

pub const PARTITION_META: &str = "partition_meta.json";

/// An assignment folder's `partition_meta.json`.
#[derive(Serialize, Deserialize)]
#[serde(expecting = "an object with `num_parts`")]
pub struct PartitionMeta {
    #[serde(default)]
    pub version: Value,
    pub num_parts: usize,
    pub algo_name: Option<String>,
}

impl PartitionMeta {
    pub fn load(folder: &Path) -> Result<Self> {
        let document = Document::read_json(&folder.join(PARTITION_META))?;
        let meta: Self = typed(&document.value).map_err(|fault| document.refuse(fault))?;
        Fault::unless_within("num_parts", meta.num_parts, 1..=MOST_PARTS)
            .map_err(|fault| document.refuse(fault))?;
        Ok(meta)
    }
}
