//! Feature columns, matched with the assignment of the nodes or edges that they belong to.

use std::collections::HashSet;

use super::{PART, id_column};
use crate::dataset::Dataset;
use crate::error::{Result, ensure, error, suggest};
use crate::table::Column;
use crate::table::tensor::TensorType;

/// One feature column of a node or edge type.
pub struct Feature<'a> {
    /// Its node or edge type.
    pub type_name: &'a str,
    pub column: &'a Column,
    pub tensor: TensorType,
    /// The partition of each of its rows.
    pub parts: &'a Column,
}

impl<'a> Feature<'a> {
    /// The features in `datasets`, in type order. Row counts that are `estimated` are not compared.
    pub fn list(
        datasets: &[&'a Dataset],
        assignment: &'a Dataset,
        estimated: bool,
    ) -> Result<Vec<Self>> {
        let mut features = Vec::new();
        let mut keys = HashSet::new();
        for (name, table) in datasets.iter().flat_map(|dataset| &dataset.tables) {
            // A table without a name belongs to the only type.
            let found = if name.is_empty() && assignment.tables.len() == 1 {
                assignment.tables.first()
            } else {
                assignment.tables.get_key_value(name)
            };
            let unknown = || {
                error!(
                    Plan,
                    "there are features of `{name}`, which is not a type of its input `owners`; {}",
                    suggest(name, assignment.tables.keys())
                )
            };
            let (type_name, assigned) = found.ok_or_else(unknown)?;
            for column in &table.columns {
                let what = format!("feature `{}` of `{type_name}`", column.name);
                let rows = column.rows();
                let tensor = column.tensor().ok_or_else(|| {
                    error!(
                        Plan,
                        "{what} is {}, but a feature holds numbers, as many in each row",
                        column.data_type
                    )
                })?;
                ensure!(
                    estimated || rows == assigned.rows,
                    Input,
                    "{what} has {rows} rows, but the type has {} members",
                    assigned.rows
                );
                ensure!(keys.insert((type_name, &column.name)), Plan, "{what} is given twice");
                features.push(Self {
                    type_name,
                    column,
                    tensor,
                    parts: id_column(assigned, PART)?,
                });
            }
        }
        features.sort_by_key(|feature| assignment.tables.get_index_of(feature.type_name));
        Ok(features)
    }

    /// The memory that decoding it takes, if it is still in Parquet files.
    pub fn reader_bytes(&self) -> u64 {
        self.column.row_groups().map(|groups| groups.reader_bytes).max().unwrap_or(0)
    }

    /// Its name in DGL's files.
    pub fn key(&self) -> String {
        format!("{}/{}", self.type_name, self.column.name)
    }
}
