//! The files of `torch.save`: a zip archive of raw tensors, and the pickle that names them.
//!
//! The archive is laid out here and not by a zip writer, because many ranks fill its entries at once.

use std::collections::BTreeMap;

use super::layout::Layout;
use crate::table::graph::split_edge_type;
use crate::table::tensor::Element;

/// A writer of pickle protocol 2, with just the opcodes that our objects need.
#[derive(Default)]
pub struct Pickle(pub Vec<u8>);

impl Pickle {
    pub const PROTOCOL_2: &[u8] = b"\x80\x02";
    pub const STOP: &[u8] = b".";
    pub const MARK: &[u8] = b"(";
    pub const TUPLE: &[u8] = b"t";
    pub const EMPTY_TUPLE: &[u8] = b")";
    pub const EMPTY_DICT: &[u8] = b"}";
    pub const SET_ITEMS: &[u8] = b"u";
    pub const NEW_OBJECT: &[u8] = b"\x81";
    pub const CALL: &[u8] = b"R";
    pub const BUILD: &[u8] = b"b";

    pub fn ops(&mut self, ops: &[&[u8]]) -> &mut Self {
        self.0.extend(ops.concat());
        self
    }

    pub fn string(&mut self, text: &str) -> &mut Self {
        self.ops(&[b"X", &(text.len() as u32).to_le_bytes(), text.as_bytes()])
    }

    pub fn integer(&mut self, value: u64) -> &mut Self {
        self.ops(&[b"\x8a\x08", &value.to_le_bytes()])
    }

    pub fn global(&mut self, module: &str, name: &str) -> &mut Self {
        self.ops(&[b"c", module.as_bytes(), b"\n", name.as_bytes(), b"\n"])
    }

    /// A tensor that is all of the storage with this key.
    pub fn tensor(&mut self, key: usize, element: Element, shape: &[u64]) {
        const PERSISTENT_ID: &[u8] = b"Q";
        const FALSE: &[u8] = b"\x89";
        let storage = match element {
            Element::Uint8 => "ByteStorage",
            Element::Int8 => "CharStorage",
            Element::Int16 => "ShortStorage",
            Element::Int32 => "IntStorage",
            Element::Float16 => "HalfStorage",
            Element::Float32 => "FloatStorage",
            Element::Float64 => "DoubleStorage",
            _ => "LongStorage",
        };
        self.global("torch._utils", "_rebuild_tensor_v2").ops(&[Self::MARK, Self::MARK]);
        self.string("storage").global("torch", storage).string(&key.to_string()).string("cpu");
        self.integer(shape.iter().product()).ops(&[Self::TUPLE, PERSISTENT_ID]).integer(0);
        let strides = Vec::from_iter((0..shape.len()).map(|at| shape[at + 1..].iter().product()));
        for numbers in [shape, &strides] {
            if numbers.is_empty() {
                self.ops(&[Self::EMPTY_TUPLE]);
                continue;
            }
            self.ops(&[Self::MARK]);
            for &number in numbers {
                self.integer(number);
            }
            self.ops(&[Self::TUPLE]);
        }
        self.ops(&[FALSE]).global("collections", "OrderedDict");
        self.ops(&[Self::EMPTY_TUPLE, Self::CALL, Self::TUPLE, Self::CALL]);
    }
}

/// An archive of stored entries. All are zip64, so that size makes no difference.
pub struct Archive<K> {
    layout: Layout<K>,
    /// The folder that all entries are in.
    folder: String,
    directory: Vec<u8>,
    entries: u64,
}

fn halves(values: &[u16]) -> &[u8] {
    bytemuck::cast_slice(values)
}

impl<K: Ord> Archive<K> {
    const VERSION: u16 = 45;
    const SEE_ZIP64: [u8; 4] = [0xff; 4];

    /// Starts the layout's last file, whose object is `pickle`.
    pub fn new(layout: Layout<K>, folder: &str, pickle: &Pickle) -> Self {
        let mut archive =
            Self { layout, folder: folder.to_owned(), directory: Vec::new(), entries: 0 };
        archive.constant("data.pkl", &pickle.0);
        archive.constant("byteorder", b"little");
        archive
    }

