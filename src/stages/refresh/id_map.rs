//! The files in which an output has one type's raw ids.

use std::ops::Range;

use super::matching::first_where;
use crate::dataflow::{Order, Rows, Worker, ascends, gather, sort_into_table};
use crate::formats::listing::Listed;
use crate::formats::reader::{Dialect, Role};
use crate::graph::{ORIGINAL_ID, id_column};
use crate::source::{Source, Want, Wanted};
use crate::stages::prelude::*;
use crate::store::{Folder, read, read_below, read_ids};
use crate::table::ids;

/// The column with each raw id's input id. The ids of a whole graph are in order, and have none.
const INPUT_ID: &str = "new";

/// A map whose headers have been read.
pub struct IdMap {
    pub source: Source,
    wanted: Vec<Wanted>,
}

/// For each value of a permutation, the row that has it. It is a resumable operation.
pub fn invert(worker: &Worker, folder: &Folder, values: &Column) -> Result<Table> {
    let count = values.rows();
    let pairs = |rows: Range<u64>| {
        let values = read_below(values, rows.clone(), count)?;
        Ok(Batch(vec![ids::narrow(values, count), ids::narrow(rows, count)]))
    };
    let rows = Rows { like: &Table::planned_ids(count, &[("", count); 2]), read: &pairs };
    let schema = Column::ids(&["value", "row"]);
    let mut sorted = sort_into_table(worker, folder, schema, &rows, &Order::by_id())?;
    let is_permutation = ascends(worker, &sorted.columns.remove(0), 1)?;
    if is_permutation { Ok(sorted) } else { Err(values.blame(error!(Input, "an id stands twice"))) }
}

impl IdMap {
    /// It must have `count` ids, if that is known. All ranks call it.
    pub fn open(comm: &Comm, files: &[Listed], count: Option<u64>) -> Result<Self> {
        let dialect = Dialect { totals: Some(false), ..Dialect::default() };
        let source = Source::open(comm, files, dialect, Role::Table)?;
        let found = source.rows;
        if let Some(count) = count {
            ensure!(
                found == count,
                Input,
                "{}: the map has {found} ids, not {count}",
                source.name()
            );
        }
        let mut positions = source.positions([ORIGINAL_ID])?;
        positions.extend(source.positions([INPUT_ID]).unwrap_or_default());
        Ok(Self { source, wanted: positions.into_iter().map(|at| (at, Want::Any)).collect() })
    }

    /// What reading it takes beside the batches.
    pub fn memory(&self) -> u64 {
        self.source.memory(&self.wanted)
    }

    /// A scratch table with the raw ids, in the order of the input ids. All ranks call it.
    pub fn read(&self, context: &Context) -> Result<Table> {
        let worker = &context.worker;
        let name = self.source.name();
        let map = self.source.ingest(context, &worker.scratch, &self.wanted)?.choose(None)?.clone();
        let raw = map.select(&[ORIGINAL_ID])?;
        let null = |rows: Range<u64>| {
            let nulls = read(&raw.columns[0], rows)?.logical_nulls();
            Ok(nulls.and_then(|valid| valid.iter().position(|is_valid| !is_valid)))
        };
        if let Some(row) = first_where(worker, &raw, null)? {
            bail!(Input, "{name}: the id in row {row} of the map is null");
        }
        if map.columns.len() == 1 {
            return Ok(raw);
        }
        let numbers = id_column(&map, INPUT_ID)?;
        let misplaced = |rows: Range<u64>| {
            Ok(read_ids(numbers, rows.clone())?
                .into_iter()
                .zip(rows)
                .position(|(id, row)| id != row))
        };
        if first_where(worker, &map, misplaced)?.is_none() {
            return Ok(raw);
        }
        let rows = invert(worker, &worker.scratch, numbers).map_err(|error| error.within(name))?;
        gather(worker, &worker.scratch, &rows.columns[0], &raw)
    }
}
