//! The stages of a checked plan, and the groups that they form.

use super::signature::{Behaviour, Built, Interface, Link};

/// The stages that one stage in a file stands for.
pub struct Group {
    pub name: String,
    /// The plan, or the macro.
    pub origin: String,
    pub parent: Option<usize>,
    pub kind: GroupKind,
}

/// Where a group's stages come from.
pub enum GroupKind {
    /// A plan, which is included at this file and line.
    Included(String),
    Macro,
}

/// An operator with its parameters and its inputs.
pub struct Stage<Op> {
    pub name: String,
    /// Its name without those of its groups.
    pub local_name: String,
    /// Its file and line.
    pub place: String,
    pub group: Option<usize>,
    pub interface: &'static Interface,
    pub built: Built<Op>,
    /// By port, in the order of the interface.
    pub inputs: Vec<Vec<Link>>,
    /// The stages whose files it may read.
    pub after: Vec<usize>,
    /// The stages that make the outputs of each macro that it reads. So all of a macro's checks
    /// have passed before any of its outputs is used.
    pub awaits: Vec<usize>,
    /// The stages that a run until this one makes too, before or after it.
    pub wants: Vec<usize>,
    pub keep: bool,
}

impl<Op> Stage<Op> {
    pub fn links(&self) -> impl Iterator<Item = Link> {
        self.inputs.iter().flatten().copied()
    }

    /// The input at some position of a port that it has.
    pub fn link_at(&self, port: &str, at: usize) -> Link {
        let position = self.interface.inputs.iter().position(|known| known.name == port);
        self.inputs[position.expect("the interface has the port")][at]
    }

    /// Whether it makes files that a later command may read.
    pub fn writes_files(&self) -> bool {
        self.built.target.is_some() || self.interface.behaviour == Behaviour::Commands
    }

    /// The stages that must be done before this one.
    pub fn predecessors(&self) -> impl Iterator<Item = usize> {
        self.links().map(|link| link.stage).chain(self.after.iter().chain(&self.awaits).copied())
    }
}
