//! A lock in a bucket: an object that is made by a conditional put, and that its holder keeps
//! rewriting. One that has not been rewritten for a term may be taken over.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode, UpdateVersion};

use super::client::{Object, start};
use super::http::ServerTime;
use crate::disk::if_present;
use crate::hooks::HOOKS;

const RENEWALS_A_TERM: u32 = 10;

/// Those of this process.
static HELD: Mutex<Vec<Weak<Mutex<Standing>>>> = Mutex::new(Vec::new());

fn term() -> Duration {
    Duration::from_secs_f64(HOOKS.lease.unwrap_or(20.0))
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

/// When the last renewal began, or why the lease is lost.
type Standing = Result<Instant, String>;

pub struct Lease {
    path: PathBuf,
    standing: Arc<Mutex<Standing>>,
    renewer: Option<(Sender<()>, JoinHandle<()>)>,
}

/// A lease as it lies in the bucket: a line for people, one for its holder, and a counter.
struct Found {
    text: String,
    version: Option<String>,
    /// At least, by the server's clock.
    age: Duration,
}

impl Found {
    fn at(path: &Path) -> io::Result<Option<Self>> {
        let get = |object: Object| async move {
            let found = object.store().get(&object.key).await?;
            let now = found.extensions.get::<ServerTime>().map(|now| now.0);
            let age = now.and_then(|now| (now - found.meta.last_modified).to_std().ok());
            // Both times are in whole seconds.
            let age = age.unwrap_or_default().saturating_sub(Duration::from_secs(1));
            let version = found.meta.e_tag.clone();
            Ok(Self { text: String::from_utf8_lossy(&found.bytes().await?).into(), version, age })
        };
        if_present(start(path, get).wait())
    }

    fn holder(&self) -> String {
        self.text.lines().next().unwrap_or_default().to_owned()
    }
}

/// Writes the lease if it is absent, or if it has this version. Returns its new version, or else
/// None if it is another's.
fn put(
    path: &Path,
    name: &str,
    over: Option<Option<String>>,
) -> io::Result<Option<Option<String>>> {
    let text = format!("{name}{:x}\n", fastrand::u64(..));
    let mode = over
        .map_or(PutMode::Create, |e_tag| PutMode::Update(UpdateVersion { e_tag, version: None }));
    let put = |object: Object| async move {
        match object.store().put_opts(&object.key, text.into(), mode.into()).await {
            Err(Error::AlreadyExists { .. } | Error::Precondition { .. }) => Ok(None),
            result => result.map(|put| Some(put.e_tag)),
        }
    };
    match start(path, put).wait()? {
        // A put whose answer was lost fails when it is repeated.
        None => {
            Ok(Found::at(path)?.filter(|found| found.text.starts_with(name)).map(|f| f.version))
        }
        version => Ok(version),
    }
}

impl Lease {
    /// Waits for a dead holder's lease to expire. The inner error names a live one.
    pub fn take(path: &Path, holder: &str) -> io::Result<Result<Self, String>> {
        let name = format!("{holder}\n{:x}\n", fastrand::u128(..));
        let mut earlier = Found::at(path)?;
        if let Some(first) = earlier.take() {
            let deadline = Instant::now() + term().saturating_sub(first.age);
            let left = term().saturating_sub(first.age).as_secs();
            if left > 0 {
                tracing::info!("waiting up to {left} s to see whether {} is alive", first.holder());
            }
            earlier = loop {
                match Found::at(path)? {
                    Some(now) if now.text != first.text => return Ok(Err(now.holder())),
                    Some(_) if Instant::now() < deadline => {
                        std::thread::sleep(term() / RENEWALS_A_TERM / 4);
                    }
                    now => break now,
                }
            };
        }
        let taken_at = Instant::now();
        let Some(version) = put(path, &name, earlier.map(|found| found.version))? else {
            return Ok(Err(Found::at(path)?.map_or("starting".to_owned(), |found| found.holder())));
        };
        let standing = Arc::new(Mutex::new(Ok(taken_at)));
        locked(&HELD).push(Arc::downgrade(&standing));
        let renewer = Some(keep_renewing(path.to_owned(), name, version, standing.clone())?);
        Ok(Ok(Self { path: path.to_owned(), standing, renewer }))
    }

    /// Who holds a lease that has not expired.
    pub fn holder(path: &Path) -> io::Result<Option<String>> {
        Ok(Found::at(path)?.filter(|found| found.age < term()).map(|found| found.holder()))
    }
}

fn keep_renewing(
    path: PathBuf,
    name: String,
    mut version: Option<String>,
    standing: Arc<Mutex<Standing>>,
) -> io::Result<(Sender<()>, JoinHandle<()>)> {
    let (holding, released) = channel();
    let renew = move || {
        while released.recv_timeout(term() / RENEWALS_A_TERM) == Err(RecvTimeoutError::Timeout) {
            let began = Instant::now();
            let cause = match put(&path, &name, Some(version.clone())) {
                Ok(Some(renewed)) => {
                    version = renewed;
                    *locked(&standing) = Ok(began);
                    continue;
                }
                Ok(None) => "another run has taken it over".to_owned(),
                Err(cause) => cause.to_string(),
            };
            *locked(&standing) = Err(format!("the lease {} is lost: {cause}", path.display()));
            return;
        }
    };
    Ok((holding, std::thread::Builder::new().name("lease".to_owned()).spawn(renew)?))
}

/// Comes before each change to a bucket. A process that was stalled for so long that another may have
/// its lease first learns whether that is so.
pub(super) fn fence() -> io::Result<()> {
    let held = Vec::from_iter(locked(&HELD).iter().filter_map(Weak::upgrade));
    for standing in held {
        while locked(&standing).clone().map_err(io::Error::other)?.elapsed() > term() / 2 {
            std::thread::sleep(Duration::from_millis(10));
        }
    }
    Ok(())
}

impl Drop for Lease {
    fn drop(&mut self) {
        locked(&HELD).retain(|held| held.as_ptr() != Arc::as_ptr(&self.standing));
        if let Some((holding, renewer)) = self.renewer.take() {
            drop(holding);
            let _ = renewer.join();
        }
        // One that stays behind expires.
        if locked(&self.standing).as_ref().is_ok_and(|renewed| renewed.elapsed() < term() / 2) {
            let delete = |object: Object| async move { object.store().delete(&object.key).await };
            let _ = start(&self.path, delete).wait();
        }
    }
}
