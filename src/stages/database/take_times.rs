//! When each row of a table became known, and putting rows into that order.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Int64Array};
use arrow_schema::DataType;

use super::dated::Moment;
use crate::dataflow::{Mapped, Scan, TableWriter, Worker, sort_scan};
use crate::dataset::Query;
use crate::features::frame::{Choice, NEVER, TIME, as_ticks, ticks_per_second};
use crate::source::{Chain, Stream, fault_in_row};
use crate::sql::{self, is_moment, name_of};
use crate::stages::prelude::*;
use crate::store::{Folder, read};

/// A table's rows, which may still lie in their files.
pub const ROWS: Port = Port::one("rows", "").if_absent(IfAbsent::Refuse);
/// The output of `take_times`, if the table has a time.
pub const TIMES: Port = Port::optional("times", "");

/// The input `rows`, with its one table.
pub fn table_of<'a>(inputs: &Inputs<'a>) -> Result<(&'a Dataset, &'a Table)> {
    let input = inputs.one("rows");
    let count = input.tables.len();
    ensure!(count == 1, Plan, "`rows` must be one table, and has {count}");
    Ok((input, &input.tables[0]))
}

/// Computes each row's time, in the order of the input.
#[derive(Serialize)]
pub struct TakeTimes {
    pub time: String,
}

pub static INTERFACE: Interface = Interface::new("take_times", &[ROWS], &[Port::one("times", "")]);

impl TakeTimes {
    /// Also returns the type of the times.
    fn chain(&self, inputs: &Inputs, stage: &str) -> Result<(Chain, DataType)> {
        let (input, table) = table_of(inputs)?;
        let expression = match Choice::time_column(table, &self.time) {
            Some(at) => format!("\"{}\"", table.columns[at].name.replace('"', "\"\"")),
            None => {
                sql::parse_condition(&self.time)
                    .map_err(|cause| error!(Plan, "`time`: {cause}"))?;
                self.time.clone()
            }
        };
        // The line's end closes a comment.
        let columns = vec![format!("{expression}\n AS {TIME}")];
        let chain =
            Chain::new(input, &[Query { stage: stage.to_owned(), condition: None, columns }])?;
        let column = chain.planned().columns.remove(0);
        if !is_moment(&column.data_type) && table.rows > 0 {
            let doubt = column.doubt.map(|doubt| format!(". {doubt}")).unwrap_or_default();
            bail!(
                Input,
                "`time` is {}, not a date or a timestamp; to_timestamp() takes seconds since 1970, \
                 and CAST takes text{doubt}",
                name_of(&column.data_type)
            );
        }
        Ok((chain, column.data_type))
    }
}

impl Operator for TakeTimes {
    fn access(&self) -> Access {
        Access::Scan
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let (chain, data_type) = self.chain(inputs, "")?;
        let times = Dataset::lone(Table::planned_ids(chain.input().rows, &[(TIME, u64::MAX)]));
        let times = Dataset { estimated: inputs.estimated(), ..times };
        let readers = Stream::memory(inputs.one("rows"), &chain.needed());
        Ok(Estimate::of([times.with_state(&ticks_per_second(&data_type))?]).holding(readers))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let worker = &context.worker;
        let input = inputs.one("rows");
        let (chain, data_type) = self.chain(inputs, worker.stage)?;
        let stream = Stream::open(worker, input, chain.input(), &chain.needed())?;
        let (folder, schema) = (&context.outputs[0], Column::ids(&[TIME]));
        let (times, nulls) = worker.resumable("times", || {
            worker.map_and_tally(
                "reading",
                &stream,
                folder,
                schema,
                |nulls: &mut u64, output, first, batch| {
                    chain.feed(worker, first, &batch, &mut |times| {
                        *nulls += times.0[0].logical_null_count() as u64;
                        let ticks = as_ticks(&times.0[0])
                            .map_err(|(_, cause)| fault_in_row(input, first, &cause))?;
                        output.push(&Batch(vec![Arc::new(Int64Array::from(ticks))]))
                    })
                },
            )
        })?;
        context.record("null_times", nulls);
        if nulls > 0 {
            context.warn(format!(
                "{nulls} rows have no time, so they come last and no seed sees them"
            ));
        }
        Ok(vec![Dataset::lone(times).with_state(&ticks_per_second(&data_type))?])
    }
}

/// The times of a table's rows, in the order of the input and as fine as they were given.
pub struct Times<'a> {
    pub table: &'a Table,
    pub per_second: i64,
}

impl<'a> Times<'a> {
    pub fn of(inputs: &Inputs<'a>) -> Result<Option<Self>> {
        let Some(times) = inputs.optional("times") else { return Ok(None) };
        Ok(Some(Self { table: &times.tables[0], per_second: times.state_as()? }))
    }

    pub fn ticks(&self) -> &'a Column {
        &self.table.columns[0]
    }

    /// The last tick that is known at a moment. Samplers compare whole seconds.
    pub fn last_tick_of(&self, moment: Moment) -> i64 {
        (moment.0 + 1).saturating_mul(self.per_second).saturating_sub(1).min(NEVER - 1)
    }

    pub fn second_of(&self, tick: i64) -> i64 {
        if tick == NEVER || self.per_second == 1 { tick } else { tick.div_euclid(self.per_second) }
    }

    /// Turns the first column of a batch from ticks into seconds.
    pub fn in_seconds(&self, mut batch: Batch) -> Batch {
        if self.per_second > 1 {
            let ticks = batch.0[0].as_primitive::<Int64Type>();
            batch.0[0] = Arc::new(ticks.unary::<_, Int64Type>(|tick| self.second_of(tick)));
        }
        batch
    }
}

/// Columns that are made from a scan of a table, and put into the order of its nodes.
pub struct Arrangement<'a> {
    pub times: Option<&'a Times<'a>>,
    pub rows: &'a dyn Scan,
    /// An estimate of what `make` gives, which may be no columns.
    pub like: Table,
    /// It gets each batch with the number of its first row.
    pub make: &'a dyn Fn(u64, Batch) -> Result<Vec<ArrayRef>>,
}

impl Arrangement<'_> {
    /// With times, `finish` gets sorted batches that begin with the ticks, and gives the `schema`'s
    /// columns. All ranks call it.
    pub fn run(
        self,
        worker: &Worker,
        folder: &Folder,
        schema: Vec<Column>,
        finish: impl Fn(&Times, Batch) -> Result<Batch>,
    ) -> Result<Table> {
        let Self { times, rows, mut like, make } = self;
        worker.resumable("arranging", || {
            let Some(times) = times else {
                let mut table = TableWriter::begin(worker, folder, rows.positions())?;
                table.write_scan("reading", rows, |output, first, batch| {
                    output.push(&Batch(make(first, batch)?))
                })?;
                return table.finish(schema);
            };
            let map = |first: u64, batch: Batch| {
                let ticks = read(times.ticks(), first..first + batch.rows() as u64)?;
                Ok(Batch([vec![ticks], make(first, batch)?].concat()))
            };
            like.columns.insert(0, times.ticks().clone());
            let dated = Mapped { rows, like, map: &map };
            sort_scan(worker, folder, schema, (times.ticks(), &dated), |batch| finish(times, batch))
        })
    }
}
