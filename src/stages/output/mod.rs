//! Operators that write files for users.

pub mod common;
mod fitted_state;
mod mapped_files;
pub mod publish;
mod pyg_columns;
mod pyg_folder;
pub mod write;
pub mod write_assignment;
pub mod write_features;
pub mod write_graph;
pub mod write_ids;
pub mod write_mapping;
pub mod write_pyg;
pub mod write_relbench;
pub mod write_state;
pub mod write_whole_graph;
