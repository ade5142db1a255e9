//! A footer, decoded a section of its row groups at a time. Decoded whole, a large one would take
//! five times its size.

use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::file::metadata::{
    FooterTail, ParquetMetaDataOptions, ParquetMetaDataReader, RowGroupMetaData,
};
use parquet::file::reader::{ChunkReader, Length};
use serde::{Deserialize, Serialize};

use super::chunks::Chunks;
use super::decoding::decoding;
use super::thrift::{LIST, STRUCT, Thrift, damaged, list_header};
use crate::error::{InFile, Result, ensure};
use crate::table::length;

const SECTION_BYTES: u64 = 1 << 20;
/// The length of the footer and the signature.
const TRAILER_BYTES: u64 = 8;
/// The library follows a schema by recursion. A list takes two levels.
const DEEPEST_SCHEMA: usize = 32;

/// Where the parts of a footer lie in its file.
#[derive(Clone, Serialize, Deserialize)]
pub struct Footer {
    bytes: Range<u64>,
    /// `None` for a small footer, which is one section.
    list: Option<List>,
}

/// The list of row groups.
#[derive(Clone, Serialize, Deserialize)]
struct List {
    start: u64,
    /// The first row group and the first byte of each section, and then the ends of both.
    cuts: Vec<(usize, u64)>,
}

/// A footer that lists only some consecutive row groups.
pub struct Section {
    pub first_group: usize,
    pub metadata: ArrowReaderMetadata,
}

impl Section {
    pub fn groups(&self) -> &[RowGroupMetaData] {
        self.metadata.metadata().row_groups()
    }
}

/// Passes the schema, which lists its tree depth first, and refuses one that is too deep.
fn check_schema(thrift: &mut Thrift<impl BufRead>) -> io::Result<()> {
    const CHILDREN: u64 = 5;
    let mut awaited: Vec<u64> = Vec::new();
    for _ in 0..thrift.list()?.0 {
        while awaited.pop_if(|children| *children == 0).is_some() {}
        if let Some(children) = awaited.last_mut() {
            *children -= 1;
        }
        if awaited.len() > DEEPEST_SCHEMA {
            return Err(io::Error::other(format!(
                "a column is nested deeper than the limit of {DEEPEST_SCHEMA} levels; flatten it, \
                 or save the table without it"
            )));
        }
        let mut id = 0;
        while let Some(kind) = thrift.field(&mut id)? {
            if id == CHILDREN { awaited.push(thrift.count()?) } else { thrift.skip(kind)? }
        }
    }
    Ok(())
}

fn cut_list(thrift: &mut Thrift<impl BufRead>) -> io::Result<List> {
    let start = thrift.position;
    let groups = thrift.list()?.0 as usize;
    let mut cuts = vec![(0, thrift.position)];
    for group in 1..groups {
        thrift.skip(STRUCT)?;
        if thrift.position - cuts[cuts.len() - 1].1 >= SECTION_BYTES {
            cuts.push((group, thrift.position));
        }
    }
    if groups > 0 {
        thrift.skip(STRUCT)?;
    }
    cuts.push((groups, thrift.position));
    Ok(List { start, cuts })
}

/// Checks the schema, and finds the sections unless the footer is small.
fn scan(file: &Chunks, bytes: &Range<u64>) -> io::Result<Option<List>> {
    const SCHEMA: u64 = 2;
    const ROW_GROUPS: u64 = 4;
    let is_small = length(bytes) <= 2 * SECTION_BYTES;
    let reader = file.get_read(bytes.start)?.into_inner().take(length(bytes));
    let mut thrift = Thrift::new(BufReader::with_capacity(1 << 16, reader), bytes.start);
    let mut id = 0;
    while let Some(kind) = thrift.field(&mut id)? {
        match (id, kind) {
            (SCHEMA, _) => check_schema(&mut thrift)?,
            (ROW_GROUPS, _) if is_small => return Ok(None),
            (ROW_GROUPS, LIST) => return cut_list(&mut thrift).map(Some),
            _ => thrift.skip(kind)?,
        }
    }
    Err(damaged())
}

impl Footer {
    pub fn find(path: &Path, file: &Chunks) -> Result<Self> {
        let name = path.display();
        let end = file.len().saturating_sub(TRAILER_BYTES);
        let trailer = file.get_bytes(end, TRAILER_BYTES as usize);
        let trailer = trailer.and_then(|bytes| FooterTail::try_from(&bytes[..])).reading(path)?;
        ensure!(!trailer.is_encrypted_footer(), Input, "{name}: the Parquet file is encrypted");
        let start = end.checked_sub(trailer.metadata_length() as u64).ok_or_else(damaged);
        let bytes = start.reading(path)?..end;
        Ok(Self { list: scan(file, &bytes).reading(path)?, bytes })
    }

    pub fn sections(&self) -> usize {
        self.list.as_ref().map_or(1, |list| list.cuts.len() - 1)
    }

    pub fn section_of(&self, group: usize) -> usize {
        let within = |list: &List| list.cuts.partition_point(|(first, _)| *first <= group) - 1;
        self.list.as_ref().map_or(0, within)
    }

    /// A section's first row group, and the bytes of a footer that has no other sections.
    fn spliced(&self, file: &Chunks, at: usize) -> parquet::errors::Result<(usize, Bytes)> {
        let read = |span: Range<u64>| file.get_bytes(span.start, length(&span) as usize);
        let Some(List { start, cuts }) = &self.list else {
            return Ok((0, read(self.bytes.clone())?));
        };
        let (first_group, first_byte) = cuts[at];
        let (end_group, end_byte) = cuts[at + 1];
        let parts = [
            read(self.bytes.start..*start)?,
            list_header((end_group - first_group) as u64).into(),
            read(first_byte..end_byte)?,
            read(cuts[cuts.len() - 1].1..self.bytes.end)?,
        ];
        Ok((first_group, parts.concat().into()))
    }

    pub fn section(&self, path: &Path, file: &Chunks, at: usize) -> Result<Section> {
        let name = path.display();
        let is_same = file.len() == self.bytes.end + TRAILER_BYTES;
        ensure!(is_same, Input, "{name}: the file changed during the run");
        let section = decoding(path, || {
            let (first_group, bytes) = self.spliced(file, at)?;
            let options = ParquetMetaDataOptions::new().with_encoding_stats_as_mask(false);
            let decoded =
                ParquetMetaDataReader::decode_metadata_with_options(&bytes, Some(&options))?;
            ArrowReaderMetadata::try_new(Arc::new(decoded), ArrowReaderOptions::new())
                .map(|metadata| Section { first_group, metadata })
        })?;
        let within = |group: &RowGroupMetaData| {
            let mut sizes = group.columns().iter().map(|column| column.compressed_size());
            (0..1 << 40).contains(&group.num_rows())
                && (0..1 << 50).contains(&group.total_byte_size())
                && sizes.all(|size| (0..=file.len() as i64).contains(&size))
        };
        let sound = section.groups().iter().all(within);
        ensure!(sound, Input, "{name}: the footer claims more than the file holds");
        Ok(section)
    }
}
