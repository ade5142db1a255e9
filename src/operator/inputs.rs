//! What a stage is given to describe its outputs, or to make them.

use std::any::Any;

use crate::dataset::{Access, Dataset};
use crate::error::{Result, error};
use crate::table::Assignment;

/// What an operator has learned from its files' headers, in a type that only it knows.
pub type Headers = Box<dyn Any>;

/// A stage's inputs by port: the real ones, or estimates before the run.
pub struct Inputs<'a> {
    pub ports: Vec<(&'static str, Vec<&'a Dataset>)>,
    /// How many ranks will run the stage.
    pub ranks: usize,
    pub headers: &'a dyn Any,
    /// How the stage's own outputs will be read.
    pub access: Access,
}

impl<'a> Inputs<'a> {
    /// What the operator's `open` returned.
    pub fn headers<T: Any>(&self) -> &'a T {
        self.headers.downcast_ref().expect("an operator knows the type of its headers")
    }

    pub fn many(&self, port: &str) -> &[&'a Dataset] {
        &self.ports.iter().find(|(name, _)| *name == port).expect("the interface has the port").1
    }

    pub fn one(&self, port: &str) -> &'a Dataset {
        self.many(port)[0]
    }

    pub fn optional(&self, port: &str) -> Option<&'a Dataset> {
        self.many(port).first().copied()
    }

    /// The partitions that an input is about.
    pub fn assignment(&self, port: &str) -> Result<&'a Assignment> {
        let assignment = self.one(port).assignment.as_ref();
        assignment.ok_or_else(|| {
            error!(Plan, "its input `{port}` does not come from an assignment to partitions")
        })
    }

    pub fn all(&self) -> impl Iterator<Item = &'a Dataset> {
        self.ports.iter().flat_map(|(_, datasets)| datasets).copied()
    }

    pub fn estimated(&self) -> bool {
        self.all().any(|dataset| dataset.estimated)
    }
}
