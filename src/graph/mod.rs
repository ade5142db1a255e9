//! What is particular to graphs: the new numbering, halos, a partition's structure, the
//! partitioner.

mod components;
mod csc;
mod edges;
mod features;
mod fetches;
mod halo;
mod kinds;
mod mask;
pub mod mincut;
mod numbering;
mod peeling;
mod quality;
pub mod served;
mod snapshots;
mod spread;
mod structure;

pub use components::label_components;
pub use csc::{Csc, NodeTimes};
pub use edges::{
    DESTINATION, EdgeType, Edges, NEW_ID, ORIGINAL_ID, PART, SOURCE, WEIGHT, count_parts,
    id_column, over_all_nodes,
};
pub use features::Feature;
pub use fetches::Sampling;
pub use halo::{HaloSet, HaloTeams, find_halo};
pub use kinds::name_two_kinds;
pub use mask::{Mask, is_training_mask};
pub use numbering::Numbering;
pub use peeling::peel;
pub use quality::Quality;
pub use spread::Spread;
pub use structure::{Partitions, Put, Streams, Values};
