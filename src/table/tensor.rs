//! Columns whose rows are plain numbers of one size, and their passage between Arrow and bytes.
//!
//! A tensor's row is a scalar, or nested fixed-size lists of scalars.

use std::fmt;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, FixedSizeListArray, make_array};
use arrow_buffer::{BooleanBuffer, Buffer};
use arrow_data::ArrayData;
use arrow_schema::{DataType, Field};
use serde::{Deserialize, Serialize};

/// The type of one element of a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Element {
    Bool,
    Int8,
    Int16,
    Int32,
    Int64,
    Uint8,
    Uint16,
    Uint32,
    Uint64,
    Float16,
    Float32,
    Float64,
}

/// Each element with its Arrow type and NumPy's code for it, in the order of the enum.
static ELEMENTS: [(Element, DataType, &str); 12] = [
    (Element::Bool, DataType::Boolean, "b1"),
    (Element::Int8, DataType::Int8, "i1"),
    (Element::Int16, DataType::Int16, "i2"),
    (Element::Int32, DataType::Int32, "i4"),
    (Element::Int64, DataType::Int64, "i8"),
    (Element::Uint8, DataType::UInt8, "u1"),
    (Element::Uint16, DataType::UInt16, "u2"),
    (Element::Uint32, DataType::UInt32, "u4"),
    (Element::Uint64, DataType::UInt64, "u8"),
    (Element::Float16, DataType::Float16, "f2"),
    (Element::Float32, DataType::Float32, "f4"),
    (Element::Float64, DataType::Float64, "f8"),
];

impl Element {
    pub fn of(data_type: &DataType) -> Option<Self> {
        ELEMENTS.iter().find(|entry| entry.1 == *data_type).map(|entry| entry.0)
    }

    pub fn from_code(code: &str) -> Option<Self> {
        ELEMENTS.iter().find(|entry| entry.2 == code).map(|entry| entry.0)
    }

    pub fn data_type(self) -> DataType {
        ELEMENTS[self as usize].1.clone()
    }

    pub fn code(self) -> &'static str {
        ELEMENTS[self as usize].2
    }

    pub fn bytes(self) -> usize {
        usize::from(self.code().as_bytes()[1] - b'0')
    }

    pub fn is_float(self) -> bool {
        self.code().starts_with('f')
    }
}

impl fmt::Display for Element {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// The element type and the row shape of a tensor column.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TensorType {
    pub element: Element,
    /// The shape of one row.
    pub shape: Vec<usize>,
}

impl TensorType {
    pub fn scalar(element: Element) -> Self {
        Self { element, shape: Vec::new() }
    }

    pub fn of(mut data_type: &DataType) -> Option<Self> {
        let mut shape = Vec::new();
        while let DataType::FixedSizeList(item, length) = data_type {
            shape.push(*length as usize);
            data_type = item.data_type();
        }
        Some(Self { element: Element::of(data_type)?, shape })
    }

    pub fn with_element(&self, element: Element) -> Self {
        Self { element, shape: self.shape.clone() }
    }

    pub fn data_type(&self) -> DataType {
        let wrap =
            |inner, length: &usize| DataType::new_fixed_size_list(inner, *length as i32, true);
        self.shape.iter().rev().fold(self.element.data_type(), wrap)
    }

    /// Elements in a row.
    pub fn width(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn row_bytes(&self) -> usize {
        self.width() * self.element.bytes()
    }

    /// The shape of an array of this many rows.
    pub fn full_shape(&self, rows: u64) -> Vec<u64> {
        std::iter::once(rows).chain(self.shape.iter().map(|&length| length as u64)).collect()
    }

    /// Rows from their little-endian, row-major bytes.
    pub fn array(&self, rows: usize, bytes: Buffer) -> ArrayRef {
        let count = rows * self.width();
        let flat: ArrayRef = if self.element == Element::Bool {
            Arc::new(BooleanArray::from(BooleanBuffer::collect_bool(count, |at| bytes[at] != 0)))
        } else {
            let data = ArrayData::builder(self.element.data_type()).len(count).add_buffer(bytes);
            make_array(data.align_buffers(true).build().expect("the bytes hold the rows"))
        };
        self.nest(rows, flat)
    }

    /// Rows of this shape from their elements, end to end.
    pub fn nest(&self, rows: usize, flat: ArrayRef) -> ArrayRef {
        (0..self.shape.len()).rev().fold(flat, |inner, depth| {
            let item = Arc::new(Field::new_list_field(inner.data_type().clone(), true));
            let lists = rows * self.shape[..depth].iter().product::<usize>();
            let size = self.shape[depth] as i32;
            let nested = FixedSizeListArray::try_new_with_length(item, size, inner, None, lists);
            Arc::new(nested.expect("the elements fill the rows"))
        })
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.shape.as_slice() {
            [] => write!(out, "{}", self.element),
            shape => write!(out, "{} {shape:?}", self.element),
        }
    }
}

/// A type as messages name it.
pub fn type_name(data_type: &DataType) -> String {
    TensorType::of(data_type).map_or_else(|| data_type.to_string(), |tensor| tensor.to_string())
}

/// The elements of all rows, end to end.
pub fn elements(array: &ArrayRef) -> &ArrayRef {
    array.as_fixed_size_list_opt().map_or(array, |lists| elements(lists.values()))
}

/// The row-major bytes of a tensor column; none for other columns and where there are nulls.
pub fn raw_bytes(array: &dyn Array) -> Option<Buffer> {
    if array.null_count() > 0 {
        return None;
    }
    match array.data_type() {
        DataType::FixedSizeList(..) => raw_bytes(array.as_fixed_size_list().values()),
        DataType::Boolean => Some(array.as_boolean().values().iter().map(u8::from).collect()),
        scalar => {
            let size = Element::of(scalar)?.bytes();
            let data = array.to_data();
            Some(data.buffers()[0].slice_with_length(data.offset() * size, data.len() * size))
        }
    }
}
