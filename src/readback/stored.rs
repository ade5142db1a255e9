//! Where arrays lie in a partition's files.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::{InFile, Result, ensure};
use crate::formats::arrays::Array;
use crate::formats::npy;
use crate::table::tensor::{Element, TensorType};
use crate::table::{Column, Encoding, RawArray, Shard};

/// The position of an array in a file. Its elements are little-endian, in row-major order.
#[derive(Clone, Serialize, Deserialize)]
pub struct Stored {
    pub path: PathBuf,
    pub file_bytes: u64,
    pub offset: u64,
    pub element: Element,
    /// At least one dimension.
    pub shape: Vec<u64>,
}

/// What the files of a partition's graph hold.
#[derive(Default, Serialize, Deserialize)]
pub struct Structure {
    pub arrays: BTreeMap<Array, Stored>,
    /// The CRC-32s that an archive has for its arrays.
    pub crcs: BTreeMap<Array, u32>,
    /// The names of the node types and of the edge types by their ids, where the graph has them.
    pub type_names: Option<[Vec<String>; 2]>,
}

impl Stored {
    pub fn of_npy(path: &Path) -> Result<Self> {
        let (array, shape, file_bytes) = npy::locate(path)?;
        ensure!(
            !array.big_endian && !array.column_major,
            Input,
            "{}: it is not little-endian and in C's order",
            path.display()
        );
        let RawArray { offset, element, .. } = array;
        Ok(Self { path: path.to_owned(), file_bytes, offset, element, shape })
    }

    pub fn rows(&self) -> u64 {
        self.shape[0]
    }

    pub fn bytes(&self) -> Range<u64> {
        let elements = self.shape.iter().fold(1u64, |count, length| count.saturating_mul(*length));
        let bytes = elements.saturating_mul(self.element.bytes() as u64);
        self.offset..self.offset.saturating_add(bytes)
    }

    pub fn row_type(&self) -> Result<TensorType> {
        let shape = Vec::from_iter(self.shape[1..].iter().map(|length| *length as usize));
        npy::checked_tensor(self.element, &shape).reading(&self.path)
    }

    /// It as a column, which must hold integers.
    pub fn integers(&self) -> Result<Column> {
        let path = self.path.display();
        ensure!(self.element.data_type().is_integer(), Input, "{path}: expected integers");
        let mut column = Column::new("", self.row_type()?.data_type());
        column.append([self.shard()]);
        Ok(column)
    }

    pub fn shard(&self) -> Shard {
        let encoding = Encoding::Raw(RawArray::plain(self.offset, self.element));
        Shard::in_place(&self.path, self.rows(), self.file_bytes, encoding)
    }
}

/// Of up to eight bytes.
pub(super) fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |high, low| high << 8 | u64::from(*low))
}
