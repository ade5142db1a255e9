//! Deleting a large file without waiting for its blocks to be freed, which can take a second for
//! each gigabyte.

use std::cell::RefCell;
use std::fs;
use std::io;
use std::path::Path;
use std::thread::{self, JoinHandle};

use super::local::open_if_on_own_device;

/// A smaller file is freed too quickly to be worth a thread.
const LEAST_BYTES: u64 = 32 << 20;

/// A further file waits, so that the space does come free.
const MOST_AT_ONCE: usize = 4;

thread_local! {
    /// The threads that free this rank's last files, from the oldest.
    static FREEING: RefCell<Vec<JoinHandle<()>>> = const { RefCell::new(Vec::new()) };
}

/// Removes the file's name at once. The system frees the blocks when the file is closed, which is
/// left to another thread.
pub fn remove_file(path: &Path, bytes: u64) -> io::Result<()> {
    // NFS would keep an open file in its folder, under another name.
    let held = if bytes >= LEAST_BYTES { open_if_on_own_device(path) } else { None };
    fs::remove_file(path)?;
    if let Some(file) = held {
        FREEING.with_borrow_mut(|threads| {
            threads.retain(|thread| !thread.is_finished());
            if threads.len() == MOST_AT_ONCE {
                let _ = threads.remove(0).join();
            }
            threads.extend(thread::Builder::new().spawn(move || drop(file)));
        });
    }
    Ok(())
}
