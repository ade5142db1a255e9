use crate::dataflow::{Order, Rows, sort_into_table};
use crate::stages::prelude::*;
use crate::store::read_batch;

/// Sorts rows. Rows with equal keys keep their order. Nulls come last, and NaN is above all
/// numbers.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Sort {
    /// The columns to sort by.
    key: Names,
    /// Largest first.
    #[serde(default)]
    descending: bool,
}

pub static INTERFACE: Interface = Interface::new(
    "sort",
    &[Port::one("rows", "Any tables.")],
    &[Port::one("rows", "The same rows, in order.")],
);

impl Operator for Sort {
    fn check(&self) -> Result<(), Fault> {
        self.key.require("key")
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let planned = |table: &Table| {
            let doubt = self.key.0.iter().find_map(|key| table.column(key).ok()?.doubt.as_ref());
            if let Some(doubt) = doubt.filter(|_| !inputs.estimated()) {
                bail!(Input, "{doubt}. To sort it as text, set its entry in `types` to \"string\"");
            }
            Order::of(table, &self.key.0, self.descending)
                .map(|_| Table { cuts: None, ..table.planned_copy() })
        };
        let rows = inputs.one("rows");
        let largest = rows.tables.values().map(Table::bytes).max().unwrap_or(0);
        Ok(Estimate::of([rows.rearrange(planned)?]).spilling(largest))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        Ok(vec![inputs.one("rows").rearrange(|table| {
            let (rows, order) = (
                Rows { like: table, read: &|rows| read_batch(table, rows) },
                Order::of(table, &self.key.0, self.descending)?,
            );
            sort_into_table(&context.worker, &context.outputs[0], table.schema(), &rows, &order)
        })?])
    }
}