    fn header(&mut self, name: &str, bytes: u64, crc: u32) {
        const FIRST_DAY: u16 = 0x21;
        let name = format!("{}/{name}", self.folder);
        let offset = self.layout.file().bytes;
        let shared = [
            halves(&[Self::VERSION, 0, 0, 0, FIRST_DAY]),
            &crc.to_le_bytes(),
            &Self::SEE_ZIP64,
            &Self::SEE_ZIP64,
        ]
        .concat();
        let length = name.len() as u16;
        let sizes = [bytes.to_le_bytes(); 2].concat();
        self.layout.put(
            &[
                b"PK\x03\x04",
                &shared[..],
                halves(&[length, 20]),
                name.as_bytes(),
                halves(&[1, 16]),
                &sizes,
            ]
            .concat(),
        );
        self.directory.extend(
            [
                b"PK\x01\x02",
                halves(&[Self::VERSION]),
                &shared,
                halves(&[length, 28, 0, 0, 0, 0, 0]),
            ]
            .concat(),
        );
        self.directory.extend(
            [&Self::SEE_ZIP64, name.as_bytes(), halves(&[1, 24]), &sizes, &offset.to_le_bytes()]
                .concat(),
        );
        self.entries += 1;
    }

    pub fn constant(&mut self, name: &str, bytes: &[u8]) {
        self.header(name, bytes.len() as u64, crc32fast::hash(bytes));
        self.layout.put(bytes);
    }

    /// Leaves room for a storage. `crc` is that of its elements, once they are written.
    pub fn streamed(
        &mut self,
        name: &str,
        key: K,
        element: Element,
        count: u64,
        crc: Option<&u32>,
    ) {
        self.header(name, count * element.bytes() as u64, crc.copied().unwrap_or(0));
        self.layout.slot(key, element, count);
    }

    pub fn finish(mut self) -> Layout<K> {
        self.constant("version", b"3\n");
        let Self { mut layout, directory, entries, .. } = self;
        let start = layout.file().bytes;
        let bytes = directory.len() as u64;
        layout.put(&directory);
        layout.put(
            &[
                b"PK\x06\x06",
                &44u64.to_le_bytes()[..],
                halves(&[Self::VERSION, Self::VERSION, 0, 0, 0, 0]),
            ]
            .concat(),
        );
        layout.put_words(&[entries, entries, bytes, start]);
        layout.put(
            &[b"PK\x06\x07", &[0; 4][..], &(start + bytes).to_le_bytes(), &1u32.to_le_bytes()]
                .concat(),
        );
        layout.put(&[b"PK\x05\x06", &[0; 4][..], &[0xff; 12], &[0; 2]].concat());
        layout
    }
}

/// A dictionary of int64 vectors by type, in which an edge type is a triple; or the only one, bare.
/// `types` have their counts, and the slots are keyed by their positions.
pub fn id_mapping(
    file: &str,
    types: &[(&str, u64)],
    is_bare: bool,
    checksums: &BTreeMap<usize, u32>,
) -> Layout<usize> {
    let mut pickle = Pickle::default();
    pickle.ops(&[Pickle::PROTOCOL_2]);
    if is_bare {
        pickle.tensor(0, Element::Int64, &[types[0].1]);
    } else {
        pickle.ops(&[Pickle::EMPTY_DICT, Pickle::MARK]);
        for (key, (name, count)) in types.iter().enumerate() {
            match split_edge_type(name) {
                Some([source, relation, destination]) => {
                    pickle.ops(&[Pickle::MARK]).string(source).string(relation);
                    pickle.string(destination).ops(&[Pickle::TUPLE])
                }
                None => pickle.string(name),
            };
            pickle.tensor(key, Element::Int64, &[*count]);
        }
        pickle.ops(&[Pickle::SET_ITEMS]);
    }
    pickle.ops(&[Pickle::STOP]);
    let mut layout = Layout::new();
    layout.start_file(file.to_owned());
    let mut archive = Archive::new(layout, "mapping", &pickle);
    for (key, (_, count)) in types.iter().enumerate() {
        archive.streamed(&format!("data/{key}"), key, Element::Int64, *count, checksums.get(&key));
    }
    archive.finish()
}
