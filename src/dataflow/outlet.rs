//! Where a rank puts the bytes that it makes of output files. It writes those in its own extents,
//! and sends the others to their writers.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use arrow_buffer::Buffer;
use bytes::Bytes;

use super::Worker;
use super::placement::Extents;
use crate::comm::Exchange;
use crate::disk::{Buffering, Checksum, Durability, File, Parts, Sink};
use crate::error::Result;

/// A message starts with its file and its offset.
const HEADER: usize = 2 * size_of::<u64>();

/// The files that outlets write to, by number.
pub struct Destination {
    pub paths: Vec<PathBuf>,
    /// Those that are whole already. Their bytes are dropped.
    pub kept: BTreeSet<usize>,
    /// Where the files are uploads.
    pub parts: Option<RefCell<Parts>>,
}

pub struct Outlet<'a> {
    worker: &'a Worker<'a>,
    extents: &'a Extents,
    durability: Durability,
    exchange: Exchange<'a>,
    inbox: Inbox<'a>,
    /// By file: of the bytes that this rank made.
    checksums: BTreeMap<usize, Checksum>,
}

/// What a rank has done through an outlet.
#[derive(Default)]
pub struct Receipt {
    pub checksums: BTreeMap<usize, Checksum>,
    /// The files that it wrote to, and so must sync.
    pub written: BTreeSet<usize>,
}

/// A place in a file, from which bytes are put in order.
pub struct Cursor {
    file: usize,
    offset: u64,
    buffering: Buffering,
    /// With the offset at which the next rank's extents start.
    delivery: Option<(Delivery, u64)>,
    checksum: Checksum,
}

/// How a cursor's next bytes get into their file.
enum Delivery {
    Own(Sink),
    Sent { writer: usize, message: Vec<u8> },
    Dropped,
}

impl Cursor {
    pub fn new(file: usize, offset: u64, buffering: Buffering) -> Self {
        Self { file, offset, buffering, delivery: None, checksum: Checksum::default() }
    }

    /// For bytes that the file has already.
    pub fn dropping(self) -> Self {
        Self { delivery: Some((Delivery::Dropped, u64::MAX)), ..self }
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }
}

struct Inbox<'a> {
    to: &'a Destination,
    written: BTreeSet<usize>,
    /// The file of the last message, which the next is likely to go on with.
    open: Option<(usize, File)>,
}

impl Inbox<'_> {
    fn write(&mut self, message: Buffer) -> Result<()> {
        let [file, offset]: [u64; 2] = bytemuck::pod_read_unaligned(&message[..HEADER]);
        let file = file as usize;
        if let Some(parts) = &self.to.parts {
            let memory = message.capacity() as u64;
            return parts.borrow_mut().put(
                file,
                offset,
                Bytes::from(message).slice(HEADER..),
                memory,
            );
        }
        self.open.take_if(|(open, _)| *open != file).map_or(Ok(()), |(_, open)| open.close())?;
        let (_, open) = match &mut self.open {
            Some(open) => open,
            none => none.insert((file, File::reopen(&self.to.paths[file])?)),
        };
        self.written.insert(file);
        open.write_at(offset, &message[HEADER..])
    }
}

impl<'a> Outlet<'a> {
    /// All ranks open it, and enter no collective until they have finished it.
    pub fn open(
        worker: &'a Worker<'a>,
        to: &'a Destination,
        extents: &'a Extents,
        durability: Durability,
    ) -> Self {
        let inbox = Inbox { to, written: BTreeSet::new(), open: None };
        let exchange = worker.comm.exchange();
        Self { worker, extents, durability, exchange, inbox, checksums: BTreeMap::new() }
    }

    #[inline]
    pub fn put(&mut self, cursor: &mut Cursor, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let (delivery, end) = match &mut cursor.delivery {
                Some(delivery) => delivery,
                None => cursor.delivery.insert(self.delivery(
                    cursor.file,
                    cursor.offset,
                    cursor.buffering,
                )),
            };
            let (taken, rest) = bytes.split_at(bytes.len().min((*end - cursor.offset) as usize));
            match delivery {
                Delivery::Own(sink) => sink.put(taken)?,
                Delivery::Sent { message, .. } => message.extend_from_slice(taken),
                Delivery::Dropped => {}
            }
            cursor.offset += taken.len() as u64;
            bytes = rest;
            if cursor.offset == *end {
                self.end_delivery(cursor)?;
            }
        }
        Ok(())
    }

    fn delivery(&mut self, file: usize, offset: u64, buffering: Buffering) -> (Delivery, u64) {
        let to = self.inbox.to;
        if to.kept.contains(&file) {
            return (Delivery::Dropped, u64::MAX);
        }
        let (writer, end) = self.extents.writer(file, offset);
        if writer == self.worker.comm.rank() && to.parts.is_none() {
            self.inbox.written.insert(file);
            return (Delivery::Own(Sink::at(&to.paths[file], offset..end, buffering)), end);
        }
        let end = end.min((offset + 1).next_multiple_of(buffering.bytes() as u64));
        let mut message = Vec::with_capacity(HEADER + (end - offset) as usize);
        message.extend_from_slice(bytemuck::bytes_of(&[file as u64, offset]));
        (Delivery::Sent { writer, message }, end)
    }

    fn end_delivery(&mut self, cursor: &mut Cursor) -> Result<()> {
        let checksum = match cursor.delivery.take() {
            None | Some((Delivery::Dropped, _)) => return Ok(()),
            Some((Delivery::Own(sink), _)) => sink.finish(self.durability)?,
            Some((Delivery::Sent { writer, message }, _)) => {
                let bytes = &message[HEADER..];
                let checksum = Checksum::of(cursor.offset - bytes.len() as u64, bytes);
                let deliver = &mut |_, message| self.inbox.write(message);
                self.exchange.send(writer, Buffer::from_vec(message), deliver)?;
                checksum
            }
        };
        cursor.checksum.merge(checksum);
        Ok(())
    }

    /// Moves on to a later offset. What lies between is zero already, or another's to put.
    pub fn seek(&mut self, cursor: &mut Cursor, offset: u64) -> Result<()> {
        if offset != cursor.offset {
            self.end_delivery(cursor)?;
            cursor.offset = offset;
        }
        Ok(())
    }

    /// Returns the checksum of what was put through the cursor.
    pub fn close(&mut self, mut cursor: Cursor) -> Result<Checksum> {
        self.end_delivery(&mut cursor)?;
        self.checksums.entry(cursor.file).or_default().merge(cursor.checksum);
        Ok(cursor.checksum)
    }

    /// Writes what others have sent. They wait for that, so it is called once a batch.
    pub fn serve(&mut self) -> Result<()> {
        self.exchange.poll(&mut |_, message| self.inbox.write(message))
    }

    pub fn finish(self) -> Result<Receipt> {
        let Self { exchange, mut inbox, checksums, .. } = self;
        exchange.finish(&mut |_, message| inbox.write(message))?;
        inbox.open.map_or(Ok(()), |(_, file)| file.close())?;
        Ok(Receipt { checksums, written: inbox.written })
    }
}
