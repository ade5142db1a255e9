//! The bytes of a text in UTF-8. Its file may be compressed, an archive, or in another encoding.

use std::fmt::Display;
use std::io::{BufRead, BufReader, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::{Deserialize, Serialize};

use super::archive::Member;
use crate::disk;
use crate::error::{Error, InFile, Result, error};
use crate::formats::reader::recognise;

pub const NOT_UTF8: &str =
    "this is not UTF-8 text; set `encoding`, such as to \"windows-1252\" or \"utf-16le\"";

/// So many bytes after a span are read with it, for the end of its last line.
pub const OVERHANG: u64 = 4 << 10;

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Compression {
    Gzip,
    Zstd,
    Bzip2,
}

/// A text file, which may be compressed, archived or in another encoding than UTF-8. Offsets count
/// the bytes of the text once it is unpacked and decoded.
#[derive(Clone, Serialize, Deserialize)]
pub struct Text {
    pub path: PathBuf,
    bytes: u64,
    compression: Option<Compression>,
    member: Option<Member>,
    /// The name of its encoding, unless that is UTF-8.
    pub encoding: Option<String>,
}

impl Text {
    /// A byte-order mark overrides the `encoding` that the user has named.
    pub fn open(path: &Path, encoding: Option<&str>) -> Result<Self> {
        let (file, bytes) = disk::open(path)?;
        let signature = file.read_at(0, bytes.min(6) as usize).reading(path)?;
        let compression = match signature[..] {
            [0x1f, 0x8b, ..] => Some(Compression::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [_, 0x2a, 0x4d, 0x18, ..] => Some(Compression::Zstd),
            [b'B', b'Z', b'h', _, b'1', b'A'] | [b'B', b'Z', b'h', _, 0x17, _] => {
                Some(Compression::Bzip2)
            }
            _ => None,
        };
        let mut text =
            Self { path: path.to_owned(), bytes, compression, member: None, encoding: None };
        let mut start = text.start()?;
        if signature.starts_with(b"PK\x03\x04") {
            text.member = Some(Member::of_zip(path)?);
        } else if start.get(257..).is_some_and(|magic| magic.starts_with(b"ustar")) {
            text.member = Some(Member::of_tar(path, text.reader(0..u64::MAX)?)?);
        }
        if text.member.is_some() {
            start = text.start()?;
        }
        recognise::refuse_others(path, &start)?;
        let named = encoding.and_then(|label| Encoding::for_label(label.as_bytes()));
        let encoding = Encoding::for_bom(&start).map(|(marked, _)| marked).or(named);
        text.encoding =
            encoding.filter(|found| *found != UTF_8).map(|found| found.name().to_owned());
        Ok(text)
    }

    /// Its first few hundred bytes.
    pub fn start(&self) -> Result<Vec<u8>> {
        const BYTES: u64 = 512;
        let mut start = Vec::new();
        self.reader(0..BYTES)?.take(BYTES).read_to_end(&mut start).reading(&self.path)?;
        Ok(start)
    }

    pub fn is_seekable(&self) -> bool {
        self.compression.is_none() && self.member.is_none() && self.encoding.is_none()
    }

    /// How long the text is; about, unless it is seekable.
    pub fn length(&self) -> u64 {
        const USUAL_COMPRESSION: u64 = 3;
        let is_packed = self.compression.is_some() || self.member.is_some();
        self.bytes * if is_packed { USUAL_COMPRESSION } else { 1 }
    }

    /// Reads from the start of `span`, and may go on past its end.
    pub fn reader(&self, span: Range<u64>) -> Result<Box<dyn Read>> {
        let input = disk::open(&self.path)?.0;
        let offset = span.start;
        // A span that runs to the end is often left after a few lines.
        if self.is_seekable() && span.end <= self.bytes {
            input.expect(span.start..span.end + OVERHANG);
        }
        if self.is_seekable() {
            return Ok(Box::new(input.reader(offset)));
        }
        let file = input.reader(0);
        let mut text: Box<dyn Read> = match self.compression {
            Some(Compression::Gzip) => Box::new(flate2::read::MultiGzDecoder::new(file)),
            Some(Compression::Zstd) => Box::new(zstd::Decoder::new(file).reading(&self.path)?),
            Some(Compression::Bzip2) => Box::new(bzip2::read::MultiBzDecoder::new(file)),
            None => Box::new(file),
        };
        if let Some(member) = self.member {
            text = member.reader(text).reading(&self.path)?;
        }
        if let Some(name) = &self.encoding {
            let encoding = Encoding::for_label(name.as_bytes());
            text = Box::new(DecodeReaderBytesBuilder::new().encoding(encoding).build(text));
        }
        std::io::copy(&mut text.by_ref().take(offset), &mut std::io::sink()).reading(&self.path)?;
        Ok(text)
    }

    /// Hints that the lines of `span` will be read soon. It requests as many bytes as `room` has, which
    /// shrinks by those.
    pub fn prefetch(&self, span: &Range<u64>, room: &mut u64) {
        if let Ok((input, _)) = disk::open(&self.path) {
            input.prefetch(
                span.start.saturating_sub(1)..span.end.saturating_add(OVERHANG).min(self.bytes),
                room,
            );
        }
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
