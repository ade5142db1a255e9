//! Parsers for the files of DGL's `save_tensors`, and of its `save_graphs` with one graph of one
//! relation.

use std::fmt::Display;
use std::path::Path;

use super::stored::{Stored, Structure, little_endian};
use crate::disk::{self, Input};
use crate::error::{InFile, Result, ensure, error};
use crate::formats::MOST_DIMENSIONS;
use crate::formats::arrays::{Array, EdgeField, End};
use crate::table::tensor::Element;

const LONGEST_NAME: u64 = 4096;

struct Parser<'a> {
    path: &'a Path,
    file: Input,
    file_bytes: u64,
    offset: u64,
}

impl<'a> Parser<'a> {
    fn open(path: &'a Path) -> Result<Self> {
        let (file, file_bytes) = disk::open(path)?;
        Ok(Self { path, file, file_bytes, offset: 0 })
    }

    fn require(&self, holds: bool, what: impl Display) -> Result<()> {
        let path = self.path.display();
        ensure!(holds, Input, "{path}, before byte {}: expected {what}", self.offset);
        Ok(())
    }

    /// Returns where the bytes start.
    fn skip(&mut self, count: u64) -> Result<u64> {
        self.require(count <= self.file_bytes - self.offset, format_args!("{count} more bytes"))?;
        self.offset += count;
        Ok(self.offset - count)
    }

    fn bytes(&mut self, count: u64) -> Result<Vec<u8>> {
        let start = self.skip(count)?;
        self.file.read_at(start, count as usize).reading(self.path)
    }

    fn number(&mut self, bytes: u64) -> Result<u64> {
        Ok(little_endian(&self.bytes(bytes)?))
    }

    fn word(&mut self) -> Result<u64> {
        self.number(8)
    }

    fn words(&mut self, expected: &[u64], what: &str) -> Result<()> {
        let found = self.bytes(size_of_val(expected) as u64)?;
        self.require(found == bytemuck::cast_slice::<u64, u8>(expected), what)
    }

    fn name(&mut self) -> Result<String> {
        let length = self.word()?;
        self.require(length <= LONGEST_NAME, "a name")?;
        String::from_utf8(self.bytes(length)?).reading(self.path)
    }

    fn end(&self) -> Result<()> {
        self.require(self.offset == self.file_bytes, "the end of the file")
    }

    fn tensor(&mut self) -> Result<Stored> {
        self.words(&[0xDD5E_40F0_96B4_A13F, 0], "a tensor")?;
        self.words(&[1], "the CPU as the tensor's device")?;
        let dimensions = self.number(4)?;
        self.require((1..=1 + MOST_DIMENSIONS as u64).contains(&dimensions), "fewer dimensions")?;
        let code = match self.bytes(4)?[..] {
            [kind @ 0..=2, bits, 1, 0] if bits % 8 == 0 => {
                format!("{}{}", ["i", "u", "f"][usize::from(kind)], bits / 8)
            }
            _ => String::new(),
        };
        let unknown = || error!(Input, "{}: a tensor's type is unknown", self.path.display());
        let element = Element::from_code(&code).ok_or_else(unknown)?;
        let shape = (0..dimensions).map(|_| self.word()).collect::<Result<_>>()?;
        let payload = self.word()?;
        let offset = self.skip(payload)?;
        let path = self.path.to_owned();
        let stored = Stored { path, file_bytes: self.file_bytes, offset, element, shape };
        self.require(stored.bytes().end == self.offset, "as many bytes as the shape takes")?;
        Ok(stored)
    }

    fn named_tensors(&mut self) -> Result<Vec<(String, Stored)>> {
        (0..self.word()?).map(|_| Ok((self.name()?, self.tensor()?))).collect()
    }

    fn vector(&mut self, element: Element, rows: Option<u64>) -> Result<Stored> {
        let stored = self.tensor()?;
        let fits = stored.element == element && stored.shape == [rows.unwrap_or(stored.rows())];
        self.require(fits, format_args!("a vector of {element}, as long as the graph has it"))?;
        Ok(stored)
    }

    /// DGL trusts these flags.
    fn unsorted(&mut self, flags: u64) -> Result<()> {
        let set = self.number(flags)?;
        self.require(set == 0, "no promise that ids are sorted")
    }

    /// The graph of the types, as a CSR matrix with one entry.
    fn one_relation(&mut self) -> Result<()> {
        const WHAT: &str = "one node type with one relation";
        self.words(&[0xDD3C_5FFE_2004_6ABF, 0xDD6C_D312_05DF_F127, 1, 1], WHAT)?;
        for values in [&[0, 1][..], &[0], &[0]] {
            self.offset = self.vector(Element::Int64, Some(values.len() as u64))?.offset;
            self.words(values, WHAT)?;
        }
        self.unsorted(1)
    }

    /// Returns its rows, which are as many as its columns.
    fn square_matrix(&mut self, magic: u64) -> Result<u64> {
        self.one_relation()?;
        self.words(&[magic], "a matrix")?;
        let nodes = self.word()?;
        self.words(&[nodes], "as many columns as rows")?;
        Ok(nodes)
    }

