//! A draft is a file that will replace another by a rename. It is open to the same people.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use crate::error::{InFile, Result};

/// Where a file is written before it is renamed to `path`.
pub fn draft_of(path: &Path) -> PathBuf {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    path.with_file_name(format!(".{name}.shuffle-draft"))
}

/// The file that `path` is the draft of, if it is one.
pub fn drafted_in(path: &Path) -> Option<PathBuf> {
    let name = path.file_name()?.to_str()?.strip_prefix('.')?.strip_suffix(".shuffle-draft")?;
    Some(path.with_file_name(name))
}

/// Gives `new` the mode and the group of the regular file `old`, if there is one. `more` are further
/// bits of the mode.
pub fn keep_access(old: &Path, new: &Path, more: u32) -> Result<()> {
    const ALL: u32 = 0o777;
    const GROUP: u32 = 0o070;
    let Some(wanted) = fs::metadata(old).ok().filter(fs::Metadata::is_file) else { return Ok(()) };
    let found = fs::metadata(new).writing(new)?;
    let mut mode = (wanted.mode() & ALL) | more;
    if found.gid() != wanted.gid() && chown(new, None, Some(wanted.gid())).is_err() {
        // Those rights were meant for another group.
        mode &= !GROUP;
    }
    if found.mode() & ALL == mode {
        return Ok(());
    }
    fs::set_permissions(new, Permissions::from_mode(mode)).writing(new)
}
