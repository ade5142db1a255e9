//! Collectives over values of any serialisable type.

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::communicator::Comm;
use super::message::{CHUNK, decode, encode, terminated_chunks};
use super::schedule::{Schedule, pairwise};
use super::transport::Tag;
use crate::error::{Result, ensure, error};

impl Comm {
    /// Returns once every rank has called it.
    pub fn barrier(&self) -> Result<()> {
        self.all_reduce((), |(), ()| ())
    }

    /// Gives every rank the root's value. The other ranks pass `None`.
    pub fn broadcast<T: Serialize + DeserializeOwned>(
        &self,
        root: usize,
        value: Option<T>,
    ) -> Result<T> {
        let schedule = self.schedule(root)?;
        let tag = self.next_tag();
        let children = schedule.children();
        let value = match schedule.parent {
            Some(parent) => self.relay_value(parent, tag, &children)?,
            None => {
                let value =
                    value.ok_or_else(|| error!(Other, "the root has nothing to broadcast"))?;
                if !children.is_empty() {
                    for chunk in terminated_chunks(&encode(&value)?) {
                        self.send_chunk(&children, tag, chunk)?;
                    }
                }
                value
            }
        };
        self.wait_for_sends(tag, 0)?;
        Ok(value)
    }

    /// Combines all ranks' values in rank order, for the root alone. `combine` must be
    /// associative; it need not commute.
    pub fn reduce<T: Serialize + DeserializeOwned>(
        &self,
        root: usize,
        value: T,
        mut combine: impl FnMut(T, T) -> T,
    ) -> Result<Option<T>> {
        let schedule = self.schedule(root)?;
        let tag = self.next_tag();
        let children = schedule.children();
        let mut total = value;
        let (before, after) = children.split_at(children.partition_point(|c| *c < self.rank));
        for &child in before.iter().rev() {
            let earlier = self.receive_value(child, tag)?;
            total = self.timed(|t| &mut t.reduce, || combine(earlier, total));
        }
        for &child in after {
            let later = self.receive_value(child, tag)?;
            total = self.timed(|t| &mut t.reduce, || combine(total, later));
        }
        let Some(parent) = schedule.parent else { return Ok(Some(total)) };
        self.send_value(parent, tag, &total)?;
        self.wait_for_sends(tag, 0)?;
        Ok(None)
    }

    /// Like [`reduce`](Self::reduce), with the result on every rank.
    pub fn all_reduce<T: Serialize + DeserializeOwned>(
        &self,
        value: T,
        combine: impl FnMut(T, T) -> T,
    ) -> Result<T> {
        let total = self.reduce(0, value, combine)?;
        self.broadcast(0, total)
    }

    /// Gives the root all ranks' values, in rank order.
    pub fn gather<T: Serialize + DeserializeOwned>(
        &self,
        root: usize,
        value: T,
    ) -> Result<Option<Vec<T>>> {
        self.reduce(root, vec![value], |mut earlier, later| {
            earlier.extend(later);
            earlier
        })
    }

    /// Gives each rank its own of the root's values. The other ranks pass `None`.
    pub fn scatter<T: Serialize + DeserializeOwned>(
        &self,
        root: usize,
        values: Option<Vec<T>>,
    ) -> Result<T> {
        let schedule = self.schedule(root)?;
        let tag = self.next_tag();
        let (first, mut values): (usize, Vec<T>) = match schedule.parent {
            Some(parent) => (self.rank, self.receive_value(parent, tag)?),
            None => {
                let values = values.unwrap_or_default();
                self.require_one_each(values.len())?;
                (0, values)
            }
        };
        for ranks in &schedule.subtrees {
            self.send_value(ranks.start, tag, &values[ranks.start - first..ranks.end - first])?;
        }
        self.wait_for_sends(tag, 0)?;
        Ok(values.swap_remove(self.rank - first))
    }

