//! The columns that a table's features and labels are made from, as the table has them.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::reading::{FOUND_TWICE, KONECT, Opened, ROWS, Reading};
use crate::params::is_default;
use crate::source::{Source, TEXT_HAS_TYPES, Want, Wanted, fault_in_table};
use crate::stages::prelude::*;

/// Reads some columns of one table.
#[derive(Serialize)]
pub struct TakeColumns {
    pub table: Reading,
    /// For each column, whether a text's fields stay text.
    pub columns: IndexMap<String, bool>,
    /// Whether all columns must be numbers or lists of them, as those of `features` are.
    #[serde(skip_serializing_if = "is_default")]
    pub as_numbers: bool,
}

pub static INTERFACE: Interface = Interface::new(
    "take_columns",
    &[ROWS, Port::optional("beside", "The ids of the table whose rows these continue.")],
    &[Port::one("columns", "")],
)
.incremental()
.revised(&[KONECT, FOUND_TWICE, TEXT_HAS_TYPES]);

/// Each transform that streams Parquet files decodes their footers, which grow with the columns. So
/// more columns than this are read once, into a checkpoint.
const MOST_STREAMED_COLUMNS: usize = 64;

impl TakeColumns {
    fn wanted(&self, opened: &Opened) -> Result<Vec<Wanted>> {
        let names = opened.names();
        let exact: HashMap<_, _> = names.iter().enumerate().map(|(at, n)| (n, at)).rev().collect();
        let mut wanted = Vec::new();
        for (name, is_text) in &self.columns {
            let position = match exact.get(name) {
                Some(position) => *position,
                None => opened.find(&names, name)?,
            };
            let want = match (self.as_numbers, is_text) {
                (true, _) => Want::Feature,
                (false, true) => Want::Text,
                (false, false) => Want::Any,
            };
            wanted.push((position, want));
        }
        Ok(wanted)
    }

    /// The table's files, if the columns may stay there.
    fn streamed_files<'a>(&self, opened: &Opened<'a>, inputs: &Inputs) -> Option<&'a Source> {
        if self.as_numbers || self.columns.len() > MOST_STREAMED_COLUMNS {
            return None;
        }
        opened.streamed_files(inputs)
    }

    /// Names the columns as the plan does, which may ask for one by its position.
    fn named(&self, mut taken: Dataset) -> Dataset {
        for (column, name) in taken.tables[0].columns.iter_mut().zip(self.columns.keys()) {
            column.name.clone_from(name);
        }
        taken
    }
}

impl Operator for TakeColumns {
    fn access(&self) -> Access {
        Access::Scan
    }

    fn list(&self, comm: &Comm) -> Result<Listing> {
        self.table.list(comm)
    }

    fn patterns(&self) -> Vec<PathBuf> {
        self.table.patterns()
    }

    fn open(&self, comm: &Comm, listing: &Listing) -> Result<Headers> {
        self.table.open(comm, listing)
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let opened = Opened::of(inputs)?;
        let wanted = self.wanted(&opened)?;
        if let Some(source) = self.streamed_files(&opened, inputs) {
            return Ok(Estimate::of([self.named(source.planned(&wanted, inputs.access)?)]));
        }
        let (table, memory) = opened.describe(&wanted)?;
        let output = Dataset { estimated: true, ..Dataset::lone(table.planned_copy()) };
        Ok(Estimate::of([self.named(output)]).holding(memory))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let opened = Opened::of(inputs)?;
        let wanted = self.wanted(&opened)?;
        let folder = &context.outputs[0];
        let taken = match self.streamed_files(&opened, inputs) {
            Some(source) => {
                source.give(context, folder, &wanted, inputs.access, context.previous)?
            }
            None => opened.read(context, folder, &wanted)?,
        };
        let rows = taken.rows();
        if let Some(expected) = inputs.optional("beside").map(Dataset::rows)
            && expected != rows
        {
            let cause = format!(
                "the table has {rows} rows, but it is matched by position with one of {expected}"
            );
            return Err(fault_in_table(&taken, &cause));
        }
        Ok(vec![self.named(taken)])
    }
}
