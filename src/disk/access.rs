//! A file that replaces another is open to the same people.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;

use crate::error::{InFile, Result};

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
