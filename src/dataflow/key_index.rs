//! Numbers for distinct keys, from 0 in the order in which they come.
//!
//! A general hash map would wait for memory twice for each key. This one takes a batch at a time,
//! and fetches ahead first all slots, then all keys.

use xxhash_rust::xxh3::xxh3_64;

use super::hashed::Hashed;
use crate::table::scattered;

/// The number of a key that is not there.
pub const ABSENT: u32 = u32::MAX;

/// A slot has an entry's offset in these low bits, and some of its hash above. Empty ones are 0.
const OFFSET_BITS: u32 = 40;
/// An entry is its number, its key's length and its key.
const HEADER: usize = 8;

/// A hash table that gives each distinct key a number.
pub struct KeyIndex {
    slots: Vec<u64>,
    /// They start after one byte, so that no offset is 0.
    entries: Vec<u8>,
    count: u32,
    null: u32,
}

fn tag(hash: u64) -> u64 {
    hash >> 32 << OFFSET_BITS
}

fn slots_for(keys: usize) -> usize {
    (2 * keys + 16).next_power_of_two()
}

fn empty_slots(count: usize) -> Vec<u64> {
    let mut slots = vec![0; count];
    scattered::prefer_huge_pages(&mut slots);
    slots
}

/// Keys are short as a rule, and calling `memcmp` would take longer than comparing them.
#[inline(always)]
fn are_equal(a: &[u8], b: &[u8]) -> bool {
    fn have_equal_ends<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        a.first_chunk::<N>() == b.first_chunk::<N>() && a.last_chunk::<N>() == b.last_chunk::<N>()
    }
    match a.len() {
        length if length != b.len() => false,
        8..=16 => have_equal_ends::<8>(a, b),
        17..=32 => have_equal_ends::<16>(a, b),
        _ => a == b,
    }
}

fn offset(slot: u64) -> usize {
    (slot & ((1 << OFFSET_BITS) - 1)) as usize
}

impl KeyIndex {
    pub fn new() -> Self {
        Self::with_capacity(0)
    }

    pub fn with_capacity(keys: usize) -> Self {
        Self { slots: empty_slots(slots_for(keys)), entries: vec![0], count: 0, null: ABSENT }
    }

    /// What an index with that capacity takes, for keys that have these bytes between them.
    pub fn bytes_for(keys: u64, bytes: u64) -> u64 {
        bytes + keys * HEADER as u64 + (slots_for(keys as usize) * size_of::<u64>()) as u64
    }

    pub fn count(&self) -> usize {
        self.count as usize
    }

    /// The memory that it takes up to its next growth, and during that.
    pub fn bytes(&self) -> usize {
        self.entries.len() + 2 * size_of_val(&self.slots[..])
    }

    fn home(&self, hash: u64) -> usize {
        hash as usize & (self.slots.len() - 1)
    }

    #[inline(always)]
    fn entry(&self, offset: usize) -> (u32, &[u8]) {
        let word =
            |at: usize| bytemuck::pod_read_unaligned::<u32>(&self.entries[offset + at..][..4]);
        (word(0), &self.entries[offset + HEADER..][..word(4) as usize])
    }

    /// The first slot from the hash's home on that is empty, or has its tag and an entry that fits.
    #[inline(always)]
    fn probe(&self, hash: u64, fits: impl Fn(usize) -> bool) -> usize {
        let mut at = self.home(hash);
        loop {
            let slot = self.slots[at];
            if slot == 0 || (slot ^ tag(hash)) >> OFFSET_BITS == 0 && fits(offset(slot)) {
                return at;
            }
            at = (at + 1) & (self.slots.len() - 1);
        }
    }

    /// The key's slot, and its number if it is there.
    fn locate(&self, hash: u64, key: &[u8]) -> (usize, u32) {
        let at = self.probe(hash, |offset| are_equal(self.entry(offset).1, key));
        (at, if self.slots[at] == 0 { ABSENT } else { self.entry(offset(self.slots[at])).0 })
    }

    /// Each key's number, or `ABSENT`.
    pub fn find(&self, keys: &Hashed) -> Vec<u32> {
        let mut likely = Vec::with_capacity(keys.hashes.len());
        for (hash, _) in scattered::visit(&self.slots, &keys.hashes, |hash| self.home(hash)) {
            likely.push(offset(self.slots[self.probe(hash, |_| true)]));
        }
        let mut numbers = Vec::with_capacity(likely.len());
        for (row, &offset) in likely.iter().enumerate() {
            if let Some(&later) = likely.get(row + scattered::AHEAD / 2) {
                // An entry may reach into the next line of the cache.
                scattered::prefetch(&self.entries, later);
                scattered::prefetch(&self.entries, later + 31);
            }
            numbers.push(match keys.get(row) {
                None => self.null,
                Some(_) if offset == 0 => ABSENT,
                Some(key) => match self.entry(offset) {
                    (number, found) if are_equal(found, key) => number,
                    _ => self.locate(keys.hashes[row], key).1,
                },
            });
        }
        numbers
    }

