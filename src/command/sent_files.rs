//! The files that are sent to every rank before its first task.

use std::collections::HashMap;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::comm::Comm;
use crate::disk;
use crate::error::{InFile, Result};

/// Gives every rank its own copy of each named file in `folder`, and returns the copies' paths by name.
pub fn send_files<'a>(
    comm: &Comm,
    files: impl Iterator<Item = (&'a str, &'a Path)>,
    folder: &Path,
) -> Result<HashMap<&'a str, String>> {
    let mut paths = HashMap::new();
    for (at, (name, path)) in files.enumerate() {
        // An object has no mode, and may be a program.
        let mode =
            comm.on_root(|| Ok(path.metadata().map_or(0o755, |m| m.permissions().mode())))?;
        let read =
            |(file, bytes): (disk::Input, u64)| file.read_at(0, bytes as usize).reading(path);
        let mut bytes = if comm.is_root() { disk::open(path).and_then(read)? } else { Vec::new() };
        comm.broadcast_array(0, &mut bytes)?;
        let copy = folder.join(at.to_string()).join(path.file_name().unwrap_or_default());
        disk::create_folder(disk::parent(&copy), disk::Durability::Unsynced)?;
        disk::File::create(&copy)?.finish_with(&bytes)?;
        std::fs::set_permissions(&copy, PermissionsExt::from_mode(mode)).writing(&copy)?;
        paths.insert(name, copy.to_string_lossy().into_owned());
    }
    // A program cannot be run while a child of another thread still holds it open for writing.
    comm.barrier()?;
    Ok(paths)
}
