use std::ops::Range;
use std::sync::Arc;

use arrow_array::{BooleanArray, Float32Array, Int64Array};

use crate::graph::{DESTINATION, SOURCE};
use crate::random::Draws;
use crate::stages::prelude::*;
use crate::table::graph::MOST_ROWS;
use crate::table::tensor::{Element, TensorType};
use crate::table::{Graph, ids, length};

/// Makes a random graph with planted communities and skewed degrees, for trials and benchmarks.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Generate {
    /// How many nodes, all of type `node`.
    nodes: u64,
    /// How many edges, all of type `node:link:node`.
    edges: u64,
    /// Node `i` belongs to community `i` modulo this.
    communities: u64,
    /// The share of edges that stay within a community.
    locality: f64,
    /// The float32 values in a row of the feature `feat`.
    width: usize,
    /// Another seed gives another graph.
    seed: u64,
}

impl Default for Generate {
    fn default() -> Self {
        Self { nodes: 10_000, edges: 100_000, communities: 32, locality: 0.85, width: 16, seed: 0 }
    }
}

pub static INTERFACE: Interface = Interface::new(
    "generate",
    &[],
    &[
        Port::one("edges", "By edge type: `src` and `dst`.").of(Holds::Graph),
        Port::one("features", "By node type: `feat`, `label` and `train_mask`."),
    ],
);

impl Generate {
    fn feature(&self) -> TensorType {
        TensorType { element: Element::Float32, shape: vec![self.width] }
    }

    fn planned(&self) -> [Table; 2] {
        let features = [
            ("feat", self.feature()),
            ("label", TensorType::scalar(Element::Int64)),
            ("train_mask", TensorType::scalar(Element::Bool)),
        ];
        let planned = |(name, tensor): (&str, TensorType)| {
            Column::planned(
                name,
                tensor.data_type(),
                self.nodes,
                self.nodes.saturating_mul(tensor.row_bytes() as u64),
            )
        };
        [
            Table::planned_ids(self.edges, &[(SOURCE, self.nodes), (DESTINATION, self.nodes)]),
            Table::new(self.nodes, features.map(planned).into()),
        ]
    }

    fn datasets(&self, [edges, features]: [Table; 2]) -> Vec<Dataset> {
        let graph = Graph {
            name: "generated".to_owned(),
            nodes: [("node".to_owned(), self.nodes)].into(),
            renamed: Default::default(),
        };
        vec![
            Dataset { graph: Some(graph), ..Dataset::of([("node:link:node".to_owned(), edges)]) },
            Dataset::of([("node".to_owned(), features)]),
        ]
    }

    fn edge_batch(&self, rows: Range<u64>) -> Batch {
        let draws = ["home", "stays", "away", "source", "destination"]
            .map(|purpose| Draws::new(self.seed, purpose));
        let [home, stays, away, source, destination] = draws;
        let member = |community: u64, draw: f64| {
            let members = (self.nodes - community).div_ceil(self.communities);
            community + self.communities * (draw * draw * members as f64) as u64
        };
        let sources =
            rows.clone().map(|row| member(home.below(row, self.communities), source.unit(row)));
        let destinations = rows.map(|row| {
            let community = if stays.unit(row) < self.locality { home } else { away };
            member(community.below(row, self.communities), destination.unit(row))
        });
        Batch(vec![ids::narrow(sources, self.nodes), ids::narrow(destinations, self.nodes)])
    }

    fn feature_batch(&self, rows: Range<u64>) -> Batch {
        let [feat, mask] = ["feat", "mask"].map(|purpose| Draws::new(self.seed, purpose));
        let width = self.width as u64;
        let values = Float32Array::from_iter_values(
            (rows.start * width..rows.end * width).map(|at| feat.unit(at) as f32),
        );
        let labels =
            Int64Array::from_iter_values(rows.clone().map(|row| (row % self.communities) as i64));
        let train: BooleanArray = rows.clone().map(|row| Some(mask.unit(row) < 0.1)).collect();
        Batch(vec![
            self.feature().nest(length(&rows) as usize, Arc::new(values)),
            Arc::new(labels),
            Arc::new(train),
        ])
    }
}

impl Operator for Generate {
    fn check(&self) -> Result<(), Fault> {
        Fault::unless_within("nodes", self.nodes, 1..=MOST_ROWS)?;
        Fault::unless_within("edges", self.edges, 0..=MOST_ROWS)?;
        Fault::unless_within("communities", self.communities, 1..=self.nodes)?;
        Fault::unless_within("locality", self.locality, 0.0..=1.0)?;
        Fault::unless_within("width", self.width, 1..=1 << 15)
    }

    fn describe(&self, _: &Inputs) -> Result<Estimate> {
        Ok(Estimate::of(self.datasets(self.planned())))
    }

    fn run(&self, context: &Context, _: &Inputs) -> Result<Vec<Dataset>> {
        let worker = &context.worker;
        let [edges, features] = self.planned();
        let write = |output: usize, planned: Table, batch: fn(&Self, Range<u64>) -> Batch| {
            worker.compute(&context.outputs[output], &planned, planned.schema(), |rows| {
                Ok(batch(self, rows))
            })
        };
        Ok(self.datasets([
            write(0, edges, Self::edge_batch)?,
            write(1, features, Self::feature_batch)?,
        ]))
    }
}
