//! The columns that a table's transforms and labels are made from, as the table has them.

use indexmap::IndexMap;

use super::reading::{FOUND_TWICE, KONECT, Opened, ROWS, Reading};
use crate::stages::prelude::*;
use crate::stages::source::{TEXT_HAS_TYPES, Want, Wanted, fault_in_table};

#[derive(Serialize)]
pub struct TakeColumns {
    pub table: Reading,
    /// For each, whether a text's fields stay text.
    pub columns: IndexMap<String, bool>,
}

pub static INTERFACE: Interface = Interface::new(
    "take_columns",
    &[ROWS, Port::optional("beside", "The ids of the table whose rows these continue.")],
    &[Port::one("columns", "")],
)
.revised(&[KONECT, FOUND_TWICE, TEXT_HAS_TYPES]);

impl TakeColumns {
    fn wanted(&self, opened: &Opened) -> Result<Vec<Wanted>> {
        let names = opened.names();
        let wanted = |(name, is_text): (&String, &bool)| {
            Ok((opened.find(&names, name)?, if *is_text { Want::Text } else { Want::Any }))
        };
        self.columns.iter().map(wanted).collect()
    }

    /// A column may have been asked for by its position.
    fn named(&self, mut taken: Dataset) -> Dataset {
        let columns = taken.tables[0].columns.iter_mut().zip(self.columns.keys());
        columns.for_each(|(column, name)| column.name.clone_from(name));
        taken
    }
}

impl Operator for TakeColumns {
    fn streams(&self) -> bool {
        true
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
        if let Some(source) = opened.streamed_files(inputs) {
            return Ok(Estimate::of([self.named(source.planned(&wanted, true)?)]));
        }
        let (table, memory) = opened.describe(&wanted)?;
        let output = Dataset { estimated: true, ..Dataset::lone(table.planned_copy()) };
        Ok(Estimate::of([self.named(output)]).holding(memory))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let opened = Opened::of(inputs)?;
        let wanted = self.wanted(&opened)?;
        let unread = match opened.streamed_files(inputs) {
            Some(source) => source.leave_unread(&context.worker, &wanted)?,
            None => None,
        };
        let taken =
            unread.map_or_else(|| opened.read(context, &context.outputs[0], &wanted), Ok)?;
        let rows = taken.rows();
        let expected = inputs.optional("beside").map(Dataset::rows);
        if let Some(expected) = expected.filter(|expected| *expected != rows) {
            let cause = format!(
                "the table has {rows} rows, but it is matched by position with one of {expected}"
            );
            return Err(fault_in_table(&taken, &cause));
        }
        Ok(vec![self.named(taken)])
    }
}
