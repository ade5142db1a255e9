//! The labels of one forecast. Each event gives an entry for every window that it lies in. The
//! entries are sorted by seed time and entity, and each group becomes a label.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, Float64Array, Int64Array};
use arrow_schema::DataType;

use super::check_task::{Checked, Path};
use super::dated::Span;
use super::labels::{Labelling, PRESENT, label_type};
use super::take_times::{ROWS, TIMES, Times, table_of};
use super::windows::{Function, SeedTimes};
use crate::dataflow::{
    IdLookup, Order, Rows, TableOutput, TableWriter, Worker, count_below, read_integers,
    sort_into_table,
};
use crate::dataset::Query;
use crate::features::frame::{NEVER, TIME, as_floats};
use crate::source::{Chain, Stream, fault_in_row};
use crate::stages::prelude::*;
use crate::store::{read_batch, read_ids};
use crate::table::{length, steps};

/// The columns of a table of labels, after its `time`.
pub const ENTITY: &str = "entity";
pub const LABEL: &str = "label";

const SPLITS: [&str; 3] = ["train", "val", "test"];

#[derive(Serialize)]
pub struct Forecast(pub Checked);

pub static INTERFACE: Interface = Interface::new(
    "forecast",
    &[
        ROWS,
        TIMES,
        Port::many(
            "to_entity",
            "The events' numbers of the first foreign key, then each table's nodes.",
        ),
        Port::many("to_linked", "Likewise."),
        Port::many("timed", "The nodes of all tables that have a time."),
    ],
    &[Port::one("labels", "A table for each split.")],
);

/// The state of a task's labels.
#[derive(Serialize, Deserialize)]
pub struct TaskSummary {
    pub task_type: String,
    pub entity: String,
    /// For a recommendation: the table of the entities in its lists.
    pub linked: Option<String>,
    pub window: Span,
    pub eval_k: u32,
}

/// The node at the end of a path, for each event in the order of the input.
struct Reached<'a> {
    /// An event that leads nowhere has the count of the nodes.
    numbers: Column,
    nodes: &'a Table,
}

impl<'a> Reached<'a> {
    /// `inputs` are those of the port for this path. All ranks call it.
    fn follow(worker: &Worker, path: &Path, inputs: &[&'a Dataset]) -> Result<Self> {
        let mut numbers = inputs[0].tables[0].clone();
        for (hop, name) in path.foreign_keys.iter().enumerate().skip(1) {
            let [nodes, next] = [hop, hop + 1].map(|at| &inputs[at].tables[0]);
            let lookup = IdLookup::load(
                worker,
                "a foreign key",
                (nodes.rows + 1, next.rows + 1),
                0,
                |rows| {
                    let stored = rows.start.min(nodes.rows)..rows.end.min(nodes.rows);
                    let mut targets = read_ids(nodes.column(name)?, stored)?;
                    targets.resize(length(&rows) as usize, next.rows);
                    Ok(targets)
                },
            )?;
            let read = |rows| read_ids(&numbers.columns[0], rows);
            numbers = lookup.translate(worker, &worker.scratch, &numbers, read)?;
        }
        Ok(Self { numbers: numbers.columns.remove(0), nodes: &inputs[inputs.len() - 1].tables[0] })
    }

    /// How many of the nodes exist at each of some times. All ranks call it.
    fn existing(&self, worker: &Worker, times: &[i64]) -> Result<Vec<u64>> {
        match self.nodes.columns.iter().find(|column| column.name == TIME) {
            Some(own) => worker.comm.in_turn(times, |time| count_below(own, time + 1)),
            None => Ok(vec![self.nodes.rows; times.len()]),
        }
    }
}

/// The times of the first row and of the last, over all tables.
fn span_of(worker: &Worker, timed: &[&Dataset]) -> Result<Option<[i64; 2]>> {
    let spans = worker.comm.in_turn(timed, |nodes| {
        let times = nodes.tables[0].column(TIME)?;
        let Some(last) = count_below(times, NEVER)?.checked_sub(1) else { return Ok(None) };
        Ok(Some([read_integers(times, 0..1)?[0], read_integers(times, last..last + 1)?[0]]))
    })?;
    Ok(spans.into_iter().flatten().reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])]))
}

fn entry_schema() -> Vec<Column> {
    vec![Column::new("key", DataType::Int64), Column::new("value", DataType::Float64)]
}

