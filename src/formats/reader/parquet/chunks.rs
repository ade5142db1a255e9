//! A file of ours, as the Parquet library reads it.

use std::io::BufReader;
use std::path::Path;

use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::reader::{ChunkReader, Length};

use crate::disk::{self, Input, InputReader};
use crate::error::Result;

/// An adapter through which the Parquet library reads an input file.
#[derive(Clone)]
pub struct Chunks {
    input: Input,
    bytes: u64,
}

impl Chunks {
    pub fn open(path: &Path) -> Result<Self> {
        disk::open(path).map(|(input, bytes)| Self { input, bytes })
    }

    /// A hint that these columns of the row group will be read soon.
    pub fn expect(&self, group: &RowGroupMetaData, mask: &ProjectionMask) {
        for (_, chunk) in
            group.columns().iter().enumerate().filter(|(at, _)| mask.leaf_included(*at))
        {
            let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset()) as u64;
            self.input.expect(start..start.saturating_add(chunk.compressed_size() as u64));
        }
    }
}

impl Length for Chunks {
    fn len(&self) -> u64 {
        self.bytes
    }
}

impl ChunkReader for Chunks {
    type T = BufReader<InputReader>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(BufReader::new(self.input.reader(start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        // A damaged file may claim any length.
        if start.saturating_add(length as u64) > self.bytes {
            return Err(parquet::errors::ParquetError::EOF("the file ends early".to_owned()));
        }
        Ok(self.input.read_uncounted(start, length)?.into())
    }
}
