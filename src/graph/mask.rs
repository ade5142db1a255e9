//! A node feature that marks some nodes, such as `train_mask`, over all types that have it.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_schema::DataType;
use indexmap::IndexMap;

use crate::error::{Result, ensure, error};
use crate::store::read;
use crate::table::tensor::elements;
use crate::table::{Column, Dataset, Graph, starts};

pub struct Mask<'a> {
    name: &'a str,
    /// Each with the first node of its type, when all types stand end to end.
    columns: Vec<(u64, &'a Column)>,
}

impl<'a> Mask<'a> {
    /// One for each name among the columns.
    pub fn list(graph: &Graph, features: Option<&'a Dataset>) -> Result<Vec<Self>> {
        let (firsts, mut by_name) =
            (starts(graph.nodes.values().copied()), IndexMap::<_, Vec<_>>::new());
        for (features, (owner, table)) in features
            .iter()
            .flat_map(|features| features.tables.iter().map(move |table| (features, table)))
        {
            let (at, _, count) = graph.nodes.get_full(owner).ok_or_else(|| {
                error!(Plan, "there are masks of `{owner}`, which is not a node type")
            })?;
            for column in &table.columns {
                let fits = column.tensor().is_some_and(|tensor| tensor.width() == 1)
                    && (table.rows == *count || features.estimated);
                ensure!(
                    fits,
                    Input,
                    "the mask `{}` of `{owner}` is not one number for each node",
                    column.name
                );
                by_name.entry(column.name.as_str()).or_default().push((firsts[at], column));
            }
        }
        Ok(by_name.into_iter().map(|(name, columns)| Self { name, columns }).collect())
    }

    pub fn name(&self) -> &str {
        self.name
    }

    /// Whether each node is marked: by anything but 0, NaN and null.
    pub fn read(&self, nodes: Range<u64>) -> Result<Vec<bool>> {
        let mut marked = vec![false; (nodes.end - nodes.start) as usize];
        for (first, column) in &self.columns {
            let (start, end) = (nodes.start.max(*first), nodes.end.min(first + column.rows()));
            if start < end {
                let values = arrow_cast::cast(
                    elements(&read(column, start - first..end - first)?),
                    &DataType::Float64,
                )?;
                let flags = values
                    .as_primitive::<Float64Type>()
                    .iter()
                    .map(|value| value.is_some_and(|value| value.abs() > 0.0));
                marked[(start - nodes.start) as usize..]
                    .iter_mut()
                    .zip(flags)
                    .for_each(|(marked, flag)| *marked = flag);
            }
        }
        Ok(marked)
    }
}
