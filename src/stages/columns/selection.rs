//! What a `select` does with one table.

use std::collections::HashMap;
use std::rc::Rc;

use arrow_array::{ArrayRef, new_empty_array};
use arrow_schema::DataType;
use indexmap::{IndexMap, IndexSet};

use crate::budget::MIB;
use crate::dataflow::{Collector, Scan};
use crate::error::Error;
use crate::sql::{self, Expr, Growth, Item, MOST_GROWTH};
use crate::stages::prelude::*;
use crate::stages::source::{Stream, fault_in_row};
use crate::table::{array_bytes, field_of, length};

pub struct Parsed {
    pub condition: Option<Expr>,
    pub items: Vec<Item>,
}

enum Output<'a> {
    /// By position among the needed columns.
    Copied(usize),
    Computed(&'a Expr),
}

/// Where a column, or a field of one, is among those that are read.
struct Mention {
    at: usize,
    path: Vec<String>,
    is_guessed: bool,
    spelling: Option<usize>,
}

impl Mention {
    fn value(&self, columns: &[ArrayRef]) -> Result<sql::Value> {
        let array = field_of(&columns[self.at], &self.path)?;
        Ok(match self.is_guessed {
            true => sql::Value::guessed(array, self.spelling.map(|at| columns[at].clone())),
            false => sql::Value::of_rows(array),
        })
    }
}

/// Its table has its spellings apart.
pub struct Selection<'a> {
    table: &'a Table,
    condition: Option<&'a Expr>,
    /// The positions of the columns that are read.
    needed: IndexSet<usize>,
    /// By each name in an expression.
    mentioned: IndexMap<&'a str, Mention>,
    outputs: Vec<Output<'a>>,
    schema: Vec<Column>,
}

impl<'a> Selection<'a> {
    pub fn new(parsed: &'a Parsed, whole: &Table, table: &'a Table) -> Result<Self> {
        let mut selection = Self {
            table,
            condition: parsed.condition.as_ref(),
            needed: IndexSet::new(),
            mentioned: IndexMap::new(),
            outputs: Vec::new(),
            schema: Vec::new(),
        };
        if let Some(condition) = &parsed.condition {
            let checked = selection.check(whole, condition, |rows| rows.truth(condition));
            checked.map_err(|error| error.within("`where`"))?;
        }
        let mut copies = Vec::new();
        for item in &parsed.items {
            match item {
                Item::All { except } => {
                    let except = IndexSet::<usize>::from_iter(whole.positions(except)?);
                    for at in (0..whole.columns.len()).filter(|at| !except.contains(at)) {
                        copies.push((at, selection.copy(at, &whole.columns[at].name)));
                    }
                }
                Item::One { expr: expr @ Expr::Column(spelt), name } => {
                    if let Some(field) = whole.locate(spelt)?.1.last() {
                        selection.compute(whole, expr, name.as_ref().unwrap_or(field))?;
                        continue;
                    }
                    let at = whole.position(spelt)?;
                    copies.push((
                        at,
                        selection.copy(at, name.as_ref().unwrap_or(&whole.columns[at].name)),
                    ));
                }
                Item::One { expr, name } => {
                    let name = name.as_deref().unwrap_or_default();
                    selection
                        .compute(whole, expr, name)
                        .map_err(|e| e.within(format_args!("`{name}`")))?;
                }
            }
        }
        ensure!(!selection.outputs.is_empty(), Plan, "no column is left");
        for (at, output) in copies {
            let name = selection.schema[output].for_spelling().name;
            table
                .spelling_of(at)
                .into_iter()
                .for_each(|spelling| _ = selection.copy(spelling, &name));
        }
        // A batch needs a column to have rows.
        selection.needed.extend(selection.needed.is_empty().then_some(0));
        selection.schema = Table::default().with_columns(selection.schema)?.columns;
        Ok(selection)
    }

