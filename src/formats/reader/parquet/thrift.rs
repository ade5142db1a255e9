//! Enough of Thrift's compact protocol to find one's way in a footer without decoding it.

use std::io::{self, BufRead, ErrorKind};

pub const STRUCT: u8 = 12;
pub const LIST: u8 = 9;
const DEEPEST: usize = 32;

/// A reader of Thrift's compact protocol, which tracks its offset.
pub struct Thrift<R> {
    reader: R,
    /// The offset of the next byte.
    pub position: u64,
}

pub fn damaged() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "the Parquet footer is damaged")
}

/// What stands before the items of a list of structs.
pub fn list_header(mut length: u64) -> Vec<u8> {
    let mut header = vec![0xf0 | STRUCT];
    while length >= 0x80 {
        header.push(length as u8 | 0x80);
        length >>= 7;
    }
    header.push(length as u8);
    header
}

impl<R: BufRead> Thrift<R> {
    pub fn new(reader: R, position: u64) -> Self {
        Self { reader, position }
    }

    fn byte(&mut self) -> io::Result<u8> {
        let byte = *self.reader.fill_buf()?.first().ok_or_else(damaged)?;
        self.reader.consume(1);
        self.position += 1;
        Ok(byte)
    }

    fn pass(&mut self, mut bytes: u64) -> io::Result<()> {
        while bytes > 0 {
            let step = bytes.min(self.reader.fill_buf()?.len() as u64);
            if step == 0 {
                return Err(damaged());
            }
            self.reader.consume(step as usize);
            self.position += step;
            bytes -= step;
        }
        Ok(())
    }

    fn varint(&mut self) -> io::Result<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(damaged())
    }

    /// An integer that is not negative.
    pub fn count(&mut self) -> io::Result<u64> {
        Ok(self.varint()? >> 1)
    }

    /// Moves `id` on to a struct's next field, and gives its type; `None` at the struct's end.
    pub fn field(&mut self, id: &mut u64) -> io::Result<Option<u8>> {
        let byte = self.byte()?;
        if byte & 0x0f == 0 {
            return Ok(None);
        }
        *id = if byte >> 4 == 0 { self.count()? } else { *id + u64::from(byte >> 4) };
        Ok(Some(byte & 0x0f))
    }

    /// The length of a list, and the type of its items.
    pub fn list(&mut self) -> io::Result<(u64, u8)> {
        let byte = self.byte()?;
        let length = if byte >> 4 == 0x0f { self.varint()? } else { u64::from(byte >> 4) };
        Ok((length, byte & 0x0f))
    }

    /// Passes the value of a field.
    pub fn skip(&mut self, kind: u8) -> io::Result<()> {
        self.skip_within(kind, DEEPEST)
    }

    /// A bool is part of its field's type, but takes a byte in a collection.
    fn skip_item(&mut self, kind: u8, depth: usize) -> io::Result<()> {
        if matches!(kind, 1 | 2) { self.pass(1) } else { self.skip_within(kind, depth) }
    }

    fn skip_within(&mut self, kind: u8, depth: usize) -> io::Result<()> {
        const MAP: u8 = 11;
        const SET: u8 = 10;
        let depth = depth.checked_sub(1).ok_or_else(damaged)?;
        match kind {
            1 | 2 => Ok(()),
            3 => self.pass(1),
            4..=6 => self.varint().map(drop),
            7 => self.pass(8),
            8 => self.varint().and_then(|bytes| self.pass(bytes)),
            13 => self.pass(16),
            LIST | SET => {
                let (length, kind) = self.list()?;
                (0..length).try_for_each(|_| self.skip_item(kind, depth))
            }
            MAP => {
                let length = self.varint()?;
                let kinds = if length == 0 { 0 } else { self.byte()? };
                for _ in 0..length {
                    self.skip_item(kinds >> 4, depth)?;
                    self.skip_item(kinds & 0x0f, depth)?;
                }
                Ok(())
            }
            STRUCT => {
                let mut id = 0;
                while let Some(kind) = self.field(&mut id)? {
                    self.skip_within(kind, depth)?;
                }
                Ok(())
            }
            _ => Err(damaged()),
        }
    }
}
