//! What a plan needs to know of an operator.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::formats::document::Fault;

pub struct Signature<Op> {
    pub interface: &'static Interface,
    /// The JSON Schema of its parameters.
    pub schema: Value,
    pub build: fn(&Value) -> Result<Built<Op>, Fault>,
}

pub struct Interface {
    pub name: &'static str,
    /// Goes up when the same parameters and inputs give other results.
    pub version: u32,
    pub inputs: &'static [Port],
    pub outputs: &'static [Port],
    /// Whether a finished run of it counts. A check must look again.
    pub reusable: bool,
}

pub struct Port {
    pub name: &'static str,
    pub arity: Arity,
    pub doc: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Arity {
    One,
    Optional,
    /// A list, which may be empty or left out.
    Many,
}

/// An operator with its parameters.
pub struct Built<Op> {
    pub op: Op,
    /// With defaults filled in and paths made absolute.
    pub params: BTreeMap<String, Value>,
    pub target: Option<Target>,
}

/// What a stage writes for users.
#[derive(Clone)]
pub enum Target {
    File(PathBuf),
    /// Files, known by this pattern, that wait in the folder for another stage to publish them.
    Staged {
        folder: PathBuf,
        pattern: String,
    },
    /// A folder that is complete once it holds the marker.
    Published {
        folder: PathBuf,
        marker: &'static str,
    },
}

impl Target {
    pub fn path(&self) -> PathBuf {
        match self {
            Self::File(path) => path.clone(),
            Self::Staged { folder, pattern } => folder.join(pattern),
            Self::Published { folder, marker } => folder.join(marker),
        }
    }

    /// The folder in which its files lie, its own or not.
    pub fn place(&self) -> &Path {
        match self {
            Self::File(path) => crate::disk::parent(path),
            Self::Staged { folder, .. } | Self::Published { folder, .. } => folder,
        }
    }

    pub fn folder(&self) -> Option<&PathBuf> {
        match self {
            Self::File(_) => None,
            Self::Staged { folder, .. } | Self::Published { folder, .. } => Some(folder),
        }
    }
}

impl Interface {
    pub const fn new(
        name: &'static str,
        inputs: &'static [Port],
        outputs: &'static [Port],
    ) -> Self {
        Self { name, version: 1, inputs, outputs, reusable: true }
    }
}

impl Port {
    pub const fn one(name: &'static str, doc: &'static str) -> Self {
        Self { name, arity: Arity::One, doc }
    }

    pub const fn optional(name: &'static str, doc: &'static str) -> Self {
        Self { name, arity: Arity::Optional, doc }
    }

    pub const fn many(name: &'static str, doc: &'static str) -> Self {
        Self { name, arity: Arity::Many, doc }
    }
}
