//! How an operator or a macro shows itself to plans.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::contract::{Macro, Op, Operator};
use crate::formats::document::{Fault, typed};
use crate::plan::{Built, Interface, Meaning, Signature};

/// Checks an operator's parameters, and spells them as its recipes will.
pub fn built(op: impl Operator + Serialize + 'static) -> Result<Built<Op>, Fault> {
    op.check()?;
    let params = serde_json::to_value(&op).and_then(serde_json::from_value);
    Ok(Built {
        params: params.map_err(|cause| Fault::new(&[], cause))?,
        target: op.target(),
        op: Box::new(op),
    })
}

pub fn of_operator<T: Operator + Serialize + DeserializeOwned + JsonSchema + 'static>(
    interface: &'static Interface,
) -> Signature<Op> {
    let build = |value: &Value| built(typed::<T>(value)?).map(Meaning::Stage);
    Signature { interface, schema: schema_of::<T>(), build }
}

pub fn of_macro<T: Macro + DeserializeOwned + JsonSchema>(
    interface: &'static Interface,
) -> Signature<Op> {
    let build = |value: &Value| typed::<T>(value)?.expand().map(Meaning::Macro);
    Signature { interface, schema: schema_of::<T>(), build }
}

fn schema_of<T: JsonSchema>() -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<T>().to_value()
}
