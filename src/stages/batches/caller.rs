//! One rank's calls of a function, with their retries.

use std::io::Cursor;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::{RecordBatch, new_empty_array};
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{Field, Schema, SchemaRef};

use crate::command::python::{Function, Interpreter};
use crate::dataflow::Worker;
use crate::formats::reader::into_plain;
use crate::stages::prelude::*;
use crate::table::concat;

/// How a function is run. None of it changes the results.
pub struct Settings {
    /// If it is absent: `SHUFFLE_PYTHON` as rank 0 has it, or `python3`.
    pub python: Option<String>,
    pub batch_rows: u64,
    pub retries: u32,
    pub timeout: Option<Duration>,
}

/// The columns that a function has returned.
pub struct Returned {
    pub schema: Vec<Column>,
    pub batch: Batch,
}

pub struct Caller<'a> {
    worker: &'a Worker<'a>,
    function: &'a Function,
    pub settings: &'a Settings,
    python: String,
    /// The ranks of this machine.
    neighbours: Vec<usize>,
    given: SchemaRef,
    /// It starts with the first batch, so a rank that has none loads no model.
    interpreter: Option<Interpreter<'a>>,
}

fn decode(reply: Vec<u8>) -> Result<Returned> {
    let reader = StreamReader::try_new(Cursor::new(reply), None)?;
    let fields = reader.schema().fields().clone();
    let batches: Vec<RecordBatch> = reader.collect::<Result<_, _>>()?;
    let mut returned = Returned { schema: Vec::new(), batch: Batch(Vec::new()) };
    for (at, field) in fields.iter().enumerate() {
        let mut pieces = Vec::from_iter(batches.iter().map(|batch| batch.column(at).clone()));
        if pieces.is_empty() {
            pieces.push(new_empty_array(field.data_type()));
        }
        let array = into_plain(&concat(&pieces)?)?;
        returned.schema.push(Column::new(field.name(), array.data_type().clone()));
        returned.batch.0.push(array);
    }
    Ok(returned)
}

impl<'a> Caller<'a> {
    /// `given` are the columns that the function gets. All ranks call it.
    pub fn new(
        worker: &'a Worker,
        function: &'a Function,
        settings: &'a Settings,
        given: &[Column],
    ) -> Result<Self> {
        let comm = worker.comm;
        let usual =
            comm.on_root(|| Ok(std::env::var("SHUFFLE_PYTHON").unwrap_or("python3".to_owned())))?;
        let machines = &comm.hosts()?.names;
        let fields =
            given.iter().map(|column| Field::new(&column.name, column.data_type.clone(), true));
        Ok(Self {
            worker,
            function,
            settings,
            python: settings.python.clone().unwrap_or(usual),
            neighbours: (0..comm.size())
                .filter(|&rank| machines[rank] == machines[comm.rank()])
                .collect(),
            given: Arc::new(Schema::new(Vec::from_iter(fields))),
            interpreter: None,
        })
    }

    /// The inner error is what went wrong in the last attempt.
    pub fn call(&mut self, batch: Batch) -> Result<Result<Returned, String>> {
        let mut writer = StreamWriter::try_new(Vec::new(), &self.given)?;
        writer.write(&RecordBatch::try_new(self.given.clone(), batch.0)?)?;
        let message = writer.into_inner()?;
        // A reply is held as it came, as columns, and on its way to the disk.
        let most_bytes = self.worker.budget.free() / 4;
        let mut attempts = 0;
        loop {
            let timeout = self.settings.timeout;
            let cause = match self.started()?.call(&message, timeout, most_bytes)? {
                Ok(reply) => return decode(reply).map(Ok),
                Err(cause) => cause,
            };
            attempts += 1;
            if attempts > self.settings.retries {
                let attempts = if attempts > 1 {
                    format!("in each of {attempts} attempts; ")
                } else {
                    String::new()
                };
                return Ok(Err(attempts + &cause));
            }
            let last_line = cause.lines().last().unwrap_or_default();
            tracing::warn!("{}: a batch is tried again after: {last_line}", self.worker.stage);
        }
    }

    fn started(&mut self) -> Result<&mut Interpreter<'a>> {
        let ready = self.interpreter.take().filter(|interpreter| interpreter.is_ready);
        let Self { worker, neighbours, python, function, .. } = &*self;
        let interpreter =
            match ready {
                Some(ready) => ready,
                None => Interpreter::start(worker.comm, neighbours, python, function)?.map_err(
                    |cause| error!(Task, "{python} could not load `{}`: {cause}", function.name),
                )?,
            };
        Ok(self.interpreter.insert(interpreter))
    }

    pub fn finish(self) {
        if let Some(interpreter) = self.interpreter {
            interpreter.finish();
        }
    }
}
