//! `build_graph` as a macro.

use super::assemble::OUTPUTS;
use super::check::check_graph;
pub use super::graph_spec::BuildGraph;
use super::members::lay_out;
use crate::operator::{Macro, Op};
use crate::plan::Subplan;
use crate::stages::prelude::*;

pub static INTERFACE: Interface = Interface::new("build_graph", &[], &OUTPUTS);

impl Macro for BuildGraph {
    fn expand(self) -> Result<Subplan<Op>, Fault> {
        check_graph(&self)?;
        lay_out(&self.into())
    }
}
