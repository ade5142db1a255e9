//! Multipart uploads. One is invisible until it is completed, so it is how a file waits to be
//! published in a bucket.

use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Once;

use futures_util::future;
use object_store::multipart::PartId;
use object_store::{Attribute, Attributes, Error, PutPayload, Result};
use serde::{Deserialize, Serialize};

use super::client::{Object, start};
use super::objects::stamp_of;
use super::refusal::{failure, is_denial, refusal_in};
use crate::budget::MIB;
use crate::disk::allowance::Allowance;
use crate::disk::checksum::Checksum;
use crate::disk::pending::Pending;
use crate::disk::stamp::Stamp;
use crate::error::InFile;
use crate::meter;

/// S3's limits. Only the last part may be smaller.
const LEAST_PART: u64 = 5 * MIB;
const MOST_PARTS: u64 = 10_000;

/// The size of all parts but the last.
pub fn part_bytes(file_bytes: u64) -> u64 {
    file_bytes.div_ceil(MOST_PARTS).next_multiple_of(MIB).max(LEAST_PART)
}

/// A multipart upload that has been begun.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Upload {
    id: String,
    /// The object will carry it, and so show which upload it came from.
    mark: String,
    /// The ETags of its parts, once all are there.
    pub parts: Vec<String>,
}

/// What has become of an upload.
#[derive(Clone, Copy, PartialEq)]
pub enum UploadState {
    Waiting,
    Completed,
    Lost,
}

fn mark_attribute() -> Attribute {
    Attribute::Metadata("shuffle-upload".into())
}

impl Upload {
    pub fn begin(path: &Path) -> io::Result<Self> {
        let mark = format!("{:032x}", fastrand::u128(..));
        let attributes = Attributes::from_iter([(mark_attribute(), mark.clone())]);
        let create = |object: Object| async move {
            object.store().create_multipart_opts(&object.key, attributes.into()).await
        };
        Ok(Self { id: start(path, create).wait()?, mark, parts: Vec::new() })
    }

    /// Returns the part's ETag.
    pub(super) fn put_part(
        &self,
        path: &Path,
        number: usize,
        bytes: impl Future<Output = Result<PutPayload>> + Send + 'static,
    ) -> Pending<String> {
        let id = self.id.clone();
        start(path, |object| async move {
            match object.store().put_part(&object.key, &id, number, bytes.await?).await {
                Err(Error::NotFound { .. }) => Err(failure("its upload was aborted; run again")),
                result => result.map(|part| part.content_id),
            }
        })
    }

    /// The stamp of the object, if it came from this upload.
    async fn outcome(&self, object: &Object) -> Result<Option<Stamp>> {
        let found = object.head_if_there().await?;
        let is_ours = |mark: &object_store::AttributeValue| mark.as_ref() == self.mark;
        let ours =
            found.filter(|found| found.attributes.get(&mark_attribute()).is_some_and(is_ours));
        Ok(ours.map(|found| stamp_of(&found.meta)))
    }

    pub fn state(&self, path: &Path) -> io::Result<UploadState> {
        let upload = self.clone();
        let look = |object: Object| async move {
            // To list uploads or their parts takes rights of its own. A completion with a part that
            // cannot be there takes none, changes nothing, and tells whether the upload is known.
            let part = PartId { content_id: format!("\"{}\"", "0".repeat(32)) };
            let trial = object.store().complete_multipart(&object.key, &upload.id, vec![part]);
            let (outcome, trial) = future::join(upload.outcome(&object), trial).await;
            if outcome?.is_some() {
                return Ok(UploadState::Completed);
            }
            match trial {
                Err(Error::NotFound { .. }) => Ok(UploadState::Lost),
                Err(error) if refusal_in(&error).is_some() => Ok(UploadState::Waiting),
                Err(error) => Err(error),
                Ok(_) => Err(failure("the server has completed it with a part that it never got")),
            }
        };
        start(path, look).wait()
    }

