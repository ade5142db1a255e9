use std::ops::Range;

use super::edge_table::{EdgeTable, NumberedEdges};
use crate::dataflow::{Order, Rows, Worker, gather, sort_into_table, sum_by_id};
use crate::graph::{Edges, label_components};
use crate::stages::prelude::*;
use crate::store::{read_batch, read_ids};
use crate::table::ids;

/// Finds the connected components of an edge table, whatever the edges' directions. They are numbered
/// from 0, the largest first.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Components {
    /// The column of source ids.
    source: String,
    /// The column of destination ids.
    destination: String,
    /// With two different types, each end has ids of its own.
    #[serde(default)]
    source_type: String,
    /// The destinations' type.
    #[serde(default)]
    destination_type: String,
    /// Say that both ends are one kind of thing, whatever their columns' names.
    #[serde(default)]
    homogeneous: bool,
}

pub static INTERFACE: Interface = Interface::new(
    "components",
    &[Port::one("rows", "One table, with a row for each edge.")],
    &[Port::one(
        "nodes",
        "For each node its `id`, its `component`, and the `size` of that in nodes. With two types, a table for each.",
    )],
);

const COLUMNS: [&str; 2] = ["component", "size"];

/// For each first node of a component, its number and its size. The other nodes have the size 0. It is
/// a resumable operation.
fn rank_by_size(worker: &Worker, labels: &Column, nulls: &[u64]) -> Result<Table> {
    let nodes = labels.rows();
    let like = Table::planned_ids(nodes, &[("", nodes + 1); 3]);
    let pairs = Table::planned_ids(nodes, &[("", nodes + 1); 2]);
    let members = |rows: Range<u64>| {
        let counts = ids::narrow(rows.clone().map(|node| u64::from(!nulls.contains(&node))), 2);
        Ok(Batch(vec![ids::narrow(read_ids(labels, rows)?, nodes), counts]))
    };
    let mut sizes = sum_by_id(worker, &Rows { like: &pairs, read: &members }, nodes, nodes + 1)?;
    let sort = |read: &dyn Fn(Range<u64>) -> Result<Batch>| {
        let rows = Rows { like: &like, read };
        sort_into_table(worker, &worker.scratch, Column::ids(&[""]), &rows, &Order::by_id())
    };
    let largest_first = sort(&|rows| {
        let lacking =
            read_ids(&sizes.columns[0], rows.clone())?.into_iter().map(|size| nodes - size);
        Ok(Batch(vec![ids::narrow(lacking, nodes + 1), ids::narrow(rows, nodes)]))
    })?;
    let mut numbers = sort(&|rows| {
        let firsts = read_ids(&largest_first.columns[0], rows.clone())?;
        Ok(Batch(vec![ids::narrow(firsts, nodes), ids::narrow(rows, nodes)]))
    })?;
    numbers.columns.append(&mut sizes.columns);
    for (column, name) in numbers.columns.iter_mut().zip(COLUMNS) {
        name.clone_into(&mut column.name);
    }
    Ok(numbers)
}

impl Components {
    fn edge_table(&self) -> Result<EdgeTable<'_>, Fault> {
        let types = [&self.source_type[..], &self.destination_type];
        EdgeTable::new([&self.source, &self.destination], types, self.homogeneous)
    }

    fn checked(&self) -> EdgeTable<'_> {
        self.edge_table().unwrap_or_else(|_| unreachable!("it was checked"))
    }

    fn named(&self, tables: Vec<Table>) -> Dataset {
        Dataset::of(
            [&self.source_type, &self.destination_type].map(String::clone).into_iter().zip(tables),
        )
    }

    fn find(&self, context: &Context, input: &Dataset) -> Result<Dataset> {
        let worker = &context.worker;
        let NumberedEdges { edges, ids, nulls } = self.checked().number(worker, input)?;
        let edges = Edges::of(&edges)?;
        let nodes = edges.node_count();
        let labels = worker.step("labels", || {
            let like = Table::planned_ids(nodes, &[("", nodes)]);
            let parents = label_components(worker, &edges, &nulls)?;
            parents.translate(worker, &worker.scratch, &like, |rows| Ok(rows.collect()))
        })?;
        let labels = &labels.columns[0];
        let ranked = worker.step("ranked", || rank_by_size(worker, labels, &nulls))?;
        let by_node = gather(worker, &worker.scratch, labels, &ranked)?;

        let mut tables = Vec::new();
        for (ids, (_, own)) in ids.iter().zip(edges.node_types()) {
            let all = ids.clone().with_columns(by_node.slice(own).columns)?;
            tables.push(worker.compute_pure(&context.outputs[0], &all, all.schema(), |rows| {
                let batch = read_batch(&all, rows)?;
                batch.filter(&arrow_arith::boolean::is_not_null(&batch.0[0])?)
            })?);
        }
        if !nulls.is_empty() {
            context.warn("a row with a null end links nothing".to_owned());
        }
        Ok(self.named(tables))
    }
}

impl Operator for Components {
    fn check(&self) -> Result<(), Fault> {
        self.edge_table().map(drop)
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let input = inputs.one("rows");
        let mut tables = Vec::new();
        for ids in self.checked().planned_ids(input)? {
            let found = Table::planned_ids(ids.rows, &COLUMNS.map(|name| (name, u64::MAX)));
            tables.push(ids.with_columns(found.columns)?);
        }
        let output = Dataset { estimated: true, ..self.named(tables) };
        Ok(Estimate::of([output]).spilling(input.rows().saturating_mul(24)))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        Ok(vec![context.worker.resumable("components", || self.find(context, inputs.one("rows")))?])
    }
}
