//! A forecast as a plan declares it.

use serde_json::{Map, Value};

use super::dated::Span;
use crate::formats::document::typed;
use crate::params::Sql;
use crate::stages::prelude::*;

#[derive(JsonSchema)]
#[schemars(untagged)]
pub enum Task {
    Declared(Declared),
    RelBench(Manifest),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a task with `entity`, `events`, `window` and `label`")]
pub struct Declared {
    /// The table whose rows get labels.
    pub entity: String,
    /// The table of events, which has a time.
    pub events: String,
    /// The foreign key that leads from an event to its entity, or several with dots between them. It
    /// may be left out where there is just one.
    pub via: Option<String>,
    /// A condition on the events' columns. Other events do not count.
    #[serde(rename = "where")]
    pub condition: Option<Sql>,
    /// How far the label looks ahead, such as `"30 days"`.
    pub window: Span,
    /// An aggregate of the events in the window, such as `sum(price)`, `count(*) > 0` or `list(item)`.
    pub label: Sql,
    /// Only entities with an event in this span before the seed time get a label.
    pub active: Option<Span>,
    /// For `list`: how many recommendations RelBench scores.
    #[serde(default = "ten")]
    pub eval_k: u32,
}

fn ten() -> u32 {
    10
}

/// A task's manifest in RelBench's own words.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Manifest {
    /// For a task in RelBench's own words: its kind. Its other keys are RelBench's too.
    kind: Kind,
    /// And its query, which RelBench runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    sql: Option<Sql>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Forecast,
    Autocomplete,
}

impl Task {
    pub fn read(spelling: &Value) -> Result<Self, Fault> {
        match spelling.get("kind") {
            Some(_) => typed(spelling).map(Self::RelBench),
            None => typed(spelling).map(Self::Declared),
        }
    }
}
