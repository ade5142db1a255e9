//! What fitting has found, as it passes from stage to stage.

use std::collections::BTreeMap;

use indexmap::IndexMap;

use super::categories::Encoding;
use super::spec::{Feature, Method};
use crate::stages::prelude::*;
use crate::table::graph::Kind;
use crate::table::tensor::{Element, TensorType};

/// By the name of a graph's table. Rows that are no graph's have the empty name.
#[derive(Default, Serialize, Deserialize)]
pub struct State(pub IndexMap<String, Block>);

/// The state of one table.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Block {
    /// The node type, or the edge type, that the table is of.
    pub subject: Option<(Kind, String)>,
    pub features: IndexMap<String, Fitted>,
    /// By label: how many training rows each class has.
    pub class_counts: IndexMap<String, BTreeMap<i32, u64>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Fitted {
    /// With every option that can be fitted filled in.
    pub feature: Feature,
    /// The shape of a row in each column.
    pub shapes: Vec<Vec<usize>>,
    /// How words become numbers, if the column has words.
    pub encoding: Option<Encoding>,
}

impl State {
    pub fn of(dataset: &Dataset) -> Result<Self> {
        let state = dataset.state.as_ref().map(Self::deserialize);
        state.transpose().map(Option::unwrap_or_default).map_err(|cause| error!(Bug, "{cause}"))
    }

    pub fn into_dataset(self) -> Dataset {
        Dataset { state: Some(serde_json::json!(self)), ..Dataset::default() }
    }

    /// The features of a state that one `fit` has made.
    pub fn features(dataset: &Dataset) -> Result<IndexMap<String, Fitted>> {
        let first = Self::of(dataset)?.0.into_values().next();
        let block = first.filter(|block| block.subject.is_none());
        Ok(block.ok_or_else(|| error!(Plan, "its input `state` must come from `fit`"))?.features)
    }
}

impl Fitted {
    /// The shape of a column's row once it is truncated.
    pub fn kept_shape(&self, column: usize) -> Vec<usize> {
        let mut shape = self.shapes[column].clone();
        if let (Some(length), Some(most)) = (shape.first_mut(), self.feature.truncate_dim) {
            *length = most.min(*length);
        }
        shape
    }

    /// The numbers in a row of all columns.
    pub fn components(&self) -> usize {
        (0..self.shapes.len()).map(|at| self.kept_shape(at).iter().product::<usize>()).sum()
    }

    /// The types of the feature's `outputs`.
    pub fn tensors(&self) -> Vec<TensorType> {
        let feature = &self.feature;
        let words = feature.mapping.as_ref().map_or(1, IndexMap::len);
        let (usual, shape) = match (feature.transform, self.encoding) {
            (Method::TokenizeHf, _) => {
                let shape = vec![feature.max_seq_length.unwrap_or(1)];
                let of = |element| TensorType { element, shape: shape.clone() };
                return [Element::Int64, Element::Int8, Element::Int8].map(of).into();
            }
            (Method::ToCategorical, _) => (Element::Int8, vec![words]),
            (Method::Classes, Some(Encoding::Marks)) => (Element::Int32, vec![words]),
            (Method::Classes, _) => (Element::Int32, self.kept_shape(0)),
            (Method::EdgeDstHardNegative, _) => (Element::Int64, self.kept_shape(0)),
            (Method::Target, _) => (Element::Float64, self.kept_shape(0)),
            (Method::BucketNumerical, _) => {
                (Element::Float32, vec![self.components() * feature.bucket_cnt.unwrap_or(1)])
            }
            _ if matches!(&self.shapes[..], [shape] if shape.len() > 1) => {
                (Element::Float32, self.kept_shape(0))
            }
            _ => (Element::Float32, vec![self.components()]),
        };
        vec![TensorType { element: feature.out_dtype.unwrap_or(usual), shape }]
    }

    /// An estimate of the columns that it makes of this many rows.
    pub fn planned(&self, name: &str, rows: u64) -> Table {
        let column = |(name, tensor): (&str, TensorType)| {
            let bytes = rows.saturating_mul(tensor.row_bytes() as u64);
            Column::planned(name, tensor.data_type(), rows, bytes)
        };
        let outputs = self.feature.outputs(name).into_iter().zip(self.tensors());
        Table::new(rows, outputs.map(column).collect())
    }
}
