//! A user's Python function in a child process, which lives from its first batch to its last.
//! `serve.py` is the other end, and describes the messages.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Child;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::guard::Guard;
use crate::comm::Comm;
use crate::error::{Error, Result, error};

const SERVE: &str = include_str!("serve.py");
const DONE: u8 = b'D';

/// How often a rank that waits for its child looks at the clock and at the job's health.
const TICK: Duration = Duration::from_millis(50);

/// How long a child may take to end by itself, as when it flushes its own files.
const TIME_TO_END: Duration = Duration::from_secs(10);

/// A function or a class in some source.
#[derive(Clone, Serialize, Deserialize)]
pub struct Function {
    /// The name of the source in tracebacks. Modules beside it can be imported.
    pub file: String,
    pub source: String,
    pub name: String,
    /// The keyword arguments of the function, or of the class's constructor.
    pub arguments: Map<String, Value>,
}

/// The bytes that were asked for, or what went wrong in the child.
pub type Reply = Result<Vec<u8>, String>;

/// A child that has loaded the function.
pub struct Interpreter<'a> {
    comm: &'a Comm,
    child: Child,
    socket: UnixStream,
    /// When the present call began, and how long it may take.
    clock: Option<(Instant, Duration)>,
    /// Whether it is between two calls, and can take another.
    pub is_ready: bool,
    _guard: Guard,
}

/// What tells the ranks apart, and keeps those of a host from each taking all its cores.
fn environment(comm: &Comm, neighbours: &[usize]) -> Vec<(&'static str, usize)> {
    let mut variables = vec![
        ("SHUFFLE_RANK", comm.rank()),
        ("SHUFFLE_RANKS", comm.size()),
        ("SHUFFLE_LOCAL_RANK", neighbours.partition_point(|rank| *rank < comm.rank())),
        ("SHUFFLE_LOCAL_RANKS", neighbours.len()),
    ];
    if std::env::var_os("OMP_NUM_THREADS").is_none() {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        variables.push(("OMP_NUM_THREADS", (cores / neighbours.len()).max(1)));
    }
    variables
}

impl<'a> Interpreter<'a> {
    /// `neighbours` are the ranks of this machine. The inner error is that of loading the function.
    pub fn start(
        comm: &'a Comm,
        neighbours: &[usize],
        python: &str,
        function: &Function,
    ) -> Result<Result<Self, String>> {
        let broken = |cause: io::Error| {
            error!(Environment, "cannot run {python}: {cause}; set `python`, or SHUFFLE_PYTHON")
        };
        let guard = Guard::start(None).map_err(broken)?;
        let (socket, theirs) = UnixStream::pair().map_err(broken)?;
        socket.set_read_timeout(Some(TICK)).map_err(broken)?;
        socket.set_write_timeout(Some(TICK)).map_err(broken)?;
        let variables = environment(comm, neighbours).into_iter();
        let child = (guard.command(python))
            .args(["-u", "-c", SERVE])
            .envs(variables.map(|(name, value)| (name, value.to_string())))
            .stdin(OwnedFd::from(theirs))
            .stdout(io::stderr())
            .spawn()
            .map_err(broken)?;
        let mut interpreter =
            Self { comm, child, socket, clock: None, is_ready: true, _guard: guard };
        let setup = serde_json::to_vec(function).map_err(Error::other)?;
        Ok(interpreter.call(&setup, None, u64::MAX)?.map(|_| interpreter))
    }

    /// Sends a message, and waits for a reply of at most `most_bytes`.
    pub fn call(
        &mut self,
        message: &[u8],
        timeout: Option<Duration>,
        most_bytes: u64,
    ) -> Result<Reply> {
        self.clock = timeout.map(|timeout| (Instant::now(), timeout));
        let exchanged = self.exchange(message, most_bytes);
        self.is_ready = exchanged.is_ok();
        self.comm.check()?;
        Ok(exchanged.unwrap_or_else(|cause| Err(self.explain(&cause))))
    }

    fn exchange(&mut self, message: &[u8], most_bytes: u64) -> io::Result<Reply> {
        self.write_all(&[&[DONE][..], &(message.len() as u64).to_le_bytes()].concat())?;
        self.write_all(message)?;
        let mut header = [0; 9];
        self.read_exact(&mut header)?;
        let [kind, length @ ..] = header;
        let length = u64::from_le_bytes(length);
        if length > most_bytes {
            return Err(io::Error::other(format!(
                "it returned {length} bytes for one batch, and the memory has room for {most_bytes}; \
                 lower `batch_rows`, or raise --memory"
            )));
        }
        let mut reply = vec![0; length as usize];
        self.read_exact(&mut reply)?;
        Ok(if kind == DONE { Ok(reply) } else { Err(String::from_utf8_lossy(&reply).into_owned()) })
    }

    fn explain(&mut self, cause: &io::Error) -> String {
        if cause.kind() == ErrorKind::Other {
            return cause.to_string();
        }
        match self.wait(Duration::from_secs(1)) {
            Some(status) => format!("its process ended with {status}"),
            None => format!("its process closed the connection: {cause}"),
        }
    }

    fn wait(&mut self, patience: Duration) -> Option<std::process::ExitStatus> {
        let start = Instant::now();
        loop {
            let status = self.child.try_wait().ok().flatten();
            if status.is_some() || start.elapsed() > patience || self.comm.check().is_err() {
                return status;
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    /// Lets the child end by itself. Dropping it ends it at once.
    pub fn finish(mut self) {
        if self.socket.shutdown(std::net::Shutdown::Write).is_ok() {
            self.wait(TIME_TO_END);
        }
    }

    /// Tries a transfer until it moves something, for as long as the child lives and has time.
    fn patiently(
        &mut self,
        mut transfer: impl FnMut(&UnixStream) -> io::Result<usize>,
    ) -> io::Result<usize> {
        loop {
            match transfer(&self.socket) {
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => {}
                done => return done,
            }
            self.comm.check().map_err(io::Error::other)?;
            if let Some((_, timeout)) =
                self.clock.filter(|(start, timeout)| start.elapsed() > *timeout)
            {
                return Err(io::Error::other(format!(
                    "it timed out after {} s",
                    timeout.as_secs_f64()
                )));
            }
            // The child's own children may hold the socket open.
            if self.child.try_wait()?.is_some() {
                return transfer(&self.socket).map_err(|_| ErrorKind::UnexpectedEof.into());
            }
        }
    }
}

impl Read for Interpreter<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.patiently(|mut socket| socket.read(buffer))
    }
}

impl Write for Interpreter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.patiently(|mut socket| socket.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Interpreter<'_> {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}
