//! Arrow's IPC files, which Feather files are, and its streams. They are read a batch at a time.

use std::path::Path;
use std::sync::Arc;

use arrow_buffer::Buffer;
use arrow_ipc::reader::{FileDecoder, read_footer_length};
use arrow_ipc::{Block, Message, MetadataVersion, root_as_footer, root_as_message};
use arrow_schema::Schema;
use serde::{Deserialize, Serialize};

use super::header::Opened;
use super::parquet::{decoding, plain};
use super::piece::Emit;
use super::recognise::ARROW_SIGNATURE;
use super::{As, Heading, Piece};
use crate::budget::Budget;
use crate::disk::{self, Input};
use crate::error::{InFile, Result, ensure, error};
use crate::table::steps;

const PREFIX: usize = 8;

/// Where a batch or a dictionary lies.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Extent {
    offset: u64,
    header_bytes: u64,
    body_bytes: u64,
}

/// The positions of the record batches and dictionaries in an Arrow file or stream.
#[derive(Clone, Serialize, Deserialize)]
pub struct Batches {
    /// The position of each column among the file's fields.
    fields: Vec<usize>,
    dictionaries: Vec<Extent>,
    /// Each with its count of rows.
    batches: Vec<(Extent, u64)>,
    /// What decoding the largest batch takes, with the dictionaries.
    pub reader_bytes: u64,
}

struct File<'a> {
    path: &'a Path,
    input: Input,
    bytes: u64,
}

impl<'a> File<'a> {
    fn open(path: &'a Path) -> Result<Self> {
        let (input, bytes) = disk::open(path)?;
        Ok(Self { path, input, bytes })
    }

    fn read(&self, offset: u64, bytes: u64) -> Result<Vec<u8>> {
        let name = self.path.display();
        let is_within = offset.checked_add(bytes).is_some_and(|end| end <= self.bytes);
        ensure!(is_within, Input, "{name}: the Arrow file is damaged, or ends early");
        self.input.read_at(offset, bytes as usize).reading(self.path)
    }

    /// The header of the message at `offset`, with its prefix; none at the end of a stream.
    fn header(&self, offset: u64) -> Result<Option<Vec<u8>>> {
        if offset == self.bytes {
            return Ok(None);
        }
        let prefix = self.read(offset, PREFIX as u64)?;
        let length = u32::from_le_bytes(*prefix.last_chunk().expect("it has eight bytes"));
        (length > 0).then(|| self.read(offset, PREFIX as u64 + u64::from(length))).transpose()
    }

    fn message<'b>(&self, header: &'b [u8]) -> Result<Message<'b>> {
        root_as_message(header.get(PREFIX..).unwrap_or_default()).reading(self.path)
    }

    /// The footer of a file; none for a stream.
    fn footer(&self) -> Result<Option<Vec<u8>>> {
        const TAIL: u64 = 10;
        if self.read(0, ARROW_SIGNATURE.len() as u64)? != ARROW_SIGNATURE {
            return Ok(None);
        }
        let end = self.bytes.saturating_sub(TAIL);
        let tail = self.read(end, TAIL)?.try_into().expect("it has ten bytes");
        let length = read_footer_length(tail).reading(self.path)? as u64;
        self.read(end.saturating_sub(length), length).map(Some)
    }

    fn schema(&self) -> Result<(Schema, MetadataVersion)> {
        let footer = self.footer()?;
        let first = if footer.is_none() { self.header(0)?.unwrap_or_default() } else { Vec::new() };
        let (schema, version) = match &footer {
            Some(footer) => {
                let footer = root_as_footer(footer).reading(self.path)?;
                (footer.schema(), footer.version())
            }
            None => {
                let message = self.message(&first)?;
                (message.header_as_schema(), message.version())
            }
        };
        let schema = schema.ok_or("the Arrow file has no schema").reading(self.path)?;
        Ok((decoding(self.path, || arrow_ipc::convert::try_fb_to_schema(schema))?, version))
    }

    /// Where its messages start: as its footer says, or else one after another.
    fn offsets(&self) -> Result<Vec<u64>> {
        if let Some(footer) = self.footer()? {
            let footer = root_as_footer(&footer).reading(self.path)?;
            let lists = [footer.dictionaries(), footer.recordBatches()];
            return Ok(lists
                .into_iter()
                .flatten()
                .flatten()
                .map(|at| at.offset() as u64)
                .collect());
        }
        let mut offsets = Vec::new();
        let mut next = 0u64;
        while let Some(header) = self.header(next)? {
            offsets.push(next);
            let body_bytes = self.message(&header)?.bodyLength().max(0) as u64;
            next = next.saturating_add(header.len() as u64).saturating_add(body_bytes);
        }
        Ok(offsets)
    }

    /// The memory that a message takes as it is stored, and unpacked.
    fn decoded_bytes(&self, extent: Extent) -> Result<u64> {
        let header = self.read(extent.offset, extent.header_bytes)?;
        let message = self.message(&header)?;
        let of_dictionary = || message.header_as_dictionary_batch()?.data();
        let batch = message.header_as_record_batch().or_else(of_dictionary);
        let packed = batch.filter(|batch| batch.compression().is_some());
        let mut bytes = extent.body_bytes;
        for buffer in packed.and_then(|batch| batch.buffers()).into_iter().flatten() {
            // A packed buffer starts with its length.
            if buffer.length() >= 8 {
                let start =
                    (extent.offset + extent.header_bytes).saturating_add(buffer.offset() as u64);
                let length = self.read(start, 8)?.try_into().expect("it has eight bytes");
                bytes = bytes.saturating_add(i64::from_le_bytes(length).max(0) as u64);
            }
        }
        Ok(bytes)
    }

    fn block(&self, extent: Extent) -> Result<(Block, Buffer)> {
        let Extent { offset, header_bytes, body_bytes } = extent;
        let bytes = self.read(offset, header_bytes.saturating_add(body_bytes))?;
        Ok((Block::new(offset as i64, header_bytes as i32, body_bytes as i64), bytes.into()))
    }
}

