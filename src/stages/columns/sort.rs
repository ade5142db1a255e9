use crate::dataflow::{Order, Rows, sort_into_table};
use crate::source::keys;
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
    &[Port::one("rows", "The same rows, in order.").of(Holds::AsInput)],
);

impl Sort {
    fn sort(&self, context: &Context, input: &Dataset, table: &Table) -> Result<Table> {
        // Strings of digits, such as 010, go by their numbers, which stand before the columns.
        let mut keyed = table.clone();
        let mut names = self.key.0.clone();
        for name in &mut names {
            let key = table.column(name)?;
            if keys::type_as_numbers(key).is_some() {
                let numbers = keys::as_numbers(Some(&context.worker), input, key)?;
                name.push_str("\0number");
                keyed.columns.insert(0, Column { name: name.clone(), ..numbers });
            }
        }
        let rows = Rows { like: &keyed, read: &|rows| read_batch(&keyed, rows) };
        let order = Order::of(&keyed, &names, self.descending)?;
        sort_into_table(&context.worker, &context.outputs[0], table.schema(), &rows, &order)
    }
}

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
        let input = inputs.one("rows");
        let sort_all = || input.rearrange(|table| self.sort(context, input, table));
        Ok(vec![context.worker.resumable("tables", sort_all)?])
    }
}
