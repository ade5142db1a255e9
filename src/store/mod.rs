//! What is kept on disk: checkpoints, manifests, journals, the lock, and published outputs.

mod checkpoint;
mod damage;
mod disks;
mod fingerprint;
pub mod journal;
mod keys;
mod lock;
mod manifest;
pub mod migrate;
mod pack;
pub mod publish;
mod read;
mod recipe;
pub mod record;
pub mod results;
mod site;
pub mod staged;
mod stored;
mod units;
pub mod watch;
mod workdir;
pub mod written;

pub use checkpoint::{Segment, SegmentWriter};
pub use damage::{Expected, Report, find_damage, first_damaged, is_intact};
pub use disks::Disks;
pub use fingerprint::{Fingerprint, Fingerprints};
pub use keys::{digest_of, key_of, split_key};
pub use lock::Lock;
pub use manifest::{Manifest, Notes, TaskJournal, Usage};
pub use pack::{Folder, Pack};
pub use read::{Reader, is_remote, prefetch, read, read_batch, read_below, read_ids};
pub use recipe::{Ingredient, Ingredients, Recipe};
pub use site::{LocalDisks, Site};
pub use stored::{Plain, Stored};
pub use units::{Unit, UnitJournal};
pub use workdir::{ResultFolder, WorkDir};
