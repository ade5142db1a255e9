//! The bytes of a text file, which may be compressed.

use std::fmt::Display;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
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
        let compression = match disk::read_at(&file, 0, bytes.min(6) as usize).reading(path)?[..] {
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

    pub fn reader(&self, offset: u64) -> Result<Box<dyn Read>> {
        let mut file = disk::open(&self.path)?.0;
        let mut text: Box<dyn Read> = match self.compression {
            Some(Compression::Gzip) => Box::new(flate2::read::MultiGzDecoder::new(file)),
            Some(Compression::Zstd) => Box::new(zstd::Decoder::new(file).reading(&self.path)?),
            Some(Compression::Bzip2) => Box::new(bzip2::read::MultiBzDecoder::new(file)),
            None => {
                file.seek(SeekFrom::Start(offset)).reading(&self.path)?;
                return Ok(Box::new(file));
            }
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
        let mut text = BufReader::with_capacity(1 << 20, self.reader(0).ok()?.take(offset));
        let (mut feeds, mut returns) = (0, 0);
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
