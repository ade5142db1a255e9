//! The nodes of one type: from the user's ids to dense ones, and features joined by id.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::Int64Array;
use arrow_schema::DataType;

use super::features;
use crate::dataflow::{Buckets, Keyed, Numbered, RowSums, gather, number_strings};
use crate::error::quoted;
use crate::formats::encode::as_text;
use crate::stages::prelude::*;
use crate::stages::source::Ingested;
use crate::store::{Folder, read, read_ids};
use crate::table::{ids, starts};

/// One column of one table.
#[derive(Clone, Copy)]
pub struct Mentions<'a> {
    pub input: &'a Ingested<'a>,
    pub column: usize,
}

impl Mentions<'_> {
    fn column(&self) -> &Column {
        &self.input.table.columns[self.column]
    }

    /// An error about the id in a row.
    pub fn fault(&self, row: u64, cause: &str) -> crate::Error {
        let id = read(self.column(), row..row + 1)
            .and_then(|id| as_text(&id))
            .map_or(String::new(), |id| quoted(id.value(0)));
        self.input.fault(row, &format!("the id {id} {cause}"))
    }

    /// As strings, so that `7` in a Parquet file is `7` in a text file.
    fn strings(&self, context: &Context) -> Result<Table> {
        let (worker, column) = (&context.worker, self.column());
        let table = Table::new(column.rows(), vec![column.clone()]);
        let checked = |rows: Range<u64>| {
            let text = as_text(&read(column, rows.clone())?)?;
            match text.iter().position(|id| id.is_none_or(str::is_empty)) {
                Some(at) => Err(self
                    .input
                    .fault(rows.start + at as u64, &format!("column `{}` is empty", column.name))),
                None => Ok(Batch(vec![Arc::new(text)])),
            }
        };
        if column.data_type != DataType::Utf8 {
            return worker.compute(
                &worker.scratch,
                &table,
                vec![Column::new("", DataType::Utf8)],
                checked,
            );
        }
        worker
            .blocks(&table, worker.share(table.rows))
            .try_for_each(|rows| checked(rows).map(drop))?;
        worker.comm.barrier().map(|()| table.clone())
    }
}

/// Several columns of ids under one numbering.
pub struct Dictionary<'a> {
    mentions: Vec<Mentions<'a>>,
    /// Where each column starts among the numbers.
    firsts: Vec<u64>,
    numbered: Numbered,
}

impl<'a> Dictionary<'a> {
    pub fn build(context: &Context, mentions: Vec<Mentions<'a>>) -> Result<Self> {
        let mut all = Table::new(0, vec![Column::new("", DataType::Utf8)]);
        mentions.iter().try_for_each(|mentions| {
            mentions.strings(context).map(|strings| all.append(&strings))
        })?;
        let firsts = starts(mentions.iter().map(|mentions| mentions.column().rows()));
        Ok(Self { numbered: number_strings(&context.worker, &all)?, mentions, firsts })
    }

    pub fn strings(&self) -> &Table {
        &self.numbered.strings
    }

    /// The numbers in some rows of one of the columns.
    pub fn numbers(&self, of: Mentions, rows: Range<u64>) -> Result<Vec<u64>> {
        let is_it =
            |other: &Mentions| std::ptr::eq(other.input, of.input) && other.column == of.column;
        let first = self.firsts
            [self.mentions.iter().position(is_it).expect("the column is one of the dictionary's")];
        read_ids(&self.numbered.numbers.columns[0], first + rows.start..first + rows.end)
    }

    /// The first row of a column whose number is `wrong`, if there is one.
    pub fn find(
        &self,
        context: &Context,
        of: Mentions,
        wrong: impl Fn(u64, u64) -> bool,
    ) -> Result<Option<u64>> {
        let (worker, mut found) = (&context.worker, None);
        for rows in worker.id_blocks(worker.share(of.column().rows())) {
            found = found.or(rows
                .clone()
                .zip(self.numbers(of, rows)?)
                .find(|(row, number)| wrong(*row, *number))
                .map(|(row, _)| row));
        }
        worker.comm.all_reduce(found, Option::or)
    }

    /// GraphStorm's map of the first `count` ids. They are integers again if all columns had one
    /// such type.
    pub fn id_map(&self, context: &Context, folder: &Folder, count: u64) -> Result<Table> {
        let data_type = &self.mentions[0].column().data_type;
        let data_type = if self.mentions.iter().all(|other| other.column().data_type == *data_type)
        {
            data_type
        } else {
            &DataType::Utf8
        };
        let (like, schema) = (
            Table { rows: count, ..self.strings().clone() },
            vec![Column::new("orig", data_type.clone()), Column::new("new", DataType::Int64)],
        );
        context.worker.compute(folder, &like, schema, |rows| {
            let new = Int64Array::from_iter_values(rows.clone().map(|id| id as i64));
            Ok(Batch(vec![
                arrow_cast::cast(&read(&like.columns[0], rows)?, data_type)?,
                Arc::new(new),
            ]))
        })
    }

    /// Puts the features of a further table in the order of the `count` nodes, with nulls for those
    /// that it lacks.
    pub fn join(
        &self,
        context: &Context,
        ids_of: Mentions,
        table: Table,
        count: u64,
    ) -> Result<Table> {
        let (worker, rows) = (&context.worker, table.rows);
        let buckets = Buckets::new(worker, count, rows);
        let share = worker.counted(worker.id_blocks(worker.share(rows))).map(|block| {
            let (nodes, ones) =
                (self.numbers(ids_of, block.clone())?, ids::narrow(block.clone().map(|_| 1), 2));
            Ok(Keyed {
                parts: buckets.of(nodes.iter().copied()),
                batch: Batch(vec![ids::narrow(nodes, count), ones, ids::narrow(block, rows)]),
            })
        });
        // For each node: how many rows it has, and the sum of their numbers.
        let sums = RowSums::new(worker, buckets, 2, u64::MAX).of_rows(share)?;
        let mut doubled = None;
        let positions = worker.compute(&worker.scratch, &sums, Column::ids(&[""]), |nodes| {
            let (counts, found) = (
                read_ids(&sums.columns[0], nodes.clone())?,
                read_ids(&sums.columns[1], nodes.clone())?,
            );
            doubled =
                doubled.or(nodes.zip(&counts).find(|(_, count)| **count > 1).map(|(node, _)| node));
            Ok(Batch(vec![ids::narrow(
                counts.iter().zip(found).map(|(count, row)| if *count == 1 { row } else { rows }),
                rows + 1,
            )]))
        })?;
        if let Some(node) = worker.comm.all_reduce(doubled, Option::or)? {
            let first = self.find(context, ids_of, |_, number| number == node)?;
            let second =
                self.find(context, ids_of, |row, number| number == node && Some(row) > first)?;
            return Err(ids_of.fault(second.unwrap_or_default(), "stands twice"));
        }
        match table.columns.is_empty() {
            true => Ok(Table::new(count, Vec::new())),
            false => gather(
                worker,
                &worker.scratch,
                &positions.columns[0],
                &features::padded(context, table, 1)?,
            ),
        }
    }
}
