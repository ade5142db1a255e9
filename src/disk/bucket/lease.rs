//! A lease in a bucket: an object that only conditional puts change.
//!
//! A lease that is released stays, as an empty object. MinIO accepts `If-Match` on a missing key, so
//! a holder that was stalled could otherwise renew a lease that another run has held meanwhile.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use chrono::{DateTime, Utc};
use object_store::{Error, GetOptions, PutMode, PutOptions, UpdateVersion};

use super::client::{Object, start};
use super::http::{AboutLease, ServerTime};
use super::service::Deletion;
use crate::disk::lease::{Ending, Found, Medium, Written};
use crate::disk::stamp::if_present;

/// The object that holds a lease.
pub struct LeaseObject {
    path: PathBuf,
    holder: String,
    /// The ETag of what this run wrote last.
    version: String,
}

impl LeaseObject {
    pub fn new(path: &Path) -> Self {
        Self { path: path.to_owned(), holder: String::new(), version: String::new() }
    }

    /// Returns the lease, with the server's time.
    fn get(&self) -> io::Result<Option<(Found, DateTime<Utc>)>> {
        let mut options = GetOptions::default();
        options.extensions.insert(AboutLease);
        let get = |object: Object| async move {
            let found = object.get(options).await?;
            let now = ServerTime::of(found.extensions.get());
            let age = (now - found.meta.last_modified).to_std().unwrap_or_default();
            let version = found.meta.e_tag.clone().unwrap_or_default();
            let text = String::from_utf8_lossy(&found.bytes().await?).into_owned();
            // Both times are in whole seconds.
            let age = age.saturating_sub(Duration::from_secs(1));
            let age = if text.is_empty() { Duration::MAX } else { age };
            Ok((Found { text, version, age }, now))
        };
        if_present(start(&self.path, get).wait())
    }

    /// Writes the text if the lease has the version `over`, or is absent without one. Returns the new
    /// version and the server's time, or `None` if the condition fails.
    fn put(&self, text: &str, over: Option<String>) -> io::Result<Option<(String, DateTime<Utc>)>> {
        let mut options = PutOptions::from(match over {
            Some(version) => PutMode::Update(UpdateVersion { e_tag: Some(version), version: None }),
            None => PutMode::Create,
        });
        options.extensions.insert(AboutLease);
        let payload = text.to_owned().into();
        let put = |object: Object| async move {
            match object.store().put_opts(&object.key, payload, options).await {
                Err(Error::AlreadyExists { .. } | Error::Precondition { .. }) => Ok(None),
                Err(error) => Err(error),
                Ok(put) => {
                    Ok(Some((put.e_tag.unwrap_or_default(), ServerTime::of(put.extensions.get()))))
                }
            }
        };
        start(&self.path, put).wait()
    }

    fn write(&mut self, over: Option<String>) -> io::Result<Option<Written>> {
        let text = format!("{}\n{:x}\n", self.holder, fastrand::u128(..));
        let (version, now) = match self.put(&text, over)? {
            Some(written) => written,
            // A put whose answer was lost fails when it is repeated.
            None => match self.get()? {
                Some((found, now)) if found.text == text => (found.version, now),
                _ => return Ok(None),
            },
        };
        self.version = version;
        Ok(Some(Written { server_time: Some(now) }))
    }
}

impl Medium for LeaseObject {
    fn path(&self) -> &Path {
        &self.path
    }

    fn takes_late_requests(&self) -> bool {
        true
    }

    fn look(&self) -> io::Result<Option<Found>> {
        Ok(self.get()?.map(|(found, _)| found))
    }

    fn claim(&mut self, holder: &str, over: Option<Found>) -> io::Result<Option<Written>> {
        self.holder = holder.to_owned();
        self.write(over.map(|found| found.version))
    }

    fn is_own(&self) -> io::Result<bool> {
        Ok(self.look()?.is_some_and(|found| found.version == self.version))
    }

    fn renew(&mut self) -> io::Result<Option<Written>> {
        self.write(Some(self.version.clone()))
    }

    fn end(&mut self, ending: Ending) -> io::Result<()> {
        let was_own = self.put("", Some(self.version.clone()))?.is_some();
        if !was_own || ending == Ending::Released {
            return Ok(());
        }
        start(&self.path, |object| object.delete(Deletion::Lease)).wait()
    }
}
