//! The items of one array of JSON, which may be far larger than memory.

use std::cell::Cell;
use std::fmt;
use std::io::{self, BufRead, BufReader, Read};

use serde::Deserializer as _;
use serde::de::{Error as _, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::file::Text;
use super::lines::{BYTE_ORDER_MARK, STEP};
use crate::disk;
use crate::error::{InFile, Result};
use crate::formats::LARGEST_ROW;

/// How far the parser has read, and where the last item ended.
#[derive(Default)]
struct Progress {
    position: Cell<u64>,
    last_end: Cell<u64>,
}

struct Counted<'a, R> {
    bytes: R,
    progress: &'a Progress,
}

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let Progress { position, last_end } = self.progress;
        if position.get() - last_end.get() > LARGEST_ROW as u64 {
            let limit = LARGEST_ROW >> 20;
            return Err(io::Error::other(format!("an item is above the limit of {limit} MiB")));
        }
        let read = self.bytes.read(into)?;
        position.set(position.get() + read as u64);
        Ok(read)
    }
}

struct Items<'a, F> {
    visit: F,
    progress: &'a Progress,
    /// Set where `visit` has ended the reading.
    outcome: &'a mut Option<Result<()>>,
}

impl<'de, F: FnMut(u64, &[u8]) -> Result<bool>> Visitor<'de> for Items<'_, F> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an array of objects")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element::<Box<RawValue>>()? {
            let end = self.progress.position.get();
            disk::count_read(end - self.progress.last_end.replace(end));
            let item = item.get().as_bytes();
            let visited = (self.visit)(end - item.len() as u64, item);
            if !matches!(visited, Ok(true)) {
                *self.outcome = Some(visited.map(drop));
                return Err(A::Error::custom("the reader has stopped"));
            }
        }
        Ok(())
    }
}

/// Gives `visit` the offset and the text of each item, for as long as it returns true.
pub fn each_item(text: &Text, visit: impl FnMut(u64, &[u8]) -> Result<bool>) -> Result<()> {
    let mut bytes = BufReader::with_capacity(STEP, text.reader(0..u64::MAX)?);
    let progress = Progress::default();
    if bytes.fill_buf().reading(&text.path)?.starts_with(BYTE_ORDER_MARK) {
        bytes.consume(BYTE_ORDER_MARK.len());
        progress.position.set(BYTE_ORDER_MARK.len() as u64);
    }
    let mut parser = serde_json::Deserializer::from_reader(Counted { bytes, progress: &progress });
    let mut outcome = None;
    let parsed =
        parser.deserialize_seq(Items { visit, progress: &progress, outcome: &mut outcome });
    outcome.unwrap_or_else(|| parsed.and_then(|()| parser.end()).reading(&text.path))
}
