//! Anonymous files in memory. They need no room in `/dev/shm`, and cannot be left behind.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::time::SystemTime;

use rustix::fs::{MemfdFlags, memfd_create};
use serde::{Deserialize, Serialize};

/// A file without a place in any folder, which lasts while it is open or mapped.
pub struct MemoryFile {
    pub file: File,
    name: String,
}

/// Tells other processes of the machine how to open a [`MemoryFile`].
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Address {
    process: u32,
    descriptor: i32,
    /// No other file has this name, so a process of the same number elsewhere is told apart.
    name: String,
}

impl MemoryFile {
    pub fn create(purpose: &str) -> io::Result<Self> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let name = format!("shuffle-{purpose}-{}", now.as_nanos());
        Ok(Self { file: memfd_create(&name, MemfdFlags::CLOEXEC)?.into(), name })
    }

    pub fn address(&self) -> Address {
        let descriptor = self.file.as_raw_fd();
        Address { process: std::process::id(), descriptor, name: self.name.clone() }
    }
}

impl Address {
    pub fn open(&self) -> io::Result<File> {
        let link = PathBuf::from(format!("/proc/{}/fd/{}", self.process, self.descriptor));
        if !std::fs::read_link(&link)?.to_string_lossy().contains(&self.name) {
            return Err(io::ErrorKind::NotFound.into());
        }
        File::options().read(true).write(true).open(link)
    }
}
