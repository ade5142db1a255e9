//! The one file in a zip or tar archive.

use std::io::{self, BufReader, Read};
use std::path::Path;

use flate2::CrcReader;
use flate2::read::DeflateDecoder;
use serde::{Deserialize, Serialize};
use zip::{CompressionMethod, ZipArchive};

use crate::disk;
use crate::error::{InFile, Result, bail, ensure, quoted};

/// Where the file lies in its archive, once any compression around that is undone.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Member {
    start: u64,
    bytes: u64,
    is_deflated: bool,
    checksum: Option<u32>,
}

/// Folders and what macOS adds to an archive do not count.
fn counts(name: &str) -> bool {
    let file = name.rsplit('/').next().unwrap_or_default();
    !file.is_empty() && !file.starts_with('.') && !name.starts_with("__MACOSX/")
}

fn only(path: &Path, kind: &str, mut members: Vec<(String, Member)>) -> Result<Member> {
    match &members[..] {
        [_] => Ok(members.remove(0).1),
        [] => bail!(Input, "{}: it is a {kind} without files", path.display()),
        [(first, _), (second, _), ..] => bail!(
            Input,
            "{}: it is a {kind} with several files, such as {} and {}; unpack the one with the table",
            path.display(),
            quoted(first),
            quoted(second)
        ),
    }
}

impl Member {
    pub fn of_zip(path: &Path) -> Result<Self> {
        let (input, bytes) = disk::open(path)?;
        let file = BufReader::new(input.seekable(bytes));
        let mut archive = ZipArchive::new(file).reading(path)?;
        let mut members = Vec::new();
        for at in 0..archive.len() {
            let entry = archive.by_index_raw(at).reading(path)?;
            let name = String::from_utf8_lossy(entry.name_raw()).into_owned();
            if !counts(&name) {
                continue;
            }
            let is_deflated = entry.compression() == CompressionMethod::DEFLATE;
            ensure!(
                !entry.encrypted()
                    && (is_deflated || entry.compression() == CompressionMethod::STORE),
                Input,
                "{}: {} is encrypted, or packed by another method than Deflate; unpack it",
                path.display(),
                quoted(name)
            );
            let start = entry.data_start().ok_or("the zip archive is damaged").reading(path)?;
            let checksum = Some(entry.crc32());
            members.push((
                name,
                Self { start, bytes: entry.compressed_size(), is_deflated, checksum },
            ));
            if members.len() > 1 {
                break;
            }
        }
        only(path, "zip archive, as spreadsheets, .npz and PyTorch files are,", members)
    }

    /// It reads through the archive, to be sure that there is no second file.
    pub fn of_tar(path: &Path, archive: impl Read) -> Result<Self> {
        let mut members = Vec::new();
        for entry in tar::Archive::new(archive).entries().reading(path)? {
            let entry = entry.reading(path)?;
            let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            if entry.header().entry_type().is_file() && counts(&name) {
                let (start, bytes) = (entry.raw_file_position(), entry.size());
                members.push((name, Self { start, bytes, is_deflated: false, checksum: None }));
            }
            if members.len() > 1 {
                break;
            }
        }
        only(path, "tar archive", members)
    }

    /// The file's bytes, from those of the archive.
    pub fn reader(self, mut archive: Box<dyn Read>) -> io::Result<Box<dyn Read>> {
        io::copy(&mut archive.by_ref().take(self.start), &mut io::sink())?;
        let mut bytes: Box<dyn Read> = Box::new(archive.take(self.bytes));
        if self.is_deflated {
            bytes = Box::new(DeflateDecoder::new(bytes));
        }
        Ok(match self.checksum {
            Some(expected) => Box::new(Checked { bytes: CrcReader::new(bytes), expected }),
            None => bytes,
        })
    }
}

/// Fails at its end unless the bytes have their checksum.
struct Checked {
    bytes: CrcReader<Box<dyn Read>>,
    expected: u32,
}

impl Read for Checked {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        match self.bytes.read(into)? {
            0 if !into.is_empty() && self.bytes.crc().sum() != self.expected => {
                Err(io::Error::other("the zip archive is damaged: its checksum is wrong"))
            }
            read => Ok(read),
        }
    }
}
