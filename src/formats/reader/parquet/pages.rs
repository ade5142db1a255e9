//! How many rows of a row group may be decoded at once, and the memory that its pages take. The
//! footer gives only means, so where rows vary or pages are large, the pages' headers are asked.

use std::io::BufReader;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::basic::{Compression, Type};
use parquet::column::page::PageReader;
use parquet::errors::Result;
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;

use super::chunks::Chunks;
use super::thrift::Thrift;

/// A column chunk of this size does no harm however its rows lie.
const SMALL_CHUNK: u64 = 4 << 20;

/// Writers aim for pages and dictionaries of 1 MiB. This holds one of each, and a packed page.
pub const USUAL_READER_BYTES: u64 = 3 << 20;

/// What unpacking a page may take of the memory that the process has beyond the budget. The columns
/// take turns with it.
const UNCOUNTED_BYTES: u64 = 16 << 20;

/// Pages of lists do not say how many rows they have.
const MOST_ROWS_OF_LISTS: u64 = 256;

/// The number of rows to decode at once from a row group, and the memory that its pages take.
pub struct Pace {
    pub rows: usize,
    /// What the columns take whose pages were measured.
    pub reader_bytes: u64,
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
    let mut reader_bytes = 0;
    for (_, chunk) in chunks.filter(|(_, chunk)| decoded_bytes(chunk) > SMALL_CHUNK) {
        let is_list = chunk.column_descr().max_rep_level() > 0;
        let is_text = chunk.column_type() == Type::BYTE_ARRAY;
        if is_list {
            rows = rows.min(MOST_ROWS_OF_LISTS);
        }
        if is_text || may_have_large_pages(chunk) {
            let pages = pages(file, chunk)?;
            if is_text && !is_list {
                rows = rows.min(rows_within_small_stretches(&pages));
            }
            reader_bytes += held_at_once(&pages);
        }
    }
    Ok(Pace { rows: rows.max(1) as usize, reader_bytes })
}

/// Most writers count a chunk's pages in the footer. DuckDB does not, and fills them to 100 MB.
fn may_have_large_pages(chunk: &ColumnChunkMetaData) -> bool {
    const USUAL_PAGE: i64 = 3 << 19;
    let counts = chunk.page_encoding_stats().into_iter().flatten();
    let pages = counts.map(|stats| i64::from(stats.count)).sum::<i64>();
    chunk.uncompressed_size() > USUAL_PAGE.saturating_mul(pages.max(1))
}

/// The chunks of one column that decide how much memory it takes to read.
#[derive(Default)]
pub struct LargestChunks {
    most_bytes: u64,
    /// The few largest that may have large pages, from the largest.
    doubtful: Vec<ColumnChunkMetaData>,
    /// Whether there are more of those.
    is_sample: bool,
}

impl LargestChunks {
    pub fn note(&mut self, chunk: &ColumnChunkMetaData) {
        const MEASURED: usize = 4;
        let bytes = chunk.uncompressed_size();
        self.most_bytes = self.most_bytes.max(bytes.max(0) as u64);
        if bytes > USUAL_READER_BYTES as i64 && may_have_large_pages(chunk) {
            let at = self.doubtful.partition_point(|other| other.uncompressed_size() >= bytes);
            self.doubtful.insert(at, chunk.clone());
            self.is_sample |= self.doubtful.len() > MEASURED;
            self.doubtful.truncate(MEASURED);
        }
    }

    pub fn reader_bytes(&self, file: &Chunks) -> Result<u64> {
        let mut most = self.most_bytes.saturating_mul(2).min(USUAL_READER_BYTES);
        for chunk in &self.doubtful {
            let held = held_at_once(&pages(file, chunk)?);
            let margin = if self.is_sample { held / 8 } else { 0 };
            most = most.max(held + margin);
        }
        Ok(most)
    }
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

/// The decoder keeps the dictionary and a page. It unpacks the next before it lets go of that, and
/// copies a dictionary as it decodes it.
fn held_at_once(pages: &[Page]) -> u64 {
    let is_dictionary = |page: &&Page| page.rows == 0;
    let dictionary: u64 = pages.iter().filter(is_dictionary).map(|page| page.unpacked).sum();
    let largest = pages.iter().filter(|page| page.rows > 0).map(|page| page.unpacked).max();
    let while_unpacking = |(at, page): (usize, &Page)| match page.rows {
        0 => page.packed.max(page.unpacked),
        _ => {
            let last = pages[..at].last().filter(|last| last.rows > 0);
            page.packed + page.unpacked + last.map_or(0, |last| last.unpacked)
        }
    };
    let peak = pages.iter().enumerate().map(while_unpacking).max().unwrap_or(0);
    dictionary + largest.unwrap_or(0).max(peak.saturating_sub(UNCOUNTED_BYTES))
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

fn pages(file: &Chunks, chunk: &ColumnChunkMetaData) -> Result<Vec<Page>> {
    let rows = chunk.num_values() as usize;
    let watched = Arc::new(Watched { file: file.clone(), last_start: Mutex::default() });
    let mut reader = SerializedPageReader::new(watched.clone(), chunk, rows, None)?;
    let mut pages = Vec::new();
    while let Some(page) = reader.peek_next_page()? {
        // The library keeps the sizes to itself. They are the header's second and third numbers.
        let start = *watched.last_start.lock().expect("it is not poisoned");
        let header = BufReader::with_capacity(32, file.get_read(start)?.into_inner());
        let mut header = Thrift::new(header, start);
        let mut numbers = [0; 3];
        for number in &mut numbers {
            header.field(&mut 0)?;
            *number = header.count()?.min(i32::MAX as u64);
        }
        let [_, unpacked, packed] = numbers;
        // A page that is not compressed is used as it was read.
        let packed = if chunk.compression() == Compression::UNCOMPRESSED { 0 } else { packed };
        let rows = page.num_rows.or(page.num_levels).filter(|_| !page.is_dict).unwrap_or(0);
        pages.push(Page { rows: rows as u64, unpacked, packed });
        reader.skip_next_page()?;
    }
    Ok(pages)
}
