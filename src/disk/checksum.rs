//! The CRC-32 of a file that is written in pieces, by any ranks in any order.
//!
//! But for a term that depends on the length alone, a CRC is linear: that of a file is the XOR of
//! those of its pieces, each moved to its place, and zeros add nothing.

use crc32fast::Hasher;
use serde::{Deserialize, Serialize};

/// The sum of some pieces of one file. No two may overlap. Bytes in no piece count as zeros.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Checksum {
    /// Where the last piece ends.
    end: u64,
    /// The linear part of the CRC of all bytes up to there.
    linear: u32,
}

impl Checksum {
    /// `crc` is the CRC-32 of the `bytes` bytes at `offset`.
    pub fn piece(offset: u64, bytes: u64, crc: u32) -> Self {
        Self { end: offset + bytes, linear: crc ^ crc_of_zeros(bytes) }
    }

    pub fn of(offset: u64, bytes: &[u8]) -> Self {
        Self::piece(offset, bytes.len() as u64, crc32fast::hash(bytes))
    }

    pub fn merge(&mut self, other: Self) {
        let end = self.end.max(other.end);
        *self = Self { end, linear: self.linear_at(end) ^ other.linear_at(end) };
    }

    /// The CRC-32 of the file. None if it is too short to hold the pieces.
    pub fn crc(self, file_bytes: u64) -> Option<u32> {
        (self.end <= file_bytes).then(|| self.linear_at(file_bytes) ^ crc_of_zeros(file_bytes))
    }

    /// The CRC-32 of `bytes` bytes from `offset`, within which all the pieces lie.
    pub fn crc_within(self, offset: u64, bytes: u64) -> u32 {
        self.linear_at(offset + bytes) ^ crc_of_zeros(bytes)
    }

    fn linear_at(self, end: u64) -> u32 {
        if self.linear == 0 { 0 } else { shifted(self.linear, end - self.end) }
    }
}

fn crc_of_zeros(bytes: u64) -> u32 {
    !shifted(!0, bytes)
}

/// What a CRC's register holds after this many more zeros.
fn shifted(register: u32, bytes: u64) -> u32 {
    let mut hasher = Hasher::new_with_initial(register);
    hasher.combine(&Hasher::new_with_initial_len(0, bytes));
    hasher.finalize()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_in_any_order_and_grouping_give_the_crc_of_the_file() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut file = Vec::new();
            let mut pieces = Vec::new();
            for _ in 0..rng.usize(..12) {
                let start = file.len();
                file.resize(start + rng.usize(..4) * rng.usize(..3000), 0);
                if rng.bool() {
                    rng.fill(&mut file[start..]);
                    pieces.push(Checksum::of(start as u64, &file[start..]));
                }
            }
            rng.shuffle(&mut pieces);
            let mut by_rank = [Checksum::default(); 3];
            pieces.into_iter().for_each(|piece| by_rank[rng.usize(..3)].merge(piece));
            let mut whole = Checksum::default();
            by_rank.into_iter().for_each(|sum| whole.merge(sum));
            assert_eq!(whole.crc(file.len() as u64), Some(crc32fast::hash(&file)));
        }
        assert_eq!(Checksum::of(4, b"ab").crc(5), None);
    }
}
