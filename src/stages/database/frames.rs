//! The three stages that make a table's frame: they count its categories, encode its rows, and
//! measure its numbers and times. Each output has the `Frame` so far as its state.

use super::carried;
use super::dated::Moment;
use super::fitted::FittedFrames;
use super::take_times::{Arrangement, ROWS, TIMES, Times, table_of};
use crate::dataflow::{Scan, count_below};
use crate::features::frame::{self, Choice, Encoder, Frame, FrameColumn, Stype, TIME};
use crate::source::{Stream, fault_in_row};
use crate::sql::name_of;
use crate::stages::prelude::*;
use crate::stages::refresh::find_fitted_state;

fn positions_of(frame: &Frame, table: &Table) -> Result<Vec<usize>> {
    table.positions(&Vec::from_iter(frame.columns.iter().map(|column| &column.name)))
}

/// Chooses the columns, and counts their categories.
#[derive(Serialize)]
pub struct FitFrame {
    pub choice: Choice,
    /// Later rows are not counted.
    pub known_at: Option<Moment>,
    /// The last output, and the table's name there.
    pub previous: Option<(PathBuf, String)>,
}

pub static FIT: Interface =
    Interface::new("fit_frame", &[ROWS, TIMES], &[Port::one("state", "").of(Holds::State)]);

impl FitFrame {
    /// Also returns the columns that are left out for their types.
    fn choose<'a>(&self, inputs: &Inputs<'a>) -> Result<(Frame, Vec<&'a Column>)> {
        let (input, table) = table_of(inputs)?;
        let mut frame = Frame::default();
        let mut left_out = Vec::new();
        for chosen in self.choice.resolve(table, input.estimated)? {
            let column = &table.columns[chosen.position];
            if let Some(stype) = chosen.stype {
                let width =
                    column.tensor().filter(|_| stype == Stype::Embedding).map_or(1, |t| t.width());
                frame.columns.push(FrameColumn { width, ..FrameColumn::new(&column.name, stype) });
            } else if !chosen.is_text {
                left_out.push(column);
            }
        }
        frame.columns.sort_by(|a, b| a.name.cmp(&b.name));
        Ok((frame, left_out))
    }
}

impl Operator for FitFrame {
    fn access(&self) -> Access {
        Access::Scan
    }

    fn list(&self, comm: &Comm) -> Result<Listing> {
        let Some((output, _)) = &self.previous else { return Ok(Listing::default()) };
        Ok(Listing::of_named(vec![comm.once(|| find_fitted_state(output))?]))
    }

    fn open(&self, comm: &Comm, listing: &Listing) -> Result<Headers> {
        let mut earlier = None;
        if let Some((_, table)) = &self.previous {
            earlier =
                Some(comm.once(|| FittedFrames::read(&listing.named[0], table, self.known_at))?);
        }
        Ok(Box::new(earlier))
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let (input, table) = table_of(inputs)?;
        let (frame, _) = self.choose(inputs)?;
        let readers = Stream::memory(input, &positions_of(&frame, table)?);
        Ok(Estimate::of([Dataset::default().with_state(&frame)?]).holding_beside_work(readers))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let worker = &context.worker;
        let (mut frame, left_out) = self.choose(inputs)?;
        for Column { name, data_type, .. } in left_out {
            context
                .warn(format!("column `{name}` is {}, so it gets no tensor", name_of(data_type)));
        }
        let times = Times::of(inputs)?.zip(self.known_at);
        let known = times.map(|(times, moment)| (times.ticks(), times.last_tick_of(moment)));
        let separator = self.choice.separator.as_deref();
        let earlier = inputs.headers::<Option<Frame>>();
        let is_carried = |column: &mut FrameColumn| {
            earlier.as_ref().is_some_and(|of| carried::has_categories(of, column))
        };
        let mut carried =
            Frame { columns: frame.columns.extract_if(.., is_carried).collect(), time: None };
        worker.resumable("counting", || {
            let rows = inputs.one("rows");
            frame::count_categories(worker, rows, &mut frame, separator, known)?;
            frame::count_categories(worker, rows, &mut carried, separator, None)
        })?;
        for column in frame.of_type(Stype::Categorical) {
            const MANY: u64 = 1000;
            let distinct = column.words().len() as u64;
            let rows: u64 = column.categories.iter().flat_map(|all| &all.counts).sum();
            if distinct > MANY.max(rows / 2) {
                context.warn(format!(
                    "column `{}` has {distinct} categories in {rows} rows; if it is free text or an \
                     id, list it in `text` or `drop`",
                    column.name
                ));
            }
        }
        if let Some(earlier) = earlier {
            frame.columns.append(&mut carried.columns);
            frame.columns.sort_by(|a, b| a.name.cmp(&b.name));
            carried::take_over(context, &mut frame, earlier)?;
        }
        Ok(vec![Dataset::default().with_state(&frame)?])
    }
}

