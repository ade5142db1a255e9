//! METIS, in a process of its own.
//!
//! While it runs, METIS takes SIGTERM and SIGABRT for its own errors, in all threads of a process.
//! It also prints to stdout, and cannot be stopped. So a rank starts this program again under
//! another name, and talks to it through a socket that is its stdin.

use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use metis::Idx;
use metis::option::{NCuts, Seed, UFactor};
use serde::{Deserialize, Serialize};

use crate::comm::Comm;
use crate::error::{Error, Result, error};
use crate::meter;

const PROGRAM_NAME: &str = "shuffle-metis";
const OUT_OF_MEMORY: u8 = 7;
const TICK: Duration = Duration::from_millis(20);

/// A scheduler signals all processes of a job, and may reach METIS before the rank.
const SIGNAL_LAG: Duration = Duration::from_millis(500);

/// A graph in compressed rows, and how to cut it.
#[derive(Serialize, Deserialize)]
pub struct Problem {
    pub starts: Vec<Idx>,
    pub neighbours: Vec<Idx>,
    pub edge_weights: Vec<Idx>,
    /// Each node has one weight for each constraint.
    pub node_weights: Vec<Idx>,
    pub constraints: Idx,
    pub parts: Idx,
    pub tries: Idx,
    pub seed: Idx,
    /// How far above the mean a partition may be, in thousandths.
    pub tolerance: Idx,
}

/// Ends the process when the rank stops waiting for it.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Problem {
    /// The partition of each node. Gives up as soon as the job fails or is told to end.
    pub fn solve(self, comm: &Comm) -> Result<Vec<Idx>> {
        let (mut running, mut socket) =
            start().map_err(|cause| error!(Environment, "cannot start METIS: {cause}"))?;
        // A process that does not listen has ended, and its status says why.
        let _ = self.send(&socket);
        let mut answer = Vec::new();
        while socket.read_to_end(&mut answer).is_err_and(|e| e.kind() == ErrorKind::WouldBlock) {
            comm.check()?;
        }
        if running.0.wait()?.success()
            && let Some((assignment, nanoseconds)) = answer.split_last_chunk()
        {
            meter::count_help(Duration::from_nanos(u64::from_ne_bytes(*nanoseconds)));
            return Ok(bytemuck::pod_collect_to_vec(assignment));
        }
        let ended = Instant::now();
        while ended.elapsed() < SIGNAL_LAG {
            comm.check()?;
            std::thread::sleep(TICK);
        }
        Err(running.failure()?)
    }

    fn send(self, socket: &UnixStream) -> io::Result<()> {
        let mut writer = BufWriter::new(socket);
        rmp_serde::encode::write(&mut writer, &self).map_err(io::Error::other)?;
        writer.flush()
    }
}

fn start() -> io::Result<(Running, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_read_timeout(Some(TICK))?;
    // This path holds even if the program's file has been replaced since it started.
    let child = Command::new("/proc/self/exe")
        .arg0(PROGRAM_NAME)
        .process_group(0)
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()?;
    Ok((Running(child), ours))
}

impl Running {
    fn failure(&mut self) -> Result<Error> {
        let status = self.0.wait()?;
        let mut said = Vec::new();
        if let Some(mut stderr) = self.0.stderr.take() {
            stderr.read_to_end(&mut said)?;
        }
        let said = String::from_utf8_lossy(&said).split_whitespace().collect::<Vec<_>>().join(" ");
        // METIS reports a lack of memory in its inner calls only in words.
        let lacks_memory =
            status.code() == Some(OUT_OF_MEMORY.into()) || said.contains("allocation");
        let advice = "run the same command again to go on";
        Ok(match status.signal() {
            Some(libc::SIGINT) => error!(Interrupted, "METIS was interrupted; {advice}"),
            Some(libc::SIGTERM) => error!(Terminated, "METIS was terminated; {advice}"),
            Some(libc::SIGKILL) => error!(Other, "METIS was killed, perhaps for lack of memory"),
            _ if lacks_memory => error!(Other, "METIS ran out of memory: {said}"),
            _ => error!(Bug, "METIS failed ({status}): {said}"),
        })
    }
}

/// Solves one problem, if this process was started for that.
pub fn serve_if_asked() -> Option<ExitCode> {
    if std::env::args_os().next()? != PROGRAM_NAME {
        return None;
    }
    let Err(cause) = serve() else { return Some(ExitCode::SUCCESS) };
    eprintln!("{cause}");
    let lacks_memory = matches!(cause.downcast_ref(), Some(metis::Error::Memory));
    Some(if lacks_memory { OUT_OF_MEMORY.into() } else { ExitCode::FAILURE })
}

fn serve() -> Result<(), Box<dyn std::error::Error>> {
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    // A request to stop at the next commit is for the rank.
    signal_hook::flag::register(libc::SIGUSR1, std::sync::Arc::default())?;
    let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let problem: Problem = rmp_serde::from_read(BufReader::new(&socket))?;
    let mut assignment = vec![0; problem.starts.len() - 1];
    metis::Graph::new(problem.constraints, problem.parts, &problem.starts, &problem.neighbours)?
        .set_vwgt(&problem.node_weights)
        .set_adjwgt(&problem.edge_weights)
        .set_option(NCuts(problem.tries))
        .set_option(Seed(problem.seed))
        .set_option(UFactor(problem.tolerance))
        .part_kway(&mut assignment)?;
    socket.write_all(bytemuck::cast_slice(&assignment))?;
    Ok(socket.write_all(&(meter::cpu_time().as_nanos() as u64).to_ne_bytes())?)
}
