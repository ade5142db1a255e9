//! A lease in a file, for file systems whose locks hold on one host only. Its holder renews it by
//! setting its time of modification.

use std::fs;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW, utimensat};

use super::address::parent;
use super::lease::{Ending, Found, Medium, Written};
use super::stamp::{if_present, refresh};

/// The file has three lines: the holder, the lock that it holds, and a random number.
pub struct LeaseFile {
    path: PathBuf,
    lock: PathBuf,
    /// Two processes that agree on it keep each other out by `flock`.
    lock_identity: String,
    text: String,
}

impl LeaseFile {
    /// No live process on this host may hold the `flock` on `lock`, other than the caller.
    pub fn new(path: &Path, lock: &Path) -> io::Result<Self> {
        let kernel = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let found = fs::metadata(lock)?;
        Ok(Self {
            path: path.to_owned(),
            lock: lock.to_owned(),
            lock_identity: format!("{} {} {}", kernel.trim(), found.dev(), found.ino()),
            text: String::new(),
        })
    }

    /// Reads the file server's clock. Those who may not write there have only their own.
    fn now(&self) -> SystemTime {
        let touched = touch(&self.lock).and_then(|()| fs::metadata(&self.lock)?.modified());
        touched.unwrap_or_else(|_| SystemTime::now())
    }

    /// Returns the text and the time of the last renewal, whatever an NFS client remembers.
    fn read(&self) -> io::Result<Option<(String, SystemTime)>> {
        let read = || {
            refresh(parent(&self.path))?;
            let mut file = fs::File::open(&self.path)?;
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes)?;
            Ok((String::from_utf8_lossy(&bytes).into_owned(), file.metadata()?.modified()?))
        };
        match if_present(read()) {
            Err(error) if error.kind() == ErrorKind::StaleNetworkFileHandle => Ok(None),
            result => result,
        }
    }
}

fn touch(path: &Path) -> io::Result<()> {
    let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
    let times = Timestamps { last_access: now, last_modification: now };
    Ok(utimensat(CWD, path, &times, AtFlags::empty())?)
}

impl Medium for LeaseFile {
    fn path(&self) -> &Path {
        &self.path
    }

    fn takes_late_requests(&self) -> bool {
        false
    }

    fn look(&self) -> io::Result<Option<Found>> {
        let Some((text, renewed)) = self.read()? else { return Ok(None) };
        let age = match text.lines().nth(1) {
            // An empty file is being written.
            None if !text.is_empty() => Duration::MAX,
            Some(lock) if lock == self.lock_identity => Duration::MAX,
            _ => self.now().duration_since(renewed).unwrap_or_default(),
        };
        Ok(Some(Found { version: format!("{text}{renewed:?}"), text, age }))
    }

    fn claim(&mut self, holder: &str, over: Option<Found>) -> io::Result<Option<Written>> {
        if let Some(over) = over {
            if self.look()?.is_some_and(|now| now.version != over.version) {
                return Ok(None);
            }
            // If two runs get here at once, one removes the other's claim, whose renewal then fails.
            if_present(fs::remove_file(&self.path))?;
        }
        self.text = format!("{holder}\n{}\n{:x}\n", self.lock_identity, fastrand::u128(..));
        let mut file = match fs::File::create_new(&self.path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists && self.read()?.is_some() => {
                return Ok(None);
            }
            created => created?,
        };
        file.write_all(self.text.as_bytes()).inspect_err(|_| drop(fs::remove_file(&self.path)))?;
        Ok(Some(Written { server_time: None }))
    }

    fn is_own(&self) -> io::Result<bool> {
        Ok(self.read()?.is_some_and(|(text, _)| text == self.text))
    }

    fn renew(&mut self) -> io::Result<Option<Written>> {
        if_present(touch(&self.path))?;
        Ok(self.is_own()?.then_some(Written { server_time: None }))
    }

    /// Without its holder's name, an output folder is the same after every run.
    fn end(&mut self, _: Ending) -> io::Result<()> {
        if self.is_own()? { fs::remove_file(&self.path) } else { Ok(()) }
    }
}
