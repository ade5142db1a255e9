//! A NumPy file as a table: one column of tensors, or for ids one column of each of its own.

use std::ops::Range;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::header::Opened;
use super::piece::Emit;
use super::{As, Heading, Role};
use crate::disk;
use crate::error::{InFile, Result, ensure};
use crate::formats::{npy, raw};
use crate::table::tensor::{TensorType, elements};
use crate::table::{Encoding, Shard, take};

/// The array of a NumPy file, read as a table.
#[derive(Clone, Serialize, Deserialize)]
pub struct Matrix {
    tensor: TensorType,
    shard: Shard,
    /// Whether each element of a row is a column.
    split: bool,
}

pub fn open(path: &Path, role: &Role) -> Result<Opened<Matrix>> {
    let (tensor, shard) = match role {
        Role::Graph { keys, .. } if keys.len() == 2 => npy::inspect_edges(path),
        _ => npy::inspect(path),
    }?;
    let rows = shard.rows.end;
    let row_bytes = tensor.row_bytes().max(1) as u64;
    let split = matches!(role, Role::Indices(_) | Role::Graph { .. });
    let (fits, expected) = match role {
        Role::Indices(count) => (tensor.shape == [*count], format!("N x {count}")),
        _ => (tensor.shape.len() <= 1 || !split, "a NumPy matrix of".to_owned()),
    };
    ensure!(
        fits || rows == 0,
        Input,
        "{}: expected {expected} ids, not {} of shape {:?}",
        path.display(),
        tensor.element,
        tensor.full_shape(rows)
    );
    let of_element =
        |at: usize| Heading { name: at.to_string(), stored: Some(tensor.element.data_type()) };
    let columns = match split {
        true => (0..tensor.width().min(role.most_columns() + 1)).map(of_element).collect(),
        false => vec![Heading { name: "values".to_owned(), stored: Some(tensor.data_type()) }],
    };
    Ok(Opened::new(columns, rows, row_bytes, Matrix { tensor, shard, split }))
}

impl Matrix {
    pub fn in_place(&self) -> Option<&Shard> {
        (!self.split).then_some(&self.shard)
    }

    pub fn read(
        &self,
        blocks: impl Iterator<Item = Range<u64>>,
        wanted: &[(usize, As)],
        emit: Emit,
    ) -> Result<()> {
        let Shard { path, encoding: Encoding::Raw(array), rows: all, .. } = &self.shard else {
            unreachable!("NumPy files hold raw arrays")
        };
        let file = disk::open(path)?.0;
        for rows in blocks {
            let read = raw::read(&file, array, &self.tensor.shape, all.end, rows).reading(path)?;
            let flat = elements(&read);
            let width = self.tensor.width();
            let column = |(at, _): &(usize, As)| match self.split {
                true => take(flat, &Vec::from_iter((*at..flat.len()).step_by(width))),
                false => Ok(read.clone()),
            };
            if !emit(read.len(), wanted.iter().map(column).collect::<Result<_>>()?)? {
                break;
            }
        }
        Ok(())
    }
}
