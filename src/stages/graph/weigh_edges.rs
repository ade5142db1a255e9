use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_schema::DataType;

use crate::dataflow::{ExactSum, Tally};
use crate::error::suggest;
use crate::graph::mincut::EdgeWeights;
use crate::graph::{Edges, WEIGHT};
use crate::stages::prelude::*;
use crate::store::read;
use crate::table::ids;
use crate::table::tensor::elements;

/// Turns an edge feature into [weights](partitioning.md#edge-weights) for `assign`, which then cuts heavy
/// edges least.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct WeighEdges {
    /// The feature: one number for each edge, which is not negative. The edges of a type that lacks
    /// it weigh 1.
    feature: String,
}

pub static INTERFACE: Interface = Interface::new(
    "weigh_edges",
    &[Port::one("edges", "The graph.").of(Holds::Graph), Port::many("features", "By edge type.")],
    &[Port::one("weights", "By edge type: `weight`, as a whole number in proportion.")],
);

/// The partitioner counts in whole numbers, so the mean weight is scaled to this.
const MEAN_WEIGHT: f64 = 256.0;

/// The state of the output.
#[derive(Serialize, Deserialize)]
struct Weighed {
    total_weight: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Total(ExactSum);

impl Tally for Total {
    fn merge(&mut self, other: Self) {
        self.0.merge(other.0);
    }
}

/// The output of a `weigh_edges`, as the partitioner takes it.
pub fn edge_weights(edges: &Edges, weighed: &Dataset) -> Result<EdgeWeights> {
    let Weighed { total_weight } = weighed.state_as().map_err(|_| {
        error!(Plan, "its input `weights` must come from `weigh_edges`, which takes any feature")
    })?;
    let mut column = Column::ids(&[WEIGHT]).remove(0);
    for edge_type in &edges.types {
        let table = weighed.table(edge_type.name)?;
        ensure!(
            table.rows == edge_type.rows || weighed.estimated,
            Plan,
            "its `weights` are of another graph"
        );
        column.append(table.columns[0].shards.iter().cloned());
    }
    Ok(EdgeWeights { column, total: total_weight })
}

fn read_weights(edge_type: &str, feature: Option<&Column>, rows: Range<u64>) -> Result<Vec<f64>> {
    let Some(feature) = feature else { return Ok(vec![1.0; rows.count()]) };
    let values = arrow_cast::cast(elements(&read(feature, rows.clone())?), &DataType::Float64)?;
    let mut weights = Vec::new();
    for (edge, value) in rows.zip(values.as_primitive::<Float64Type>()) {
        let weight = value.unwrap_or(f64::NAN);
        if !(weight >= 0.0 && weight.is_finite()) {
            let name = &feature.name;
            let cause = error!(
                Input,
                "`{edge_type}`, edge {edge}: `{name}` is {weight}, but a weight is a finite number from 0"
            );
            return Err(feature.blame(cause));
        }
        weights.push(weight);
    }
    Ok(weights)
}

impl WeighEdges {
    /// Each edge type's name, an estimate of its weights, and its feature if it has it.
    fn find<'a>(&self, inputs: &Inputs<'a>) -> Result<Vec<(&'a str, Table, Option<&'a Column>)>> {
        let tables =
            || inputs.many("features").iter().copied().flat_map(|features| &features.tables);
        let mut found = Vec::new();
        for edges in Edges::of(inputs.one("edges"))?.types {
            let mut columns =
                tables().filter(|(name, _)| *name == edges.name).flat_map(|(_, of)| &of.columns);
            let feature = columns.find(|column| column.name == self.feature);
            if let Some(column) = feature {
                let name = &column.name;
                let is_scalar = column.tensor().is_some_and(|tensor| tensor.width() == 1);
                ensure!(
                    is_scalar,
                    Plan,
                    "`{name}` of `{}` is not one number for each edge",
                    edges.name
                );
                let fits = column.rows() == edges.rows || inputs.estimated();
                ensure!(fits, Input, "`{name}` of `{}` has other rows than its edges", edges.name);
            }
            found.push((edges.name, Table::planned_ids(edges.rows, &[(WEIGHT, 1 << 32)]), feature));
        }
        if found.iter().all(|(.., feature)| feature.is_none()) {
            let names = tables().flat_map(|(_, table)| &table.columns).map(|column| &column.name);
            bail!(Plan, "no edge feature `{}`; {}", self.feature, suggest(&self.feature, names));
        }
        Ok(found)
    }

    fn weigh(&self, context: &Context, inputs: &Inputs) -> Result<Dataset> {
        let worker = &context.worker;
        let types = self.find(inputs)?;
        let mut sum = ExactSum::default();
        for (name, like, feature) in &types {
            let Some(feature) = feature else {
                sum.add(like.rows as f64);
                continue;
            };
            let rows = Table::new(like.rows, vec![(*feature).clone()]);
            let Total(more) = worker.tally("adding up", &rows, |Total(sum), first, batch| {
                for weight in read_weights(name, Some(feature), first..first + batch.rows() as u64)?
                {
                    sum.add(weight);
                }
                Ok(())
            })?;
            sum.merge(more);
        }
        let count = inputs.one("edges").rows();
        let mean = sum.value() / count.max(1) as f64;
        ensure!(
            mean.is_normal() || count == 0,
            Input,
            "the weights in `{}` add up to {}",
            self.feature,
            sum.value()
        );
        // Rounding adds at most 1 to each weight.
        let total_weight = (MEAN_WEIGHT as u64 + 1) * count + 1;
        let mut output = Dataset::default();
        for (name, like, feature) in types {
            let table = worker.compute_pure(&context.outputs[0], &like, like.schema(), |rows| {
                let whole = |weight: f64| {
                    ((weight / mean * MEAN_WEIGHT).round() as u64).max((weight > 0.0).into())
                };
                let weights = read_weights(name, feature, rows)?.into_iter().map(whole);
                Ok(Batch(vec![ids::narrow(weights, total_weight)]))
            })?;
            output.tables.insert(name.to_owned(), table);
        }
        output.with_state(&Weighed { total_weight })
    }
}

impl Operator for WeighEdges {
    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let tables = self.find(inputs)?.into_iter().map(|(name, like, _)| (name.to_owned(), like));
        Ok(Estimate::of([Dataset::of(tables).with_state(&Weighed { total_weight: 0 })?]))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        Ok(vec![context.worker.resumable("weights", || self.weigh(context, inputs))?])
    }
}