    /// Returns its position in the result.
    fn copy(&mut self, at: usize, name: &str) -> usize {
        self.outputs.push(Output::Copied(self.needed.insert_full(at).0));
        self.schema.push(self.table.columns[at].emptied(name));
        self.schema.len() - 1
    }

    fn compute(&mut self, whole: &Table, expr: &'a Expr, name: &str) -> Result<()> {
        let data_type = self.check(whole, expr, |rows| rows.column(expr))?.data_type().clone();
        match data_type {
            DataType::Null if expr.columns().is_empty() => {
                bail!(Plan, "NULL has no type; give it one with CAST")
            }
            DataType::Interval(_) => {
                bail!(Plan, "an interval cannot be stored; epoch() gives its seconds")
            }
            _ => self.schema.push(Column::new(name, data_type)),
        }
        self.outputs.push(Output::Computed(expr));
        Ok(())
    }

    /// Finds an expression's columns, and computes it for no rows.
    fn check<T>(
        &mut self,
        whole: &Table,
        expr: &'a Expr,
        compute: impl Fn(&sql::Rows) -> Result<T>,
    ) -> Result<T> {
        const MOST_LISTED: usize = 5;
        let mut columns = IndexMap::new();
        let mut no_rows = HashMap::new();
        for name in IndexSet::<&str>::from_iter(expr.columns()) {
            let (position, path) = whole.locate(name)?;
            let column = &whole.columns[position];
            let mut need = |position: usize| self.needed.insert_full(position).0;
            let (at, spelling) = (need(position), self.table.spelling_of(position).map(&mut need));
            let empty = field_of(&new_empty_array(&column.data_type), &path)?;
            let no_text = spelling.map(|_| new_empty_array(&DataType::Utf8));
            no_rows.insert(
                name,
                match column.is_guessed {
                    true => sql::Value::guessed(empty, no_text),
                    false => sql::Value::of_rows(empty),
                },
            );
            self.mentioned
                .insert(name, Mention { at, path, is_guessed: column.is_guessed, spelling });
            columns.insert(name, column);
        }
        compute(&sql::Rows::new(&no_rows, 0)).or_else(|cause| {
            if let Some(doubt) = columns.values().find_map(|column| column.doubt.as_ref()) {
                bail!(Input, "{cause}. {doubt}");
            }
            let typed = |column: &&Column| {
                format!("; `{}` is {}", column.name, sql::name_of(&column.data_type))
            };
            bail!(
                Plan,
                "{cause}{}",
                String::from_iter(columns.values().take(MOST_LISTED).map(typed))
            )
        })
    }

    pub fn needed(&self) -> Vec<usize> {
        self.needed.iter().copied().collect()
    }

