//! Delimited text files, plain or gzipped.

mod fields;
mod lines;
mod numbers;
mod plain;
mod records;
mod table;
mod types;

use std::fmt::Display;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Piece;
use crate::disk;
use crate::error::{Error, InFile, Result, error};
use crate::table::{length, steps};
pub use numbers::{NumericText, whole_number};
pub use table::{Dialect, Purpose, TextTable};
pub use types::Guess;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// A file's text. Offsets count the bytes of the text, after any decompression.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Text {
    pub path: PathBuf,
    bytes: u64,
    gzipped: bool,
}

impl Text {
    pub fn open(path: &Path) -> Result<Self> {
        let (file, bytes) = disk::open(path)?;
        let gzipped = disk::read_at(&file, 0, bytes.min(2) as usize).reading(path)? == [0x1f, 0x8b];
        Ok(Self { path: path.to_owned(), bytes, gzipped })
    }

    /// About how long the text is.
    fn length(&self) -> u64 {
        const USUAL_COMPRESSION: u64 = 3;
        self.bytes * if self.gzipped { USUAL_COMPRESSION } else { 1 }
    }

    fn reader(&self, offset: u64) -> Result<Box<dyn Read>> {
        let mut file: File = disk::open(&self.path)?.0;
        if !self.gzipped {
            file.seek(SeekFrom::Start(offset)).reading(&self.path)?;
            return Ok(Box::new(file));
        }
        let mut text = flate2::read::MultiGzDecoder::new(file);
        std::io::copy(&mut text.by_ref().take(offset), &mut std::io::sink()).reading(&self.path)?;
        Ok(Box::new(text))
    }

    /// Cuts the text from `start` on into pieces of about `bytes`, unless it must stay `whole`.
    fn pieces(&self, start: u64, bytes: u64, whole: bool) -> Vec<Piece> {
        if whole || self.gzipped {
            return vec![Piece { span: start..u64::MAX, bytes: self.length() }];
        }
        steps(start..self.bytes, bytes).map(|span| Piece { bytes: length(&span), span }).collect()
    }

    /// An error about the line that holds `offset`. Lines are counted only now, so that pieces can
    /// be read without knowing what came before them.
    fn fault(&self, offset: u64, cause: impl Display) -> Error {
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

/// A delimiter as plans and metadata spell it.
pub fn delimiter(spelling: &str) -> Result<u8, String> {
    match spelling.as_bytes() {
        b"\\t" => Ok(b'\t'),
        &[byte] if !byte.is_ascii_alphanumeric() && !b"\"\r\n#.+-".contains(&byte) => Ok(byte),
        _ => Err(format!(
            "{spelling:?} cannot be a delimiter; give one character such as \",\" or \" \""
        )),
    }
}
