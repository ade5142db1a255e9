//! Arrow IPC, for the columns that NumPy cannot hold: strings, nulls and nested types.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{BinaryType, ByteArrayType, Utf8Type};
use arrow_array::{ArrayRef, GenericByteArray, RecordBatch, new_null_array};
use arrow_buffer::{Buffer, NullBuffer};
use arrow_ipc::reader::{FileDecoder, StreamDecoder};
use arrow_ipc::writer::{
    DictionaryTracker, IpcDataGenerator, IpcWriteOptions, StreamWriter, write_message,
};
use arrow_ipc::{Block, MetadataVersion};
use arrow_schema::{DataType, Field, Schema, SchemaRef};

use crate::disk::Input;
use crate::error::{Result, ensure, error};
use crate::table::{IpcBlock, is_absent_binary};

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
    // Arrow would store an offset for each null. No message of its own is as short as their count.
    if is_absent_binary(array)
        && let Ok(count) = u32::try_from(array.len())
    {
        return Ok(count.to_le_bytes().to_vec());
    }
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
    if let Ok(count) = bytes.as_slice().try_into() {
        return Ok(new_null_array(data_type, u32::from_le_bytes(count) as usize));
    }
    // A message is a marker, the length of its metadata, the metadata and the body.
    let metadata = 8 + i32::from_le_bytes([bytes[4], bytes[5], bytes[6], bytes[7]]);
    let whole = Block::new(0, metadata, block.bytes as i64 - i64::from(metadata));
    let decoder = FileDecoder::new(schema(data_type), MetadataVersion::V5);
    let check = match data_type {
        DataType::Utf8 => check_bytes::<Utf8Type>,
        DataType::Binary => check_bytes::<BinaryType>,
        _ => return only_column(decoder.read_record_batch(&whole, &bytes)?),
    };
    // SAFETY: nothing reads the array before `check` has, which is several times as fast as the decoder.
    let decoder = unsafe { decoder.with_skip_validation(true) };
    check(&only_column(decoder.read_record_batch(&whole, &bytes)?)?)
}

/// Validates an array of strings or of bytes.
fn check_bytes<T: ByteArrayType<Offset = i32>>(unchecked: &ArrayRef) -> Result<ArrayRef> {
    let (offsets, values, nulls) = unchecked.as_bytes::<T>().clone().into_parts();
    let ascend = offsets[0] >= 0 && offsets.is_sorted();
    ensure!(ascend, Input, "the offsets of an Arrow message are damaged");
    // The message also states how many rows are null.
    let nulls = nulls.map(|nulls| NullBuffer::new(nulls.into_inner()));
    Ok(Arc::new(GenericByteArray::<T>::try_new(offsets, values, nulls)?))
}

#[cfg(test)]
mod tests {
    use arrow_array::StringArray;

    use super::*;

    #[test]
    fn a_block_of_strings_whose_offsets_or_text_are_damaged_is_refused() {
        let strings: ArrayRef = Arc::new(StringArray::from(vec![Some("abc"), None, Some("éxyz")]));
        let message = encode_block(&strings).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("block");
        let read = |message: &[u8]| {
            std::fs::write(&path, message).unwrap();
            let block = IpcBlock { end_row: 3, skipped: 0, offset: 0, bytes: message.len() as u64 };
            read_block(&Input::open(&path).unwrap().0, &block, &DataType::Utf8)
        };
        assert_eq!(&read(&message).unwrap(), &strings);
        let offsets = memchr::memmem::rfind(&message, bytemuck::cast_slice(&[0, 3, 3, 8])).unwrap();
        let text = memchr::memmem::rfind(&message, b"abc").unwrap();
        for (at, byte) in [
            (offsets + 4, 6),
            (offsets + 8, 4),
            (offsets + 12, 99),
            (offsets + 3, 255),
            (text, 255),
        ] {
            let mut damaged = message.clone();
            damaged[at] = byte;
            assert!(read(&damaged).is_err(), "{at}");
        }
    }
}
