//! Writing columns as shards: `.npy` for plain numbers, Arrow IPC for the rest.
//!
//! Shards are never synced. A later run checks their checksums before it relies on them.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use arrow_array::{Array, ArrayRef};
use serde::{Deserialize, Serialize};

use crate::disk::{self, Buffering, Durability, Sink};
use crate::error::Result;
use crate::formats::{ipc, npy};
use crate::table::tensor::{TensorType, raw_bytes};
use crate::table::{Batch, RawArray, Shard, Storage, Table, array_bytes, concat, take};

/// A folder in which one rank makes shards.
#[derive(Clone)]
pub struct Folder {
    path: Rc<Path>,
    rank: usize,
    made: Rc<Cell<u64>>,
}

impl Folder {
    pub fn new(path: &Path, rank: usize) -> Self {
        Self { path: path.into(), rank, made: Rc::default() }
    }

    pub fn writer(&self, buffering: Buffering) -> SegmentWriter {
        SegmentWriter { folder: self.clone(), buffering, rows: 0, columns: Vec::new() }
    }

    /// A path that no rank has used.
    pub fn fresh_path(&self, ending: &str) -> Result<PathBuf> {
        let number = self.made.replace(self.made.get() + 1);
        if number == 0 {
            disk::create_folder(&self.path, Durability::Unsynced)?;
        }
        Ok(self.path.join(format!("{}-{number}.{ending}", self.rank)))
    }
}

/// Consecutive rows of a table, written by one rank.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Segment {
    pub rows: u64,
    /// Each column's shards; no columns if there are no rows.
    pub columns: Vec<Vec<Shard>>,
}

impl Segment {
    pub fn append_to(self, table: &mut Table) {
        table.rows += self.rows;
        table
            .columns
            .iter_mut()
            .zip(self.columns)
            .for_each(|(column, shards)| column.append(shards));
    }

    pub fn discard(self) -> Result<()> {
        self.columns.iter().flatten().try_for_each(|shard| disk::remove(&shard.path))
    }
}

pub struct SegmentWriter {
    folder: Folder,
    buffering: Buffering,
    rows: u64,
    columns: Vec<ColumnWriter>,
}

#[derive(Default)]
struct ColumnWriter {
    finished: Vec<Shard>,
    open: Option<OpenShard>,
}

struct OpenShard {
    path: PathBuf,
    rows: u64,
    encoder: Encoder,
}

enum Encoder {
    Npy(Sink, TensorType),
    Ipc { writer: Box<ipc::Writer>, waiting: Vec<ArrayRef>, waiting_bytes: usize },
}

impl SegmentWriter {
    pub fn push(&mut self, batch: &Batch) -> Result<()> {
        if batch.rows() == 0 {
            return Ok(());
        }
        self.columns.resize_with(batch.0.len(), ColumnWriter::default);
        self.rows += batch.rows() as u64;
        let mut columns = self.columns.iter_mut().zip(&batch.0);
        columns.try_for_each(|(column, array)| column.push(array, &self.folder, self.buffering))
    }

    pub fn finish(self) -> Result<Segment> {
        let finish = |mut column: ColumnWriter| column.close().map(|()| column.finished);
        Ok(Segment {
            rows: self.rows,
            columns: self.columns.into_iter().map(finish).collect::<Result<_>>()?,
        })
    }
}

impl ColumnWriter {
    fn push(&mut self, array: &ArrayRef, folder: &Folder, buffering: Buffering) -> Result<()> {
        let bytes = raw_bytes(array);
        // The first null ends a NumPy shard, and the column goes on in Arrow's format.
        if bytes.is_none() && matches!(self.open, Some(OpenShard { encoder: Encoder::Npy(..), .. }))
        {
            self.close()?;
        }
        let shard = match &mut self.open {
            Some(shard) => shard,
            none => none.insert(OpenShard::create(array, bytes.is_some(), folder, buffering)?),
        };
        shard.rows += array.len() as u64;
        match &mut shard.encoder {
            Encoder::Npy(sink, _) => sink.put(&bytes.unwrap_or_default()),
            Encoder::Ipc { writer, waiting, waiting_bytes } => {
                const ARRAY_OVERHEAD: usize = 256;
                let block_bytes = buffering.bytes() / 2;
                let step = (block_bytes * array.len() / array_bytes(array).max(1)).max(1);
                for start in (0..array.len()).step_by(step) {
                    // A copy: a slice would keep all of a large buffer alive.
                    let rows =
                        take(array, &(start..array.len().min(start + step)).collect::<Vec<_>>())?;
                    *waiting_bytes += array_bytes(&rows) + ARRAY_OVERHEAD;
                    waiting.push(rows);
                    if *waiting_bytes >= block_bytes {
                        writer.write_block(concat(&std::mem::take(waiting))?)?;
                        *waiting_bytes = 0;
                    }
                }
                Ok(())
            }
        }
    }

    fn close(&mut self) -> Result<()> {
        let Some(OpenShard { path, rows, encoder }) = self.open.take() else { return Ok(()) };
        let (bytes, checksum, storage) = match encoder {
            Encoder::Npy(mut sink, tensor) => {
                let header = npy::header(tensor.element, &tensor.full_shape(rows));
                let (offset, mut crc) = (header.len() as u64, crc32fast::Hasher::new());
                crc.update(&header);
                crc.combine(&crc32fast::Hasher::new_with_initial_len(
                    sink.drain()?,
                    sink.position() - offset,
                ));
                disk::File::reopen(&path)?.write_at(0, &header)?;
                (
                    sink.position(),
                    crc.finalize(),
                    Storage::Raw(RawArray::plain(offset, tensor.element)),
                )
            }
            Encoder::Ipc { mut writer, waiting, .. } => {
                if !waiting.is_empty() {
                    writer.write_block(concat(&waiting)?)?;
                }
                let (mut sink, blocks) = writer.finish()?;
                (sink.position(), sink.drain()?, Storage::Ipc(blocks))
            }
        };
        self.finished.push(Shard { path, rows: 0..rows, bytes, storage, checksum: Some(checksum) });
        Ok(())
    }
}

impl OpenShard {
    fn create(like: &ArrayRef, plain: bool, folder: &Folder, buffering: Buffering) -> Result<Self> {
        let tensor = TensorType::of(like.data_type()).filter(|_| plain);
        let path = folder.fresh_path(if tensor.is_some() { "npy" } else { "arrow" })?;
        disk::File::create(&path)?;
        let sink =
            |offset: usize| Sink::in_checkpoint(&path, offset as u64, buffering).checksummed(0);
        let encoder = match tensor {
            Some(tensor) => {
                Encoder::Npy(sink(npy::header(tensor.element, &tensor.full_shape(0)).len()), tensor)
            }
            None => {
                let writer = Box::new(ipc::Writer::new(sink(0), like.data_type())?);
                Encoder::Ipc { writer, waiting: Vec::new(), waiting_bytes: 0 }
            }
        };
        Ok(Self { path, rows: 0, encoder })
    }
}

/// Whether a shard is as it was written. Source files are covered by their stage's key instead.
pub fn is_intact(shard: &Shard) -> bool {
    shard.checksum.is_none_or(|expected| {
        disk::size(&shard.path) == shard.bytes
            && disk::checksum(&shard.path, 0, shard.bytes).is_ok_and(|found| found == expected)
    })
}
