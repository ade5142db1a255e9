use super::ordering::Ordering;
use crate::stages::prelude::*;

/// Sorts rows. Rows with equal keys keep their order. Nulls come last, and NaN is above all
/// numbers.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Sort {
    /// The columns to sort by, each perhaps with `ASC` or `DESC`, as in `"user, day DESC"`.
    key: Names,
    /// Largest first, in the columns that have no direction of their own.
    #[serde(default)]
    descending: bool,
}

pub static INTERFACE: Interface = Interface::new(
    "sort",
    &[Port::one("rows", "Any tables.")],
    &[Port::one("rows", "The same rows, in order.").of(Holds::AsInput)],
);

impl Sort {
    fn ordering(&self) -> Ordering<'_> {
        Ordering { by: &[], order: &self.key.0, descending: self.descending }
    }
}

impl Operator for Sort {
    fn check(&self) -> Result<(), Fault> {
        self.key.require("key")
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let planned = |table: &Table| {
            self.ordering().check(inputs, table)?;
            Ok(Table { cuts: None, ..table.planned_copy() })
        };
        let rows = inputs.one("rows");
        let largest = rows.tables.values().map(Table::bytes).max().unwrap_or(0);
        Ok(Estimate::of([rows.rearrange(planned)?]).spilling(largest))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let input = inputs.one("rows");
        let worker = &context.worker;
        let sort = |_, table: &Table| {
            let sorted = self.ordering().sort(worker, &context.outputs[0], input, table)?;
            Ok(sorted.table.with_spellings_joined())
        };
        Ok(vec![worker.resumable("tables", || input.map(sort))?.without_alignment()])
    }
}
