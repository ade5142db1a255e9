//! Finding and reading files wherever they are: on this host, in a bucket, or on another host.

use std::fs;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::ahead::{self, LEAST_REQUEST};
use super::distant::{Distant, Origin};
use super::{Entry, Stamp, bucket, is_absence, is_object, local, peers};
use crate::error::{InFile, Result};
use crate::meter::count_read;

/// A file that is open for reading.
#[derive(Clone)]
pub struct Input {
    place: Place,
    /// Nothing beyond this is read ahead.
    limit: u64,
}

#[derive(Clone)]
enum Place {
    Local(Arc<fs::File>),
    Distant(Arc<Distant>),
}

/// Opens a user's regular file, and tells its length.
pub fn open(path: &Path) -> Result<(Input, u64)> {
    Input::open(path).reading(path)
}

impl Input {
    pub fn open(path: &Path) -> io::Result<(Self, u64)> {
        let distant = match (!is_object(path)).then(|| Stamp::of_local(path)) {
            None => Distant::object(path)?,
            Some(Ok(stamp)) => return Ok((Self::local(fs::File::open(path)?), stamp.bytes)),
            Some(Err(error)) => on_peer(path, error)?,
        };
        let bytes = distant.bytes;
        Ok((Self::distant(distant), bytes))
    }

    /// Opens what a `SparseFile` has written.
    pub fn open_sparse(path: &Path) -> io::Result<Self> {
        if is_object(path) {
            return Distant::sparse(path).map(Self::distant);
        }
        if let Some(known) = Distant::known(path) {
            return Ok(Self::distant(known));
        }
        let opened = local::open_new(path, fs::File::options().read(true));
        opened.map(Self::local).or_else(|error| on_peer(path, error).map(Self::distant))
    }

    fn local(file: fs::File) -> Self {
        Self { place: Place::Local(Arc::new(file)), limit: u64::MAX }
    }

    fn distant(file: Arc<Distant>) -> Self {
        Self { place: Place::Distant(file), limit: u64::MAX }
    }

    /// For a reader that will want nothing beyond `limit`.
    pub fn up_to(self, limit: u64) -> Self {
        Self { limit, ..self }
    }

    /// Whether the process has descriptors to spare.
    pub fn may_stay_open(&self) -> bool {
        matches!(&self.place, Place::Local(file) if super::file::is_spare(file))
    }

    /// A hint that these bytes will be read in order, and soon.
    pub fn expect(&self, bytes: Range<u64>) {
        if let Place::Distant(file) = &self.place {
            ahead::expect(file, bytes);
        }
    }

    pub fn is_distant(&self) -> bool {
        matches!(self.place, Place::Distant(_))
    }

    /// A hint for a reader that is not here yet: the start of these bytes will be read soon, as far
    /// as `room` goes, which shrinks by that.
    pub fn prefetch(&self, bytes: Range<u64>, room: &mut u64) {
        let taken = bytes.end.saturating_sub(bytes.start).min(*room);
        *room -= taken;
        if let Place::Distant(file) = &self.place {
            ahead::fetch(file, bytes.start..bytes.start + taken, bytes.end);
        }
    }

    /// Reads exactly `bytes` bytes from `offset`.
    pub fn read_at(&self, offset: u64, bytes: usize) -> io::Result<Vec<u8>> {
        count_read(bytes as u64);
        self.read_uncounted(offset, bytes)
    }

    pub fn read_uncounted(&self, offset: u64, bytes: usize) -> io::Result<Vec<u8>> {
        match &self.place {
            Place::Local(file) => local::read_at(file, offset, bytes),
            Place::Distant(file) => {
                let mut read = Vec::with_capacity(bytes.min(file.bytes as usize));
                let wanted = offset..offset.saturating_add(bytes as u64);
                ahead::read(file, wanted, self.limit, |more| read.extend_from_slice(more))?;
                Ok(read)
            }
        }
    }

    /// What it reads is not counted.
    pub fn reader(&self, offset: u64) -> InputReader {
        InputReader { input: self.clone(), offset }
    }

    /// The CRC-32 of `bytes` bytes from `offset`.
    pub fn checksum(&self, offset: u64, bytes: u64) -> io::Result<u32> {
        if let Place::Distant(file) = &self.place
            && let Origin::Peer(rank) = file.origin
        {
            return peers::checksum(rank, &file.path, offset..offset + bytes);
        }
        self.expect(offset..offset + bytes);
        local::checksum(offset, bytes, |offset, bytes| self.read_at(offset, bytes))
    }
}

