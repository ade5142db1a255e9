//! Switches with which the tests steer the real binary, read once from `SHUFFLE_TEST`.
//!
//! They reach, on small data, the paths that otherwise only huge data or broken hardware reaches.
//! They are not part of the interface.

use std::path::PathBuf;
use std::sync::LazyLock;

use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Hooks {
    /// Bytes in a batch.
    pub batch: Option<usize>,
    /// Bytes in a piece: of a text file that is split, and of features between two commits.
    pub piece: Option<u64>,
    /// Bytes in an extent of an output.
    pub extent: Option<u64>,
    /// Take the ranks for those of this many hosts, in turn.
    pub hosts: Option<usize>,
    /// Nodes for each committee of `mincut`. A level with 16 times as many counts as large.
    pub committee: Option<u64>,
    /// The most sweeps in which `mincut` anneals a level.
    pub hot_sweeps: Option<u64>,
    /// The fewest bytes of a stage's files that are synced only before they are published.
    pub late_sync: Option<u64>,
    /// Save a manifest, and remove a folder, only when the rank waits for that.
    pub late_clerk: bool,
    /// Store every id in 64 bits.
    pub wide_ids: bool,
    /// Shard every lookup table, and join the ranks' runs of every partition.
    pub sharded: bool,
    /// The seconds between two commits within a stage.
    pub commit_interval: Option<f64>,
    /// The seconds after which a lease expires.
    pub lease: Option<f64>,
    /// The seconds for which a request to a bucket is repeated.
    pub outage: Option<f64>,
    /// The disk operation, counted from 1, at which something goes wrong.
    pub fault: Option<(u64, Fault)>,
    /// A folder that receives a log of disk operations and the files that they destroyed.
    pub trace: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    /// This operation fails.
    Error,
    /// This operation fails, and so does each later one that needs space.
    Full,
    /// The file system lacks this operation.
    Unsupported,
    Panic,
    /// The process gets this signal, halfway through if the operation is a write.
    Signal(i32),
    /// The operation takes this many seconds.
    Slow(u64),
}

pub static HOOKS: LazyLock<Hooks> = LazyLock::new(|| match std::env::var("SHUFFLE_TEST") {
    Ok(json) => serde_json::from_str(&json).expect("SHUFFLE_TEST holds the hooks as JSON"),
    Err(_) => Hooks::default(),
});

/// The hooks that are set and change results, as text for the key of every stage. So a run without
/// them never reuses what a run with them has made. No other hook may change an output's bytes.
pub fn in_keys() -> Option<String> {
    let mut settings = Vec::new();
    for (name, value) in [("committee", HOOKS.committee), ("hot_sweeps", HOOKS.hot_sweeps)] {
        if let Some(value) = value {
            settings.push(format!("{name}={value}"));
        }
    }
    if settings.is_empty() { None } else { Some(settings.join(",")) }
}
