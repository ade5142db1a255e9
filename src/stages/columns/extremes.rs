//! The least or the greatest value of each group, for types that are not plain numbers.

use arrow_array::{Array, ArrayRef, new_null_array};
use arrow_row::{RowConverter, SortField};
use arrow_schema::DataType;

use crate::stages::prelude::*;

#[derive(Clone, Serialize, Deserialize)]
pub struct Extremes {
    pub data_type: DataType,
    wants_least: bool,
    /// In Arrow's row format, whose bytes are in the order of the values. Empty for none.
    best: Vec<Vec<u8>>,
    value_bytes: usize,
}

impl Extremes {
    pub const GROUP_BYTES: usize = 2 * size_of::<Vec<u8>>();

    pub fn new(data_type: DataType, wants_least: bool) -> Self {
        Self { data_type, wants_least, best: Vec::new(), value_bytes: 0 }
    }

    fn converter(&self) -> Result<RowConverter> {
        Ok(RowConverter::new(vec![SortField::new(self.data_type.clone())])?)
    }

    pub fn bytes(&self) -> usize {
        Self::GROUP_BYTES * self.best.len() + self.value_bytes
    }

    pub fn grow(&mut self, groups: usize) {
        self.best.resize(groups, Vec::new());
    }

    fn offer(&mut self, group: usize, value: &[u8]) {
        let best = &mut self.best[group];
        if !value.is_empty() && (best.is_empty() || (value < &best[..]) == self.wants_least) {
            self.value_bytes = self.value_bytes + value.len() - best.len();
            *best = value.to_vec();
        }
    }

    pub fn add(&mut self, array: &ArrayRef, group_of: impl Fn(usize) -> usize) -> Result<()> {
        let values = self.converter()?.convert_columns(std::slice::from_ref(array))?;
        for (row, value) in values.iter().enumerate().filter(|(row, _)| array.is_valid(*row)) {
            self.offer(group_of(row), value.data());
        }
        Ok(())
    }

    pub fn absorb(&mut self, group: usize, other: &Self) {
        self.offer(group, &other.best[0]);
    }

    pub fn results(&self) -> Result<ArrayRef> {
        let converter = self.converter()?;
        let parser = converter.parser();
        let null = converter.convert_columns(&[new_null_array(&self.data_type, 1)])?;
        let values = self
            .best
            .iter()
            .map(|best| if best.is_empty() { null.row(0) } else { parser.parse(best) });
        Ok(converter.convert_rows(values)?.remove(0))
    }
}