/// Entries on their way into a table, a batch at a time.
struct Entries<'o, 'w> {
    output: &'o mut TableOutput<'w>,
    most: usize,
    keys: Vec<i64>,
    values: Vec<f64>,
}

impl<'o, 'w> Entries<'o, 'w> {
    fn new(worker: &Worker, output: &'o mut TableOutput<'w>) -> Self {
        Self { output, most: worker.batch_rows(16) as usize, keys: Vec::new(), values: Vec::new() }
    }

    fn push(&mut self, key: u64, value: f64) -> Result<()> {
        self.keys.push(key as i64);
        self.values.push(value);
        if self.keys.len() < self.most { Ok(()) } else { self.flush() }
    }

    fn flush(&mut self) -> Result<()> {
        let keys = Int64Array::from(std::mem::take(&mut self.keys));
        let values = Float64Array::from(std::mem::take(&mut self.values));
        self.output.push(&Batch(vec![Arc::new(keys), Arc::new(values)]))
    }
}

impl Forecast {
    /// Gives each event whether it counts, and its value. The line's end closes a comment.
    fn chain(&self, inputs: &Inputs, stage: &str) -> Result<Chain> {
        let question = &self.0.question;
        let condition = format!("({}\n)", question.condition.as_deref().unwrap_or("TRUE"));
        let value = match (&question.operand, question.function) {
            (None, _) => "1".to_owned(),
            (Some(operand), Function::Count) => {
                format!("CASE WHEN ({operand}) IS NOT NULL THEN 1 END")
            }
            (Some(operand), _) => format!("CAST({operand} AS DOUBLE)"),
        };
        let columns = vec![
            format!("CASE WHEN {condition} THEN TRUE ELSE FALSE END AS \"where\""),
            format!("CASE WHEN {condition} THEN {value} END AS {LABEL}"),
        ];
        Chain::new(
            table_of(inputs)?.0,
            &[Query { stage: stage.to_owned(), condition: None, columns }],
        )
    }

    fn schema(&self) -> Vec<Column> {
        let mut schema = Column::ids(&[TIME, ENTITY]);
        schema.push(Column::new(LABEL, label_type(&self.0.question)));
        schema
    }

    fn summary(&self) -> TaskSummary {
        let Checked { question, to_entity, to_linked, eval_k } = &self.0;
        TaskSummary {
            task_type: question.task_type().to_owned(),
            entity: to_entity.end().to_owned(),
            linked: to_linked.as_ref().map(|path| path.end().to_owned()),
            window: question.window,
            eval_k: *eval_k,
        }
    }

    /// The entries of the events. `existing` counts the entities at each seed time.
    fn entries_of_events(
        &self,
        worker: &Worker,
        inputs: &Inputs,
        seeds: &SeedTimes,
        (entities, existing): (&Reached, &[u64]),
    ) -> Result<Table> {
        let question = &self.0.question;
        let times = Times::of(inputs)?.ok_or_else(|| error!(Bug, "the events have no times"))?;
        let mut linked = None;
        if let Some(path) = &self.0.to_linked {
            let reached = Reached::follow(worker, path, inputs.many("to_linked"))?;
            // RelBench cuts the database at the test time.
            let below_cut = reached.existing(worker, &[question.cuts[1].0])?[0];
            linked = Some((reached.numbers, below_cut));
        }
        let input = inputs.one("rows");
        let chain = self.chain(inputs, worker.stage)?;
        let stream = Stream::open(worker, input, chain.input(), &chain.needed())?;
        let mut table = TableWriter::begin(worker, &worker.scratch, times.table.rows)?;
        table.write_scan("reading events", &stream, |output, first, batch| {
            let mut entries = Entries::new(worker, output);
            let mut rows = first..first;
            chain.feed(worker, first, &batch, &mut |events| {
                rows = rows.end..rows.end + events.rows() as u64;
                let counts = events.0[0].as_boolean();
                let values = as_floats(&events.0[1])
                    .map_err(|(_, cause)| fault_in_row(input, first, &cause))?;
                let mut values =
                    Vec::from_iter(values.iter().map(|value| value.filter(|v| !v.is_nan())));
                if let Some((numbers, below_cut)) = &linked {
                    for (value, number) in values.iter_mut().zip(read_ids(numbers, rows.clone())?) {
                        *value = (number < *below_cut).then_some(number as f64);
                    }
                }
                let ticks = read_integers(times.ticks(), rows.clone())?;
                for (row, entity) in
                    read_ids(&entities.numbers, rows.clone())?.into_iter().enumerate()
                {
                    if counts.is_null(row) || !counts.value(row) || ticks[row] == NEVER {
                        continue;
                    }
                    let mut add = |start: i64, end: i64, value: f64| -> Result<()> {
                        for seed in seeds.within(start, end).filter(|&seed| entity < existing[seed])
                        {
                            entries.push(seed as u64 * entities.nodes.rows + entity, value)?;
                        }
                        Ok(())
                    };
                    let time = times.second_of(ticks[row]);
                    if let Some(value) = values[row] {
                        add(time.saturating_sub(question.window.0), time, value)?;
                    }
                    if let Some(active) = question.active {
                        add(time, time.saturating_add(active.0), PRESENT)?;
                    }
                }
                Ok(())
            })?;
            entries.flush()
        })?;
        table.finish(entry_schema())
    }
}

