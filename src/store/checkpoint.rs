//! Writing columns as shards in a pack: raw elements for plain numbers, Arrow IPC for the rest.
//!
//! Shards are never synced. A later run checks their checksums before it relies on them.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::builder::StringBuilder;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, new_null_array};
use arrow_schema::DataType;
use serde::{Deserialize, Serialize};

use super::pack::Pack;
use crate::disk::Buffering;
use crate::error::Result;
use crate::formats::ipc;
use crate::table::tensor::{TensorType, raw_bytes};
use crate::table::{
    Batch, Encoding, IpcBlock, RawArray, RowSizes, Shard, Table, array_bytes, concat, copy_rows,
    is_absent_binary, length,
};

/// A column's next region is this many times what it has written, so its shards grow in number
/// only with the logarithm of its size.
const GROWTH: u64 = 4;
const LEAST_REGION: u64 = 4 << 10;

/// Reading one row takes a block of each column, so a table's blocks have this size between them.
const ALL_BLOCKS: usize = 4 << 20;
const BLOCK: Range<usize> = 1 << 10..128 << 10;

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

    pub fn shards(&self) -> impl Iterator<Item = &Shard> {
        self.columns.iter().flatten()
    }
}

/// Writes batches into a pack as one `Segment`.
pub struct SegmentWriter {
    target: Target,
    rows: u64,
    columns: Vec<ColumnWriter>,
}

/// What the columns of a segment have in common.
struct Target {
    pack: Pack,
    buffer_bytes: usize,
    expected_rows: u64,
}

impl SegmentWriter {
    /// `buffering` is for each column.
    pub fn new(pack: &Pack, buffering: Buffering) -> Self {
        let target =
            Target { pack: pack.clone(), buffer_bytes: buffering.bytes(), expected_rows: 0 };
        Self { target, rows: 0, columns: Vec::new() }
    }

    /// If no more rows than this come, each column of numbers is a single shard.
    pub fn expecting(mut self, rows: u64) -> Self {
        self.target.expected_rows = rows;
        self
    }

