//! NumPy and Parquet files, written and read without the code under test.

use std::io::Write;

use arrow_array::{ArrayRef, RecordBatch};
use bytemuck::Pod;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

pub fn npy_in_order(descriptor: &str, shape: &[usize], fortran: bool, bytes: &[u8]) -> Vec<u8> {
    let shape: String = shape.iter().map(|length| format!("{length}, ")).collect();
    let order = if fortran { "True" } else { "False" };
    let header =
        format!("{{'descr': '{descriptor}', 'fortran_order': {order}, 'shape': ({shape}), }}");
    [b"\x93NUMPY\x01\x00\x76\x00", format!("{header:117}\n").as_bytes(), bytes].concat()
}

pub fn npy<T: Pod>(descriptor: &str, shape: &[usize], values: &[T]) -> Vec<u8> {
    npy_in_order(descriptor, shape, false, bytemuck::cast_slice(values))
}

/// The header's text and the values.
pub fn read_npy<T: Pod>(file: &[u8]) -> (String, Vec<T>) {
    let start = 10 + usize::from(u16::from_le_bytes([file[8], file[9]]));
    (
        String::from_utf8(file[10..start].to_vec()).unwrap(),
        bytemuck::pod_collect_to_vec(&file[start..]),
    )
}

pub fn parquet_with(
    columns: Vec<(&str, ArrayRef)>,
    group_rows: usize,
    codec: Compression,
    shape: Option<&str>,
) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let metadata: std::collections::HashMap<_, _> =
        shape.map(|shape| ("shape".to_owned(), shape.to_owned())).into_iter().collect();
    let schema = batch.schema().as_ref().clone().with_metadata(metadata);
    let properties = WriterProperties::builder()
        .set_max_row_group_row_count(Some(group_rows))
        .set_compression(codec);
    let mut writer =
        ArrowWriter::try_new(Vec::new(), schema.into(), Some(properties.build())).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

pub fn parquet(columns: Vec<(&str, ArrayRef)>) -> Vec<u8> {
    parquet_with(columns, 7, Compression::SNAPPY, None)
}

/// The rows of all Parquet files in a snapshot, in name order.
pub fn read_parquet(files: &super::Snapshot) -> RecordBatch {
    let mut schema = None;
    let mut batches = Vec::new();
    for (_, file) in
        files.iter().filter(|(name, _)| name.extension().is_some_and(|ending| ending == "parquet"))
    {
        let builder =
            ParquetRecordBatchReaderBuilder::try_new(bytes::Bytes::from(file.clone())).unwrap();
        schema = Some(builder.schema().clone());
        batches.extend(builder.build().unwrap().map(Result::unwrap));
    }
    arrow_select::concat::concat_batches(&schema.unwrap(), &batches).unwrap()
}

pub fn gzip(text: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_ref()).unwrap();
    encoder.finish().unwrap()
}
