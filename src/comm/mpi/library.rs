//! Finds the MPI of the launcher at run time, so that one binary serves every cluster.

use std::path::{Path, PathBuf};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};

use crate::comm::launcher::{LIBRARY_VARIABLE, Launcher};
use crate::error::{Result, error};

const OPEN_MPI: &[&str] = &["libmpi.so.40"];
const MPICH: &[&str] = &["libmpi.so.12", "libmpich.so.12"];

/// Returns the library, which stays loaded, and the name by which it was found.
pub fn load(launcher: &Launcher) -> Result<(&'static Library, PathBuf)> {
    if let Some(path) = std::env::var_os(LIBRARY_VARIABLE).filter(|path| !path.is_empty()) {
        return open(path.into())
            .map_err(|cause| error!(Environment, "{LIBRARY_VARIABLE}: {cause}"));
    }
    let names = if launcher.speaks_pmi() { [MPICH, OPEN_MPI] } else { [OPEN_MPI, MPICH] }.concat();
    let folders = folders();
    let paths = names.iter().flat_map(|name| folders.iter().map(move |folder| folder.join(name)));
    paths.into_iter().find_map(|path| open(path).ok()).ok_or_else(|| {
        error!(
            Environment,
            "{launcher}, but none of {} can be loaded; add the folder of the launcher's MPI to \
             LD_LIBRARY_PATH, or name its library in {LIBRARY_VARIABLE}",
            names.join(", ")
        )
    })
}

/// The folders to search: those of the installations that hold our parent, which is the launcher as
/// a rule, and this program. The last is empty, and leaves the search to the system.
fn folders() -> Vec<PathBuf> {
    let parent = format!("/proc/{}/exe", std::os::unix::process::parent_id());
    let programs = [std::fs::read_link(parent), std::env::current_exe()];
    let prefixes = programs.iter().flatten().filter_map(|program| program.ancestors().nth(2));
    // A guess at the system's own prefix would come before LD_LIBRARY_PATH.
    let private = prefixes.filter(|prefix| *prefix != Path::new("/usr"));
    private.map(|prefix| prefix.join("lib")).chain([PathBuf::new()]).collect()
}

fn open(path: PathBuf) -> Result<(&'static Library, PathBuf), libloading::Error> {
    // SAFETY: MPI libraries are made to be loaded so. Their plugins and our driver need the
    // symbols to be global.
    let library = unsafe { Library::open(Some(&path), RTLD_LAZY | RTLD_GLOBAL) }?;
    Ok((Box::leak(Box::new(library)), path))
}
