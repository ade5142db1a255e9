//! Arrow IPC, for the columns that NumPy cannot hold: strings, nulls and nested types.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_buffer::Buffer;
use arrow_ipc::reader::{FileDecoder, StreamDecoder};
use arrow_ipc::writer::{FileWriter, StreamWriter};
use arrow_ipc::{Block, MetadataVersion};
use arrow_schema::{DataType, Field, Schema, SchemaRef};

use crate::disk::{self, Sink};
use crate::error::{Result, error};
use crate::table::IpcBlock;

fn schema(data_type: &DataType) -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new("values", data_type.clone(), true)]))
}

fn record_batch(array: ArrayRef) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new(schema(array.data_type()), vec![array])?)
}

fn only_column(batch: Option<RecordBatch>) -> Result<ArrayRef> {
    batch
        .map(|batch| batch.column(0).clone())
        .ok_or_else(|| error!(Input, "an Arrow message holds no rows"))
}

/// An array as a message for another rank.
pub fn encode(array: &ArrayRef) -> Result<Buffer> {
    let mut writer = StreamWriter::try_new(Vec::new(), &schema(array.data_type()))?;
    writer.write(&record_batch(array.clone())?)?;
    Ok(Buffer::from_vec(writer.into_inner()?))
}

pub fn decode(mut message: Buffer) -> Result<ArrayRef> {
    only_column(StreamDecoder::new().decode(&mut message)?)
}

/// Writes one column as an IPC file, and notes where its blocks lie, so that any can be read alone.
pub struct Writer {
    file: FileWriter<Sink>,
    blocks: Vec<IpcBlock>,
}

impl Writer {
    pub fn new(sink: Sink, data_type: &DataType) -> Result<Self> {
        Ok(Self { file: FileWriter::try_new(sink, &schema(data_type))?, blocks: Vec::new() })
    }

    pub fn write_block(&mut self, array: ArrayRef) -> Result<()> {
        let end_row = self.blocks.last().map_or(0, |block| block.end_row) + array.len() as u64;
        let offset = self.file.get_ref().position();
        self.file.write(&record_batch(array)?)?;
        self.file.flush()?;
        self.blocks.push(IpcBlock {
            end_row,
            offset,
            bytes: self.file.get_ref().position() - offset,
        });
        Ok(())
    }

    pub fn finish(self) -> Result<(Sink, Vec<IpcBlock>)> {
        let mut sink = self.file.into_inner()?;
        sink.flush()?;
        Ok((sink, self.blocks))
    }
}

pub fn read_block(file: &File, block: &IpcBlock, data_type: &DataType) -> Result<ArrayRef> {
    let bytes = Buffer::from_vec(disk::read_at(file, block.offset, block.bytes as usize)?);
    // A message is a marker, the length of its metadata, the metadata and the body.
    let metadata = 8 + i32::from_le_bytes([bytes[4], bytes[5], bytes[6], bytes[7]]);
    let whole = Block::new(0, metadata, block.bytes as i64 - i64::from(metadata));
    let decoder = FileDecoder::new(schema(data_type), MetadataVersion::V5);
    only_column(decoder.read_record_batch(&whole, &bytes)?)
}
