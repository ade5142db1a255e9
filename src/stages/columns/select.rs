use crate::dataset::{Access, Backing, Query, Selected};
use crate::params::Sql;
use crate::source::{Chain, Parsed, Reuse, Stream, count_selected, store_selected};
use crate::stages::prelude::*;
use crate::store::digest_of;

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
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a list of columns, or columns separated by commas")]
enum Items {
    Joined(Sql),
    Listed(Vec<Sql>),
}

impl Default for Items {
    fn default() -> Self {
        Self::Listed(Vec::new())
    }
}

pub static INTERFACE: Interface = Interface::new(
    "select",
    &[Port::one("rows", "Any tables.")],
    &[Port::one("rows", "The rows that are kept, with the new columns.").of(Holds::AsInput)],
)
.incremental()
.revised(&[Revision {
    why: "constants with a fraction are exact, and zones, floats as text and letters are DuckDB's",
    may_change: |stored| {
        let signs = [".", ":", "//", "||", "("];
        let params = stored.recipe.params.values();
        params.map(ToString::to_string).any(|text| signs.iter().any(|sign| text.contains(sign)))
    },
}]);

impl Select {
    fn query(&self, stage: &str) -> Query {
        let given = |Sql(text): &Sql| Some(text.clone()).filter(|text| !text.trim().is_empty());
        let columns = match &self.columns {
            Items::Joined(text) => Vec::from_iter(given(text)),
            Items::Listed(texts) => texts.iter().map(|text| text.0.clone()).collect(),
        };
        Query { stage: stage.to_owned(), condition: given(&self.condition), columns }
    }

    /// This stage with those before it that have left their work to it: their input and their queries.
    fn fused<'a>(&self, inputs: &Inputs<'a>, stage: &str) -> (&'a Dataset, Vec<Query>) {
        let input = inputs.one("rows");
        let (first_input, mut queries) = match &input.backing {
            Backing::Selected(earlier) => (&earlier.input, earlier.queries.clone()),
            Backing::Stored | Backing::Files(_) => (input, Vec::new()),
        };
        queries.push(self.query(stage));
        (first_input, queries)
    }
}

fn drops_rows(queries: &[Query]) -> bool {
    queries.iter().any(|query| query.condition.is_some())
}

/// Whether the one stage that reads the result will compute it.
fn is_left_to_reader(inputs: &Inputs, input: &Dataset) -> bool {
    inputs.access.covers(Access::Ranges)
        && input.tables.len() == 1
        && input.tables[0].cuts.is_none()
}

/// The result, each of whose tables `make` gives with its spellings apart.
fn each_table(
    input: &Dataset,
    queries: &[Query],
    mut make: impl FnMut(usize, Chain) -> Result<Table>,
) -> Result<Dataset> {
    let output = input.map(|at, table| {
        let made = make(at, Chain::over(input, table, queries)?)?.with_spellings_joined();
        Ok(Table { cuts: if drops_rows(queries) { None } else { table.cuts.clone() }, ..made })
    })?;
    if drops_rows(queries) {
        return Ok(Dataset { estimated: true, ..output.without_alignment() });
    }
    Ok(output)
}

/// Leaves the work to the reader. One that must know where rows lie gets them counted.
fn defer(context: &Context, inputs: &Inputs, mut selected: Selected) -> Result<Dataset> {
    let Selected { input, queries, marks } = &mut selected;
    let mut output = each_table(input, queries, |_, chain| {
        let planned = chain.planned();
        if !drops_rows(queries) || inputs.access == Access::RowWise {
            return Ok(planned);
        }
        let counted = marks.insert(count_selected(&context.worker, input, chain)?);
        Ok(planned.planned_with_rows(counted[counted.len() - 1].row))
    })?;
    output.backing = Backing::Selected(Box::new(selected));
    Ok(output)
}

/// Stores the result. Where the input says which file each row is from, the rows of the files that
/// the previous result had are taken from there.
fn store(context: &Context, input: &Dataset, queries: &[Query]) -> Result<Dataset> {
    let worker = &context.worker;
    let texts = Vec::from_iter(queries.iter().map(|query| (&query.condition, &query.columns)));
    let mut by_file = Vec::new();
    let mut output = each_table(input, queries, |at, chain| {
        let mut file_rows = vec![chain.input().rows];
        let mut reuse = Reuse::find(None, vec![0]);
        if !input.by_file.is_empty() {
            let work = digest_of(&(INTERFACE.version(), &texts, chain.input().schema()));
            let keys = input.by_file.iter().map(|file| digest_of(&(file.key, work)));
            file_rows = input.by_file.iter().map(|file| file.rows).collect();
            reuse = Reuse::find(context.previous, keys.collect());
        }
        let folder = &context.outputs[0];
        let store = || store_selected(worker, folder, (input, &chain), &file_rows, &reuse);
        let (table, made) = worker.within(&at.to_string(), store)?;
        by_file = made;
        Ok(table)
    })?;
    if !input.by_file.is_empty() {
        output.by_file = by_file;
    }
    Ok(output)
}

impl Operator for Select {
    fn access(&self) -> Access {
        Access::RowWise
    }

    fn check(&self) -> Result<(), Fault> {
        Parsed::of(&self.query("")).map(drop)
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let (input, queries) = self.fused(inputs, "");
        let mut memory = 0;
        let mut output = each_table(input, &queries, |_, chain| {
            memory = memory.max(Stream::memory(input, &chain.needed()));
            Ok(chain.planned())
        })?;
        output.estimated |= inputs.estimated();
        if is_left_to_reader(inputs, input) {
            let selected = Selected { input: input.clone(), queries, marks: None };
            output.backing = Backing::Selected(Box::new(selected));
        }
        Ok(Estimate::of([output]).holding(memory))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let (input, queries) = self.fused(inputs, context.worker.stage);
        if is_left_to_reader(inputs, input) {
            let selected = Selected { input: input.clone(), queries, marks: None };
            return Ok(vec![defer(context, inputs, selected)?]);
        }
        Ok(vec![store(context, input, &queries)?])
    }
}
