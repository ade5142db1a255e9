//! Operators that read, assign and rearrange a graph.

pub mod assign;
pub mod assign_edges;
pub mod find_halo;
pub mod generate;
mod id_files;
pub mod read_assignment;
pub mod read_edges;
pub mod read_features;
pub mod renumber;
pub mod route_edges;