    /// Makes the object appear, unless it has. It takes the place of any other upload to the path: one
    /// of a killed run, or one whose beginning was never answered.
    pub fn complete(&self, path: &Path) -> io::Result<Stamp> {
        let upload = self.clone();
        let complete = |object: Object| async move {
            let parts = upload.parts.iter().map(|tag| PartId { content_id: tag.clone() }).collect();
            let result = object.store().complete_multipart(&object.key, &upload.id, parts).await;
            if let Err(error) = result
                && upload.outcome(&object).await?.is_none()
            {
                // It also fails when it is repeated, though all is well then.
                return Err(error);
            }
            let (aborted, outcome) =
                future::join(object.abort_uploads(), upload.outcome(&object)).await;
            match aborted {
                Err(error) if !is_denial(&error) => Err(error),
                _ => outcome?.ok_or_else(|| failure("another writer has replaced it")),
            }
        };
        start(path, complete).wait()
    }

    /// Aborts every upload to this path, if the keys have the rights to.
    pub fn abort_all(path: &Path) -> io::Result<()> {
        static WARNING: Once = Once::new();
        match start(path, |object| async move { object.abort_uploads().await }).wait() {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                WARNING.call_once(|| {
                    tracing::warn!(
                        "unfinished uploads, as to {}, stay until a lifecycle rule of the bucket \
                         aborts them: {error}",
                        path.display()
                    );
                });
                Ok(())
            }
            result => result,
        }
    }
}

impl Object {
    async fn abort_uploads(&self) -> Result<()> {
        for id in self.bucket.client.uploads(&self.key).await? {
            match self.store().abort_multipart(&self.key, &id).await {
                Err(Error::NotFound { .. }) => {}
                result => result?,
            }
        }
        Ok(())
    }
}

/// An upload that one rank writes from front to back, of a size that shows only at its end.
pub struct StreamedUpload {
    path: PathBuf,
    allowance: Allowance,
    upload: Upload,
    part: Vec<u8>,
    in_flight: VecDeque<Pending<String>>,
    bytes: u64,
    crc: crc32fast::Hasher,
}

impl StreamedUpload {
    pub fn begin(path: &Path, allowance: Allowance) -> io::Result<Self> {
        meter::count_file();
        Ok(Self {
            path: path.to_owned(),
            allowance,
            upload: Upload::begin(path)?,
            part: Vec::new(),
            in_flight: VecDeque::new(),
            bytes: 0,
            crc: crc32fast::Hasher::new(),
        })
    }

    fn parts_sent(&self) -> usize {
        self.upload.parts.len() + self.in_flight.len()
    }

    /// Parts double with every thousand, so that S3's largest object fits.
    fn part_bytes(&self) -> usize {
        (LEAST_PART as usize) << (self.parts_sent() / 1000)
    }

    fn send_part(&mut self) -> io::Result<()> {
        let part = std::mem::take(&mut self.part);
        meter::count_written(part.len() as u64);
        self.bytes += part.len() as u64;
        self.crc.update(&part);
        let sent = self.upload.put_part(&self.path, self.parts_sent(), async { Ok(part.into()) });
        self.in_flight.push_back(sent);
        self.wait_until(
            (self.allowance.for_writing() as usize / self.part_bytes()).saturating_sub(1),
        )
    }

    fn wait_until(&mut self, most_in_flight: usize) -> io::Result<()> {
        let excess = self.in_flight.len().saturating_sub(most_in_flight);
        for sent in self.in_flight.drain(..excess) {
            self.upload.parts.push(sent.wait()?);
        }
        Ok(())
    }

    /// Returns the upload, which then waits, with its size and its checksum.
    pub fn finish(mut self) -> io::Result<(Upload, u64, Checksum)> {
        if !self.part.is_empty() || self.parts_sent() == 0 {
            self.send_part()?;
        }
        self.wait_until(0)?;
        Ok((self.upload, self.bytes, Checksum::piece(0, self.bytes, self.crc.finalize())))
    }
}

impl io::Write for StreamedUpload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let room = self.part_bytes() - self.part.len();
        self.part.reserve_exact(room);
        self.part.extend_from_slice(&bytes[..room.min(bytes.len())]);
        if bytes.len() >= room {
            self.send_part().writing(&self.path).map_err(io::Error::other)?;
        }
        Ok(room.min(bytes.len()))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_keep_within_the_limits_of_size_and_number() {
        for bytes in [0, 1, LEAST_PART * MOST_PARTS, LEAST_PART * MOST_PARTS + 1, 5 << 40] {
            let part = part_bytes(bytes);
            assert!((LEAST_PART..=5 << 30).contains(&part) && bytes.div_ceil(part) <= MOST_PARTS);
        }
    }
}