    /// Adds the arrays of all matrices, and returns the nodes and the edges of each.
    fn matrices(&mut self, structure: &mut Structure) -> Result<Vec<[u64; 2]>> {
        const MARK: u64 = 1 << 32;
        let saved = self.word()? ^ MARK;
        self.require((1..8).contains(&saved), "some of COO, CSR and CSC")?;
        self.words(&[MARK | 7], "leave to make every format")?;
        let mut sizes = Vec::new();
        if saved & 1 != 0 {
            let nodes = self.square_matrix(0xDD61_FFD3_05DF_F127)?;
            let sources = self.vector(Element::Int64, None)?;
            let destinations = self.vector(Element::Int64, Some(sources.rows()))?;
            sizes.push([nodes, sources.rows()]);
            structure.arrays.extend([
                (Array::Edges(EdgeField::End(End::Source)), sources),
                (Array::Edges(EdgeField::End(End::Destination)), destinations),
            ]);
            self.vector(Element::Int64, Some(0))?;
            self.unsorted(2)?;
        }
        for (bit, by) in [(2, End::Source), (4, End::Destination)] {
            if saved & bit != 0 {
                let nodes = self.square_matrix(0xDD6C_D312_05DF_F127)?;
                let pointers = self.vector(Element::Int64, Some(nodes.saturating_add(1)))?;
                let neighbours = self.vector(Element::Int64, None)?;
                let edge_ids = self.vector(Element::Int64, Some(neighbours.rows()))?;
                sizes.push([nodes, neighbours.rows()]);
                structure.arrays.extend([
                    (Array::Pointers(by), pointers),
                    (Array::Grouped(by, EdgeField::End(by.other())), neighbours),
                    (Array::Grouped(by, EdgeField::LocalId), edge_ids),
                ]);
                self.unsorted(1)?;
            }
        }
        Ok(sizes)
    }

    /// `ndata` or `edata`, which must be just these.
    fn data(&mut self, wanted: [(&str, Element, Array); 3], into: &mut Structure) -> Result<()> {
        self.words(&[1], "the data of one type")?;
        let found = self.named_tensors()?;
        for (name, element, array) in wanted {
            let fits = |(key, stored): &&(String, Stored)| {
                key == name && stored.element == element && stored.shape.len() == 1
            };
            let stored = found.iter().find(fits);
            self.require(stored.is_some(), format_args!("`{name}`, a vector of {element}"))?;
            into.arrays.extend(stored.map(|(_, stored)| (array, stored.clone())));
        }
        self.require(found.len() == wanted.len(), "no other data")
    }
}

pub fn tensors(path: &Path) -> Result<Vec<(String, Stored)>> {
    let mut parser = Parser::open(path)?;
    parser.words(&[0xDD5A_9FBE_3FA2_443F], "a file of DGL's tensors")?;
    let count = parser.word()?;
    let tensors = parser.named_tensors()?;
    parser.require(tensors.len() as u64 == count, format_args!("{count} tensors"))?;
    parser.end().map(|()| tensors)
}

pub fn graph(path: &Path) -> Result<Structure> {
    const HEADER_BYTES: u64 = 4096;
    let mut parser = Parser::open(path)?;
    let mut structure = Structure::default();
    parser.words(&[0xDD2E_4FF0_46B4_A13F, 2, 2, 1], "a file with one of DGL's graphs")?;
    parser.skip(HEADER_BYTES - parser.offset)?;
    let start = parser.offset + 16;
    parser.words(&[start, 0], "the graph's place, and no labels")?;
    parser.words(&[0xDD58_9FBE_3522_4ABF], "a graph")?;
    parser.one_relation()?;
    parser.words(&[1, 0xDD2E_60F0_F6B4_A127], "one relation")?;
    let sizes = parser.matrices(&mut structure)?;
    let [nodes, _] = sizes[0];
    parser.require(sizes.iter().all(|size| *size == sizes[0]), "matrices of one size")?;
    parser.words(&[1, nodes], "the number of nodes")?;
    let of_nodes = [
        ("_ID", Element::Int64, Array::NodeIds),
        ("_TYPE", Element::Int32, Array::NodeTypes),
        ("inner_node", Element::Uint8, Array::InnerNodes),
    ];
    parser.data(of_nodes, &mut structure)?;
    parser.require(structure.arrays[&Array::NodeIds].rows() == nodes, "an id for each node")?;
    let of_edges = [
        ("_ID", Element::Int64, Array::Edges(EdgeField::GlobalId)),
        ("_TYPE", Element::Int32, Array::Edges(EdgeField::Type)),
        ("inner_edge", Element::Uint8, Array::Edges(EdgeField::Inner)),
    ];
    parser.data(of_edges, &mut structure)?;
    for name in ["_N", "_E"] {
        parser.words(&[1], "one name")?;
        let found = parser.name()?;
        parser.require(found == name, format_args!("the name `{name}`"))?;
    }
    parser.words(&[16, 1, start, 16], "the index of the graphs")?;
    parser.end().map(|()| structure)
}
