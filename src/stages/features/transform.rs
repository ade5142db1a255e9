use crate::features::apply::{REVISIONS, apply, foresee};
use crate::stages::prelude::*;

/// Turns rows into features, under the state of a `fit`. The rows need not be those that were fitted.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Transform {
    /// Columns to pass on as they are, such as the ids.
    #[serde(default)]
    keep_columns: Names,
}

pub static INTERFACE: Interface = Interface::new(
    "transform",
    &[Port::one("rows", "One table."), Port::one("state", "From `fit`.").of(Holds::State)],
    &[Port::one("features", "In the order of the rows: the kept columns, and the features.")
        .of(Holds::AsInput)],
)
.revised(&REVISIONS);

impl Transform {
    fn output(input: &Dataset, kept: Table, features: Table) -> Result<Dataset> {
        let name = input.tables.keys().next().cloned().unwrap_or_default();
        Ok(Dataset::of([(name, kept.with_columns(features.columns)?)]))
    }
}

impl Operator for Transform {
    fn access(&self) -> Access {
        if self.keep_columns.0.is_empty() { Access::Scan } else { Access::Random }
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let input = inputs.one("rows");
        let (mut tables, estimate) = foresee(inputs.one("state"), &[input])?;
        let kept = input.tables[0].select(&self.keep_columns.0)?.planned_copy();
        Ok(Estimate { outputs: vec![Self::output(input, kept, tables.remove(0))?], ..estimate })
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let input = inputs.one("rows");
        let features = apply(context, inputs.one("state"), &[input])?.remove(0);
        let mut kept = input.tables[0].select(&self.keep_columns.0)?;
        if !kept.columns.is_empty() {
            kept = context.worker.copy(&context.outputs[0], &kept)?;
        }
        Ok(vec![Self::output(input, kept, features)?])
    }
}
