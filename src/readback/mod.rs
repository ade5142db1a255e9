//! Reading outputs back from their files.
//!
//! Nothing here uses the code that lays those files out, so that `verify` sees a fault in it.

mod dgl;
mod graphbolt;
mod pickle;
mod published;
mod stored;
mod torch;
mod whole_graph;

pub use published::{Published, Tensors};
pub use stored::{Stored, Structure};
pub use torch::saved_matrix;
pub use whole_graph::WholeGraph;
#[cfg(test)]
pub use {dgl::tensors as dgl_tensors, pickle::Pickled};
