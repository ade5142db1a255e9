//! The fixed bytes of files, and the places of their arrays.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::disk::Checksum;
use crate::table::tensor::Element;

/// Files, and where in them the arrays go.
pub struct Layout<K> {
    pub files: Vec<FileLayout>,
    pub slots: BTreeMap<K, Slot>,
    /// What the partition's entry in the index says of these files.
    pub entry: Value,
}

/// One file of a layout.
#[derive(Default)]
pub struct FileLayout {
    /// Its path below the output folder.
    pub name: String,
    /// All bytes that are not an array's, by offset.
    pub fixed: Vec<(u64, Vec<u8>)>,
    pub bytes: u64,
}

/// The place of one array in a file.
#[derive(Clone, Copy)]
pub struct Slot {
    pub file: usize,
    pub offset: u64,
    pub bytes: u64,
    pub element: Element,
}

impl Slot {
    /// Where in the file an element is.
    pub fn offset_of(&self, position: u64) -> u64 {
        self.offset + position * self.element.bytes() as u64
    }
}

impl<K: Ord> Layout<K> {
    /// The CRC-32 of each array, from the sum of its pieces. Those are in the order of the slots.
    pub fn crcs(self, sums: &[Checksum]) -> BTreeMap<K, u32> {
        let slots = self.slots.into_iter().zip(sums);
        slots.map(|((key, slot), sum)| (key, sum.crc_within(slot.offset, slot.bytes))).collect()
    }

    pub(super) fn new() -> Self {
        Self { files: Vec::new(), slots: BTreeMap::new(), entry: Value::Null }
    }

    pub(super) fn start_file(&mut self, name: String) {
        self.files.push(FileLayout { name, ..FileLayout::default() });
    }

    /// Starts a partition's next file, and returns its name for the index.
    pub(super) fn start(&mut self, part: usize, name: &str) -> Value {
        self.start_file(format!("part{part}/{name}"));
        self.file().name.clone().into()
    }

    pub(super) fn file(&mut self) -> &mut FileLayout {
        self.files.last_mut().expect("a file has been started")
    }

    pub(super) fn put(&mut self, bytes: &[u8]) {
        let file = self.file();
        match file.fixed.last_mut() {
            Some((offset, last)) if *offset + last.len() as u64 == file.bytes => {
                last.extend_from_slice(bytes)
            }
            _ => file.fixed.push((file.bytes, bytes.to_vec())),
        }
        file.bytes += bytes.len() as u64;
    }

    pub(super) fn put_words(&mut self, words: &[u64]) {
        self.put(bytemuck::cast_slice(words));
    }

    /// Leaves room for `count` elements.
    pub(super) fn slot(&mut self, key: K, element: Element, count: u64) {
        let file = self.files.len() - 1;
        let bytes = count * element.bytes() as u64;
        let offset = self.file().bytes;
        self.slots.insert(key, Slot { file, offset, bytes, element });
        self.file().bytes += bytes;
    }
}
