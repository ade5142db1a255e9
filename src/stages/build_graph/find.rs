//! The numbers of a column's ids, among the nodes that a table has listed.

use arrow_schema::DataType;

use super::mentions::{END_IS_EMPTY, Gaps, IS_EMPTY, Mentions, count_known, first_wrong};
use crate::dataflow::{Search, Worker, gather};
use crate::dataset::FileRows;
use crate::source::{Reuse, Stream};
use crate::sql::common_type;
use crate::stages::prelude::*;
use crate::stages::refresh::{ending_with, match_ids};
use crate::store::digest_of;
use crate::table::{ids, starts};

/// Looks up one column of a table's ids.
#[derive(Serialize)]
pub struct FindIds {
    pub column: usize,
    /// If this is false, an unknown id gets the number that follows the last node's.
    pub refuses_unknown: bool,
    /// Whether the column is an end of edges. That only lifts a refusal, so no key has it.
    #[serde(skip)]
    pub is_an_end: bool,
}

pub static INTERFACE: Interface = Interface::new(
    "find_ids",
    &[Port::one("table", "From `take_ids`."), Port::one("ids", "From `number_ids`.")],
    &[Port::one("numbers", "After them, the ids that they count, for the next run.")],
)
.incremental();

impl FindIds {
    /// The numbers of all rows of a table. All ranks call it.
    fn search(&self, context: &Context, table: &Dataset, nodes: &Table) -> Result<Table> {
        let (worker, folder) = (&context.worker, &context.outputs[0]);
        context.record("rows_looked_up", table.rows());
        let mentions = Mentions { table, position: self.column };
        let types = [mentions.column(), &nodes.columns[0]].map(|column| &column.data_type);
        let wanted = mentions.stream(worker, self.gaps())?;
        let search = Search {
            wanted: &wanted,
            list: &Table::new(nodes.rows, nodes.columns[..1].to_vec()),
            key_type: &common_type(types[0], types[1]).unwrap_or(DataType::Utf8),
        };
        let numbers = worker.resumable("find", || search.run(worker, folder))?;
        worker.resumable("gaps", || wanted.mark_gaps(worker, folder, numbers, nodes.rows))
    }

    fn gaps(&self) -> Gaps {
        match (self.is_an_end, self.refuses_unknown) {
            (true, false) => Gaps::Allowed,
            (true, true) => Gaps::Refused(END_IS_EMPTY),
            (false, _) => Gaps::Refused(IS_EMPTY),
        }
    }

    /// Like `search`, where the files that the previous result had are not read again.
    fn search_new_files(
        &self,
        context: &Context,
        table: &Dataset,
        nodes: &Table,
    ) -> Result<Dataset> {
        let worker = &context.worker;
        let work = digest_of(&(INTERFACE.version(), self.column, &nodes.columns[0].data_type));
        let keys = Vec::from_iter(table.by_file.iter().map(|file| digest_of(&(file.key, work))));
        let new_files = Reuse::find(context.previous, keys.clone()).new_files();
        let previous = context.previous.filter(|_| new_files.len() < keys.len());
        // A previous result that is lost between two attempts leaves other files to read.
        let name = format!("after {:016x}", digest_of(&previous.map(|previous| &previous.tables)));
        let (renumbered, new) = worker.resumable(&name, || -> Result<_> {
            let renumbered =
                previous.map(|previous| renumber(context, previous, nodes)).transpose()?;
            Ok((renumbered, self.search(context, &table.of_files_at(&new_files), nodes)?))
        })?;
        let rows = Vec::from_iter(table.by_file.iter().map(|file| file.rows));
        let (numbers, mut by_file) = Reuse::find(renumbered.as_ref(), keys).merge(new, &rows);
        if !self.refuses_unknown {
            forget_files_with_strangers(worker, &numbers, nodes.rows, &mut by_file)?;
        }
        let listed = Table::new(nodes.rows, nodes.columns[..1].to_vec());
        Ok(Dataset {
            by_file,
            ..Dataset::of([(String::new(), numbers), ("ids".to_owned(), listed)])
        })
    }
}

/// A previous result with today's numbers of its nodes. It is a resumable operation.
fn renumber(context: &Context, previous: &Dataset, nodes: &Table) -> Result<Dataset> {
    let worker = &context.worker;
    let matches = match_ids(worker, &previous.tables[1].columns[0], &nodes.columns[0])?;
    let mut renumbered = previous.clone();
    if !matches.are_in_place() || matches.wanted > matches.listed {
        let numbers = ending_with(worker, &matches.stored(worker)?, nodes.rows)?;
        renumbered.tables[0] =
            gather(worker, &context.outputs[0], &previous.tables[0].columns[0], &numbers)?;
    }
    Ok(renumbered)
}

/// An id that is unknown today may be a node tomorrow, so its file must be read again then.
fn forget_files_with_strangers(
    worker: &Worker,
    numbers: &Table,
    unknown: u64,
    files: &mut [FileRows],
) -> Result<()> {
    let firsts = starts(files.iter().map(|file| file.rows));
    let strangers = worker.tally("checking", numbers, |counts: &mut Vec<u64>, first, batch| {
        for (row, _) in
            (first..).zip(ids::widen(&batch.0[0])).filter(|(_, number)| *number == unknown)
        {
            counts.resize(firsts.len(), 0);
            counts[firsts.partition_point(|start| *start <= row) - 1] += 1;
        }
        Ok(())
    })?;
    for (file, _) in files.iter_mut().zip(strangers).filter(|(_, count)| *count > 0) {
        file.key = 0;
    }
    Ok(())
}

impl Operator for FindIds {
    fn access(&self) -> Access {
        Access::Scan
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let numbers =
            Table::planned_ids(inputs.one("table").rows(), &[("", inputs.one("ids").rows() + 1)]);
        let spill = inputs.one("table").tables[0].columns[self.column].bytes();
        let estimate = Estimate::of([Dataset::lone(numbers)]);
        Ok(estimate.spilling(spill).holding(Stream::memory(inputs.one("table"), &[self.column])))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let worker = &context.worker;
        let mentions = Mentions { table: inputs.one("table"), position: self.column };
        let (node_type, nodes) = inputs.one("ids").tables.first().expect("it has one type's ids");
        let output = match mentions.table.by_file.is_empty() {
            true => Dataset::lone(self.search(context, mentions.table, nodes)?),
            false => self.search_new_files(context, mentions.table, nodes)?,
        };
        let numbers = &output.tables[0];

        let checked = 0..if self.refuses_unknown { numbers.rows } else { 0 };
        if let Some(row) =
            first_wrong(worker, &numbers.columns[0], checked, |_, number| number == nodes.rows)?
        {
            let cause = format!(
                "is not in the first node table of `{node_type}`; set `missing` to \"drop\" or \
                 \"add\" to allow that (for `construct`, --skip-nonexist-edges)"
            );
            return mentions.stream(worker, self.gaps())?.refuse(worker, row, &cause);
        }
        if !self.is_an_end {
            let dropped = numbers.rows - count_known(worker, &numbers.columns[0], nodes.rows)?;
            context.add("dropped_node_rows", dropped);
            if dropped > 0 {
                context.warn(format!(
                    "dropped {dropped} rows whose ids are not in the first node table of \
                     `{node_type}`"
                ));
            }
        }
        Ok(vec![output])
    }
}
