//! A table's ids, and its edges' relations. They stay in Parquet files if they are only looked up.

use arrow_array::Array;
use arrow_array::cast::AsArray;

use super::ends::doubt_about_ends;
use super::listed_rows::first_listed;
use super::mentions::{END_IS_EMPTY, IS_EMPTY, Mentions, first_gap};
use super::reading::{FOUND_TWICE, KONECT, Opened, ROWS, Reading};
use crate::dataflow::{Scan, Worker};
use crate::error::quoted;
use crate::formats::reader::ends_by_name;
use crate::graph::name_two_kinds;
use crate::params::is_default;
use crate::source::{TEXT_HAS_TYPES, TOTALS_ARE_REFUSED, Wanted, fault_in_row};
use crate::stages::prelude::*;

/// Reads and checks one table's ids.
#[derive(Serialize)]
pub struct TakeIds {
    pub table: Reading,
    /// For edges: whether both ends are nodes of one type.
    pub one_type: Option<bool>,
    /// Whether the plan says so itself. That lifts a refusal and changes no result, so no key has it.
    #[serde(skip)]
    pub has_stated_types: bool,
    /// For edges: whether an end may be null.
    #[serde(skip_serializing_if = "is_default")]
    pub allows_gaps: bool,
}

pub static INTERFACE: Interface =
    Interface::new("take_ids", &[ROWS], &[Port::one("ids", "")]).incremental().revised(&[
        KONECT,
        Revision {
            why: "ends that are named like two kinds of thing do not become one node type unasked",
            may_change: |stored| {
                let ends = &stored.outputs[0].tables[0].columns;
                stored.recipe.params["one_type"] == true
                    && name_two_kinds(&ends[0].name, &ends[1].name)
            },
        },
        TOTALS_ARE_REFUSED,
        FOUND_TWICE,
        TEXT_HAS_TYPES,
    ]);

/// Refuses edges whose two ends have an id in common.
fn check_kinds_apart(worker: &Worker, ids: &Dataset) -> Result<()> {
    let ends = &ids.tables[0].columns;
    let [sources, destinations] = [0, 1].map(|end| Table::new(ids.rows(), vec![ends[end].clone()]));
    let Some(row) = first_listed(worker, &sources, &destinations)? else { return Ok(()) };
    let cause = format!(
        "is in the column `{}` too, and the two would be one node; set `source_type` and \
         `destination_type` if they are two kinds of thing. If they are one, give both the same \
         name, or set `homogeneous` to true",
        ends[1].name
    );
    Err(Mentions { table: ids, position: 0 }.fault(row, &cause))
}

impl TakeIds {
    /// Whether the ends would be nodes of one type by default, although their names speak of two.
    fn may_merge_kinds(&self, opened: &Opened, wanted: &[Wanted]) -> bool {
        let names = opened.names();
        self.one_type == Some(true)
            && !self.has_stated_types
            && name_two_kinds(&names[wanted[0].0], &names[wanted[1].0])
    }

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
                let count = table.columns.len();
                let is_clear =
                    given == [true; 2] || count == 2 || ends_by_name(&opened.names()).is_some();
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

/// A row, and what is wrong with its column there.
type Flaw = Option<(usize, String)>;

fn first_padded(ids: &dyn Array) -> Flaw {
    let texts = ids.as_string_opt::<i32>()?;
    let row = texts.iter().position(|id| id.is_some_and(|id| id.trim() != id))?;
    let advice = "`trim` it in a `select`, or set `text_ids` to true if it is an id as it stands";
    Some((row, format!("holds {}, with blanks around it; {advice}", quoted(texts.value(row)))))
}

/// Fails at the first flaw in `columns`, which have the rows of `ids`. All ranks call it.
fn check_each(
    worker: &Worker,
    ids: &Dataset,
    columns: &Table,
    find: impl Fn(&dyn Array) -> Flaw,
) -> Result<()> {
    let mut found = None;
    columns.scan(worker, "checking", &mut |first, batch| {
        if found.is_none() {
            let flaws = batch.0.iter().enumerate().filter_map(|(at, ids)| Some((find(ids)?, at)));
            found = flaws.min().map(|((row, flaw), at)| (first + row as u64, at, flaw));
        }
        Ok(())
    })?;
    let Some((row, at, flaw)) = worker.comm.all_reduce(found, Option::or)? else { return Ok(()) };
    Err(fault_in_row(ids, row, &format!("column `{}` {flaw}", columns.columns[at].name)))
}

impl Operator for TakeIds {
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
        if let Some(source) = opened.streamed_files(inputs)
            && !self.may_merge_kinds(&opened, &wanted)
        {
            return Ok(Estimate::of([source.planned(&wanted, inputs.access)?]));
        }
        let (table, memory) = opened.describe(&wanted)?;
        // NumPy's ids would stay where they lie.
        let output = Dataset { estimated: true, ..Dataset::lone(table.planned_copy()) };
        Ok(Estimate::of([output]).holding(memory))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let opened = Opened::of(inputs)?;
        let worker = &context.worker;
        let wanted = self.wanted(&opened)?;
        let may_merge_kinds = self.may_merge_kinds(&opened, &wanted);
        let folder = &context.outputs[0];
        let ids = match opened.streamed_files(inputs) {
            Some(source) if !may_merge_kinds => {
                source.give(context, folder, &wanted, inputs.access, context.previous)?
            }
            _ => opened.read(context, folder, &wanted)?,
        };
        // The stages that scan ids in their files check them.
        if !ids.is_stored() {
            return Ok(vec![ids]);
        }
        let mut ends = ids.tables[0].clone();
        let others = ends.columns.split_off(if self.one_type.is_some() { 2 } else { 0 });
        if !self.allows_gaps && !ends.columns.is_empty() {
            check_each(worker, &ids, &ends, |ids| Some((first_gap(ids)?, END_IS_EMPTY.into())))?;
        }
        if !others.is_empty() {
            let others = Table::new(ends.rows, others);
            check_each(worker, &ids, &others, |ids| Some((first_gap(ids)?, IS_EMPTY.into())))?;
        }
        // The reader has seen to padding, unless it did not know that it was reading ids.
        if matches!(opened, Opened::Input(..)) && !self.table.text_ids {
            check_each(worker, &ids, &ids.tables[0], first_padded)?;
        }
        if may_merge_kinds {
            check_kinds_apart(worker, &ids)?;
        }
        Ok(vec![ids])
    }
}
