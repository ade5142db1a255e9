//! The set that a row's own values put it into: by conditions, or by a column that names it.

use arrow_array::cast::AsArray;

use super::draw::NO_SET;
use super::task::SETS;
use crate::dataflow::Worker;
use crate::dataset::Query;
use crate::error::quoted;
use crate::formats::encode::as_text;
use crate::source::{Chain, fault_in_row};
use crate::stages::prelude::*;

/// The conditions of the three sets, on the columns of one table.
pub struct Conditions<'a> {
    table: &'a Dataset,
    pub chain: Chain,
}

impl<'a> Conditions<'a> {
    pub fn new(stage: &str, table: &'a Dataset, texts: &[Option<String>; 3]) -> Result<Self> {
        let mut columns = Vec::new();
        for (set, text) in SETS.into_iter().zip(texts) {
            // Only a condition may stand beside AND.
            columns.push(format!("({}\n) AND true AS {set}", text.as_deref().unwrap_or("false")));
        }
        let query = Query { stage: stage.to_owned(), condition: None, columns };
        let chain = Chain::new(table, &[query]).map_err(|error| error.within("`split_where`"))?;
        Ok(Self { table, chain })
    }

    /// The batch has the columns that the chain needs, from row `first` on.
    pub fn sets(&self, worker: &Worker, first: u64, batch: &Batch) -> Result<Vec<u8>> {
        let mut sets = Vec::with_capacity(batch.rows());
        self.chain.feed(worker, first, batch, &mut |truths| {
            let start = sets.len();
            sets.resize(start + truths.rows(), NO_SET);
            let mut doubled = None;
            for (set, truth) in (0..).zip(&truths.0) {
                for (row, holds) in (start..).zip(truth.as_boolean()) {
                    if holds != Some(true) {
                        continue;
                    } else if sets[row] != NO_SET
                        && doubled.is_none_or(|(earlier, _)| row < earlier)
                    {
                        doubled = Some((row, [sets[row], set]));
                    }
                    sets[row] = set;
                }
            }
            let Some((row, both)) = doubled else { return Ok(()) };
            let [one, other] = both.map(|set| SETS[usize::from(set)]);
            let cause = format!(
                "`split_where`: the row meets the conditions of both `{one}` and `{other}`"
            );
            Err(fault_in_row(self.table, first + row as u64, &cause))
        })?;
        Ok(sets)
    }
}

/// The sets that the one column of `table` names, in a batch from row `first` on.
pub fn named_sets(table: &Dataset, first: u64, batch: &Batch) -> Result<Vec<u8>> {
    const WORDS: [(&str, u8); 9] = [
        ("train", 0),
        ("training", 0),
        ("val", 1),
        ("valid", 1),
        ("validation", 1),
        ("dev", 1),
        ("test", 2),
        ("testing", 2),
        ("", NO_SET),
    ];
    let mut sets = Vec::with_capacity(batch.rows());
    for (row, word) in (first..).zip(&as_text(&batch.0[0])?) {
        let word = word.unwrap_or_default().trim();
        let Some((_, set)) = WORDS.iter().find(|(known, _)| known.eq_ignore_ascii_case(word))
        else {
            let cause = format!(
                "column `{}`: {} is not `train`, `val` or `test`; `split_where` takes any values",
                table.tables[0].columns[0].name,
                quoted(word)
            );
            return Err(fault_in_row(table, row, &cause));
        };
        sets.push(*set);
    }
    Ok(sets)
}
