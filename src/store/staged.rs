//! Where files wait to be published: below `.shuffle/` in their output folder, or in a bucket as
//! uploads that are not completed.

use std::path::{Path, PathBuf};

use super::record;
use crate::dataset::Files;
use crate::disk::{self, Durability, UploadState};
use crate::error::{InFile, Result};

/// The names to which a stage may have begun uploads. Not every server can list those of a prefix.
const ANNOUNCED: &str = "uploads.json";

/// The folder, inside an output folder, that is shuffle's own.
pub fn private(folder: &Path) -> PathBuf {
    folder.join(".shuffle")
}

/// Where a stage writes the files that will be published in `folder`.
pub fn staging(folder: &Path, stage: &str, key: &str) -> PathBuf {
    private(folder).join(format!("{stage}.{key}"))
}

/// The staging folders in `folder`, each with its stage's name.
pub fn stagings(folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    let named = |path: PathBuf| {
        let (stage, key) = path.file_name()?.to_str()?.rsplit_once('.')?;
        let is_key = key.len() == 32 && key.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_key.then(|| (stage.to_owned(), path.clone()))
    };
    Ok(disk::entries(&private(folder))?.into_iter().filter_map(named).collect())
}

/// Where the file that will be published as `name` waits.
pub fn path(staging: &Path, name: &str) -> PathBuf {
    staging.join(name.replace('%', "%25").replace('/', "%2F"))
}

/// Comes before any upload to these names begins, so that it can be found and aborted.
pub fn announce(staging: &Path, names: &[&str]) -> Result<()> {
    record::save(&staging.join(ANNOUNCED), &names, Durability::Synced)
}

/// Gives up the files in a staging folder of `folder`.
pub fn abandon(folder: &Path, staging: &Path) -> Result<()> {
    if disk::properties(folder).has_uploads {
        let names: Vec<String> = record::load(&staging.join(ANNOUNCED))?.unwrap_or_default();
        disk::each_in(folder, &names, |name| abort_uploads(&folder.join(name)))?;
    }
    disk::remove(staging)
}

pub fn abort_uploads(path: &Path) -> Result<()> {
    disk::storage(path).abort_uploads(path)
}

/// Where a file is on this rank's disk: waiting, or published. None if it is missing, or has another
/// size or time. An upload is at its place from the start.
pub(super) fn locate(files: &Files, name: &str) -> Result<Option<PathBuf>> {
    let place = files.folder.join(name);
    let stamp = files.stamps[name];
    if !disk::properties(&place).has_uploads {
        let waiting = files.staging.iter().map(|staging| path(staging, name));
        return Ok(waiting.chain([place]).find(|at| disk::stamp(at).is_ok_and(|now| now == stamp)));
    }
    let is_there = match files.uploads.get(name) {
        Some(upload) => upload.state(&place).map(|state| state != UploadState::Lost),
        None => disk::if_present(disk::stamp(&place)).map(|now| now == Some(stamp)),
    };
    Ok(is_there.reading(&place)?.then_some(place))
}
