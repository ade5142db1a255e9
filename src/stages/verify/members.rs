//! Checks of the original ids, and of the rows that follow them.

use super::difference::FirstDifference;
use crate::dataflow::{Worker, gather};
use crate::formats::encode::as_text;
use crate::graph::Feature;
use crate::stages::prelude::*;
use crate::store::{read, read_ids};
use crate::table::length;
use crate::table::tensor::{Element, elements, raw_bytes};

/// The input ids of one type's nodes or edges, as the partitions list them.
pub struct Members<'a> {
    /// Their name in messages, such as "node type `user`".
    pub what: String,
    pub table: &'a Table,
}

impl Members<'_> {
    pub fn ids(&self) -> &Column {
        &self.table.columns[0]
    }

    pub fn part_of(&self, row: u64) -> usize {
        self.table
            .cuts
            .iter()
            .flat_map(|cuts| cuts.partition_point(|cut| *cut <= row).checked_sub(1))
            .sum()
    }

    /// A row of one of the partitions' columns, as a file and a row there.
    pub fn place(&self, column: &Column, row: u64) -> String {
        let shard = &column.shards_from(row)[0];
        format!("{}, `{}`, row {}", shard.path.display(), column.name, row - shard.rows.start)
    }

    /// Ids that ascend within each partition are all different, provided that each is in the
    /// partition that owns it. If there are also as many as the input has, none is missing.
    pub fn check_ascending(&self, worker: &Worker, count: u64) -> Result<()> {
        ensure!(
            self.table.rows == count,
            Mismatch,
            "the partitions have {} of {}, but the input has {count}",
            self.table.rows,
            self.what
        );
        let mut first = FirstDifference::default();
        for rows in worker.id_blocks(worker.share(count)) {
            let start = rows.start.saturating_sub(1);
            let ids = read_ids(self.ids(), start..rows.end)?;
            for row in rows {
                let id = ids[(row - start) as usize];
                let before = ids[(row - start).saturating_sub(1) as usize];
                if id >= count {
                    first.note(row, || {
                        format!(
                            "{}: the input has no id {}",
                            self.place(self.ids(), row),
                            id as i64
                        )
                    });
                } else if id <= before && self.table.part(self.part_of(row)).start != row {
                    first.note(row, || {
                        format!(
                            "{}: id {id} comes after {before}, so it is doubled or out of order",
                            self.place(self.ids(), row)
                        )
                    });
                }
            }
        }
        first.report(worker)
    }

    /// `assigned` gives the partition that each of some rows belongs in. All ranks call it equally
    /// often.
    pub fn check_parts(
        &self,
        worker: &Worker,
        assigned: impl Fn(std::ops::Range<u64>) -> Result<Vec<u64>>,
    ) -> Result<()> {
        let mut first = FirstDifference::default();
        for rows in worker.in_step(worker.id_blocks(worker.share(self.table.rows)))? {
            if let Some((row, part)) = rows
                .clone()
                .zip(assigned(rows)?)
                .find(|(row, part)| self.part_of(*row) as u64 != *part)
            {
                let id = read_ids(self.ids(), row..row + 1)?[0];
                first.note(row, || {
                    format!("{}: id {id} belongs in partition {part}", self.place(self.ids(), row))
                });
            }
        }
        first.report(worker)
    }

    pub fn check_feature(
        &self,
        worker: &Worker,
        feature: &Feature,
        published: &Column,
    ) -> Result<()> {
        let found = published.tensor().expect("files hold tensors");
        let wanted = &feature.tensor;
        let as_dgl_stores_it =
            wanted.element == Element::Bool && found == wanted.with_element(Element::Uint8);
        ensure!(
            found == *wanted || as_dgl_stores_it,
            Mismatch,
            "`{}` is {found} in the partitions, but {wanted} in the input",
            published.name
        );
        let expected = gather(
            worker,
            &worker.scratch,
            self.ids(),
            &Table::new(self.table.rows, vec![feature.column.clone()]),
        )?;
        let mut first = FirstDifference::default();
        let own = worker.share(expected.rows);
        worker.begin(&published.name, length(&own), "rows");
        for rows in worker.blocks(&expected, own) {
            worker.advance(length(&rows))?;
            let arrays =
                [read(published, rows.clone())?, read(&expected.columns[0], rows.clone())?];
            let [theirs, ours] =
                arrays.each_ref().map(|array| raw_bytes(array).unwrap_or_default());
            if theirs != ours {
                let at = theirs.iter().zip(ours.iter()).take_while(|(a, b)| a == b).count()
                    / wanted.element.bytes();
                let row = rows.start + (at / wanted.width()) as u64;
                let element = at % wanted.width();
                let id = read_ids(self.ids(), row..row + 1)?[0];
                let [theirs, ours] = arrays.each_ref().map(|array| {
                    as_text(&elements(array).slice(at, 1))
                        .map(|text| text.value(0).to_owned())
                        .unwrap_or_default()
                });
                first.note(row, || {
                    format!(
                        "{}: element {element} is {theirs}, but in row {id} of the input it is \
                     {ours}",
                        self.place(published, row)
                    )
                });
            }
        }
        worker.discard(&expected)?;
        first.report(worker)
    }
}
