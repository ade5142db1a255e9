//! The bytes of a text file, which may be compressed.

use std::fmt::Display;
use std::io::{BufRead, BufReader, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::disk;
use crate::error::{Error, InFile, Result, error};

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Compression {
    Gzip,
    Zstd,
    Bzip2,
}

/// Offsets count the bytes of the text, after any decompression.
#[derive(Clone, Serialize, Deserialize)]
pub struct Text {
    pub path: PathBuf,
    bytes: u64,
    compression: Option<Compression>,
}

impl Text {
    pub fn open(path: &Path) -> Result<Self> {
        let (file, bytes) = disk::open(path)?;
        let compression = match file.read_at(0, bytes.min(6) as usize).reading(path)?[..] {
            [0x1f, 0x8b, ..] => Some(Compression::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [_, 0x2a, 0x4d, 0x18, ..] => Some(Compression::Zstd),
            [b'B', b'Z', b'h', _, b'1', b'A'] | [b'B', b'Z', b'h', _, 0x17, _] => {
                Some(Compression::Bzip2)
            }
            _ => None,
        };
        Ok(Self { path: path.to_owned(), bytes, compression })
    }

    pub fn is_seekable(&self) -> bool {
        self.compression.is_none()
    }

    /// How long the text is; about, if it is compressed.
    pub fn length(&self) -> u64 {
        const USUAL_COMPRESSION: u64 = 3;
        self.bytes * if self.is_seekable() { 1 } else { USUAL_COMPRESSION }
    }

    /// Reads from the start of `span`, and may go on past its end.
    pub fn reader(&self, span: Range<u64>) -> Result<Box<dyn Read>> {
        let input = disk::open(&self.path)?.0;
        let offset = span.start;
        // A span that runs to the end is often left after a few lines.
        if self.is_seekable() && span.end <= self.bytes {
            input.expect(span);
        }
        let file = input.reader(0);
        let mut text: Box<dyn Read> = match self.compression {
            Some(Compression::Gzip) => Box::new(flate2::read::MultiGzDecoder::new(file)),
            Some(Compression::Zstd) => Box::new(zstd::Decoder::new(file).reading(&self.path)?),
            Some(Compression::Bzip2) => Box::new(bzip2::read::MultiBzDecoder::new(file)),
            None => return Ok(Box::new(input.reader(offset))),
        };
        std::io::copy(&mut text.by_ref().take(offset), &mut std::io::sink()).reading(&self.path)?;
        Ok(text)
    }

    /// An error about the line that holds `offset`. Lines are counted only now, so that pieces can
    /// be read without knowing what came before them.
    pub fn fault(&self, offset: u64, cause: impl Display) -> Error {
        let place =
            self.line_at(offset).map_or(format!("byte {offset}"), |line| format!("line {line}"));
        error!(Input, "{}, {place}: {cause}", self.path.display())
    }

    fn line_at(&self, offset: u64) -> Option<usize> {
        let mut text = BufReader::with_capacity(1 << 20, self.reader(0..offset).ok()?.take(offset));
        let mut feeds = 0;
        let mut returns = 0;
        loop {
            let chunk = text.fill_buf().ok()?;
            feeds += memchr::memchr_iter(b'\n', chunk).count();
            returns += memchr::memchr_iter(b'\r', chunk).count();
            match chunk.len() {
                0 => return Some(1 + if feeds > 0 { feeds } else { returns }),
                read => text.consume(read),
            }
        }
    }
}