fn on_peer(path: &Path, local_error: io::Error) -> io::Result<Arc<Distant>> {
    if is_absence(&local_error) {
        Distant::on_peer(path)?.ok_or(local_error)
    } else {
        Err(local_error)
    }
}

pub struct InputReader {
    input: Input,
    offset: u64,
}

impl Read for InputReader {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let read = match &self.input.place {
            Place::Local(file) => file.read_at(into, self.offset)?,
            Place::Distant(file) => {
                let start = self.offset.min(file.bytes);
                let wanted = start..file.bytes.min(start + into.len() as u64);
                let mut filled = 0;
                ahead::read(file, wanted, self.input.limit, |more| {
                    into[filled..][..more.len()].copy_from_slice(more);
                    filled += more.len();
                })?;
                filled
            }
        };
        self.offset += read as u64;
        Ok(read)
    }
}

/// The stamp of the version of a user's file that this rank reads.
pub fn source_stamp(path: &Path) -> io::Result<Stamp> {
    if !is_object(path) {
        return Stamp::of_local(path);
    }
    Distant::object(path)?.stamp().ok_or_else(|| io::Error::other("not a regular file"))
}

/// A hint that the file will be stamped or opened soon.
pub fn expect_stamp(path: &Path) {
    if is_object(path) && Distant::known(path).is_none() {
        Distant::ask_for(path);
    }
}

/// A hint that the file's header, or its footer, will be read soon.
pub fn expect_header(path: &Path) {
    expect_stamp(path);
    let Some(file) = Distant::known(path) else { return };
    ahead::expect(&file, 0..LEAST_REQUEST);
    if path.extension().is_some_and(|ending| ending == "parquet") {
        ahead::expect(&file, file.bytes.saturating_sub(LEAST_REQUEST)..file.bytes);
    }
}

pub fn find(path: &Path) -> Result<Option<Entry>> {
    Ok(find_each(&[path.to_owned()])?[0])
}

/// What is at each of the paths.
pub fn find_each(paths: &[PathBuf]) -> Result<Vec<Option<Entry>>> {
    look_at(paths).map(|(path, found)| found.reading(path)).collect()
}

/// Like `find_each`, but what a bucket's policy hides counts as absent, as it does on a disk.
pub fn find_visible(paths: &[PathBuf]) -> Result<Vec<Option<Entry>>> {
    let visible = |(path, found): (&PathBuf, io::Result<_>)| match found {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(None),
        found => found.reading(path),
    };
    look_at(paths).map(visible).collect()
}

fn look_at(paths: &[PathBuf]) -> impl Iterator<Item = (&PathBuf, io::Result<Option<Entry>>)> {
    let asked =
        Vec::from_iter(paths.iter().map(|path| is_object(path).then(|| bucket::entry(path))));
    paths.iter().zip(asked).map(|(path, asked)| {
        let found = match asked {
            Some(asked) => asked.wait(),
            None => local::entry(path).map_or_else(|| peers::entry(path), |entry| Ok(Some(entry))),
        };
        (path, found)
    })
}

pub fn is_folder(path: &Path) -> Result<bool> {
    // That saves a request for each stage that reads the same file.
    let is_file = Distant::known(path).is_some_and(|known| known.stamp().is_some());
    Ok(!is_file && find(path)? == Some(Entry::Folder))
}

/// What a pattern finds below a folder. A bucket tells at once what each is.
pub fn matching(folder: &Path, pattern: &str) -> Result<Vec<(PathBuf, Option<Entry>)>> {
    if is_object(folder) {
        let found = bucket::matching(folder, pattern).reading(folder)?;
        return Ok(found.into_iter().map(|(path, entry)| (path, Some(entry))).collect());
    }
    let mut paths = local::matching(folder, pattern).reading(folder)?;
    paths.extend(peers::matching(folder, pattern).reading(folder)?);
    paths.sort();
    paths.dedup();
    Ok(paths.into_iter().map(|path| (path, None)).collect())
}

/// The whole of a small file as it is now, from any host that has it.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    super::read_own(path).or_else(|error| {
        let is_elsewhere = is_absence(&error) && !is_object(path);
        match if is_elsewhere { peers::holder(path)? } else { None } {
            Some((rank, bytes)) => Ok(peers::read(rank, path, 0..bytes).wait()?.into()),
            None => Err(error),
        }
    })
}
