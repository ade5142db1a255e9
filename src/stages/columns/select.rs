use std::sync::OnceLock;

use super::selection::{Parsed, Selection};
use crate::error::quoted;
use crate::sql::{self, Item};
use crate::stages::prelude::*;
use crate::stages::source::Stream;

/// Keeps the rows for which a condition holds, in their order, and computes columns. Both are in
/// [SQL's syntax](tables.md#expressions).
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Select {
    /// A condition on the input's columns, such as `price > 0 AND day >= DATE '2025-01-01'`. A row
    /// for which it is null is dropped.
    #[serde(default, rename = "where")]
    condition: Sql,
    /// The result's columns, each as `name`, `expression AS name`, `*` or `* EXCLUDE (a, b)`. All,
    /// if left out.
    #[serde(default)]
    columns: Items,
    #[serde(skip)]
    parsed: OnceLock<Parsed>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a list of columns, or columns separated by commas")]
enum Items {
    Joined(Sql),
    Listed(Vec<Sql>),
}

// The format makes the plan put parameters into it as values.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[schemars(inline, extend("format" = "sql"))]
struct Sql(String);

impl Default for Items {
    fn default() -> Self {
        Self::Listed(Vec::new())
    }
}

pub static INTERFACE: Interface = Interface::new(
    "select",
    &[Port::one("rows", "Any tables.")],
    &[Port::one("rows", "The rows that are kept, with the new columns.")],
)
.revised(&[Revision {
    why: "constants with a fraction are exact, and zones, floats as text and letters are DuckDB's",
    may_change: |stored| {
        let signs = [".", ":", "//", "||", "("];
        let params = stored.recipe.params.values();
        params.map(ToString::to_string).any(|text| signs.iter().any(|sign| text.contains(sign)))
    },
}]);

impl Select {
    fn parse(&self) -> Result<Parsed, Fault> {
        let is_given = |text: &&String| !text.trim().is_empty();
        let condition =
            Some(&self.condition.0).filter(is_given).map(|text| sql::parse_condition(text));
        let condition = condition.transpose().map_err(|cause| Fault::new(&["where"], cause))?;
        let texts = match &self.columns {
            Items::Joined(Sql(text)) => Vec::from_iter(Some(text).filter(is_given)),
            Items::Listed(texts) => texts.iter().map(|text| &text.0).collect(),
        };
        let mut items = Vec::new();
        for (at, text) in texts.into_iter().enumerate() {
            let refuse = |cause| {
                Fault::new(&["columns", &at.to_string()], format!("{}: {cause}", quoted(text)))
            };
            items.extend(sql::parse_items(text).map_err(refuse)?);
        }
        items.extend(items.is_empty().then(|| Item::All { except: Vec::new() }));
        Ok(Parsed { condition, items })
    }

    fn each(
        &self,
        input: &Dataset,
        mut make: impl FnMut(&Selection) -> Result<Table>,
    ) -> Result<Dataset> {
        let parsed = self.parsed.get().expect("it was checked");
        let mut output = input.map(|_, whole| {
            let made = make(&Selection::new(parsed, whole, &whole.with_spellings_apart())?)?;
            let cuts = whole.cuts.clone().filter(|_| parsed.condition.is_none());
            Ok(Table { cuts, ..made.with_spellings_joined() })
        })?;
        if parsed.condition.is_some() {
            output = Dataset { estimated: true, ..output.without_alignment() };
        }
        Ok(output)
    }
}

impl Operator for Select {
    fn check(&self) -> Result<(), Fault> {
        self.parse().map(|parsed| _ = self.parsed.set(parsed))
    }

    fn streams(&self) -> bool {
        true
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let input = inputs.one("rows");
        let mut memory = 0;
        let output = self.each(input, |selection| {
            memory = memory.max(Stream::memory(input, &selection.needed()));
            Ok(selection.planned())
        })?;
        Ok(Estimate::of([output]).holding(memory))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let input = inputs.one("rows");
        Ok(vec![self.each(input, |selection| selection.run(context, input))?])
    }
}