pub fn open(path: &Path) -> Result<Opened<Batches>> {
    let file = File::open(path)?;
    let (schema, _) = file.schema()?;
    let mut outline = Batches {
        fields: Vec::new(),
        dictionaries: Vec::new(),
        batches: Vec::new(),
        reader_bytes: 0,
    };
    let mut headings = Vec::new();
    for (position, field) in schema.fields().iter().enumerate() {
        if !field.name().starts_with("__index_level_") {
            let stored = Some(plain(field.data_type()));
            headings.push(Heading { name: field.name().clone(), stored });
            outline.fields.push(position);
        }
    }
    for offset in file.offsets()? {
        let header = file.header(offset)?.unwrap_or_default();
        let message = file.message(&header)?;
        let body_bytes = message.bodyLength().max(0) as u64;
        let extent = Extent { offset, header_bytes: header.len() as u64, body_bytes };
        if let Some(batch) = message.header_as_record_batch() {
            outline.batches.push((extent, batch.length().max(0) as u64));
        } else if message.header_as_dictionary_batch().is_some() {
            outline.dictionaries.push(extent);
            outline.reader_bytes = outline.reader_bytes.saturating_add(file.decoded_bytes(extent)?);
        }
    }
    let mut row_bytes = 1;
    if let Some(&(largest, rows)) = outline.batches.iter().max_by_key(|(at, _)| at.body_bytes) {
        let bytes = file.decoded_bytes(largest)?;
        outline.reader_bytes = outline.reader_bytes.saturating_add(bytes);
        row_bytes = bytes.div_ceil(rows.max(1)).max(1);
    }
    let rows = outline.batches.iter().map(|(_, rows)| *rows).fold(0, u64::saturating_add);
    Ok(Opened::new(headings, rows, row_bytes, outline))
}

impl Batches {
    /// Runs of batches of about `bytes` each.
    pub fn pieces(&self, bytes: u64) -> Vec<Piece> {
        Piece::runs_of(self.batches.iter().map(|(extent, _)| extent.body_bytes.max(1)), bytes)
    }

    pub fn rows_before(&self, batch: u64) -> u64 {
        self.batches[..batch as usize].iter().map(|(_, rows)| rows).sum()
    }

    /// It emits at most `most_rows` at a time.
    pub fn read(
        &self,
        path: &Path,
        piece: &Piece,
        wanted: &[(usize, As)],
        (budget, most_rows): (&Budget, u64),
        emit: Emit,
    ) -> Result<()> {
        let file = File::open(path)?;
        let (schema, version) = file.schema()?;
        let mut fields = Vec::from_iter(wanted.iter().map(|(at, _)| self.fields[*at]));
        fields.sort_unstable();
        fields.dedup();
        let mut decoder =
            FileDecoder::new(Arc::new(schema), version).with_projection(fields.clone());
        // A stream may replace a dictionary between two batches. A file may have them at its end.
        let is_stream = file.footer()?.is_none();
        let mut dictionaries = self.dictionaries.iter().peekable();
        for &(extent, rows) in &self.batches[piece.span.start as usize..piece.span.end as usize] {
            while let Some(next) =
                dictionaries.next_if(|at| !is_stream || at.offset < extent.offset)
            {
                let (block, bytes) = file.block(*next)?;
                decoding(path, || decoder.read_dictionary(&block, &bytes))?;
            }
            let more = file.decoded_bytes(extent)?.saturating_sub(self.reader_bytes);
            let _unpacked = budget.reserve(more, &format!("a batch of {}", path.display()))?;
            let (block, bytes) = file.block(extent)?;
            let batch = decoding(path, || decoder.read_record_batch(&block, &bytes))?;
            let batch = batch.filter(|batch| batch.num_rows() as u64 == rows);
            let batch =
                batch.ok_or_else(|| error!(Input, "{}: a batch is damaged", path.display()))?;
            for step in steps(0..rows, most_rows) {
                let slice = batch.slice(step.start as usize, (step.end - step.start) as usize);
                let column = |(at, _): &(usize, As)| {
                    let array = slice.column(fields.partition_point(|f| *f < self.fields[*at]));
                    arrow_cast::cast(array, &plain(array.data_type())).reading(path)
                };
                if !emit(slice.num_rows(), wanted.iter().map(column).collect::<Result<_>>()?)? {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}
