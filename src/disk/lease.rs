//! A lock that expires: its holder keeps renewing it, and one that has not been renewed for a term
//! may be taken over.
//!
//! A holder may be stalled at any moment, and go on after a takeover. So each change to storage asks
//! for a [`permit`] first, which only a process whose leases were all renewed lately gets. A request
//! to a bucket can also be stalled on its way, so its signature expires before the lease does.

use std::io;
use std::path::Path;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};

use crate::error::{Kind, blame_storage};
use crate::hooks::HOOKS;

const RENEWALS_A_TERM: u32 = 10;

/// How often a change asks again for its permit.
pub const POLL: Duration = Duration::from_millis(10);

/// The leases of this process.
static HELD: Mutex<Vec<Arc<Mutex<Standing>>>> = Mutex::new(Vec::new());

/// Until then, a bucket may still act on a request whose answer never came.
static IN_DOUBT_UNTIL: Mutex<Option<Instant>> = Mutex::new(None);

fn term() -> Duration {
    Duration::from_secs_f64(HOOKS.lease.unwrap_or(20.0))
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

/// Where a lease lies. Its text starts with a line that names its holder.
pub trait Medium: Send + 'static {
    fn path(&self) -> &Path;

    /// Whether the storage may still act on a request after its sender has given up.
    fn takes_late_requests(&self) -> bool;

    /// Returns the lease as it is now, or `None` if there never was one.
    fn look(&self) -> io::Result<Option<Found>>;

    /// Takes the place of `over`. Returns `None` if another run was quicker.
    fn claim(&mut self, holder: &str, over: Option<Found>) -> io::Result<Option<Written>>;

    /// Whether the lease is as this run left it.
    fn is_own(&self) -> io::Result<bool>;

    /// Returns `None` if the lease is no longer this run's.
    fn renew(&mut self) -> io::Result<Option<Written>>;

    fn end(&mut self, ending: Ending) -> io::Result<()>;
}

pub struct Found {
    pub text: String,
    /// It changes with each renewal.
    pub version: String,
    /// The least time since the last renewal, by the server's clock; `Duration::MAX` if the holder is
    /// known to be gone.
    pub age: Duration,
}

impl Found {
    fn holder(&self) -> String {
        self.text.lines().next().unwrap_or("starting").to_owned()
    }
}

pub struct Written {
    /// The clock of a bucket's server when it answered.
    pub server_time: Option<DateTime<Utc>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    /// The next run need not wait.
    Released,
    /// Nothing is left of the lease.
    Removed,
}

/// The time in which a bucket may act on a change. No takeover comes before its end.
#[derive(Clone, Copy)]
pub struct Validity {
    /// By the server's clock.
    pub from: DateTime<Utc>,
    pub seconds: u64,
    /// By then it has ended, whatever the clocks differ by.
    pub over_by: Instant,
}

impl Validity {
    pub fn end(&self) -> DateTime<Utc> {
        self.from + Duration::from_secs(self.seconds)
    }

    /// Notes that a change with this validity got no answer.
    pub fn leave_in_doubt(&self) {
        let mut until = locked(&IN_DOUBT_UNTIL);
        *until = (*until).max(Some(self.over_by));
    }
}

enum Standing {
    Renewed { began: Instant, validity: Option<Validity> },
    Lost(String),
}

impl Standing {
    fn renewed(began: Instant, written: &Written) -> Self {
        // The lease was written at most this long before the answer. A tenth of the term allows for
        // servers whose clocks differ.
        let seconds = (term() * 9 / 10).saturating_sub(began.elapsed()).as_secs().max(1);
        let over_by = Instant::now() + Duration::from_secs(seconds + 1);
        let validity = written.server_time.map(|from| Validity { from, seconds, over_by });
        Self::Renewed { began, validity }
    }
}

pub enum Permit {
    /// A renewal is overdue, so another run may have taken over.
    Pending,
    /// It has a validity if the process holds a lease in a bucket.
    Granted(Option<Validity>),
}

/// Tells whether this process may change storage now. Fails once it has lost a lease.
pub fn permit() -> io::Result<Permit> {
    let mut is_overdue = false;
    let mut shortest = None;
    for standing in locked(&HELD).iter() {
        match &*locked(standing) {
            Standing::Lost(cause) => return Err(io::Error::other(cause.clone())),
            Standing::Renewed { began, validity } => {
                is_overdue |= began.elapsed() > term() / 2;
                shortest = shortest.into_iter().chain(*validity).min_by_key(Validity::end);
            }
        }
    }
    Ok(if is_overdue { Permit::Pending } else { Permit::Granted(shortest) })
}

