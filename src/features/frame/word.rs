//! A category as the key of a hash table. Most are short, and are then compared as two integers.

use std::hash::{Hash, Hasher};

#[derive(Clone, Copy)]
pub struct Word<'a> {
    pub text: &'a str,
    /// Its first bytes and its last, which may overlap.
    ends: [u64; 2],
}

/// A word of at most this many bytes is told by its ends and its length.
const SHORT: usize = 16;

impl<'a> Word<'a> {
    #[inline(always)]
    pub fn new(text: &'a str) -> Self {
        let bytes = text.as_bytes();
        let ends = if let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) {
            [u64::from_le_bytes(*first), u64::from_le_bytes(*last)]
        } else if let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) {
            [u32::from_le_bytes(*first).into(), u32::from_le_bytes(*last).into()]
        } else {
            [bytes.iter().fold(0, |all, byte| all << 8 | u64::from(*byte)), 0]
        };
        Self { text, ends }
    }
}

impl PartialEq for Word<'_> {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        let length = self.text.len();
        self.ends == other.ends
            && length == other.text.len()
            && (length <= SHORT || self.text == other.text)
    }
}

impl Eq for Word<'_> {}

impl Hash for Word<'_> {
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.ends[0]);
        state.write_u64(self.ends[1]);
        if self.text.len() > SHORT {
            state.write(self.text.as_bytes());
        }
    }
}