    pub fn push(&mut self, batch: &Batch) -> Result<()> {
        if batch.rows() == 0 {
            return Ok(());
        }
        let block_bytes = (ALL_BLOCKS / batch.0.len()).clamp(BLOCK.start, BLOCK.end);
        let block_bytes = block_bytes.min(self.target.buffer_bytes);
        self.columns.resize_with(batch.0.len(), ColumnWriter::default);
        self.rows += batch.rows() as u64;
        for (column, array) in self.columns.iter_mut().zip(&batch.0) {
            column.push(array, &self.target, block_bytes)?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Segment> {
        let finish = |mut column: ColumnWriter| {
            column.close(&self.target)?;
            column.stream.finished.shrink_to_fit();
            Ok(column.stream.finished)
        };
        let columns = self.columns.into_iter().map(finish).collect::<Result<_>>()?;
        Ok(Segment { rows: self.rows, columns })
    }
}

#[derive(Default)]
struct ColumnWriter {
    stream: Stream,
    encoder: Option<Encoder>,
}

enum Encoder {
    Raw(RawEncoder),
    Ipc(IpcEncoder),
}

impl ColumnWriter {
    fn push(&mut self, array: &ArrayRef, target: &Target, block_bytes: usize) -> Result<()> {
        if self.encoder.is_none() {
            let tensor = TensorType::of(array.data_type()).filter(|tensor| tensor.width() > 0);
            self.encoder = tensor.map(|tensor| Encoder::Raw(RawEncoder::new(tensor)));
        }
        if let Some(Encoder::Raw(encoder)) = &mut self.encoder {
            match raw_bytes(array) {
                Some(bytes) => return encoder.put(&bytes, &mut self.stream, target),
                // From the first null on, the column is in Arrow's format.
                None => self.close(target)?,
            }
        }
        match self.encoder.get_or_insert_with(|| Encoder::Ipc(IpcEncoder::default())) {
            Encoder::Ipc(encoder) => encoder.put(array, block_bytes, &mut self.stream, target),
            Encoder::Raw(_) => unreachable!("it was closed"),
        }
    }

    fn close(&mut self, target: &Target) -> Result<()> {
        match self.encoder.take() {
            Some(Encoder::Raw(encoder)) => encoder.finish(&mut self.stream, target),
            Some(Encoder::Ipc(encoder)) => encoder.finish(&mut self.stream, target),
            None => Ok(()),
        }
    }
}

/// A column's way through the pack: a region after the other, each of which becomes a shard.
#[derive(Default)]
struct Stream {
    finished: Vec<Shard>,
    /// Empty between two shards.
    region: Range<u64>,
    filled: u64,
    crc: u32,
}

impl Stream {
    /// Whether `bytes` more fit the region, which grows for them if it can.
    fn make_room(&mut self, bytes: u64, pack: &Pack) -> bool {
        let needed = self.filled + bytes;
        !self.region.is_empty()
            && (needed <= length(&self.region) || pack.resize(&mut self.region, needed))
    }

    /// The size of a region that starts with `bytes`, and is not the last.
    fn next_size(&self, bytes: u64) -> u64 {
        let written: u64 = self.finished.iter().map(|shard| shard.bytes).sum();
        (GROWTH * (written + bytes)).max(LEAST_REGION)
    }

    /// Returns where the bytes went.
    fn write(&mut self, bytes: &[u8], pack: &Pack) -> Result<u64> {
        let offset = self.region.start + self.filled;
        let mut crc = crc32fast::Hasher::new_with_initial(self.crc);
        crc.update(bytes);
        self.crc = crc.finalize();
        self.filled += bytes.len() as u64;
        pack.write_at(offset, bytes).map(|()| offset)
    }

    fn end_shard(&mut self, rows: u64, encoding: Encoding, pack: &Pack) {
        pack.resize(&mut self.region, self.filled);
        self.finished.reserve_exact(1);
        self.finished.push(Shard {
            path: pack.path().clone(),
            rows: 0..rows,
            offset: std::mem::take(&mut self.region).start,
            bytes: std::mem::take(&mut self.filled),
            encoding,
            checksum: Some(std::mem::take(&mut self.crc)),
        });
    }
}

struct RawEncoder {
    tensor: TensorType,
    buffer: Vec<u8>,
}

impl RawEncoder {
    fn new(tensor: TensorType) -> Self {
        Self { tensor, buffer: Vec::new() }
    }

    /// Writes whole buffers at multiples of their size, which lets the page cache use large pages.
    fn put(&mut self, mut bytes: &[u8], stream: &mut Stream, target: &Target) -> Result<()> {
        let size = target.buffer_bytes;
        if !self.buffer.is_empty() {
            let (head, rest) = bytes.split_at(bytes.len().min(size - self.buffer.len()));
            self.buffer.extend_from_slice(head);
            if self.buffer.len() < size {
                return Ok(());
            }
            self.write(&self.buffer, false, stream, target)?;
            self.buffer.clear();
            bytes = rest;
        }
        let (whole, rest) = bytes.split_at(bytes.len() / size * size);
        if !rest.is_empty() {
            self.buffer.reserve_exact(size);
            self.buffer.extend_from_slice(rest);
        }
        self.write(whole, false, stream, target)
    }

    /// Regions hold whole rows, so a shard ends with a row although a buffer may not.
    fn write(&self, bytes: &[u8], last: bool, stream: &mut Stream, target: &Target) -> Result<()> {
        let Target { pack, buffer_bytes, expected_rows } = target;
        let row_bytes = self.tensor.row_bytes() as u64;
        let with_last_row = (stream.filled + bytes.len() as u64).next_multiple_of(row_bytes);
        if bytes.is_empty() {
            return Ok(());
        }
        if stream.make_room(with_last_row - stream.filled, pack) {
            return stream.write(bytes, pack).map(drop);
        }
        let (fitting, rest) = bytes.split_at((length(&stream.region) - stream.filled) as usize);
        if !fitting.is_empty() {
            stream.write(fitting, pack)?;
        }
        self.end_shard(stream, pack);
        let needed = rest.len() as u64;
        let expected = expected_rows * row_bytes;
        stream.region = if last {
            pack.claim(needed, 1)
        } else if stream.finished.is_empty() && expected >= needed {
            pack.claim(expected, *buffer_bytes as u64)
        } else {
            pack.claim(stream.next_size(needed).next_multiple_of(row_bytes), *buffer_bytes as u64)
        };
        stream.write(rest, pack).map(drop)
    }

    fn end_shard(&self, stream: &mut Stream, pack: &Pack) {
        if stream.filled > 0 {
            let array = RawArray::plain(stream.region.start, self.tensor.element);
            let rows = stream.filled / self.tensor.row_bytes() as u64;
            stream.end_shard(rows, Encoding::Raw(array), pack);
        }
    }

    fn finish(self, stream: &mut Stream, target: &Target) -> Result<()> {
        self.write(&self.buffer, true, stream, target)?;
        self.end_shard(stream, &target.pack);
        Ok(())
    }
}

/// A block has at most the bytes that it is allowed, or a single row.
#[derive(Default)]
struct IpcEncoder {
    /// The rows of a binary column that are null, before all others.
    waiting_nulls: usize,
    /// Strings wait here, before the others. Routing brings them a few at a time.
    waiting_strings: Option<StringBuilder>,
    waiting: Vec<ArrayRef>,
    waiting_bytes: usize,
    blocks: Vec<IpcBlock>,
}

impl IpcEncoder {
    fn put(
        &mut self,
        array: &ArrayRef,
        block_bytes: usize,
        stream: &mut Stream,
        target: &Target,
    ) -> Result<()> {
        const ARRAY_OVERHEAD: usize = 256;
        let slices: Vec<_> = match array_bytes(array) <= block_bytes {
            true => std::iter::once(0..array.len()).collect(),
            false => {
                let sizes = RowSizes::of(&Batch(vec![array.clone()]));
                sizes.cut(array.len(), |row| row, 1, block_bytes).collect()
            }
        };
        for rows in slices {
            let slice = array.slice(rows.start, rows.len());
            let bytes = array_bytes(&slice);
            if self.waiting_bytes + bytes > block_bytes {
                self.write_block(false, stream, &target.pack)?;
            }
            self.waiting_bytes += bytes;
            if rows.end < array.len() || self.waiting_bytes >= block_bytes {
                self.waiting.push(slice);
                self.write_block(false, stream, &target.pack)?;
            } else if let Some(strings) = slice.as_string_opt() {
                let rows = strings.len() * block_bytes / bytes.max(1);
                let new = || StringBuilder::with_capacity(rows, block_bytes);
                self.waiting_strings.get_or_insert_with(new).append_array(strings)?;
            } else if self.waiting.is_empty() && is_absent_binary(&slice) {
                self.waiting_nulls += slice.len();
            } else {
                // A slice would keep all of a large buffer alive.
                self.waiting.push(copy_rows(&slice)?);
            }
        }
        if self.waiting.len() > 1 && self.waiting.len() * ARRAY_OVERHEAD > block_bytes / 2 {
            self.waiting = vec![concat(&self.waiting)?];
        }
        Ok(())
    }

    fn write_block(&mut self, last: bool, stream: &mut Stream, pack: &Pack) -> Result<()> {
        if let Some(mut strings) = self.waiting_strings.take() {
            self.waiting.insert(0, Arc::new(strings.finish()));
        }
        if let rows @ 1.. = std::mem::take(&mut self.waiting_nulls) {
            self.waiting.insert(0, new_null_array(&DataType::Binary, rows));
        }
        if self.waiting.is_empty() {
            return Ok(());
        }
        let array = concat(&std::mem::take(&mut self.waiting))?;
        self.waiting_bytes = 0;
        let message = ipc::encode_block(&array)?;
        let bytes = message.len() as u64;
        if !stream.make_room(bytes, pack) {
            self.end_shard(stream, pack);
            stream.region = pack.claim(if last { bytes } else { stream.next_size(bytes) }, 1);
        }
        let end_row = self.blocks.last().map_or(0, |block| block.end_row) + array.len() as u64;
        let offset = stream.write(&message, pack)?;
        self.blocks.push(IpcBlock { end_row, skipped: 0, offset, bytes });
        Ok(())
    }

    fn end_shard(&mut self, stream: &mut Stream, pack: &Pack) {
        if let Some(rows) = self.blocks.last().map(|block| block.end_row) {
            stream.end_shard(rows, Encoding::Ipc(std::mem::take(&mut self.blocks).into()), pack);
        }
    }

    fn finish(mut self, stream: &mut Stream, target: &Target) -> Result<()> {
        self.write_block(true, stream, &target.pack)?;
        self.end_shard(stream, &target.pack);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use arrow_array::{BinaryArray, Int32Array, StringArray};
    use arrow_buffer::Buffer;

    use super::*;
    use crate::store::damage::is_intact;
    use crate::store::{Folder, read_batch};
    use crate::table::Column;
    use crate::table::tensor::Element;

    #[test]
    fn segments_that_share_a_pack_read_back_whole_from_few_shards() {
        const ROWS: usize = 20_000;
        let mut rng = fastrand::Rng::with_seed(1);
        let triples = TensorType { element: Element::Uint8, shape: vec![3] };
        let late_nulls = (0..ROWS as i32).map(|row| (row < 9000 || row % 7 > 0).then_some(row));
        let all = Batch(vec![
            triples.array(ROWS, Buffer::from_iter((0..3 * ROWS).map(|_| rng.u8(..)))),
            Arc::new(Int32Array::from_iter(late_nulls)),
            Arc::new(StringArray::from_iter_values((0..ROWS).map(|row| "x".repeat(row % 90)))),
            Arc::new(BinaryArray::from_iter((0..ROWS).map(|row| (row % 700 == 1).then_some(b"x")))),
        ]);
        let schema = all.0.iter().map(|array| Column::new("", array.data_type().clone()));
        let path = tempfile::tempdir().unwrap();
        let folder = Folder::for_output(path.path(), "0");
        let pack = folder.pack();
        let mut writers =
            [(1, 0), (64, 100), (4096, 0), (256, ROWS as u64)].map(|(bytes, rows)| {
                SegmentWriter::new(&pack, Buffering::shared(bytes, 1)).expecting(rows)
            });
        let mut start = 0;
        while start < ROWS {
            let rows = rng.usize(..300).min(ROWS - start);
            writers.iter_mut().for_each(|writer| writer.push(&all.slice(start, rows)).unwrap());
            start += rows;
        }
        let segments = writers.map(|writer| writer.finish().unwrap());
        folder.seal(&pack, segments.iter().flat_map(Segment::shards)).unwrap();
        assert_eq!(segments[3].columns[0].len(), 1);
        for segment in segments {
            assert!(segment.shards().all(is_intact));
            assert!(segment.columns.iter().all(|shards| shards.len() <= 7));
            let mut table = Table::new(0, schema.clone().collect());
            segment.append_to(&mut table);
            assert_eq!(read_batch(&table, 0..ROWS as u64).unwrap().0, all.0);
        }
        assert_eq!(crate::disk::entries(path.path()).unwrap().len(), 1);
    }
}
