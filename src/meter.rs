//! What a rank spends: CPU time outside waiting, and traffic to disks and to other ranks.
//!
//! A rank is one thread, so each thread counts for itself.

use std::cell::RefCell;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The CPU time and the disk and network traffic that a rank has used.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Spent {
    pub busy_seconds: f64,
    pub bytes_read: u64,
    pub bytes_written: u64,
    pub files_created: u64,
    pub bytes_sent: u64,
    pub messages_sent: u64,
}

thread_local! {
    /// Its busy time is what must be added to the thread's CPU clock.
    static COUNTED: RefCell<Spent> = RefCell::default();
}

impl Spent {
    /// By this thread, since it started.
    pub fn so_far() -> Self {
        let counted = COUNTED.with_borrow(|counted| *counted);
        Self { busy_seconds: counted.busy_seconds + cpu_time().as_secs_f64(), ..counted }
    }

    pub fn since(start: Self) -> Self {
        let now = Self::so_far();
        Self {
            busy_seconds: now.busy_seconds - start.busy_seconds,
            bytes_read: now.bytes_read - start.bytes_read,
            bytes_written: now.bytes_written - start.bytes_written,
            files_created: now.files_created - start.files_created,
            bytes_sent: now.bytes_sent - start.bytes_sent,
            messages_sent: now.messages_sent - start.messages_sent,
        }
    }
}

/// This thread's, in the program and in the kernel. Reading it is a system call.
pub fn cpu_time() -> Duration {
    read_clock(libc::CLOCK_THREAD_CPUTIME_ID)
}

pub fn process_cpu_time() -> Duration {
    read_clock(libc::CLOCK_PROCESS_CPUTIME_ID)
}

fn read_clock(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec::default();
    // SAFETY: the call writes only to `time`.
    unsafe { libc::clock_gettime(clock, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// CPU time of this thread that went into waiting.
pub fn count_idle(time: Duration) {
    COUNTED.with_borrow_mut(|counted| counted.busy_seconds -= time.as_secs_f64());
}

/// CPU time that another thread or a child process spent for this one.
pub fn count_help(time: Duration) {
    COUNTED.with_borrow_mut(|counted| counted.busy_seconds += time.as_secs_f64());
}

pub fn count_read(bytes: u64) {
    COUNTED.with_borrow_mut(|counted| counted.bytes_read += bytes);
}

pub fn count_written(bytes: u64) {
    COUNTED.with_borrow_mut(|counted| counted.bytes_written += bytes);
}

pub fn count_file() {
    COUNTED.with_borrow_mut(|counted| counted.files_created += 1);
}

pub fn count_message(bytes: usize) {
    COUNTED.with_borrow_mut(|counted| {
        counted.messages_sent += 1;
        counted.bytes_sent += bytes as u64;
    });
}
