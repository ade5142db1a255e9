//! The bulk exchange of the stages: one round of an all-to-all, straight from rank to rank.
//!
//! A round is posted and later collected, so a rank can prepare the next in between. Data stays
//! with its sender until the receiver has room, which keeps memory bounded under any skew.

use arrow_buffer::{Buffer, MutableBuffer};

use super::transport::Tag;
use super::{CHUNK, Comm};
use crate::error::Result;

/// What one rank sends another in a round. Its pieces arrive as they were cut.
pub type Parcel = Vec<Buffer>;

#[must_use]
pub struct Posted {
    tag: Tag,
    own: Parcel,
}

impl Comm {
    /// Starts sending `parcels[r]` to rank `r`.
    pub(crate) fn post(&self, mut parcels: Vec<Parcel>) -> Posted {
        let tag = self.next_tag();
        let send = |(to, _): (usize, usize)| {
            let lengths = parcels[to].iter().map(|piece| piece.len() as u64);
            self.transport.send(to, tag, lengths.collect());
            for piece in &parcels[to] {
                for start in (0..piece.len()).step_by(CHUNK) {
                    let chunk = piece.slice_with_length(start, CHUNK.min(piece.len() - start));
                    self.transport.send(to, tag, chunk);
                }
            }
        };
        self.timed(
            |t| &mut t.send,
            || super::schedule::pairwise(self.rank, self.size).for_each(send),
        );
        Posted { tag, own: parcels.swap_remove(self.rank) }
    }

    /// Hands `consume` each rank's parcel in rank order, holding about `inbox` bytes at a time.
    pub(crate) fn collect(
        &self,
        posted: Posted,
        inbox: usize,
        mut consume: impl FnMut(usize, Parcel) -> Result<()>,
    ) -> Result<()> {
        let Posted { tag, mut own } = posted;
        let mut next = 0;
        while next < self.size {
            let (mut group, mut bytes) = (Vec::new(), 0);
            while next < self.size && (group.is_empty() || bytes < inbox) {
                let lengths = match next == self.rank {
                    true => Vec::new(),
                    false => {
                        bytemuck::pod_collect_to_vec::<u8, usize>(&self.receive_chunk(next, tag)?)
                    }
                };
                bytes += lengths.iter().sum::<usize>();
                group.push((next, lengths, Parcel::new()));
                next += 1;
            }
            // Ranks start with different senders, so that all links are busy.
            let count = group.len();
            for step in 0..count {
                let (from, lengths, parcel) = &mut group[(self.rank + step) % count];
                for &length in lengths.iter() {
                    parcel.push(self.receive_piece(*from, tag, length)?);
                }
            }
            for (from, _, parcel) in group {
                consume(from, if from == self.rank { std::mem::take(&mut own) } else { parcel })?;
            }
        }
        self.settle(tag, 0)
    }

    /// One whole round, where the caller knows that all parcels together are small enough.
    pub(crate) fn exchange(&self, parcels: Vec<Parcel>) -> Result<Vec<Parcel>> {
        let mut received = Vec::with_capacity(self.size);
        self.collect(self.post(parcels), usize::MAX, |_, parcel| {
            received.push(parcel);
            Ok(())
        })?;
        Ok(received)
    }

    /// All ranks' lists of plain values, end to end, with no encoding.
    pub(crate) fn all_concat_plain<T: bytemuck::Pod>(&self, list: Vec<T>) -> Result<Vec<T>> {
        let own = Buffer::from(bytemuck::cast_slice::<T, u8>(&list));
        drop(list);
        let parcels = self.exchange(vec![vec![own]; self.size])?;
        let mut all = vec![
            T::zeroed();
            parcels.iter().map(|parcel| parcel[0].len()).sum::<usize>()
                / size_of::<T>()
        ];
        parcels.iter().fold(bytemuck::cast_slice_mut::<T, u8>(&mut all), |rest, parcel| {
            let (filled, rest) = rest.split_at_mut(parcel[0].len());
            filled.copy_from_slice(&parcel[0]);
            rest
        });
        Ok(all)
    }

    fn receive_piece(&self, from: usize, tag: Tag, length: usize) -> Result<Buffer> {
        if (1..=CHUNK).contains(&length) {
            return self.receive_chunk(from, tag);
        }
        let mut piece = MutableBuffer::from_len_zeroed(length);
        piece.chunks_mut(CHUNK).try_for_each(|chunk| self.receive_chunk_into(from, tag, chunk))?;
        Ok(piece.into())
    }
}
