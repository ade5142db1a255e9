//! Finding one list of raw ids in another. Lists that grow begin alike, and that part needs no search.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_schema::DataType;

use crate::dataflow::{Search, Worker, gather};
use crate::source::Packing;
use crate::sql::{common_type, name_of};
use crate::stages::prelude::*;
use crate::store::{read, read_batch, read_ids};
use crate::table::length;

/// For each wanted id, its row in a list.
pub struct Matches {
    pub wanted: u64,
    /// The length of the list, which also stands for an id that is not in it.
    pub listed: u64,
    /// So many ids are in the same row on both sides.
    same: u64,
    /// The rows of the other wanted ids among the list's others, unless none can be there.
    rest: Option<Column>,
}

impl Matches {
    /// For ids that are their own rows.
    pub fn in_place(wanted: u64, listed: u64) -> Self {
        Self { wanted, listed, same: wanted.min(listed), rest: None }
    }

    /// For ids of which none is in the list.
    pub fn none(wanted: u64, listed: u64) -> Self {
        Self { wanted, listed, same: 0, rest: None }
    }

    pub fn of_rows(rows: Column, listed: u64) -> Self {
        Self { wanted: rows.rows(), listed, same: 0, rest: Some(rows) }
    }

    /// Whether each id is in its own row as far as the shorter side goes.
    pub fn are_in_place(&self) -> bool {
        self.same == self.wanted.min(self.listed)
    }

    pub fn read(&self, rows: Range<u64>) -> Result<Vec<u64>> {
        let mut found = Vec::from_iter(rows.start..rows.end.min(self.same));
        if let Some(rest) = &self.rest {
            let among = rows.start.saturating_sub(self.same)..rows.end.saturating_sub(self.same);
            found.extend(read_ids(rest, among)?.into_iter().map(|row| self.same + row));
        }
        found.resize(length(&rows) as usize, self.listed);
        Ok(found)
    }

    /// The rows as a scratch table. It is a resumable operation.
    pub fn stored(&self, worker: &Worker) -> Result<Table> {
        worker.compute_ids(&worker.scratch, (self.wanted, self.listed + 1), |rows| self.read(rows))
    }

    /// For each wanted id the value in its row of `values`, or else `none`, which is above those. It is
    /// a resumable operation.
    pub fn pick(&self, worker: &Worker, values: &Table, none: u64) -> Result<Table> {
        if self.rest.is_none() {
            return worker.compute_ids(&worker.scratch, (self.wanted, none + 1), |rows| {
                let within = rows.start.min(self.same)..rows.end.min(self.same);
                let mut picked = read_ids(&values.columns[0], within)?;
                picked.resize(length(&rows) as usize, none);
                Ok(picked)
            });
        }
        let values = ending_with(worker, values, none)?;
        gather(worker, &worker.scratch, &self.stored(worker)?.columns[0], &values)
    }
}

/// A table of ids with one more, which is the largest. It is a resumable operation.
pub fn ending_with(worker: &Worker, ids: &Table, last: u64) -> Result<Table> {
    let mut all = Table::new(ids.rows, ids.columns.clone());
    all.columns[0].data_type = DataType::Int64;
    all.append(
        &worker
            .compute_ids(&worker.scratch, (1, last + 1), |rows| Ok(rows.map(|_| last).collect()))?,
    );
    Ok(all)
}

/// The first row of a table that `find` finds within its block. All ranks call it.
pub fn first_where(
    worker: &Worker,
    table: &Table,
    find: impl Fn(Range<u64>) -> Result<Option<usize>>,
) -> Result<Option<u64>> {
    let mut first = None;
    for rows in worker.blocks(table, worker.share(table.rows)) {
        worker.comm.check()?;
        if let Some(at) = find(rows.clone())? {
            first = Some(rows.start + at as u64);
            break;
        }
    }
    worker.comm.all_reduce(first, Option::or)
}

/// The types of the parts of a raw id. A key of several columns is a struct.
fn parts_of(ids: &Column) -> Vec<DataType> {
    match &ids.data_type {
        DataType::Struct(fields) => fields.iter().map(|field| field.data_type().clone()).collect(),
        whole => vec![whole.clone()],
    }
}

/// The ids in a form in which both sides compare. It is a resumable operation.
fn comparable(worker: &Worker, ids: &Column, packing: &Packing) -> Result<Table> {
    let table = Table::new(ids.rows(), vec![ids.clone()]);
    if !ids.data_type.is_nested() {
        return packing.pack_table(worker, &table);
    }
    worker.compute_pure(&worker.scratch, &table, packing.planned(&table).schema(), |rows| {
        packing.pack(&Batch(read(ids, rows)?.as_struct().columns().to_vec()))
    })
}

/// Neither side may have a null, or the list an id twice. It is a resumable operation.
pub fn match_ids(worker: &Worker, wanted: &Column, list: &Column) -> Result<Matches> {
    let [own, other] = [wanted, list].map(parts_of);
    let [own_name, other_name] = [wanted, list].map(|ids| name_of(&ids.data_type));
    let are_alike = own.len() == other.len();
    ensure!(are_alike, Input, "ids that are {own_name} cannot be found among {other_name}");
    let common = own.iter().zip(&other).map(|(a, b)| common_type(a, b).unwrap_or(DataType::Utf8));
    let packing = Packing::new(common);
    let wanted = comparable(worker, wanted, &packing)?;
    let list = comparable(worker, list, &packing)?;

    let mut matches = Matches::in_place(wanted.rows, list.rows);
    let difference = |rows: Range<u64>| {
        let (one, other) = (read_batch(&wanted, rows.clone())?, read_batch(&list, rows)?);
        let differ = arrow_ord::cmp::neq(&one.0[0], &other.0[0])?;
        Ok(differ.values().set_indices().next())
    };
    if let Some(same) = first_where(worker, &wanted.slice(0..matches.same), difference)? {
        let [wanted, list] = [wanted, list].map(|ids| ids.slice(same..ids.rows));
        let search = Search { wanted: &wanted, list: &list, key_type: &packing.data_type() };
        matches.rest = search.run(worker, &worker.scratch)?.columns.pop();
        matches.same = same;
    }
    Ok(matches)
}
