//! Fault injection and tracing for the tests. Without hooks, each function just runs its operation
//! once the leases permit it, and adds advice to its error.

use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use serde::Serialize;

use super::lease::wait_for_permit;
use super::local::with_advice;
use crate::hooks::{Fault, HOOKS};

#[derive(Clone, Copy, Serialize)]
pub enum Operation<'a> {
    Create(&'a Path),
    CreateFolder(&'a Path),
    Write(&'a Path, u64, usize),
    Close(&'a Path),
    Sync(&'a Path),
    Rename(&'a Path, &'a Path),
    Remove(&'a Path),
    RemoveFolder(&'a Path),
}

/// Operations so far. It is held during each, so that the trace has their true order.
static COUNT: Mutex<u64> = Mutex::new(0);

pub fn is_counting() -> bool {
    HOOKS.fault.is_some() || HOOKS.trace.is_some()
}

pub fn guard<T>(operation: Operation, run: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    intercept(operation, || Ok(()), run).map_err(with_advice)
}

/// `write` is told how many of the bytes to write.
pub fn guard_write(
    path: &Path,
    offset: u64,
    bytes: usize,
    write: impl Fn(usize) -> io::Result<()>,
) -> io::Result<()> {
    intercept(Operation::Write(path, offset, bytes), || write(bytes / 2), || write(bytes))
        .map_err(with_advice)
}

fn intercept<T>(
    operation: Operation,
    run_halfway: impl FnOnce() -> io::Result<()>,
    run: impl FnOnce() -> io::Result<T>,
) -> io::Result<T> {
    let run = || wait_for_permit().and_then(|()| run());
    if !is_counting() {
        return run();
    }
    let mut count = COUNT.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    *count += 1;
    match HOOKS.fault {
        Some((at, fault)) if at == *count => {
            io::stderr().write_all(format!("injected fault {at}\n").as_bytes())?;
            if matches!(operation, Operation::Write(..)) {
                trace(*count, operation, run_halfway)?;
            }
            inject(fault)?;
        }
        Some((at, Fault::Full)) if at < *count && needs_space(operation) => inject(Fault::Full)?,
        _ => {}
    }
    trace(*count, operation, run)
}

fn needs_space(operation: Operation) -> bool {
    matches!(operation, Operation::Create(_) | Operation::CreateFolder(_) | Operation::Write(..))
}

fn inject(fault: Fault) -> io::Result<()> {
    match fault {
        Fault::Error => Err(io::Error::from_raw_os_error(libc::EIO)),
        Fault::Full => Err(io::Error::from_raw_os_error(libc::ENOSPC)),
        Fault::Unsupported => Err(io::Error::from_raw_os_error(libc::ENOSYS)),
        Fault::Panic => panic!("the test asked for it"),
        Fault::Signal(signal) => signal_hook::low_level::raise(signal),
        Fault::Slow(seconds) => {
            std::thread::sleep(Duration::from_secs(seconds));
            Ok(())
        }
    }
}

/// Logs an operation that succeeds, and keeps the file that it destroys, so that it can be undone.
fn trace<T>(
    number: u64,
    operation: Operation,
    run: impl FnOnce() -> io::Result<T>,
) -> io::Result<T> {
    let Some(folder) = &HOOKS.trace else { return run() };
    if let Operation::Rename(_, lost) | Operation::Remove(lost) = operation
        && lost.exists()
    {
        fs::hard_link(lost, folder.join(number.to_string()))?;
    }
    let result = run()?;
    let line = serde_json::to_string(&(number, operation))? + "\n";
    let own_log = format!("log of {}", std::thread::current().name().unwrap_or("a helper"));
    for name in ["log", &own_log] {
        let mut log = fs::File::options().create(true).append(true).open(folder.join(name))?;
        log.write_all(line.as_bytes())?;
    }
    Ok(result)
}
