//! What a plan needs to know of an operator.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::revision::Revision;
use crate::formats::document::{Fault, Keys};

/// An output of a stage, by position.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Link {
    pub stage: usize,
    pub output: usize,
}

/// An operator or a macro as plans know it.
pub struct Signature<Op> {
    pub interface: &'static Interface,
    /// The JSON Schema of its parameters.
    pub schema: Value,
    pub build: fn(&Value) -> Result<Meaning<Op>, Fault>,
}

/// What a stage in a file stands for.
pub enum Meaning<Op> {
    Stage(Built<Op>),
    Macro(Subplan<Op>),
}

/// What an operator takes and gives, whatever its parameters.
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
    /// Its recipe alone, and each of its rows follows from one source file. So it can take the rows
    /// of unchanged files from its previous result.
    Incremental,
    /// Users' functions of single rows. Its remembered output is never freed, and the next run takes
    /// from it the results of the rows that it has seen.
    Remembering,
    /// The state of an output, so it runs every time.
    Check,
    /// Users' commands, which may read and write any file.
    Commands,
}

/// An input or an output of an operator.
pub struct Port {
    pub name: &'static str,
    pub holds: Holds,
    pub arity: Arity,
    pub if_absent: IfAbsent,
    pub fallback: Fallback,
    /// For an output of a macro: whether it is made only if a stage reads it.
    pub is_on_demand: bool,
    /// For an operator's last output: whether it is for its own next run, and no plan can read it.
    pub is_remembered: bool,
    pub doc: &'static str,
}

/// What an input is if the plan does not name it.
#[derive(Clone, Copy)]
pub enum Fallback {
    Nothing,
    /// The output of the same name, if any, of the stage that the first input names.
    Sibling,
    /// Likewise, unless that stage has this other output.
    SiblingUnless(&'static str),
}

/// The kind of thing that passes through a port.
#[derive(Clone, Copy, PartialEq)]
pub enum Holds {
    /// Any tables. A graph and an assignment are tables too.
    Tables,
    /// A graph's edges, with the counts of its nodes.
    Graph,
    /// Tables that say which partition each row belongs to, or that are cut into partitions.
    Assignment,
    /// A graph whose edges are cut into partitions, which is both of those.
    PartitionedGraph,
    /// Files that a stage has written for users.
    Files,
    /// What transforms were fitted to.
    State,
    /// An output that is whatever its stage's first input is, with other columns or rows.
    AsInput,
}

impl Holds {
    /// Whether an input of this kind takes an output of another.
    pub fn takes(self, given: Self) -> bool {
        match given {
            Self::PartitionedGraph => !matches!(self, Self::Files | Self::State),
            Self::Graph | Self::Assignment => self == given || self == Self::Tables,
            _ => self == given,
        }
    }

    /// The words for it in messages and in the reference.
    pub fn words(self) -> &'static str {
        match self {
            Self::Tables | Self::AsInput => "tables",
            Self::Graph => "a graph",
            Self::Assignment => "an assignment",
            Self::PartitionedGraph => "a partitioned graph",
            Self::Files => "files",
            Self::State => "a state",
        }
    }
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

/// How many outputs an input takes.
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

/// The plan that a macro expands to.
pub struct Subplan<Op> {
    /// Each comes after those that it reads.
    pub members: Vec<Member<Op>>,
    /// The members' outputs that are the macro's, in the order of its interface.
    pub outputs: Vec<Link>,
}

/// One stage of a macro.
pub struct Member<Op> {
    pub name: String,
    pub interface: &'static Interface,
    pub built: Built<Op>,
    pub inputs: Vec<(&'static str, Feed)>,
}

/// Where an input of a member comes from.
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

    pub const fn incremental(self) -> Self {
        Self { behaviour: Behaviour::Incremental, ..self }
    }

    pub const fn remembering(self) -> Self {
        Self { behaviour: Behaviour::Remembering, ..self }
    }

    /// The position of the output that its next run builds on, if it builds on any.
    pub fn reused_output(&self) -> Option<usize> {
        match self.behaviour {
            Behaviour::Incremental => Some(0),
            _ => self.outputs.iter().position(|port| port.is_remembered),
        }
    }

    pub fn version(&self) -> u32 {
        1 + self.revisions.len() as u32
    }
}

impl Port {
    pub const fn one(name: &'static str, doc: &'static str) -> Self {
        Self {
            name,
            holds: Holds::Tables,
            arity: Arity::One,
            if_absent: IfAbsent::LeaveOut,
            fallback: Fallback::Nothing,
            is_on_demand: false,
            is_remembered: false,
            doc,
        }
    }

    pub const fn optional(name: &'static str, doc: &'static str) -> Self {
        Self { arity: Arity::Optional, if_absent: IfAbsent::Run, ..Self::one(name, doc) }
    }

    pub const fn many(name: &'static str, doc: &'static str) -> Self {
        Self { arity: Arity::Many, ..Self::optional(name, doc) }
    }

    pub const fn or(self, fallback: Fallback) -> Self {
        Self { fallback, ..self }
    }

    pub const fn on_demand(self) -> Self {
        Self { is_on_demand: true, ..self }
    }

    pub const fn remembered(self) -> Self {
        Self { is_remembered: true, ..self }
    }

    pub const fn of(self, holds: Holds) -> Self {
        Self { holds, ..self }
    }

    pub const fn if_absent(self, if_absent: IfAbsent) -> Self {
        Self { if_absent, ..self }
    }
}
