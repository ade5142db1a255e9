//! Writing files whose sizes show only once their rows are encoded.
//!
//! Where several ranks share a file, each first counts the bytes of its rows, which tells them all
//! where theirs go.

use std::io::{self, Write};

use serde_json::Value;

use super::staging::{Declared, Progress, Staging};
use crate::dataflow::{Cursor, Member, Outlet, Run};
use crate::disk::{Buffering, Sink};
use crate::stages::prelude::*;
use crate::table::Files;

pub trait Encoder {
    /// Each file's name, and about how much work it is.
    fn files(&self) -> Vec<(String, u64)>;

    /// Whether a file is the bytes of its shares, end to end.
    fn may_split(&self) -> bool {
        true
    }

    /// A member's share of the file that is its `part`. It gives the same bytes each time.
    fn encode_share(&self, member: &Member, out: &mut dyn Write) -> Result<()>;

    fn encode_whole(&self, member: &Member, sink: &mut Sink) -> Result<()> {
        self.encode_share(member, sink)
    }
}

struct Counter(u64);

impl Write for Counter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Putter<'p, 'o>(&'p mut Outlet<'o>, &'p mut Cursor);

impl Write for Putter<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Self(outlet, cursor) = self;
        outlet.put(cursor, bytes).and_then(|()| outlet.serve()).map_err(io::Error::other)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn write(staging: Staging, encoder: &impl Encoder) -> Result<Files> {
    let (context, named) = (staging.context, encoder.files());
    let worker = &context.worker;
    let teams =
        worker.placement.teams(named.iter().map(|(_, work)| *work), |_| encoder.may_split());
    let declared = |place: usize, bytes: u64| Declared {
        place,
        files: vec![(named[place].0.clone(), bytes)],
        index: Value::Null,
    };
    let (mut own, mut counted, mut progress) = (Vec::new(), Vec::new(), Progress::default());
    for member in teams.own() {
        if member.is_alone() {
            let mut sink = Sink::create(&staging.path(&named[member.part].0), Buffering::AMPLE)?;
            encoder.encode_whole(&member, &mut sink)?;
            own.push(declared(member.part, sink.position()));
            progress.count(member.part, sink.finish(context.durability)?);
            progress.touch([member.part]);
        } else {
            let mut counter = Counter(0);
            encoder.encode_share(&member, &mut counter)?;
            counted.push((member.part, member.rank, counter.0));
        }
    }
    let counted = worker.comm.all_concat(counted)?;
    let bytes_before = |file: usize, rank: usize| -> u64 {
        let earlier = counted.iter().filter(|(of, by, _)| *of == file && *by < rank);
        earlier.map(|(.., bytes)| bytes).sum()
    };
    let run_of = |Member { part: file, rank, .. }: &Member| Run {
        file: *file,
        bytes: bytes_before(*file, *rank)..bytes_before(*file, rank + 1),
    };
    let shared = teams.own().filter(|member| !member.is_alone());
    for Member { part, .. } in shared.clone().filter(Member::is_first) {
        own.push(declared(part, bytes_before(part, usize::MAX)));
        staging.create(&own[own.len() - 1])?;
        progress.touch([part]);
    }
    let files = staging.declare(own)?;
    let extents = files.extents(shared.clone().map(|member| run_of(&member)).collect())?;
    let mut outlet = files.outlet(&extents);
    for member in shared {
        let Run { file, bytes } = run_of(&member);
        let mut cursor = Cursor::new(file, bytes.start, Buffering::AMPLE);
        encoder.encode_share(&member, &mut Putter(&mut outlet, &mut cursor))?;
        ensure!(cursor.offset() == bytes.end, Input, "the rows of {} changed", named[file].0);
        outlet.close(cursor)?;
    }
    progress.add(outlet.finish()?);
    files.finish(progress, Value::Null)
}