/// Makes the tensors, in the order of the nodes.
#[derive(Serialize)]
pub struct EncodeFrame {
    pub separator: Option<String>,
}

pub static ENCODE: Interface = Interface::new(
    "encode_frame",
    &[ROWS, TIMES, Port::one("state", "").of(Holds::State)],
    &[Port::one("tensors", "Any `time` in seconds, and then the frame's matrices and lists.")],
);

/// The memory for looking up the codes of a frame's categories.
fn codes_bytes(frame: &Frame) -> u64 {
    const A_WORD: u64 = 128;
    frame.columns.iter().flat_map(FrameColumn::words).map(|word| A_WORD + word.len() as u64).sum()
}

impl EncodeFrame {
    fn planned(inputs: &Inputs, frame: &Frame) -> Result<Table> {
        let mut table = frame.planned(table_of(inputs)?.1.rows);
        if let Some(times) = Times::of(inputs)? {
            table.columns.insert(0, times.table.planned_copy().columns.remove(0));
        }
        Ok(table)
    }
}

impl Operator for EncodeFrame {
    fn access(&self) -> Access {
        Access::Scan
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let (input, table) = table_of(inputs)?;
        let frame = inputs.one("state").state_as()?;
        let planned = Self::planned(inputs, &frame)?;
        let spill = if inputs.optional("times").is_some() { planned.bytes() } else { 0 };
        let memory = Stream::memory(input, &positions_of(&frame, table)?) + codes_bytes(&frame);
        let tensors = Dataset { estimated: true, ..Dataset::lone(planned) };
        Ok(Estimate::of([tensors]).holding_beside_work(memory).spilling(spill))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let worker = &context.worker;
        let (input, table) = table_of(inputs)?;
        let frame: Frame = inputs.one("state").state_as()?;
        let times = Times::of(inputs)?;
        let stream;
        let rows: &dyn Scan = match &times {
            None if frame.columns.is_empty() => {
                return Ok(vec![Dataset::lone(Table::new(table.rows, Vec::new()))]);
            }
            Some(times) if frame.columns.is_empty() => times.table,
            _ => {
                stream = Stream::open(worker, input, table, &positions_of(&frame, table)?)?;
                &stream
            }
        };
        let _codes = worker.budget.reserve(codes_bytes(&frame), "the categories")?;
        let encoder = Encoder::new(&frame, self.separator.as_deref());
        let make = &|first: u64, batch| {
            encoder
                .encode(&batch)
                .map_err(|(row, cause)| fault_in_row(input, first + row as u64, &cause))
        };
        let arrangement =
            Arrangement { times: times.as_ref(), rows, like: frame.planned(table.rows), make };
        let schema = Self::planned(inputs, &frame)?.schema();
        let in_seconds = |times: &Times, batch| Ok(times.in_seconds(batch));
        Ok(vec![Dataset::lone(arrangement.run(worker, &context.outputs[0], schema, in_seconds)?)])
    }
}

/// Adds the statistics of numbers and times.
#[derive(Serialize)]
pub struct MeasureFrame {
    /// Later rows are not measured.
    pub known_at: Option<Moment>,
}

pub static MEASURE: Interface = Interface::new(
    "measure_frame",
    &[Port::one("tensors", ""), Port::one("state", "").of(Holds::State)],
    &[Port::one("frame", "The same tensors.")],
);

impl Operator for MeasureFrame {
    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let frame =
            Dataset { state: inputs.one("state").state.clone(), ..inputs.one("tensors").clone() };
        Ok(Estimate { is_view: true, ..Estimate::of([frame]) })
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let worker = &context.worker;
        let tensors = &inputs.one("tensors").tables[0];
        let given: Frame = inputs.one("state").state_as()?;
        let mut frame = given.clone();
        let mut known = tensors.rows;
        if let (Ok(times), Some(moment)) = (tensors.column(TIME), self.known_at) {
            known = worker.comm.on_root(|| count_below(times, moment.0 + 1))?;
        }
        if known == 0 && tensors.rows > 0 {
            context.warn("no row is known at `val_timestamp`, so nothing is fitted".to_owned());
        }
        context.record("known_rows", known);
        frame::measure(worker, tensors, known, &mut frame)?;
        carried::keep_statistics(context, tensors, &mut frame, &given)?;
        Ok(vec![Dataset::lone(tensors.clone()).with_state(&frame)?])
    }
}
