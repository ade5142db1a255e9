//! Arrow IPC, for the columns that NumPy cannot hold: strings, nulls and nested types.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_buffer::Buffer;
use arrow_ipc::reader::{FileDecoder, StreamDecoder};
use arrow_ipc::writer::{
    DictionaryTracker, IpcDataGenerator, IpcWriteOptions, StreamWriter, write_message,
};
use arrow_ipc::{Block, MetadataVersion};
use arrow_schema::{DataType, Field, Schema, SchemaRef};

use crate::disk::Input;
use crate::error::{Result, ensure, error};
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

/// An array as one message without a schema, which `read_block` reads wherever it lies.
pub fn encode_block(array: &ArrayRef) -> Result<Vec<u8>> {
    // Arrow's usual padding to 64 bytes would outweigh the short blocks of a wide table.
    let options = IpcWriteOptions::try_new(8, false, MetadataVersion::V5)?;
    let (dictionaries, block) = IpcDataGenerator::default().encode(
        &record_batch(array.clone())?,
        &mut DictionaryTracker::new(false),
        &options,
        &mut Default::default(),
    )?;
    ensure!(dictionaries.is_empty(), Input, "{} cannot be stored", array.data_type());
    let mut message = Vec::with_capacity(16 + block.ipc_message.len() + block.arrow_data.len());
    write_message(&mut message, block, &options)?;
    Ok(message)
}

pub fn read_block(file: &Input, block: &IpcBlock, data_type: &DataType) -> Result<ArrayRef> {
    let bytes = Buffer::from_vec(file.read_at(block.offset, block.bytes as usize)?);
    // A message is a marker, the length of its metadata, the metadata and the body.
    let metadata = 8 + i32::from_le_bytes([bytes[4], bytes[5], bytes[6], bytes[7]]);
    let whole = Block::new(0, metadata, block.bytes as i64 - i64::from(metadata));
    let decoder = FileDecoder::new(schema(data_type), MetadataVersion::V5);
    only_column(decoder.read_record_batch(&whole, &bytes)?)
}