pub fn wait_for_permit() -> io::Result<()> {
    while matches!(permit()?, Permit::Pending) {
        std::thread::sleep(POLL);
    }
    Ok(())
}

/// A lease that this process holds. A thread renews it until it is dropped.
pub struct Lease {
    standing: Arc<Mutex<Standing>>,
    /// To the thread that renews it.
    endings: Sender<Ending>,
    /// It is disconnected once that thread has ended.
    renewer: Receiver<()>,
    ending: Ending,
}

impl Lease {
    /// Waits for a dead holder's lease to expire. The inner error names a live one.
    pub fn take(mut medium: impl Medium, holder: &str) -> io::Result<Result<Self, String>> {
        const ATTEMPTS: usize = 10;
        for _ in 0..ATTEMPTS {
            let over = match wait_for_expiry(&medium)? {
                Ok(over) => over,
                Err(other) => return Ok(Err(other)),
            };
            let began = Instant::now();
            if let Some(written) = medium.claim(holder, over)? {
                return Self::hold(medium, began, &written).map(Ok);
            }
        }
        Err(io::Error::other("its lease is free, yet the server refuses every claim to it"))
    }

    /// Names the holder of a lease that has not expired.
    pub fn holder(medium: &impl Medium) -> io::Result<Option<String>> {
        Ok(medium.look()?.filter(|found| found.age < term()).map(|found| found.holder()))
    }

    /// Ends the lease so that nothing is left of it.
    pub fn remove(mut self) {
        self.ending = Ending::Removed;
    }

    fn hold(medium: impl Medium, began: Instant, written: &Written) -> io::Result<Self> {
        let standing = Arc::new(Mutex::new(Standing::renewed(began, written)));
        let (endings, ended) = channel();
        let (running, renewer) = channel();
        let shared = standing.clone();
        std::thread::Builder::new().name("lease".to_owned()).spawn(move || {
            let _running = running;
            keep_renewing(medium, began, &shared, &ended);
        })?;
        locked(&HELD).push(standing.clone());
        Ok(Self { standing, endings, renewer, ending: Ending::Released })
    }
}

/// Returns the lease that may be replaced. The inner error names a holder that is alive.
fn wait_for_expiry(medium: &impl Medium) -> io::Result<Result<Option<Found>, String>> {
    let Some(first) = medium.look()? else { return Ok(Ok(None)) };
    let left = term().saturating_sub(first.age);
    let deadline = Instant::now() + left;
    if left.as_secs() > 0 {
        let holder = first.holder();
        tracing::info!("waiting up to {} s to see whether {holder} is alive", left.as_secs());
    }
    while Instant::now() < deadline {
        std::thread::sleep(term() / RENEWALS_A_TERM / 2);
        match medium.look()? {
            Some(now) if now.version == first.version => {}
            Some(now) if now.age < term() => return Ok(Err(now.holder())),
            now => return Ok(Ok(now)),
        }
    }
    Ok(Ok(Some(first)))
}

fn keep_renewing(
    mut medium: impl Medium,
    mut last: Instant,
    standing: &Mutex<Standing>,
    endings: &Receiver<Ending>,
) {
    let cause = loop {
        match endings.recv_timeout((term() / RENEWALS_A_TERM).saturating_sub(last.elapsed())) {
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
            Ok(ending) => {
                // A lease that is not ended expires, and so outlasts the requests that are in doubt.
                let in_doubt = locked(&IN_DOUBT_UNTIL).is_some_and(|until| until > Instant::now());
                if !in_doubt || !medium.takes_late_requests() {
                    let _ = medium.end(ending);
                }
                return;
            }
        }
        // `clean --all` and users remove leases, which a conditional put might not notice.
        let may_be_own = if last.elapsed() > term() / 2 { medium.is_own() } else { Ok(true) };
        last = Instant::now();
        match may_be_own.and_then(|is_own| if is_own { medium.renew() } else { Ok(None) }) {
            Ok(Some(written)) => *locked(standing) = Standing::renewed(last, &written),
            Ok(None) => {
                blame_storage(Kind::Busy);
                break "another run has taken it over, or it was removed".to_owned();
            }
            Err(cause) => break cause.to_string(),
        }
    };
    let path = medium.path().display();
    *locked(standing) =
        Standing::Lost(format!("the lease {path} is lost, so this run changes no more: {cause}"));
}

impl Drop for Lease {
    fn drop(&mut self) {
        /// The storage may have stopped answering.
        const PATIENCE: Duration = Duration::from_secs(10);
        locked(&HELD).retain(|held| !Arc::ptr_eq(held, &self.standing));
        let _ = self.endings.send(self.ending);
        let _ = self.renewer.recv_timeout(PATIENCE);
    }
}
