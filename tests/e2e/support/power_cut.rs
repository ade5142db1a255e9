//! Replays the trace of a killed run, and takes back whatever was not synced.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use serde::Deserialize;

#[derive(Deserialize)]
enum Operation {
    Create(PathBuf),
    CreateFolder(PathBuf),
    Write(PathBuf, u64, usize),
    Close(serde::de::IgnoredAny),
    Sync(PathBuf),
    Rename(PathBuf, PathBuf),
    Remove(PathBuf),
    RemoveFolder(PathBuf),
}
use Operation::{Close, Create, CreateFolder, Remove, RemoveFolder, Rename, Sync, Write};

/// Returns how many writes and folder entries were lost.
pub fn cut_power(trace: &Path, rng: &mut Rng) -> usize {
    let log = fs::read_to_string(trace.join("log")).unwrap_or_default();
    let log: Vec<(u64, Operation)> =
        log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let destroyed = |number: &u64| trace.join(number.to_string());
    // Either all that may be lost is lost, or about half of it.
    let everything = rng.bool();
    garble_writes(&log, &destroyed, || everything || rng.bool())
        + undo_entries(&log, &destroyed, || everything || rng.bool())
}

fn garble_writes(
    log: &[(u64, Operation)],
    destroyed: &dyn Fn(&u64) -> PathBuf,
    mut lose: impl FnMut() -> bool,
) -> usize {
    let mut unsynced: HashMap<PathBuf, Vec<(u64, usize)>> = HashMap::new();
    for (number, operation) in log {
        let mut follow = |from: &PathBuf, to: PathBuf| {
            unsynced.remove(from).map(|writes| unsynced.insert(to, writes))
        };
        match operation {
            Rename(from, to) => drop((follow(to, destroyed(number)), follow(from, to.clone()))),
            Remove(path) => drop(follow(path, destroyed(number))),
            Write(path, offset, bytes) => {
                unsynced.entry(path.clone()).or_default().push((*offset, *bytes))
            }
            Sync(path) | Create(path) => drop(unsynced.remove(path)),
            _ => {}
        }
    }
    let mut lost = 0;
    let mut files = Vec::from_iter(unsynced);
    files.sort();
    for (path, writes) in files {
        let file = fs::File::options().write(true).open(path).unwrap();
        // The worst case: size and time look right, and the bytes are not.
        let modified = file.metadata().unwrap().modified().unwrap();
        for (offset, bytes) in writes.into_iter().filter(|_| lose()) {
            lost += 1;
            match lost % 4 {
                0 => file.set_len(offset).unwrap(),
                kind => file.write_all_at(&vec![[0, 0xa5, b'7'][kind - 1]; bytes], offset).unwrap(),
            }
        }
        file.set_modified(modified).unwrap();
    }
    lost
}

/// A change to a folder's entries lasts once that folder is synced.
fn undo_entries(
    log: &[(u64, Operation)],
    destroyed: &dyn Fn(&u64) -> PathBuf,
    mut lose: impl FnMut() -> bool,
) -> usize {
    let mut synced = HashSet::new();
    let mut settled = HashSet::new();
    let mut lost = 0;
    for (number, operation) in log.iter().rev() {
        let paths = match operation {
            Write(..) | Close(_) => continue,
            Sync(path) => {
                synced.insert(path.as_path());
                continue;
            }
            Rename(from, to) => vec![to, from],
            Create(path) | CreateFolder(path) | Remove(path) | RemoveFolder(path) => vec![path],
        };
        // What a later change that lasted depends on has lasted too.
        if synced.contains(paths[0].parent().unwrap())
            || paths.iter().any(|path| settled.contains(path))
            || !lose()
        {
            settled.extend(paths);
            continue;
        }
        let restore = |path| fs::rename(destroyed(number), path);
        let undone = match operation {
            Create(path) => fs::remove_file(path),
            CreateFolder(path) => fs::remove_dir_all(path),
            Remove(path) => restore(path),
            RemoveFolder(path) => fs::create_dir(path),
            Rename(from, to) => fs::rename(to, from).inspect(|()| drop(restore(to))),
            Write(..) | Close(_) | Sync(_) => unreachable!(),
        };
        lost += usize::from(undone.is_ok());
    }
    lost
}