    /// The exclusive prefix scan: the values of all lower ranks, combined in rank order. Rank 0
    /// gets `None`.
    pub fn scan<T: Serialize + DeserializeOwned + Clone>(
        &self,
        value: T,
        mut combine: impl FnMut(T, T) -> T,
    ) -> Result<Option<T>> {
        let mut combine = |a: &T, b: T| self.timed(|t| &mut t.reduce, || combine(a.clone(), b));
        let schedule: Schedule = self.schedule(0)?;
        let tag: Tag = self.next_tag();
        // On the way up, note what precedes each child within this subtree.
        let mut total = value;
        let mut preceding = Vec::new();
        for child in schedule.children() {
            let grown = combine(&total, self.receive_value(child, tag)?);
            preceding.push((child, std::mem::replace(&mut total, grown)));
        }
        let mut prefix = None;
        if let Some(parent) = schedule.parent {
            self.send_value(parent, tag, &total)?;
            prefix = Some(self.receive_value(parent, tag)?);
        }
        for (child, within) in preceding {
            let before_child = match &prefix {
                Some(prefix) => combine(prefix, within),
                None => within,
            };
            self.send_value(child, tag, &before_child)?;
        }
        self.wait_for_sends(tag, 0)?;
        Ok(prefix)
    }

    /// Sends `values[r]` to rank `r`, and returns what each rank sent here, in rank order.
    pub fn all_to_all<T: Serialize + DeserializeOwned>(
        &self,
        mut values: Vec<T>,
    ) -> Result<Vec<T>> {
        self.require_one_each(values.len())?;
        let tag = self.next_tag();
        let mut received: Vec<Option<T>> = values.iter().map(|_| None).collect();
        for (to, from) in pairwise(self.rank, self.size) {
            let bytes = encode(&values[to])?;
            let mut outgoing = terminated_chunks(&bytes).peekable();
            let mut incoming = Vec::new();
            // A chunk each way in turn: if all ranks sent first, all windows would fill.
            while outgoing.peek().is_some() || received[from].is_none() {
                if let Some(chunk) = outgoing.next() {
                    self.send_chunk(&[to], tag, chunk)?;
                }
                if received[from].is_none() {
                    let chunk = self.receive_chunk(from, tag)?;
                    incoming.extend_from_slice(&chunk);
                    if chunk.len() < CHUNK {
                        received[from] = Some(decode(&incoming)?);
                    }
                }
            }
            self.wait_for_sends(tag, 0)?;
        }
        received[self.rank] = Some(values.swap_remove(self.rank));
        Ok(received.into_iter().flatten().collect())
    }

    fn require_one_each(&self, values: usize) -> Result<()> {
        ensure!(
            values == self.size,
            Other,
            "{} ranks need as many values, not {values}",
            self.size
        );
        Ok(())
    }

    /// The values travel as bytes, so that the ranks near the root need not decode and encode them.
    pub(crate) fn all_gather<T: Serialize + DeserializeOwned>(&self, value: T) -> Result<Vec<T>> {
        if self.size == 1 {
            return Ok(vec![value]);
        }
        let all = self.gather(0, Bytes::from(encode(&value)?))?;
        self.broadcast(0, all)?.iter().map(|bytes| decode(bytes)).collect()
    }

    /// All ranks' lists, end to end.
    pub(crate) fn all_concat<T: Serialize + DeserializeOwned>(
        &self,
        list: Vec<T>,
    ) -> Result<Vec<T>> {
        Ok(self.all_gather(list)?.into_iter().flatten().collect())
    }

    /// Runs `work` on rank 0, and gives every rank the result.
    pub(crate) fn on_root<T: Serialize + DeserializeOwned>(
        &self,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.broadcast(0, self.is_root().then(work).transpose()?)
    }

    pub(crate) fn any(&self, holds: bool) -> Result<bool> {
        self.all_reduce(holds, |a, b| a || b)
    }

    pub(crate) fn sum(&self, count: u64) -> Result<u64> {
        self.all_reduce(count, |a, b| a + b)
    }
}
