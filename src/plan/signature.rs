//! What a plan needs to know of an operator.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{Link, Revision};
use crate::formats::document::{Fault, Keys};

pub struct Signature<Op> {
    pub interface: &'static Interface,
    /// The JSON Schema of its parameters.
    pub schema: Value,
    pub build: fn(&Value) -> Result<Built<Op>, Fault>,
}

pub struct Interface {
    pub name: &'static str,
    /// The corrections of its results, oldest first. The list only ever grows.
    pub revisions: &'static [Revision],
    pub inputs: &'static [Port],
    pub outputs: &'static [Port],
    pub behaviour: Behaviour,
}

/// What an operator's results depend on, which decides when it runs again.
#[derive(Clone, Copy, PartialEq)]
pub enum Behaviour {
    /// Its recipe alone.
    Reproducible,
    /// The state of an output, so it runs every time.
    Check,
    /// Users' commands, which may read and write any file.
    Commands,
}

pub struct Port {
    pub name: &'static str,
    pub arity: Arity,
    pub if_absent: IfAbsent,
    pub doc: &'static str,
}

/// What becomes of a stage when a port names only what an included plan was not given.
#[derive(Clone, Copy)]
pub enum IfAbsent {
    Run,
    LeaveOut,
    /// The plan is wrong: other stages count on this one.
    Refuse,
    /// It runs without this other input too.
    AlsoIgnore(&'static str),
    /// It is left out, and this other input stands for its output.
    HandOn(&'static str),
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
    pub pipeline: Option<Box<Pipeline<Op>>>,
}

/// The stages that an operator expands to. It stays itself as their front.
pub struct Pipeline<Op> {
    /// Each comes after those that it reads.
    pub members: Vec<Member<Op>>,
    /// The operator's interface, with the inputs that it has as the front.
    pub front: &'static Interface,
    pub inputs: Vec<(&'static str, Feed)>,
}

pub struct Member<Op> {
    pub name: String,
    pub interface: &'static Interface,
    pub built: Built<Op>,
    pub inputs: Vec<(&'static str, Feed)>,
}

#[derive(Clone, PartialEq)]
pub enum Feed {
    /// An output of another member.
    Member(Link),
    /// What the plan names under these keys of the stage.
    Outside { keys: Keys, reference: String },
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
        marker: String,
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
        Self { name, revisions: &[], inputs, outputs, behaviour: Behaviour::Reproducible }
    }

    pub const fn revised(self, revisions: &'static [Revision]) -> Self {
        Self { revisions, ..self }
    }

    pub fn version(&self) -> u32 {
        1 + self.revisions.len() as u32
    }
}

impl Port {
    pub const fn one(name: &'static str, doc: &'static str) -> Self {
        Self { name, arity: Arity::One, if_absent: IfAbsent::LeaveOut, doc }
    }

    pub const fn optional(name: &'static str, doc: &'static str) -> Self {
        Self { name, arity: Arity::Optional, if_absent: IfAbsent::Run, doc }
    }

    pub const fn many(name: &'static str, doc: &'static str) -> Self {
        Self { name, arity: Arity::Many, if_absent: IfAbsent::Run, doc }
    }

    pub const fn if_absent(self, if_absent: IfAbsent) -> Self {
        Self { if_absent, ..self }
    }
}