    /// Each key's number. A new key gets the next one.
    pub fn insert(&mut self, keys: &Hashed) -> Vec<u32> {
        let mut numbers = self.find(keys);
        for (row, number) in numbers.iter_mut().enumerate().filter(|(_, found)| **found == ABSENT) {
            *number = match keys.get(row) {
                Some(key) => self.add(keys.hashes[row], key),
                None => {
                    self.null = self.null.min(self.count);
                    self.null
                }
            };
            self.count = self.count.max(*number + 1);
        }
        numbers
    }

    /// Gives the next numbers to keys that are new, distinct and not null, without comparing any.
    pub fn extend_distinct(&mut self, keys: &Hashed) {
        for (row, &hash) in keys.hashes.iter().enumerate() {
            self.make_room();
            if let Some(&later) = keys.hashes.get(row + scattered::AHEAD / 4) {
                scattered::prefetch(&self.slots, self.home(later));
            }
            self.place(self.probe(hash, |_| false), hash, keys.get(row).unwrap_or_default());
            self.count += 1;
        }
    }

    fn add(&mut self, hash: u64, key: &[u8]) -> u32 {
        self.make_room();
        let (at, known) = self.locate(hash, key);
        if known != ABSENT {
            return known;
        }
        self.place(at, hash, key);
        self.count
    }

    #[inline(always)]
    fn make_room(&mut self) {
        if 2 * self.count() >= self.slots.len() {
            self.grow();
        }
    }

    #[inline(always)]
    fn place(&mut self, slot: usize, hash: u64, key: &[u8]) {
        self.slots[slot] = tag(hash) | self.entries.len() as u64;
        if self.entries.capacity() - self.entries.len() < HEADER + key.len() {
            self.entries.reserve(HEADER + key.len());
            scattered::prefer_huge_pages(&mut self.entries);
        }
        self.entries.extend_from_slice(bytemuck::bytes_of(&[self.count, key.len() as u32]));
        self.entries.extend_from_slice(key);
    }

    fn grow(&mut self) {
        let size = 2 * std::mem::take(&mut self.slots).len();
        self.slots = empty_slots(size);
        let mut offset = 1;
        let mut fetched = Vec::with_capacity(scattered::AHEAD);
        while offset < self.entries.len() {
            while offset < self.entries.len() && fetched.len() < scattered::AHEAD {
                let key = self.entry(offset).1;
                let hash = xxh3_64(key);
                scattered::prefetch(&self.slots, self.home(hash));
                fetched.push((hash, offset));
                offset += HEADER + key.len();
            }
            for (hash, offset) in fetched.drain(..) {
                let at = self.probe(hash, |_| false);
                self.slots[at] = tag(hash) | offset as u64;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::StringArray;
    use indexmap::IndexSet;

    use super::*;

    #[test]
    fn keys_are_numbered_as_an_ordered_set_does_with_null_apart_from_the_empty_string() {
        let mut rng = fastrand::Rng::with_seed(5);
        let mut index = KeyIndex::new();
        let mut expected = IndexSet::new();
        for rows in 0..200 {
            let draw = |_| {
                let number = format!("{:.1$}", rng.u32(..9000).to_string(), rng.usize(..6));
                (rng.u8(..50) > 0).then(|| format!("{number:x^0$}", 10 * rng.usize(..5)))
            };
            let keys = Vec::from_iter((0..rows).map(draw));
            let hashed = Hashed::of(&[Arc::new(StringArray::from(keys.clone()))]).unwrap();
            let known =
                keys.iter().map(|key| expected.get_index_of(key).map_or(ABSENT, |at| at as u32));
            assert_eq!(index.find(&hashed), Vec::from_iter(known));
            let numbers = keys.into_iter().map(|key| expected.insert_full(key).0 as u32);
            assert_eq!(index.insert(&hashed), Vec::from_iter(numbers));
        }
    }

    #[test]
    fn distinct_keys_are_numbered_in_order_while_the_index_grows() {
        let keys = |numbers: std::ops::Range<u32>| {
            let keys = StringArray::from_iter_values(numbers.map(|number| number.to_string()));
            Hashed::of(&[Arc::new(keys)]).unwrap()
        };
        let mut index = KeyIndex::new();
        index.extend_distinct(&keys(0..3));
        index.extend_distinct(&keys(3..5000));
        assert_eq!(index.find(&keys(0..5001)), Vec::from_iter((0..5000).chain([ABSENT])));
    }
}
