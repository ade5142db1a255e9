//! The numbers of a column's ids, among the nodes that a table has listed.

use arrow_schema::DataType;

use super::mentions::{END_IS_EMPTY, Gaps, IS_EMPTY, Mentions, count_known, first_wrong};
use crate::dataflow::Search;
use crate::source::Stream;
use crate::sql::common_type;
use crate::stages::prelude::*;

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
    &[Port::one("numbers", "")],
);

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
        let types = [mentions.column(), &nodes.columns[0]].map(|column| &column.data_type);
        let gaps = match (self.is_an_end, self.refuses_unknown) {
            (true, false) => Gaps::Allowed,
            (true, true) => Gaps::Refused(END_IS_EMPTY),
            (false, _) => Gaps::Refused(IS_EMPTY),
        };
        let wanted = mentions.stream(worker, gaps)?;
        let search = Search {
            wanted: &wanted,
            list: &Table::new(nodes.rows, nodes.columns[..1].to_vec()),
            key_type: &common_type(types[0], types[1]).unwrap_or(DataType::Utf8),
        };
        let numbers = worker.resumable("find", || search.run(worker, &context.outputs[0]))?;
        let numbers = worker.resumable("gaps", || {
            wanted.mark_gaps(worker, &context.outputs[0], numbers, nodes.rows)
        })?;

        let checked = 0..if self.refuses_unknown { numbers.rows } else { 0 };
        if let Some(row) =
            first_wrong(worker, &numbers.columns[0], checked, |_, number| number == nodes.rows)?
        {
            let cause = format!(
                "is not in the first node table of `{node_type}`; set `missing` to \"drop\" or \
                 \"add\" to allow that (for `construct`, --skip-nonexist-edges)"
            );
            return wanted.refuse(worker, row, &cause);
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
        Ok(vec![Dataset::lone(numbers)])
    }
}
