//! What is kept on disk: checkpoints, manifests, journals, the lock, and published outputs.

mod checkpoint;
mod damage;
mod lock;
pub mod manifest;
mod pack;
pub mod publish;
mod read;
pub mod record;
pub mod watch;
mod workdir;
pub mod written;

pub use checkpoint::{Segment, SegmentWriter};
pub use damage::first_damaged;
pub use lock::Lock;
pub use pack::{Folder, Pack};
pub use read::{Reader, read, read_batch, read_below, read_ids};
pub use workdir::WorkDir;