    fn named(&self, batch: &Batch) -> Result<HashMap<&'a str, sql::Value>> {
        self.mentioned.iter().map(|(name, mention)| Ok((*name, mention.value(&batch.0)?))).collect()
    }

    fn apply(&self, mut batch: Batch, growth: &Rc<Growth>) -> Result<Batch> {
        if let Some(condition) = self.condition {
            let named = self.named(&batch)?;
            let truth = sql::Rows::growing(&named, batch.rows(), growth.clone()).truth(condition);
            batch = batch.filter(&truth.map_err(|error| error.within("`where`"))?)?;
        }
        let named = self.named(&batch)?;
        let rows = sql::Rows::growing(&named, batch.rows(), growth.clone());
        let column = |(output, column): (&Output, &Column)| match output {
            Output::Copied(at) => Ok(batch.0[*at].clone()),
            Output::Computed(expr) => {
                rows.column(expr).map_err(|e| e.within(format_args!("`{}`", column.name)))
            }
        };
        self.outputs.iter().zip(&self.schema).map(column).collect::<Result<_>>().map(Batch)
    }

    /// How many rows of a batch to take at a time, so that what is computed stays of its size.
    fn step(&self, batch: &Batch, batch_bytes: usize) -> usize {
        let mean = |at: usize| array_bytes(&batch.0[at]).div_ceil(batch.rows().max(1));
        let of_expr = |expr: &Expr| expr.row_bytes(&|name| mean(self.mentioned[name].at));
        let of_output = |output: &Output| match output {
            Output::Copied(at) => mean(*at),
            Output::Computed(expr) => of_expr(expr),
        };
        let row_bytes = self.outputs.iter().map(of_output).chain(self.condition.map(of_expr));
        (4 * batch_bytes / row_bytes.sum::<usize>().max(1)).max(1)
    }

    /// The first row of a batch that fails, and why.
    fn locate(&self, batch: &Batch, mut cause: Error) -> (usize, Error) {
        let mut suspects = 0..batch.rows();
        let apply = |rows: Batch| self.apply(rows, &Rc::new(Growth::up_to(MOST_GROWTH)));
        while suspects.len() > 1 {
            let middle = suspects.start.midpoint(suspects.end);
            match apply(batch.slice(suspects.start, middle - suspects.start)) {
                Ok(_) => suspects.start = middle,
                Err(_) => suspects.end = middle,
            }
        }
        cause = apply(batch.slice(suspects.start, suspects.len())).err().unwrap_or(cause);
        (suspects.start, cause)
    }

    pub fn planned(&self) -> Table {
        let rows = self.table.rows;
        let bytes_of = |at: usize| self.table.columns[self.needed[at]].bytes();
        let planned = |(output, column): (&Output, &Column)| {
            let bytes = match output {
                Output::Copied(at) => bytes_of(*at),
                Output::Computed(_) => {
                    rows.saturating_mul(column.data_type.primitive_width().unwrap_or(16) as u64)
                }
            };
            column.planned_as(&column.name, rows, bytes)
        };
        Table::new(rows, self.outputs.iter().zip(&self.schema).map(planned).collect())
    }

    pub fn run(&self, context: &Context, input: &Dataset) -> Result<Table> {
        let worker = &context.worker;
        let stream = Stream::open(worker, input, self.table, &self.needed(), self.condition)?;
        let mut collector = Collector::new(worker, &context.outputs[0]);
        collector.expect(length(&worker.share(self.table.rows)));
        let batch_bytes = worker.budget.batch_for(self.outputs.len());
        let usual_growth = (2 * batch_bytes as u64).min(MOST_GROWTH);
        // A rank holds a row several times over, as it does a long one from a file.
        let memory_for = |growth: u64| if growth > MIB { 12 * growth } else { 0 };
        let mut most_rows = usize::MAX;
        let mut largest_growth = 0;
        stream.scan(worker, "selecting", &mut |first, batch| {
            let step = self.step(&batch, batch_bytes);
            let mut done = 0;
            while done < batch.rows() {
                let rows = step.min(most_rows).min(batch.rows() - done);
                let slice = batch.slice(done, rows);
                let allowed = if rows == 1 { MOST_GROWTH } else { usual_growth };
                let growth = Rc::new(Growth::up_to(allowed));
                let selected = self.apply(slice.clone(), &growth);
                if rows > 1 && growth.was_refused() {
                    most_rows = rows / 2;
                    continue;
                }
                let selected = selected.map_err(|cause| {
                    let (row, cause) = self.locate(&slice, cause);
                    fault_in_row(input, first + (done + row) as u64, &cause.to_string())
                })?;
                if growth.added() < usual_growth / 2 {
                    most_rows = most_rows.max(2 * rows);
                }
                if growth.added() > usual_growth {
                    largest_growth = largest_growth.max(growth.added());
                }
                // After a row that does not fit, the rest are only measured, for the refusal.
                if memory_for(largest_growth) <= worker.budget.free() {
                    collector.push(worker.comm.rank(), &selected)?;
                }
                done += rows;
            }
            Ok(())
        })?;
        let needed = memory_for(worker.comm.all_reduce(largest_growth, u64::max)?);
        drop(worker.budget.reserve(needed, "the longest result of `replace`")?);
        collector.finish(self.schema.clone())
    }
}
