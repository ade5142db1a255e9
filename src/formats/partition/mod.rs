//! The files of one partition, as DGL, GraphBolt and NumPy read them.
//!
//! In each format every offset follows from the shapes. So a format is a [`Layout`]: the fixed
//! bytes of its files, and a slot for each array, into which rows stream later.

mod contents;
mod dgl;
mod graphbolt;
mod layout;
mod names;
mod numpy;
mod structure;
mod torch;
mod whole;

pub use super::arrays::{Array, EdgeField, End, INDEX};
pub use contents::{Contents, Extras, NamedTensor, Shape};
pub use layout::Layout;
pub use names::{check_feature, check_graph_names};
pub use structure::{Container, Structure};
pub use torch::{Pickle, id_mapping};
pub use whole::WholeGraph;
