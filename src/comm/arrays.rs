//! Collectives over arrays of plain numbers. Nothing is encoded, and the tree works as a pipeline:
//! a chunk moves on while the next arrives.

use std::sync::Arc;

use arrow_buffer::Buffer;
use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::communicator::Comm;
use super::message::CHUNK;
use super::transport::Tag;
use crate::error::{Result, ensure};

/// Lends an array to the transport.
struct Lent<T>(Arc<Vec<T>>);

impl<T: Pod> AsRef<[u8]> for Lent<T> {
    fn as_ref(&self) -> &[u8] {
        cast_slice(&self.0)
    }
}

/// Elements in a chunk.
fn chunk_length<T>() -> usize {
    (CHUNK / size_of::<T>().max(1)).max(1)
}

impl Comm {
    /// Replaces every rank's array with the root's.
    pub fn broadcast_array<T: Pod + Send + Sync>(
        &self,
        root: usize,
        array: &mut Vec<T>,
    ) -> Result<()> {
        let schedule = self.schedule(root)?;
        let tag = self.next_tag();
        let children = schedule.children();
        let Some(parent) = schedule.parent else { return self.send_array(&children, tag, array) };
        let length = self.receive_length(parent, tag)?;
        self.send_length(&children, tag, length)?;
        array.resize(length, T::zeroed());
        for chunk in array.chunks_mut(chunk_length::<T>()) {
            self.receive_chunk_into(parent, tag, cast_slice_mut(chunk))?;
            if !children.is_empty() {
                self.send_chunk(&children, tag, Buffer::from(cast_slice::<T, u8>(chunk)))?;
            }
        }
        self.wait_for_sends(tag, 0)
    }

    /// Combines arrays of one length element by element, in rank order, into the root's array.
    /// The other ranks' arrays are left with partial results. `combine` must be associative; it
    /// need not commute.
    pub fn reduce_array<T: Pod + Send + Sync>(
        &self,
        root: usize,
        array: &mut Vec<T>,
        combine: impl Fn(T, T) -> T,
    ) -> Result<()> {
        let schedule = self.schedule(root)?;
        let tag = self.next_tag();
        let children = schedule.children();
        let parent = schedule.parent.as_slice();
        if children.is_empty() {
            return self.send_array(parent, tag, array);
        }
        for &child in &children {
            let theirs = self.receive_length(child, tag)?;
            let ours = array.len();
            let rank = self.rank;
            ensure!(
                theirs == ours,
                Other,
                "rank {child} has {theirs} elements, rank {rank} {ours}"
            );
        }
        self.send_length(parent, tag, array.len())?;
        let (before, after) = children.split_at(children.partition_point(|c| *c < self.rank));
        let mut incoming = vec![T::zeroed(); chunk_length::<T>().min(array.len())];
        for chunk in array.chunks_mut(chunk_length::<T>()) {
            let incoming = &mut incoming[..chunk.len()];
            for &child in before.iter().rev().chain(after) {
                self.receive_chunk_into(child, tag, cast_slice_mut(incoming))?;
                let pairs = chunk.iter_mut().zip(incoming.iter());
                self.timed(
                    |t| &mut t.reduce,
                    || match child < self.rank {
                        true => pairs.for_each(|(own, earlier)| *own = combine(*earlier, *own)),
                        false => pairs.for_each(|(own, later)| *own = combine(*own, *later)),
                    },
                );
            }
            if !parent.is_empty() {
                self.send_chunk(parent, tag, Buffer::from(cast_slice::<T, u8>(chunk)))?;
            }
        }
        self.wait_for_sends(tag, 0)
    }

    /// Like [`reduce_array`](Self::reduce_array), with the result on every rank.
    pub fn all_reduce_array<T: Pod + Send + Sync>(
        &self,
        array: &mut Vec<T>,
        combine: impl Fn(T, T) -> T,
    ) -> Result<()> {
        self.reduce_array(0, array, combine)?;
        self.broadcast_array(0, array)
    }

    /// Adds up the ranks' counts, position by position.
    pub(crate) fn sum_each(&self, mut counts: Vec<u64>) -> Result<Vec<u64>> {
        self.all_reduce_array(&mut counts, u64::wrapping_add)?;
        Ok(counts)
    }

    /// Adds up the counts of the ranks before this one, so the first gets zeros.
    pub(crate) fn sum_each_before(&self, counts: Vec<u64>) -> Result<Vec<u64>> {
        let positions = counts.len();
        let add = |a: Vec<u64>, b: Vec<u64>| a.iter().zip(b).map(|(a, b)| a + b).collect();
        Ok(self.scan(counts, add)?.unwrap_or_else(|| vec![0; positions]))
    }

    /// Gives `root` each rank's message, in rank order and without a copy on the way. The others
    /// get none, and do not wait for each other.
    pub(crate) fn gather_directly(&self, root: usize, message: Buffer) -> Result<Vec<Buffer>> {
        let tag = self.next_tag();
        if self.rank != root {
            self.send_chunk(&[root], tag, message)?;
            return self.wait_for_sends(tag, 0).map(|()| Vec::new());
        }
        let of =
            |rank| if rank == root { Ok(message.clone()) } else { self.receive_chunk(rank, tag) };
        (0..self.size).map(of).collect()
    }

    /// Sends an array straight from where it lies.
    fn send_array<T: Pod + Send + Sync>(
        &self,
        peers: &[usize],
        tag: Tag,
        array: &mut Vec<T>,
    ) -> Result<()> {
        self.send_length(peers, tag, array.len())?;
        let shared = Arc::new(std::mem::take(array));
        let bytes = Buffer::from(bytes::Bytes::from_owner(Lent(shared.clone())));
        let step = chunk_length::<T>() * size_of::<T>().max(1);
        let sent = (0..bytes.len()).step_by(step).try_for_each(|start| {
            self.send_chunk(
                peers,
                tag,
                bytes.slice_with_length(start, step.min(bytes.len() - start)),
            )
        });
        let finished = sent.and_then(|()| self.wait_for_sends(tag, 0));
        drop(bytes);
        *array = Arc::unwrap_or_clone(shared);
        finished
    }

    fn send_length(&self, peers: &[usize], tag: Tag, length: usize) -> Result<()> {
        self.send_chunk(peers, tag, Buffer::from(length.to_le_bytes()))
    }

    fn receive_length(&self, from: usize, tag: Tag) -> Result<usize> {
        let mut bytes = [0; size_of::<usize>()];
        self.receive_chunk_into(from, tag, &mut bytes)?;
        Ok(usize::from_le_bytes(bytes))
    }
}
