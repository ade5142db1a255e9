use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, UInt64Array};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::dataflow::{KeyRanges, Keyed, Order, Rows, is_wide, route_rows, sort_into_table};
use crate::formats::encode::as_text;
use crate::graph::id_column;
use crate::random::{Draws, scale};
use crate::stages::prelude::*;
use crate::store::{read_batch, read_below};
use crate::table::graph::MOST_PARTS;
use crate::table::ids;

/// Moves rows into buckets, or into a random order. Within a bucket, rows keep their order.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Shuffle {
    /// `hash` and `range` put equal keys together, and `range` also orders the buckets by key, with
    /// about equal sizes. `column` takes the bucket's number from the key. `random` permutes all
    /// rows.
    by: By,
    /// The key's columns.
    #[serde(default)]
    key: Names,
    /// How many buckets.
    #[serde(default = "one")]
    buckets: usize,
    /// For `hash` and `random`.
    #[serde(default)]
    seed: u64,
}

fn one() -> usize {
    1
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum By {
    Hash,
    Range,
    Column,
    Random,
}

pub static INTERFACE: Interface = Interface::new(
    "shuffle",
    &[Port::one("rows", "Any tables.")],
    &[Port::one("rows", "The same rows, cut into one partition a bucket.").of(Holds::AsInput)],
);

/// Mixes a column into the rows' hashes. A value hashes alike in every width that can hold it.
fn mix(hashes: &mut [u64], column: &ArrayRef) -> Result<()> {
    let mut mix_each = |bytes: &dyn Fn(usize, u64) -> u64| {
        for (row, hash) in hashes.iter_mut().enumerate() {
            *hash = if column.is_null(row) { !*hash } else { bytes(row, *hash) };
        }
    };
    if column.data_type().is_integer() {
        let values = ids::widen(column);
        mix_each(&|row, seed| xxh3_64_with_seed(&values[row].to_le_bytes(), seed));
    } else if let Some(values) = column.as_binary_opt::<i32>() {
        mix_each(&|row, seed| xxh3_64_with_seed(values.value(row), seed));
    } else {
        let values = as_text(&crate::dataflow::comparable(column)?)?;
        mix_each(&|row, seed| xxh3_64_with_seed(values.value(row).as_bytes(), seed));
    }
    Ok(())
}

impl Shuffle {
    fn permute(&self, context: &Context, table: &Table) -> Result<Table> {
        let draws = Draws::new(self.seed, "permutation");
        let read = |rows: std::ops::Range<u64>| {
            let keys: ArrayRef =
                Arc::new(UInt64Array::from_iter_values(rows.clone().map(|row| draws.bits(row))));
            Ok(Batch([vec![keys], read_batch(table, rows)?.0].concat()))
        };
        let permuted = sort_into_table(
            &context.worker,
            &context.outputs[0],
            table.schema(),
            &Rows { like: table, read: &read },
            &Order::by_id(),
        )?;
        Ok(if self.buckets > 1 { permuted.cut_evenly(self.buckets) } else { permuted })
    }

    fn ranges(&self, context: &Context, table: &Table) -> Result<KeyRanges> {
        let keys = table.select(&self.key.0)?;
        let rows = Rows { like: &keys, read: &|rows| read_batch(&keys, rows) };
        KeyRanges::new(&context.worker, &rows, &Order::of(&keys, &self.key.0)?, self.buckets)
    }

    fn route(&self, context: &Context, table: &Table) -> Result<Table> {
        let worker = &context.worker;
        let order = Order::of(table, &self.key.0)?;
        let buckets = self.buckets as u64;
        let ranges = if self.by == By::Range { Some(self.ranges(context, table)?) } else { None };
        route_rows(worker, &context.outputs[0], "moving rows", table, self.buckets, |rows| {
            let batch = read_batch(table, rows.clone())?;
            let parts = match &ranges {
                Some(ranges) => ranges.buckets(&order.keys(&batch)?)?,
                None if self.by == By::Column => {
                    read_below(&table.columns[order.columns[0]], rows, buckets)?
                }
                None => {
                    let mut hashes = vec![self.seed; batch.rows()];
                    for &at in &order.columns {
                        mix(&mut hashes, &batch.0[at])?;
                    }
                    hashes.into_iter().map(|hash| scale(hash, buckets)).collect()
                }
            };
            Ok(Keyed { batch, parts })
        })
    }
}

impl Operator for Shuffle {
    fn check(&self) -> Result<(), Fault> {
        Fault::unless_within("buckets", self.buckets, 1..=MOST_PARTS)?;
        match (self.by, self.key.0.len()) {
            (By::Random, 0) => Ok(()),
            (By::Random, _) => Err(Fault::new(&["key"], "a random order has no key")),
            (By::Column, 2..) => {
                Err(Fault::new(&["key"], "expected the one column that holds the buckets' numbers"))
            }
            _ => self.key.require("key"),
        }
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let mut spill = 0;
        let planned = inputs.one("rows").rearrange(|table| {
            if self.by == By::Random || is_wide(table) {
                spill = spill.max(table.bytes());
            }
            for column in table.select(&self.key.0)?.columns {
                let name = &column.name;
                if self.by == By::Column {
                    id_column(table, name)?;
                }
                ensure!(
                    self.by != By::Hash || !column.data_type.is_nested(),
                    Plan,
                    "column `{name}` holds lists, which cannot be hashed"
                );
            }
            Ok(table.planned_copy().cut_evenly(self.buckets))
        })?;
        Ok(Estimate::of([planned]).spilling(spill))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let shuffle = if self.by == By::Random { Self::permute } else { Self::route };
        let shuffle_all = || inputs.one("rows").rearrange(|table| shuffle(self, context, table));
        Ok(vec![context.worker.resumable("tables", shuffle_all)?])
    }
}
