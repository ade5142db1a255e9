//! Where some rows of a column lie.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Deserializer, Serialize};

use super::length;
use super::tensor::Element;

/// Consecutive rows of one column in one range of a file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shard {
    #[serde(deserialize_with = "deserialize_shared")]
    pub path: Arc<Path>,
    pub rows: Range<u64>,
    /// Where its `bytes` start. A user's file is a shard as a whole.
    pub offset: u64,
    pub bytes: u64,
    pub encoding: Encoding,
    /// The CRC-32 of a checkpoint's bytes. Files that are read where they lie have none.
    pub checksum: Option<u32>,
}

/// How the rows of a shard are stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Encoding {
    Raw(RawArray),
    /// These Arrow IPC messages, one after the other.
    Ipc(Arc<[IpcBlock]>),
    /// A user's file of features, which only stages that stream features can read.
    Parquet(RowGroups),
    /// Not written yet: part of an estimate.
    Planned,
}

/// Where reading can begin in a Parquet file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RowGroups {
    /// The row of the file after each.
    pub ends: Arc<[u64]>,
    /// The memory that decoding one takes.
    pub reader_bytes: u64,
}

/// Plain elements inside a file, as NumPy and DGL store them.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RawArray {
    pub offset: u64,
    pub element: Element,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub big_endian: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub column_major: bool,
}

/// One Arrow IPC message of a shard.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct IpcBlock {
    /// The row of the shard at which the next block starts.
    pub end_row: u64,
    /// How many rows at the start of the block are not the shard's.
    #[serde(default)]
    pub skipped: u64,
    pub offset: u64,
    pub bytes: u64,
}

impl RawArray {
    pub fn plain(offset: u64, element: Element) -> Self {
        Self { offset, element, big_endian: false, column_major: false }
    }
}

impl Shard {
    /// A user's file of this many bytes, which is read where it lies.
    pub fn in_place(path: &Path, rows: u64, bytes: u64, encoding: Encoding) -> Self {
        Self { path: path.into(), rows: 0..rows, offset: 0, bytes, encoding, checksum: None }
    }

    /// Those of some rows of its column that it has. A raw row has `width` elements. The checksum
    /// still covers all that was written.
    pub fn slice(&self, rows: &Range<u64>, width: usize) -> Self {
        let rows = rows.start.max(self.rows.start)..rows.end.min(self.rows.end);
        let within = rows.start - self.rows.start..rows.end - self.rows.start;
        let encoding = match &self.encoding {
            Encoding::Raw(array) => {
                let skipped = within.start * (width * array.element.bytes()) as u64;
                Encoding::Raw(RawArray { offset: array.offset + skipped, ..*array })
            }
            Encoding::Ipc(blocks) => {
                let mut kept = Vec::new();
                let mut start = 0;
                for block in blocks.iter() {
                    if block.end_row > within.start && start < within.end {
                        kept.push(IpcBlock {
                            end_row: block.end_row.min(within.end) - within.start,
                            skipped: block.skipped + within.start.saturating_sub(start),
                            ..*block
                        });
                    }
                    start = block.end_row;
                }
                Encoding::Ipc(kept.into())
            }
            other => other.clone(),
        };
        Self { rows, encoding, ..self.clone() }
    }

    pub fn is_users_file(&self) -> bool {
        self.checksum.is_none() && !self.path.as_os_str().is_empty()
    }

    /// The bytes of its file that are read for some rows of its column. A raw row has `width` elements.
    /// It is `None` unless they lie together.
    pub fn span(&self, rows: &Range<u64>, width: usize) -> Option<Range<u64>> {
        let [start, end] = [rows.start, rows.end]
            .map(|row| row.clamp(self.rows.start, self.rows.end) - self.rows.start);
        match &self.encoding {
            Encoding::Raw(array) if !array.column_major => {
                let row_bytes = (width * array.element.bytes()) as u64;
                Some(array.offset + start * row_bytes..array.offset + end * row_bytes)
            }
            Encoding::Ipc(blocks) => {
                let first = blocks.get(blocks.partition_point(|block| block.end_row <= start))?;
                let last = blocks.get(blocks.partition_point(|block| block.end_row < end))?;
                Some(first.offset..last.offset + last.bytes)
            }
            _ => None,
        }
    }

    /// About how many of its bytes come before a row of the column.
    pub fn bytes_before(&self, row: u64) -> u64 {
        let row = row.clamp(self.rows.start, self.rows.end) - self.rows.start;
        let part = |bytes: u64, rows: u64, of: u64| {
            (u128::from(bytes) * u128::from(rows) / u128::from(of.max(1))) as u64
        };
        let Encoding::Ipc(blocks) = &self.encoding else {
            return part(self.bytes, row, length(&self.rows));
        };
        let at = blocks.partition_point(|block| block.end_row < row);
        let start = at.checked_sub(1).map_or(0, |before| blocks[before].end_row);
        let block = &blocks[at];
        block.offset - blocks[0].offset + part(block.bytes, row - start, block.end_row - start)
    }
}

/// The files that hold these shards, each once.
pub fn files_of<'a>(shards: impl IntoIterator<Item = &'a Shard>) -> impl Iterator<Item = &'a Path> {
    let mut files = BTreeSet::<&OsStr>::new();
    files.extend(shards.into_iter().map(|shard| shard.path.as_os_str()));
    files.into_iter().map(Path::new)
}

/// The one copy of a path that all of a rank's shards in that file share.
pub fn shared_path(path: &Path) -> Arc<Path> {
    thread_local! {
        static KNOWN: RefCell<FxHashMap<Box<OsStr>, Weak<Path>>> = RefCell::default();
    }
    KNOWN.with_borrow_mut(|known| {
        known.get(path.as_os_str()).and_then(Weak::upgrade).unwrap_or_else(|| {
            if known.len() == known.capacity() {
                known.retain(|_, shared| shared.strong_count() > 0);
                known.reserve(known.len());
            }
            let shared = Arc::from(path);
            known.insert(path.as_os_str().into(), Arc::downgrade(&shared));
            shared
        })
    })
}

fn deserialize_shared<'de, D: Deserializer<'de>>(from: D) -> Result<Arc<Path>, D::Error> {
    Ok(shared_path(&PathBuf::deserialize(from)?))
}
