//! Running one command, so that neither it nor anything that it starts outlives the job.

use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::guard::Guard;
use crate::comm::Health;
use crate::error::{Result, error};

pub const LONGEST_OUTPUT: usize = 1 << 20;
const STDERR_KEPT: usize = 2000;

/// The statuses with which shells and `timeout` report the same things.
const TIMED_OUT: i64 = 124;
const UNUSABLE_OUTPUT: i64 = 125;
const NOT_STARTED: i64 = 127;

pub struct Attempt {
    pub status: i64,
    pub output: String,
    /// What went wrong, and the end of stderr.
    pub failure: Option<String>,
}

pub struct Runner<'a> {
    health: &'a Health,
    files: &'a Path,
    folder: Option<&'a Path>,
    timeout: Option<Duration>,
    guard: Option<Guard>,
}

impl<'a> Runner<'a> {
    pub fn new(
        health: &'a Health,
        files: &'a Path,
        folder: Option<&'a Path>,
        timeout: Option<Duration>,
    ) -> Self {
        Self { health, files, folder, timeout, guard: None }
    }

    pub fn run(&mut self, arguments: &[String]) -> Result<Attempt> {
        let broken = |cause: io::Error| error!(Environment, "cannot run commands: {cause}");
        let guard =
            self.guard.take().map_or_else(|| Guard::start(Some(self.files)), Ok).map_err(broken)?;
        let mut command = guard.command(&arguments[0]);
        command
            .args(&arguments[1..])
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        self.folder.into_iter().fold(&mut command, Command::current_dir);
        let mut child = match command.spawn() {
            Ok(child) => child,
            Err(cause) => {
                return Ok(Attempt {
                    status: NOT_STARTED,
                    output: String::new(),
                    failure: Some(format!("could not start: {cause}")),
                });
            }
        };

        let mut stdout = Vec::new();
        let mut stderr = Vec::new();
        let (mut status, mut cause) =
            self.supervise(&mut child, [&mut stdout, &mut stderr]).map_err(broken)?;
        // After a failure, whatever the command started goes with its guard.
        self.guard = if cause.is_none() {
            Some(guard)
        } else {
            drop(guard);
            None
        };
        let _ = (child.kill(), child.wait());
        self.health.check()?;
        stdout.pop_if(|last| *last == b'\n');
        let output = String::from_utf8(stdout).unwrap_or_else(|_| {
            status = if status == 0 { UNUSABLE_OUTPUT } else { status };
            cause = cause.take().or(Some("printed what is not UTF-8 text".to_owned()));
            String::new()
        });
        let failure = cause.map(|cause| match String::from_utf8_lossy(&stderr).trim_end() {
            "" => cause,
            end => format!(
                "{cause}; its stderr ends:\n{}",
                end.lines().map(|line| format!("  | {line}")).collect::<Vec<_>>().join("\n")
            ),
        });
        Ok(Attempt { status, output, failure })
    }

    /// Collects stdout and stderr until the command ends or must be ended. Returns its status, and
    /// the cause if it failed.
    fn supervise(
        &self,
        child: &mut Child,
        mut texts: [&mut Vec<u8>; 2],
    ) -> io::Result<(i64, Option<String>)> {
        let ends = [child.stdout.take().map(OwnedFd::from), child.stderr.take().map(OwnedFd::from)];
        let mut pipes = ends.map(|end| end.map(std::fs::File::from));
        let start = Instant::now();
        let mut exit = None;
        loop {
            // Once both pipes have closed, the exit is as a rule microseconds away.
            let open = pipes.iter().any(Option::is_some);
            let wait = if exit.is_some() {
                Duration::ZERO
            } else if open {
                Duration::MAX
            } else {
                start.elapsed() / 32
            };
            let heard = read_ready(&mut pipes, &mut texts, wait.min(Duration::from_millis(25)))?;
            texts[1].drain(..texts[1].len().saturating_sub(STDERR_KEPT));
            if texts[0].len() > LONGEST_OUTPUT {
                texts[0].clear();
                return Ok((
                    UNUSABLE_OUTPUT,
                    Some(format!("printed more than the limit of {} MiB", LONGEST_OUTPUT >> 20)),
                ));
            }
            let last_exit = if heard { None } else { exit };
            match last_exit
                .map(|exit: std::process::ExitStatus| (exit.code(), exit.signal().unwrap_or(0)))
            {
                Some((Some(code), _)) => {
                    return Ok((
                        code.into(),
                        (code != 0).then(|| format!("exited with status {code}")),
                    ));
                }
                Some((None, signal)) => {
                    return Ok((
                        128 + i64::from(signal),
                        Some(format!("was ended by signal {signal}")),
                    ));
                }
                None => exit = child.try_wait()?,
            }
            if exit.is_none() && self.timeout.is_some_and(|timeout| start.elapsed() > timeout)
                || self.health.check().is_err()
            {
                return Ok((
                    TIMED_OUT,
                    Some(format!(
                        "timed out after {} s",
                        self.timeout.unwrap_or_default().as_secs_f64()
                    )),
                ));
            }
        }
    }
}

/// Reads from the pipes that have something within `wait`, and says whether any had.
fn read_ready(
    pipes: &mut [Option<std::fs::File>; 2],
    texts: &mut [&mut Vec<u8>; 2],
    wait: Duration,
) -> io::Result<bool> {
    let mut watched: Vec<_> =
        pipes.iter().flatten().map(|pipe| PollFd::new(pipe, PollFlags::IN)).collect();
    rustix::io::retry_on_intr(|| {
        poll(&mut watched, Some(&Timespec { tv_sec: 0, tv_nsec: wait.subsec_nanos().into() }))
    })?;
    let ready: Vec<bool> = watched.iter().map(|pipe| !pipe.revents().is_empty()).collect();
    let open = pipes.iter_mut().zip(texts).filter(|(pipe, _)| pipe.is_some());
    for ((pipe, text), _) in open.zip(&ready).filter(|(_, ready)| **ready) {
        let mut buffer = [0; 16 << 10];
        match pipe.as_mut().map_or(Ok(0), |pipe| pipe.read(&mut buffer))? {
            0 => *pipe = None,
            read => text.extend_from_slice(&buffer[..read]),
        }
    }
    Ok(ready.contains(&true))
}
