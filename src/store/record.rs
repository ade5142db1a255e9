//! Small JSON files that carry a format version and a checksum: manifests, journals and ledgers.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::disk::{self, Durability};
use crate::error::{Error, InFile, Result, ensure, error};

/// The version of everything that is stored in a work directory or beside an output.
pub const FORMAT_VERSION: u64 = 3;

/// Manifests of earlier versions are migrated. The other records have not changed.
const OLDEST_VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
struct Envelope<'a> {
    version: u64,
    /// The CRC-32 of the body's text.
    checksum: u32,
    #[serde(borrow)]
    body: &'a RawValue,
}

/// The record as one line.
pub fn encode(path: &Path, record: &impl Serialize) -> Result<Vec<u8>> {
    let body = serde_json::value::to_raw_value(record).writing(path)?;
    let envelope = Envelope {
        version: FORMAT_VERSION,
        checksum: crc32fast::hash(body.get().as_bytes()),
        body: &body,
    };
    Ok((serde_json::to_string(&envelope).writing(path)? + "\n").into_bytes())
}

/// A damaged record is no record. One from a newer release is an error.
pub fn decode<T: DeserializeOwned>(path: &Path, bytes: &[u8]) -> Result<Option<T>> {
    Ok(open(path, bytes)?.and_then(|(_, body)| serde_json::from_str(body).ok()))
}

/// The format version and the body of a record; `None` if it is damaged.
pub fn open<'a>(path: &Path, bytes: &'a [u8]) -> Result<Option<(u64, &'a str)>> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u64,
    }
    let Ok(Versioned { version }) = serde_json::from_slice(bytes) else { return Ok(None) };
    ensure!(
        (OLDEST_VERSION..=FORMAT_VERSION).contains(&version),
        Environment,
        "{} has format version {version}, and this release reads version {OLDEST_VERSION} to \
         {FORMAT_VERSION}; use the release that wrote it, or another folder",
        path.display()
    );
    let envelope = serde_json::from_slice::<Envelope>(bytes).ok();
    let sound =
        envelope.filter(|found| crc32fast::hash(found.body.get().as_bytes()) == found.checksum);
    Ok(sound.map(|envelope| (version, envelope.body.get())))
}

pub fn save(path: &Path, record: &impl Serialize, durability: Durability) -> Result<()> {
    disk::replace(path, &encode(path, record)?, durability)
}

/// None if it is missing or damaged: for records of work that can be done again. Any host may have it.
pub fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    read_if_present(path)?.map_or(Ok(None), |bytes| decode(path, &bytes))
}

/// The bytes of a record, from any host that has it.
pub fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>> {
    present(path, disk::read(path))
}

/// None only if it is missing. `remedy` tells users what to do about a damaged one.
pub fn load_undamaged<T: DeserializeOwned>(path: &Path, remedy: &str) -> Result<Option<T>> {
    let damaged = || error!(Disk, "{} is damaged; {remedy}", path.display());
    let bytes = present(path, disk::read_own(path))?;
    bytes.map(|bytes| decode(path, &bytes)?.ok_or_else(damaged)).transpose()
}

fn present(path: &Path, read: std::io::Result<Vec<u8>>) -> Result<Option<Vec<u8>>> {
    disk::if_present(read).map_err(|cause| unreadable(path, &cause))
}

pub fn unreadable(path: &Path, cause: &std::io::Error) -> Error {
    error!(Disk, "cannot read {}: {cause}", path.display())
}
