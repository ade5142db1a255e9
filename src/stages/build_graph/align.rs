//! One node table's features, with a row for each node of its type and no nulls.

use super::features;
use super::mentions::{Mentions, first_wrong};
use super::nulls::{self, Nulls, Taken};
use super::split::{NEGATIVE_CLASSES, labelled};
use crate::dataflow::{Buckets, Keyed, RowSums, Worker, gather};
use crate::stages::prelude::*;
use crate::store::read_ids;
use crate::table::ids;

#[derive(Serialize)]
pub struct AlignNodes {
    /// The table's name among the `numbers`. None for a type's first table, which is in order.
    pub numbers: Option<String>,
    #[serde(flatten)]
    pub nulls: Nulls,
    pub labels: Vec<String>,
}

pub static INTERFACE: Interface = Interface::new(
    "align_nodes",
    &[
        Port::one("ids", "From `number_ids`."),
        Port::optional("features", "From `take_features`."),
        Port::optional("table", "From `take_ids`."),
        Port::optional("numbers", "Of the table's ids."),
    ],
    &[Port::one("features", ""), Port::one("labelled", "Whether each row has each label.")],
)
.revised(&[nulls::REVISION, NEGATIVE_CLASSES]);

/// For each of `count` nodes its row, or the count of rows if it has none. Also how many rows are of
/// no node.
pub fn rows_by_node(
    worker: &Worker,
    mentions: Mentions,
    numbers: &Column,
    count: u64,
) -> Result<(Table, u64)> {
    let rows = numbers.rows();
    let buckets = Buckets::new(worker, count, rows);
    let mut unknown = 0;
    let share = worker.counted(worker.id_blocks(worker.share(rows))).map(|block| {
        let numbered = read_ids(numbers, block.clone())?.into_iter().zip(block.clone());
        let (nodes, own): (Vec<_>, Vec<_>) = numbered.filter(|(node, _)| *node < count).unzip();
        unknown += (block.count() - nodes.len()) as u64;
        let ones = ids::narrow(own.iter().map(|_| 1), 2);
        Ok(Keyed {
            parts: buckets.of(nodes.iter().copied()),
            batch: Batch(vec![ids::narrow(nodes, count), ones, ids::narrow(own, rows)]),
        })
    });
    // For each node: how many rows it has, and the sum of their numbers.
    let sums = RowSums::new(worker, buckets, 2, u64::MAX).of_rows(share)?;
    if let Some(node) = first_wrong(worker, &sums.columns[0], 0..count, |_, rows| rows > 1)? {
        let first = first_wrong(worker, numbers, 0..rows, |_, number| number == node)?.unwrap_or(0);
        let second = first_wrong(worker, numbers, first + 1..rows, |_, number| number == node)?;
        return Err(mentions.fault(second.unwrap_or(0), "stands twice"));
    }
    let positions = worker.compute(&worker.scratch, &sums, Column::ids(&[""]), |nodes| {
        let found = read_ids(&sums.columns[0], nodes.clone())?
            .into_iter()
            .zip(read_ids(&sums.columns[1], nodes)?);
        Ok(Batch(vec![ids::narrow(
            found.map(|(count, row)| if count == 1 { row } else { rows }),
            rows + 1,
        )]))
    })?;
    Ok((positions, worker.comm.sum(unknown)?))
}

fn own_features(inputs: &Inputs) -> Table {
    inputs.optional("features").map(|features| features.tables[0].clone()).unwrap_or_default()
}

impl AlignNodes {
    fn in_order(
        &self,
        context: &Context,
        inputs: &Inputs,
        node_type: &str,
        count: u64,
    ) -> Result<Table> {
        let worker = &context.worker;
        let features = own_features(inputs);
        let Some(name) = &self.numbers else {
            let added = count - features.rows;
            return features::padded(context, features, added);
        };
        let mentions = Mentions { table: inputs.one("table"), position: 0 };
        let numbers = &inputs.one("numbers").table(name)?.columns[0];
        let (positions, dropped) = rows_by_node(worker, mentions, numbers, count)?;
        context.add("dropped_node_rows", dropped);
        if dropped > 0 {
            context.warn(format!(
                "dropped {dropped} rows whose ids are not in the first node table of `{node_type}`"
            ));
        }
        if features.columns.is_empty() {
            return Ok(Table::new(count, Vec::new()));
        }
        gather(
            worker,
            &worker.scratch,
            &positions.columns[0],
            &features::padded(context, features, 1)?,
        )
    }
}

impl Operator for AlignNodes {
    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let ids = inputs.one("ids");
        let features =
            ids.map(|_, nodes| Ok(features::resized(&own_features(inputs), nodes.rows)))?;
        let labelled = ids.map(|_, nodes| Ok(Table::new(nodes.rows, Vec::new())))?;
        let spill = self.numbers.as_ref().map_or(0, |_| features.tables[0].bytes());
        Ok(Estimate::of([features, labelled]).spilling(spill))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let (node_type, nodes) = inputs.one("ids").tables.first().expect("it has one type's ids");
        let table = self.in_order(context, inputs, node_type, nodes.rows)?;
        let numbers = self.numbers.as_ref().map(|name| inputs.one("numbers").table(name));
        let dropped = numbers.transpose()?.map(|numbers| (&numbers.columns[0], nodes.rows));
        let source = inputs.optional("features").map(|features| Taken { features, dropped });
        let outputs = [
            self.nulls.resolve(context, node_type, &table, source.as_slice())?,
            labelled(context, &context.outputs[1], &table, &self.labels)?,
        ];
        Ok(outputs.map(|table| Dataset::of([(node_type.clone(), table)])).into())
    }
}
