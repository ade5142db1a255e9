//! What fitting has found, as it passes from stage to stage.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::spec::{Feature, MOST_VALUES, Method, PlainRule};
use crate::dataset::Dataset;
use crate::error::{Result, error};
use crate::table::graph::Kind;
use crate::table::tensor::{Element, TensorType};
use crate::table::{Column, Table};

/// A state has a block for each table of a graph, by name. Rows that are no graph's have the empty name.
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

/// How the words of a row become numbers.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Encoding {
    /// A row is its word's position.
    Position,
    /// A row has a 1 at the position of each of its words.
    Marks,
}

/// A feature with all that fitting has found.
#[derive(Clone, Serialize, Deserialize)]
pub struct Fitted {
    /// Every option that can be fitted is filled in.
    pub feature: Feature,
    /// The shape of a row in each column.
    pub shapes: Vec<Vec<usize>>,
    /// How words become numbers, if the column has words.
    pub encoding: Option<Encoding>,
    /// The feature's `mapping` or `quantiles` as JSON text, in place of that option. Every rank holds
    /// the state of all features, and as a tree of values this part would be ten times as large.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub packed: Option<String>,
    /// `rank_gauss`: a hash of the rows that were fitted, whose exact ranks are in the checkpoint.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ranked_rows: Option<u64>,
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
    pub fn new(feature: Feature, shapes: Vec<Vec<usize>>) -> Self {
        Self { feature, shapes, encoding: None, packed: None, ranked_rows: None }
    }

    /// The option that `packed` stands for.
    pub fn packed_key(&self) -> &'static str {
        if self.feature.transform == Method::RankGauss { "quantiles" } else { "mapping" }
    }

    pub fn pack(mut self) -> Self {
        let mapping = self.feature.mapping.take().map(|words| serde_json::to_string(&words));
        let quantiles = self.feature.quantiles.take().map(|all| serde_json::to_string(&all));
        if let Some(text) = mapping.or(quantiles) {
            let mut text = text.expect("the keys are strings");
            text.shrink_to_fit();
            self.packed = Some(text);
        }
        self
    }

    pub fn unpack(mut self) -> Result<Self> {
        let broken = |cause| error!(Bug, "{cause}");
        match self.packed.take() {
            Some(text) if self.feature.transform == Method::RankGauss => {
                self.feature.quantiles = serde_json::from_str(&text).map_err(broken)?;
            }
            Some(text) => self.feature.mapping = serde_json::from_str(&text).map_err(broken)?,
            None => {}
        }
        Ok(self)
    }

    pub fn packed_bytes(&self) -> u64 {
        self.packed.as_ref().map_or(0, |text| text.len() as u64)
    }

    /// The most that the `packed` option takes while it is used.
    pub fn unpacked_bytes(&self) -> u64 {
        const AN_ENTRY: u64 = 128;
        let colons = |text: &String| memchr::memchr_iter(b':', text.as_bytes()).count();
        let entries = self.packed.as_ref().map_or(0, colons).min(MOST_VALUES);
        self.packed_bytes() + AN_ENTRY * entries as u64
    }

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
        let words = match (&feature.mapping, &feature.feature_dim) {
            (Some(mapping), _) => mapping.len(),
            (None, Some(shape)) if self.packed.is_some() => shape.iter().product(),
            _ => 1,
        };
        let (usual, shape) = match (feature.transform, self.encoding) {
            _ if feature.plain == Some(PlainRule::HasLabel) => (Element::Bool, Vec::new()),
            _ if feature.plain.is_some() && self.shapes.len() == 1 => {
                (Element::Float64, self.shapes[0].clone())
            }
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
