//! The files that a stage has written for users.

use std::path::PathBuf;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::disk::{Stamp, Upload};

/// Files that belong in an output folder.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Files {
    pub folder: PathBuf,
    /// Where they wait until they are published.
    pub staging: Option<PathBuf>,
    /// By path below the folder.
    pub stamps: IndexMap<String, Stamp>,
    /// The CRC-32 of each, by the same path.
    pub checksums: IndexMap<String, u32>,
    /// By the same path: the uploads in which files wait for a bucket.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub uploads: IndexMap<String, Upload>,
    /// The one that says that the others are published. Every disk has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub marker: Option<String>,
    /// What they add to the folder's `metadata.json`.
    pub index: serde_json::Value,
}
