//! Building on the last output, `previous`: nodes keep their order and their partitions, and what was
//! learned for them is carried over.

pub mod carry_over;
mod changes;
mod edge_lists;
mod id_map;
mod keep_order;
mod lay_out;
mod matching;
mod neighbours;
mod outline;
mod published_graph;
pub mod read_embeddings;
pub mod recall_owners;
mod reorder;
mod same_times;
pub mod write_embeddings;

pub use id_map::IdMap;
pub use lay_out::Refresh;
pub use matching::{ending_with, match_ids};
pub use outline::{FITTED_STATE, find_fitted_state};
pub use reorder::Aspect;
