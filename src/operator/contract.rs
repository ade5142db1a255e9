//! The traits that operators and macros implement.

use std::path::{Path, PathBuf};

use super::context::Context;
use super::estimate::Estimate;
use super::inputs::{Headers, Inputs};
use super::listing::Listing;
use crate::comm::Comm;
use crate::dataset::{Access, Dataset};
use crate::error::Result;
use crate::formats::document::Fault;
use crate::plan::{Subplan, Target};

/// An operator checks its parameters, names its sources, describes its outputs, and runs.
///
/// Its struct is its parameters. That and its doc comments are the only source for parsing, the
/// JSON Schema and the stage reference.
pub trait Operator: Send + Sync {
    /// Refuses parameters that their types let through.
    fn check(&self) -> Result<(), Fault> {
        Ok(())
    }

    /// Says how it reads its inputs. The less it asks for, the fewer of them need a checkpoint.
    fn access(&self) -> Access {
        Access::Random
    }

    /// Names what it writes for users.
    fn target(&self) -> Option<Target> {
        None
    }

    /// Names the folders and patterns by which it finds files, where a new file would be read too.
    fn patterns(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// Lists every file that it reads. All ranks call this and `open` together, and must get the
    /// same result or the same error: see `Comm::in_turn`.
    fn list(&self, _: &Comm) -> Result<Listing> {
        Ok(Listing::default())
    }

    /// Reads the headers of its files, if it must run. `describe` and `run` find them in their inputs.
    fn open(&self, _: &Comm, _: &Listing) -> Result<Headers> {
        Ok(Box::new(()))
    }

    /// Says what `run` will make, from headers alone, and refuses whatever these show to be wrong.
    /// It is called on estimates before the run, and on the real inputs before `run`.
    fn describe(&self, inputs: &Inputs) -> Result<Estimate>;

    /// Makes one dataset for each output, the same on every rank.
    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>>;

    /// An operator whose behaviour is `Commands` returns itself.
    fn commands(&self) -> Option<&dyn Commands> {
        None
    }
}

/// The operator of a stage.
pub type Op = Box<dyn Operator>;

/// An operator that runs users' commands. Their outcomes are kept in a journal, and never made twice.
pub trait Commands {
    /// Lists the scripts that its commands name, which count by their contents. Only rank 0 calls it.
    fn scripts(&self) -> Result<Vec<PathBuf>>;

    /// Names the parameters that may change without spoiling the outcomes.
    fn tuning(&self) -> &[&str];

    /// Says what is gone of the files that the commands made, if anything is. Only rank 0 calls it.
    fn find_loss(&self, journal: &Path) -> Result<Option<String>>;
}

/// A macro stands for a plan of its own, which is included as a file would be.
pub trait Macro {
    /// Checks its parameters, and gives the stages that they call for.
    fn expand(self) -> Result<Subplan<Op>, Fault>;
}
