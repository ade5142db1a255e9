//! Writing files whose sizes show only once their rows are encoded.
//!
//! Where several ranks share a file, each first counts the bytes of its rows, which tells them all
//! where theirs go.

use std::io::{self, Write};
use std::path::Path;

use serde_json::Value;

use super::context::OutputContext;
use super::file_journal::FileJournal;
use super::staged_files::{Progress, StagedFiles};
use super::staging::{Declared, Staging, State};
use crate::dataflow::{Cursor, Member, Outlet, Run};
use crate::dataset::Files;
use crate::disk::{self, Buffering};
use crate::error::{InFile, Result, ensure};

/// The source of the bytes of some files.
pub trait Encoder {
    /// Each file's name, and about how much work it is.
    fn files(&self) -> Vec<(String, u64)>;

    /// Whether a file is the bytes of its shares, end to end.
    fn may_split(&self, _file: usize) -> bool {
        true
    }

    /// The size of a member's share, if that is known without encoding it.
    fn share_bytes(&self, _: &Member) -> Option<u64> {
        None
    }

    /// A member's share of the file that is its `part`. It gives the same bytes each time.
    fn encode_share(&self, member: &Member, out: &mut dyn Write) -> Result<()>;

    fn encode_whole(&self, member: &Member, out: &mut (dyn Write + Send)) -> Result<()> {
        self.encode_share(member, out)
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

/// Writes the encoder's one file, and puts it in place.
pub fn write_lone(context: OutputContext, path: &Path, encoder: &impl Encoder) -> Result<Files> {
    let staging = Staging::for_lone_file(context, disk::parent(path))?;
    let mut files =
        write(staging, encoder).inspect_err(|_| drop(disk::remove_file(&disk::draft_of(path))))?;
    let upload = files.uploads.pop();
    files.stamps[0] = context.worker.comm.on_root(|| match upload {
        Some((_, upload)) => upload.complete(path).writing(path),
        None => disk::promote_draft(path, context.durability).map(|()| files.stamps[0]),
    })?;
    Ok(files)
}

pub fn write(staging: Staging, encoder: &impl Encoder) -> Result<Files> {
    let context = staging.context;
    let named = encoder.files();
    let worker = &context.worker;
    staging.announce(&Vec::from_iter(named.iter().map(|(name, _)| name.as_str())))?;
    let mut work = Vec::new();
    let mut own = Vec::new();
    for (place, (name, amount)) in named.iter().enumerate() {
        let kept = staging.kept.get(name);
        work.push(if kept.is_none() { Some((name.as_str(), *amount)) } else { None });
        if let Some(kept) = kept
            && worker.comm.is_root()
        {
            let state = State::Whole(kept.upload.clone());
            own.push(Declared::file(place, name, kept.stamp.bytes, state));
        }
    }
    let members = worker.placement.at_home(&work, |file| encoder.may_split(file));
    let mut counted = Vec::new();
    let mut progress = Progress::default();
    let mut journal = FileJournal::new(context, staging.own_folder.as_deref());
    for member in &members {
        if member.is_alone() {
            let name = &named[member.part].0;
            let file = staging.write_whole(name, |out| encoder.encode_whole(member, out))?;
            journal.commit(name, &staging.path(name), &file)?;
            own.push(Declared::file(member.part, name, file.bytes, State::Whole(file.upload)));
            progress.count(member.part, file.checksum);
            progress.touch(member.part);
        } else if let Some(bytes) = encoder.share_bytes(member) {
            counted.push((member.part, member.rank, bytes));
        } else {
            let mut counter = Counter(0);
            encoder.encode_share(member, &mut counter)?;
            counted.push((member.part, member.rank, counter.0));
        }
    }
    journal.close()?;
    let counted = worker.comm.all_concat(counted)?;
    let bytes_before = |file: usize, rank: usize| -> u64 {
        let earlier = counted.iter().filter(|(of, by, _)| *of == file && *by < rank);
        earlier.map(|(.., bytes)| bytes).sum()
    };
    let run_of = |Member { part: file, rank, .. }: &Member| Run {
        file: *file,
        bytes: bytes_before(*file, *rank)..bytes_before(*file, rank + 1),
    };
    let shared = members.iter().filter(|member| !member.is_alone());
    for &Member { part, .. } in shared.clone().filter(|member| member.is_first()) {
        own.push(Declared::file(
            part,
            &named[part].0,
            bytes_before(part, usize::MAX),
            State::Absent,
        ));
    }
    let files = StagedFiles::declare(staging, own, &mut progress)?;
    files.claim(shared.clone().map(run_of).collect())?;
    let mut outlet = files.outlet();
    for member in shared {
        let Run { file, bytes } = run_of(member);
        let mut cursor = Cursor::new(file, bytes.start, Buffering::AMPLE);
        encoder.encode_share(member, &mut Putter(&mut outlet, &mut cursor))?;
        ensure!(cursor.offset() == bytes.end, Input, "the rows of {} changed", named[file].0);
        outlet.close(cursor)?;
    }
    progress.add(outlet.finish()?);
    files.finish(progress, Value::Null)
}