/// An entry for every entity at each seed time at which it exists.
fn entries_of_all(worker: &Worker, entities: u64, existing: &[u64]) -> Result<Table> {
    let mut table = TableWriter::begin(worker, &worker.scratch, entities * existing.len() as u64)?;
    for keys in table.share().into_iter().flat_map(|keys| steps(keys, worker.batch_rows(16))) {
        worker.comm.check()?;
        table.write(keys.clone(), |output| {
            let mut entries = Entries::new(worker, output);
            for key in keys.filter(|key| key % entities < existing[(key / entities) as usize]) {
                entries.push(key, PRESENT)?;
            }
            entries.flush()
        })?;
    }
    table.finish(entry_schema())
}

impl Operator for Forecast {
    fn access(&self) -> Access {
        Access::Scan
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        const AN_ENTRY: u64 = 16;
        let chain = self.chain(inputs, "")?;
        let events = chain.input().rows;
        let planned =
            |column: Column| Column::planned(&column.name, column.data_type, events / 3, events);
        let table = Table::new(events / 3, self.schema().into_iter().map(planned).collect());
        let labels = Dataset::of(SPLITS.map(|split| (split.to_owned(), table.clone())));
        let labels = Dataset { estimated: true, ..labels }.with_state(&self.summary())?;
        let readers = Stream::memory(inputs.one("rows"), &chain.needed());
        let estimate = Estimate::of([labels]).holding_beside_work(readers);
        Ok(Estimate { is_open_ended: true, ..estimate.spilling(3 * AN_ENTRY * events) })
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let worker = &context.worker;
        let question = &self.0.question;
        let seeds = SeedTimes::new(question, span_of(worker, inputs.many("timed"))?)?;
        let labels = worker.resumable("labelling", || -> Result<Dataset> {
            let entities = Reached::follow(worker, &self.0.to_entity, inputs.many("to_entity"))?;
            let count = entities.nodes.rows;
            let mut existing = entities.existing(worker, &seeds.0)?;
            // An entity that has been active exists, even if its own row is dated later.
            if question.active.is_some() {
                let below_cut = existing[existing.len() - 1];
                existing.fill(below_cut);
            }
            let mut entries =
                self.entries_of_events(worker, inputs, &seeds, (&entities, &existing))?;
            if question.active.is_none() && question.function.has_zero() {
                entries.append(&entries_of_all(worker, count, &existing)?);
            }
            let rows = Rows { like: &entries, read: &|rows| read_batch(&entries, rows) };
            let sorted =
                sort_into_table(worker, &worker.scratch, entry_schema(), &rows, &Order::by_id())?;
            worker.discard(&entries)?;

            let labelling = Labelling { question, seeds: &seeds, entities: count as i64 };
            let mut labels = Dataset::default();
            for (split, own) in SPLITS.into_iter().zip(seeds.splits()) {
                let first_row =
                    |seed: usize| count_below(&sorted.columns[0], (seed as u64 * count) as i64);
                let rows = worker.comm.in_turn([own.start, own.end], first_row)?;
                let table = labelling.run(
                    worker,
                    &context.outputs[0],
                    &sorted.slice(rows[0]..rows[1]),
                    self.schema(),
                )?;
                context.record(split, table.rows);
                if table.rows == 0 {
                    context.warn(format!("the split `{split}` has no labels"));
                }
                labels.tables.insert(split.to_owned(), table);
            }
            Ok(labels)
        })?;
        Ok(vec![labels.with_state(&self.summary())?])
    }
}
