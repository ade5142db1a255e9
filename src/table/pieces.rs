//! Putting many short pieces of bytes end to end. Calling `memcpy` for each would take several times
//! as long as copying it. So a fixed number of bytes is copied, and the next piece overwrites the rest.

use arrow_array::{Array, StringArray, StringViewArray};
use arrow_buffer::{Buffer, OffsetBuffer};

use crate::error::{Result, ensure};

/// A piece of at most this many bytes is short.
pub const SHORT: usize = 48;

/// Bytes whose total is known beforehand.
pub struct Joined {
    bytes: Vec<u8>,
    filled: usize,
}

impl Joined {
    pub fn new(total: usize) -> Self {
        Self { bytes: vec![0; total + SHORT], filled: 0 }
    }

    /// Appends the first `length` bytes of `source`.
    #[inline(always)]
    pub fn push(&mut self, source: &[u8], length: usize) {
        match (self.bytes[self.filled..].first_chunk_mut::<SHORT>(), source.first_chunk()) {
            (Some(room), Some(chunk)) if length <= SHORT => *room = *chunk,
            _ => self.copy(&source[..length]),
        }
        self.filled += length;
    }

    /// Inlined, this would be merged with the short case into one call of `memcpy`.
    #[inline(never)]
    fn copy(&mut self, piece: &[u8]) {
        self.bytes[self.filled..][..piece.len()].copy_from_slice(piece);
    }

    pub fn finish(mut self) -> Buffer {
        self.bytes.truncate(self.filled);
        Buffer::from_vec(self.bytes)
    }
}

/// Also returns the total.
fn offsets_of(lengths: impl ExactSizeIterator<Item = usize>) -> Result<(OffsetBuffer<i32>, usize)> {
    let mut offsets = Vec::with_capacity(lengths.len() + 1);
    let mut total = 0;
    offsets.push(0);
    offsets.extend(lengths.map(|length| {
        total += length;
        total as i32
    }));
    ensure!(total <= i32::MAX as usize, Input, "a batch has more than 2 GiB of text");
    Ok((OffsetBuffer::new(offsets.into()), total))
}

/// The given rows of strings that have no nulls.
pub fn take_strings(
    strings: &StringArray,
    rows: impl ExactSizeIterator<Item = usize>,
) -> Result<StringArray> {
    let (ends, bytes) = (strings.value_offsets(), strings.value_data());
    let places = Vec::from_iter(rows.map(|row| [ends[row], ends[row + 1] - ends[row]]));
    let (offsets, total) = offsets_of(places.iter().map(|[_, length]| *length as usize))?;
    let mut joined = Joined::new(total);
    for [start, length] in places {
        joined.push(&bytes[start as usize..], length as usize);
    }
    // SAFETY: the offsets add up the lengths of the pieces, each of which is a whole string of a valid
    // array. Checking that again would take a third as long as copying them.
    Ok(unsafe { StringArray::new_unchecked(offsets, joined.finish(), None) })
}

/// Copies views, which have no nulls, into plain strings.
pub fn strings_of_views(strings: &StringViewArray) -> Result<StringArray> {
    /// A view has its length, and then this many bytes of its own, or else a place in a buffer.
    const INLINE: usize = 12;
    let views = strings.views();
    let (offsets, total) = offsets_of(views.iter().map(|view| *view as u32 as usize))?;
    let inline = views.inner().as_slice();
    let buffers = Vec::from_iter(strings.data_buffers().iter().map(Buffer::as_slice));
    let mut joined = Joined::new(total);
    for (row, &view) in views.iter().enumerate() {
        let length = view as u32 as usize;
        if length <= INLINE {
            joined.push(&inline[row * size_of::<u128>() + size_of::<u32>()..], length);
        } else {
            joined.push(&buffers[(view >> 64) as u32 as usize][(view >> 96) as usize..], length);
        }
    }
    // The Parquet reader checks the text of only some kinds of column.
    Ok(StringArray::try_new(offsets, joined.finish(), strings.nulls().cloned())?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_of_any_length_are_copied_whole() {
        let mut rng = fastrand::Rng::with_seed(1);
        let word =
            |_| String::from_iter((0..rng.usize(..40)).map(|_| ['a', 'é', 'z'][rng.usize(..3)]));
        let words = Vec::from_iter((0..500).map(word));
        let views = StringViewArray::from_iter_values(&words).slice(7, 490);
        let strings = strings_of_views(&views).unwrap();
        assert_eq!(strings, StringArray::from_iter_values(&words[7..497]));
        let taken = take_strings(&strings.slice(3, 487), (0..487).rev()).unwrap();
        assert_eq!(taken, StringArray::from_iter_values(words[10..497].iter().rev()));
    }
}
