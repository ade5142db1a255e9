//! Reading users' tables: into checkpoints, or as scans that later stages run themselves.

mod chain;
mod ends;
mod feature_files;
mod file_rows;
mod ingest;
pub mod keys;
mod matching;
mod origin;
mod pass;
mod pieces;
mod reuse;
mod sample;
mod selecting;
mod selection;
mod stream;
mod survey;
mod table;
mod totals;
mod typing;
mod unread_features;
mod want;

pub use chain::Chain;
pub use feature_files::FeatureFiles;
pub use origin::{fault_in_row, fault_in_table};
pub use pieces::Pieces;
pub use reuse::Reuse;
pub use sample::Sample;
pub use selecting::{count_selected, store_selected};
pub use selection::Parsed;
pub use stream::Stream;
pub use table::{Source, Wanted};
pub use totals::TOTALS_ARE_REFUSED;
pub use typing::TEXT_HAS_TYPES;
pub use unread_features::decode_feature;
pub use want::Want;
