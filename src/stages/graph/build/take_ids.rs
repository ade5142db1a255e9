//! A table's ids, and its edges' relations, as a checkpoint.

use arrow_array::Array;
use arrow_array::cast::AsArray;

use super::ends::doubt_about_ends;
use super::reading::{Opened, Reading};
use crate::dataflow::Scan;
use crate::formats::reader::Role;
use crate::stages::prelude::*;
use crate::stages::source::{Wanted, fault_in_row};

#[derive(Serialize)]
pub struct TakeIds {
    pub table: Reading,
    /// For edges: whether both ends are nodes of one type.
    pub one_type: Option<bool>,
}

pub static INTERFACE: Interface =
    Interface::new("take_ids", &[Port::optional("rows", "")], &[Port::one("ids", "")]);

impl TakeIds {
    fn wanted(&self, opened: &Opened) -> Result<Vec<Wanted>> {
        let keys = self.table.keys(opened)?;
        let Some(one_type) = self.one_type else { return Ok(keys) };
        let name = opened.name();
        ensure!(
            (1..keys.len()).all(|at| !keys[..at].contains(&keys[at])),
            Plan,
            "{name}: `source`, `destination` and `relation_column` must be different columns"
        );
        let given = [0, 1].map(|end| !self.table.ids[end].is_empty());
        let doubt = match opened {
            Opened::Files(source) => {
                ensure!(
                    !source.model().claims.bipartite || !one_type,
                    Input,
                    "{name}: its header says that the two ends are numbered apart; set \
                     `source_type` and `destination_type` to two names"
                );
                doubt_about_ends(source, given)
            }
            Opened::Input(_, table) => {
                let role = Role::Graph { keys: vec![String::new(); 2], text_ids: false };
                let count = table.columns.len();
                let is_clear =
                    given == [true; 2] || count == 2 || role.named_ids(&opened.names()).is_some();
                (!is_clear).then(|| format!("there are {count} columns"))
            }
        };
        match doubt {
            None => Ok(keys),
            Some(doubt) => bail!(
                Input,
                "{name}: {doubt}; set `source` and `destination` to say which hold the ids"
            ),
        }
    }
}

fn first_gap(ids: &dyn Array) -> Option<usize> {
    match ids.as_string_opt::<i32>() {
        Some(strings) => strings.iter().position(|id| id.is_none_or(str::is_empty)),
        None => ids.nulls()?.iter().position(|is_valid| !is_valid),
    }
}

impl Operator for TakeIds {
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
        let (table, memory) = opened.describe(&self.wanted(&opened)?)?;
        // NumPy's ids would stay where they lie.
        let output = Dataset { estimated: true, ..Dataset::lone(table.planned_copy()) };
        Ok(Estimate::of([output]).holding(memory))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let opened = Opened::of(inputs)?;
        let ids = opened.read(context, &context.outputs[0], &self.wanted(&opened)?)?;
        let table = &ids.tables[0];
        table.scan(&context.worker, "checking", &mut |first, batch| {
            let gaps =
                batch.0.iter().enumerate().filter_map(|(at, ids)| Some((first_gap(ids)?, at)));
            gaps.min().map_or(Ok(()), |(row, at)| {
                let cause = format!("column `{}` is empty", table.columns[at].name);
                Err(fault_in_row(&ids, first + row as u64, &cause))
            })
        })?;
        Ok(vec![ids])
    }
}
