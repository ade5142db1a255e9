//! Files on the disks of other hosts, which a rank there reads on request.

use std::cell::RefCell;
use std::fs;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::local;
use super::pending::Pending;
use super::stamp::{Entry, Stamp, if_present};
use crate::meter;

/// Takes the answer to one question.
pub type Take = Box<dyn FnOnce(Bytes) + Send>;

pub struct Peers {
    /// One of each other host.
    pub ranks: Vec<usize>,
    /// Has a rank `answer` a question.
    pub ask: Box<dyn Fn(usize, Vec<u8>, Take)>,
}

thread_local! {
    static PEERS: RefCell<Option<Peers>> = const { RefCell::new(None) };
}

/// During `work`, a file that this host lacks is read from one that has it.
pub fn with_peers<T>(peers: Peers, work: impl FnOnce() -> T) -> T {
    PEERS.set(Some(peers));
    let result = work();
    PEERS.set(None);
    result
}

#[derive(Serialize, Deserialize)]
enum Question {
    Entry,
    Size,
    Matching(String),
    Read(Range<u64>),
    Checksum(Range<u64>),
}

const SUCCEEDED: u8 = 1;

/// The result, or the error's text; and then a byte that tells which.
pub fn answer(question: &[u8]) -> Vec<u8> {
    let result = decode(question).and_then(|(path, question): (PathBuf, _)| match question {
        Question::Entry => encode(&local::entry(&path)),
        Question::Size => encode(&if_present(Stamp::of_local(&path))?.map(|stamp| stamp.bytes)),
        Question::Matching(pattern) => encode(&local::matching(&path, &pattern)?),
        Question::Read(Range { start, end }) => {
            local::read_at(&fs::File::open(path)?, start, (end - start) as usize)
        }
        Question::Checksum(Range { start, end }) => {
            let file = fs::File::open(path)?;
            encode(&local::checksum(start, end - start, |at, n| local::read_at(&file, at, n))?)
        }
    });
    let flag = u8::from(result.is_ok());
    let mut answer = result.unwrap_or_else(|error| error.to_string().into_bytes());
    answer.reserve_exact(1);
    answer.push(flag);
    answer
}

fn encode(value: &impl Serialize) -> io::Result<Vec<u8>> {
    rmp_serde::to_vec(value).map_err(io::Error::other)
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    rmp_serde::from_slice(bytes).map_err(io::Error::other)
}

fn ask(rank: usize, path: &Path, question: &Question) -> Pending<Bytes> {
    let question = match encode(&(path, question)) {
        Ok(question) => question,
        Err(error) => return Pending::ready(Err(error)),
    };
    let (promise, pending) = Pending::new();
    let take = move |mut answer: Bytes| {
        let flag = answer.split_off(answer.len() - 1)[0];
        let cause = |text| format!("on the host of rank {rank}: {}", String::from_utf8_lossy(text));
        let failure = (flag != SUCCEEDED).then(|| io::Error::other(cause(&answer)));
        promise.keep(failure.map_or(Ok(answer), Err));
    };
    PEERS.with_borrow(|peers| {
        (peers.as_ref().expect("a peer was found").ask)(rank, question, Box::new(take));
    });
    pending
}

fn ask_all<T: DeserializeOwned>(path: &Path, question: &Question) -> io::Result<Vec<(usize, T)>> {
    let ranks = PEERS.with_borrow(|peers| peers.as_ref().map(|peers| peers.ranks.clone()));
    let asked = Vec::from_iter(ranks.into_iter().flatten().map(|r| (r, ask(r, path, question))));
    asked.into_iter().map(|(rank, answer)| Ok((rank, decode(&answer.wait()?)?))).collect()
}

pub(super) fn entry(path: &Path) -> io::Result<Option<Entry>> {
    Ok(ask_all(path, &Question::Entry)?.into_iter().find_map(|(_, entry)| entry))
}

/// A rank whose host has the file, and its size.
pub(super) fn holder(path: &Path) -> io::Result<Option<(usize, u64)>> {
    let sizes = ask_all::<Option<u64>>(path, &Question::Size)?;
    Ok(sizes.into_iter().find_map(|(rank, bytes)| Some((rank, bytes?))))
}

pub(super) fn matching(folder: &Path, pattern: &str) -> io::Result<Vec<PathBuf>> {
    let found = ask_all::<Vec<PathBuf>>(folder, &Question::Matching(pattern.to_owned()))?;
    Ok(found.into_iter().flat_map(|(_, paths)| paths).collect())
}

pub(super) fn read(rank: usize, path: &Path, bytes: Range<u64>) -> Pending<Bytes> {
    meter::count_message((bytes.end - bytes.start) as usize);
    ask(rank, path, &Question::Read(bytes))
}

pub(super) fn checksum(rank: usize, path: &Path, bytes: Range<u64>) -> io::Result<u32> {
    decode(&ask(rank, path, &Question::Checksum(bytes)).wait()?)
}
