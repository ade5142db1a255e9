//! Requests to other ranks: for the files on their hosts' disks, and for what their caches hold.

use std::fs;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::local;
use super::pending::Pending;
use super::remote::{Origin, RemoteFile};
use super::sparse_cache::{Description, SparseCache};
use super::stamp::{Entry, Stamp, if_present};
use crate::meter;

/// Takes the reply to one request.
pub type OnReply = Box<dyn FnOnce(Bytes) + Send>;

/// Gives the rank that caches a file.
pub type CacherOf = Box<dyn Fn(&Path) -> Option<usize> + Send + Sync>;

/// The ranks that this rank may send requests to, and the way to them.
pub struct Peers {
    /// One rank of each other host, if hosts have disks of their own.
    pub other_hosts: Vec<usize>,
    /// Returns the rank that caches a sparse file in a bucket, or `None` if that is this rank. For a
    /// file of this run, it must be the writer.
    pub cacher_of: CacherOf,
    /// Sends a request to a rank's server thread, which passes it to `serve`.
    pub send: Box<dyn Fn(usize, Vec<u8>, OnReply) + Send + Sync>,
}

#[derive(Serialize, Deserialize)]
enum Request {
    Entry,
    Size,
    Matching(String),
    Read(Range<u64>),
    Checksum(Range<u64>),
    DescribeSparse,
    ReadCached(Range<u64>),
}

const SUCCEEDED: u8 = 1;

/// Returns the reply to a request: the result or the error's text, and then a byte that tells which.
pub fn serve(cache: &SparseCache, request: &[u8]) -> Vec<u8> {
    let result = decode(request).and_then(|(path, request): (PathBuf, _)| match request {
        Request::Entry => encode(&local::entry(&path)),
        Request::Size => encode(&if_present(Stamp::of_local(&path))?.map(|stamp| stamp.bytes)),
        Request::Matching(pattern) => encode(&local::matching(&path, &pattern)?),
        Request::Read(Range { start, end }) => {
            local::read_at(&fs::File::open(path)?, start, (end - start) as usize)
        }
        Request::Checksum(Range { start, end }) => {
            let file = fs::File::open(path)?;
            encode(&local::checksum(start, end - start, |at, n| local::read_at(&file, at, n))?)
        }
        Request::DescribeSparse => encode(&cache.describe(&path)?),
        Request::ReadCached(bytes) => cache.read(&path, bytes),
    });
    let flag = u8::from(result.is_ok());
    let mut reply = result.unwrap_or_else(|error| error.to_string().into_bytes());
    reply.reserve_exact(1);
    reply.push(flag);
    reply
}

fn encode(value: &impl Serialize) -> io::Result<Vec<u8>> {
    rmp_serde::to_vec(value).map_err(io::Error::other)
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    rmp_serde::from_slice(bytes).map_err(io::Error::other)
}

impl Peers {
    fn request(&self, rank: usize, path: &Path, request: &Request) -> Pending<Bytes> {
        let request = match encode(&(path, request)) {
            Ok(request) => request,
            Err(error) => return Pending::ready(Err(error)),
        };
        let (promise, pending) = Pending::new();
        let on_reply = move |mut reply: Bytes| {
            if reply.split_off(reply.len() - 1)[0] == SUCCEEDED {
                return promise.keep(Ok(reply));
            }
            let cause = format!("on the host of rank {rank}: {}", String::from_utf8_lossy(&reply));
            promise.keep(Err(io::Error::other(cause)));
        };
        (self.send)(rank, request, Box::new(on_reply));
        pending
    }

    /// Returns the reply of each other host, with the rank that gave it.
    fn ask_hosts<T: DeserializeOwned>(
        &self,
        path: &Path,
        request: &Request,
    ) -> io::Result<Vec<(usize, T)>> {
        let ask = |&rank: &usize| (rank, self.request(rank, path, request));
        let asked = Vec::from_iter(self.other_hosts.iter().map(ask));
        asked.into_iter().map(|(rank, reply)| Ok((rank, decode(&reply.wait()?)?))).collect()
    }

    pub(super) fn entry(&self, path: &Path) -> io::Result<Option<Entry>> {
        Ok(self.ask_hosts(path, &Request::Entry)?.into_iter().find_map(|(_, entry)| entry))
    }

    pub(super) fn matching(&self, folder: &Path, pattern: &str) -> io::Result<Vec<PathBuf>> {
        let found = self.ask_hosts::<Vec<PathBuf>>(folder, &Request::Matching(pattern.into()))?;
        Ok(found.into_iter().flat_map(|(_, paths)| paths).collect())
    }

    /// Opens a file on the first other host that has it.
    pub(super) fn open(self: &Arc<Self>, path: &Path) -> io::Result<Option<RemoteFile>> {
        for (rank, size) in self.ask_hosts::<Option<u64>>(path, &Request::Size)? {
            if let Some(bytes) = size {
                return Ok(Some(RemoteFile::new(bytes, PeerFile::new(self, rank, path))));
            }
        }
        Ok(None)
    }
}

/// A path as another rank sees it.
pub struct PeerFile {
    /// A file may be remembered for longer than the server threads run.
    peers: Weak<Peers>,
    rank: usize,
    path: PathBuf,
}

impl PeerFile {
    pub fn new(peers: &Arc<Peers>, rank: usize, path: &Path) -> Self {
        Self { peers: Arc::downgrade(peers), rank, path: path.to_owned() }
    }

    fn request(&self, request: &Request) -> Pending<Bytes> {
        match self.peers.upgrade() {
            Some(peers) => peers.request(self.rank, &self.path, request),
            None => Pending::ready(Err(io::Error::other("the other ranks no longer serve files"))),
        }
    }

    pub fn describe_sparse(&self) -> io::Result<Description> {
        decode(&self.request(&Request::DescribeSparse).wait()?)
    }

    pub fn read_cached(&self, bytes: Range<u64>) -> Pending<Bytes> {
        meter::count_message((bytes.end - bytes.start) as usize);
        self.request(&Request::ReadCached(bytes))
    }
}

impl Origin for PeerFile {
    fn fetch(&self, bytes: Range<u64>) -> Pending<Bytes> {
        meter::count_message((bytes.end - bytes.start) as usize);
        self.request(&Request::Read(bytes))
    }

    fn checksum(&self, bytes: Range<u64>) -> Option<io::Result<u32>> {
        Some(self.request(&Request::Checksum(bytes)).wait().and_then(|reply| decode(&reply)))
    }
}
