//! How many rows of a row group may be decoded at once. The footer gives only the mean size of a
//! row, so where rows vary, the headers of the pages are asked.

use std::io::Read;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::basic::Type;
use parquet::column::page::PageReader;
use parquet::errors::Result;
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;

use super::chunks::Chunks;

/// A column chunk of this size does no harm however its rows lie.
const SMALL_CHUNK: u64 = 4 << 20;

/// What a page may take of the memory that the process has beyond the budget.
const UNCOUNTED_BYTES: u64 = 24 << 20;

/// Pages of lists do not say how many rows they have.
const MOST_ROWS_OF_LISTS: u64 = 256;

pub struct Pace {
    pub rows: usize,
    /// What pages that are far above the usual size take.
    pub excess_bytes: u64,
}

/// About how many bytes a column chunk takes in memory. Encoded sizes alone would understate it.
pub fn decoded_bytes(chunk: &ColumnChunkMetaData) -> u64 {
    let text = chunk.unencoded_byte_array_data_bytes().unwrap_or(0);
    chunk.uncompressed_size().max(text).max(chunk.num_values().saturating_mul(8)).max(0) as u64
}

pub fn pace(
    file: &Chunks,
    group: &RowGroupMetaData,
    mask: &ProjectionMask,
    batch_bytes: usize,
) -> Result<Pace> {
    let chunks = group.columns().iter().enumerate().filter(|(leaf, _)| mask.leaf_included(*leaf));
    let bytes = chunks.clone().map(|(_, chunk)| decoded_bytes(chunk)).fold(0, u64::saturating_add);
    let mut rows = batch_bytes as u64 / (bytes / group.num_rows().max(1) as u64).max(32);
    let mut page_bytes = 0;
    for (_, chunk) in chunks.filter(|(_, chunk)| decoded_bytes(chunk) > SMALL_CHUNK) {
        if chunk.column_descr().max_rep_level() > 0 {
            rows = rows.min(MOST_ROWS_OF_LISTS);
        } else if chunk.column_type() == Type::BYTE_ARRAY {
            let pages = pages(file, chunk, group.num_rows() as usize)?;
            rows = rows.min(rows_within_small_stretches(&pages));
            page_bytes += held_at_once(&pages).saturating_sub(2 * SMALL_CHUNK);
        }
    }
    let excess_bytes = page_bytes.saturating_sub(UNCOUNTED_BYTES);
    Ok(Pace { rows: rows.max(1) as usize, excess_bytes })
}

struct Page {
    /// 0 for the dictionary.
    rows: u64,
    unpacked: u64,
    packed: u64,
}

/// The fewest rows in any run of pages that outgrows a small chunk.
fn rows_within_small_stretches(pages: &[Page]) -> u64 {
    let from = |start: usize| {
        let mut rows = 0;
        let mut bytes = 0;
        pages[start..].iter().find_map(|page| {
            rows += page.rows;
            bytes += page.unpacked;
            (bytes > SMALL_CHUNK).then_some(rows)
        })
    };
    (0..pages.len()).filter(|&at| pages[at].rows > 0).filter_map(from).min().unwrap_or(u64::MAX)
}

/// The decoder keeps the dictionary, and unpacks a page before it lets go of the last.
fn held_at_once(pages: &[Page]) -> u64 {
    let dictionary: u64 = pages.iter().filter(|page| page.rows == 0).map(|p| p.unpacked).sum();
    let while_unpacking = |(at, page): (usize, &Page)| match page.rows {
        0 => page.packed,
        _ => {
            let last = pages[..at].last().filter(|last| last.rows > 0);
            page.packed + page.unpacked + last.map_or(0, |last| last.unpacked)
        }
    };
    dictionary + pages.iter().enumerate().map(while_unpacking).max().unwrap_or(0)
}

/// Notes where the library last began to read, which is at a page's header.
struct Watched {
    file: Chunks,
    last_start: Mutex<u64>,
}

impl Length for Watched {
    fn len(&self) -> u64 {
        self.file.len()
    }
}

impl ChunkReader for Watched {
    type T = <Chunks as ChunkReader>::T;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        *self.last_start.lock().expect("nothing panics with the lock") = start;
        self.file.get_read(start)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        self.file.get_bytes(start, length)
    }
}

fn pages(file: &Chunks, chunk: &ColumnChunkMetaData, rows: usize) -> Result<Vec<Page>> {
    let watched = Arc::new(Watched { file: file.clone(), last_start: Mutex::default() });
    let mut reader = SerializedPageReader::new(watched.clone(), chunk, rows, None)?;
    let mut pages = Vec::new();
    while let Some(page) = reader.peek_next_page()? {
        // The library keeps the sizes to itself. They are the header's second and third numbers,
        // each a tag and a zigzag varint.
        let mut header = Vec::new();
        let start = *watched.last_start.lock().expect("it is not poisoned");
        file.get_read(start)?.into_inner().take(18).read_to_end(&mut header)?;
        let mut bytes = header.into_iter();
        let [_, unpacked, packed] = [(); 3].map(|()| {
            let mut value = 0;
            for (byte, shift) in bytes.by_ref().skip(1).zip((0..35).step_by(7)) {
                value |= u64::from(byte & 0x7f) << shift;
                if byte < 0x80 {
                    break;
                }
            }
            value >> 1
        });
        let rows = page.num_rows.or(page.num_levels).filter(|_| !page.is_dict).unwrap_or(0);
        pages.push(Page { rows: rows as u64, unpacked, packed });
        reader.skip_next_page()?;
    }
    Ok(pages)
}
