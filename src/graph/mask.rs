//! A feature that marks some nodes or edges, such as `train_mask`, over all types that have it.

use std::ops::Range;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_schema::DataType;
use indexmap::IndexMap;

use crate::dataset::Dataset;
use crate::error::{Result, ensure, error};
use crate::store::read;
use crate::table::graph::Kind;
use crate::table::tensor::elements;
use crate::table::{Column, ids, starts};

/// All columns of one name that mark nodes, or edges.
pub struct Mask<'a> {
    name: &'a str,
    columns: Vec<MaskColumn<'a>>,
}

struct MaskColumn<'a> {
    type_name: &'a str,
    /// The first node or edge of the type, when all types stand end to end.
    first: u64,
    column: &'a Column,
}

impl<'a> Mask<'a> {
    /// The masks among some features, one for each name: those that are `named`, and the training
    /// masks. If none is named and every feature has one number a row, all are masks. `counts` are
    /// by type.
    pub fn list(
        kind: Kind,
        counts: &IndexMap<String, u64>,
        features: Option<&'a Dataset>,
        named: &[String],
    ) -> Result<Vec<Self>> {
        let Some(features) = features else { return Ok(Vec::new()) };
        let word = kind.singular();
        let firsts = starts(counts.values().copied());
        let is_scalar = |column: &Column| column.tensor().is_some_and(|tensor| tensor.width() == 1);
        let all_count = named.is_empty()
            && features.tables.values().flat_map(|table| &table.columns).all(is_scalar);
        let mut by_name = IndexMap::<_, Vec<_>>::new();
        for (type_name, table) in &features.tables {
            let (at, _, count) = counts.get_full(type_name).ok_or_else(|| {
                error!(Plan, "there are masks of `{type_name}`, which is no {word} type")
            })?;
            let is_wanted = |column: &&Column| {
                all_count
                    || named.contains(&column.name)
                    || is_training_mask(&column.name) && is_scalar(column)
            };
            for column in table.columns.iter().filter(is_wanted) {
                let fits = is_scalar(column) && (table.rows == *count || features.estimated);
                ensure!(
                    fits,
                    Input,
                    "the mask `{}` of `{type_name}` is not one number for each {word}",
                    column.name
                );
                let found = MaskColumn { type_name, first: firsts[at], column };
                by_name.entry(column.name.as_str()).or_default().push(found);
            }
        }
        Ok(by_name.into_iter().map(|(name, columns)| Self { name, columns }).collect())
    }

    pub fn name(&self) -> &'a str {
        self.name
    }

    /// A mask for each type that has this one, with the type's name.
    pub fn by_type(self) -> impl Iterator<Item = (&'a str, Self)> {
        let name = self.name;
        self.columns.into_iter().map(move |one| (one.type_name, Self { name, columns: vec![one] }))
    }

    /// Whether each of these nodes or edges is marked, which it is by anything but 0, NaN and null.
    pub fn read(&self, nodes: Range<u64>) -> Result<Vec<bool>> {
        let mut marked = vec![false; (nodes.end - nodes.start) as usize];
        for MaskColumn { first, column, .. } in &self.columns {
            let start = nodes.start.max(*first);
            let end = nodes.end.min(first + column.rows());
            if start < end {
                let values = read(column, start - first..end - first)?;
                mark(elements(&values), &mut marked[(start - nodes.start) as usize..])?;
            }
        }
        Ok(marked)
    }
}

fn mark(values: &dyn Array, marked: &mut [bool]) -> Result<()> {
    if !values.data_type().is_floating() && values.null_count() == 0 {
        for (marked, value) in marked.iter_mut().zip(ids::widen(values)) {
            *marked = value != 0;
        }
        return Ok(());
    }
    let numbers = arrow_cast::cast(values, &DataType::Float64)?;
    for (marked, value) in marked.iter_mut().zip(numbers.as_primitive::<Float64Type>()) {
        *marked = value.is_some_and(|value| value.abs() > 0.0);
    }
    Ok(())
}

/// Whether a feature's name says that it marks what is trained on, as `train_mask` does.
pub fn is_training_mask(name: &str) -> bool {
    let name = name.to_lowercase();
    name.contains("train") && name.contains("mask")
}
