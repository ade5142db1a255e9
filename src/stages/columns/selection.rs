//! What a `select` does with one table.

use std::collections::HashMap;

use arrow_array::{ArrayRef, new_empty_array};
use arrow_schema::DataType;
use indexmap::{IndexMap, IndexSet};

use crate::dataflow::{Collector, Scan};
use crate::error::Error;
use crate::sql::{self, Expr, Item};
use crate::stages::prelude::*;
use crate::stages::source::{Stream, fault_in_row};
use crate::table::{array_bytes, length, steps};

pub struct Parsed {
    pub condition: Option<Expr>,
    pub items: Vec<Item>,
}

enum Output<'a> {
    /// By position among the needed columns.
    Copied(usize),
    Computed(&'a Expr),
}

/// Its table has its spellings apart.
pub struct Selection<'a> {
    table: &'a Table,
    condition: Option<&'a Expr>,
    /// The positions of the columns that are read.
    needed: IndexSet<usize>,
    /// For each name in an expression, the position among them.
    mentioned: IndexMap<&'a str, usize>,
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
                Item::One { expr: Expr::Column(spelt), name } => {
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
        let Column { data_type, doubt, .. } = &self.table.columns[at];
        self.outputs.push(Output::Copied(self.needed.insert_full(at).0));
        self.schema.push(Column { doubt: doubt.clone(), ..Column::new(name, data_type.clone()) });
        self.schema.len() - 1
    }

    fn compute(&mut self, whole: &Table, expr: &'a Expr, name: &str) -> Result<()> {
        let data_type = self.check(whole, expr, |rows| rows.column(expr))?.data_type().clone();
        match data_type {
            DataType::Null => bail!(Plan, "NULL has no type; give it one with CAST"),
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
        for name in IndexSet::<&str>::from_iter(expr.columns()) {
            let at = whole.position(name)?;
            self.mentioned.insert(name, self.needed.insert_full(at).0);
            columns.insert(name, &whole.columns[at]);
        }
        let with_types = |type_of: fn(&Column) -> &DataType| {
            let empty =
                columns.iter().map(|(name, column)| (*name, new_empty_array(type_of(column))));
            compute(&sql::Rows::new(&empty.collect(), 0))
        };
        with_types(|column| &column.data_type).or_else(|cause| {
            // A text without rows shows no types.
            if let (0, Ok(untyped)) = (whole.rows, with_types(|_| &DataType::Null)) {
                return Ok(untyped);
            }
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

    fn named(&self, batch: &Batch) -> HashMap<&'a str, ArrayRef> {
        self.mentioned.iter().map(|(name, at)| (*name, batch.0[*at].clone())).collect()
    }

    fn apply(&self, mut batch: Batch) -> Result<Batch> {
        if let Some(condition) = self.condition {
            let truth = sql::Rows::new(&self.named(&batch), batch.rows()).truth(condition);
            batch = batch.filter(&truth.map_err(|error| error.within("`where`"))?)?;
        }
        let named = self.named(&batch);
        let rows = sql::Rows::new(&named, batch.rows());
        let column = |(output, column): (&Output, &Column)| match output {
            Output::Copied(at) => Ok(batch.0[*at].clone()),
            Output::Computed(expr) => {
                rows.column(expr).map_err(|e| e.within(format_args!("`{}`", column.name)))
            }
        };
        self.outputs.iter().zip(&self.schema).map(column).collect::<Result<_>>().map(Batch)
    }

    /// How many rows of a batch to take at a time, so that what is computed stays of its size.
    fn step(&self, batch: &Batch, batch_bytes: usize) -> u64 {
        let mean = |at: usize| array_bytes(&batch.0[at]).div_ceil(batch.rows().max(1));
        let of_expr = |expr: &Expr| expr.row_bytes(&|name| mean(self.mentioned[name]));
        let of_output = |output: &Output| match output {
            Output::Copied(at) => mean(*at),
            Output::Computed(expr) => of_expr(expr),
        };
        let row_bytes = self.outputs.iter().map(of_output).chain(self.condition.map(of_expr));
        (4 * batch_bytes / row_bytes.sum::<usize>().max(1)) as u64
    }

    /// The first row of a batch that fails, and why.
    fn locate(&self, batch: &Batch, mut cause: Error) -> (usize, Error) {
        let mut suspects = 0..batch.rows();
        while suspects.len() > 1 {
            let middle = suspects.start.midpoint(suspects.end);
            match self.apply(batch.slice(suspects.start, middle - suspects.start)) {
                Ok(_) => suspects.start = middle,
                Err(_) => suspects.end = middle,
            }
        }
        cause = self.apply(batch.slice(suspects.start, suspects.len())).err().unwrap_or(cause);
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
            let planned = Column::planned(&column.name, column.data_type.clone(), rows, bytes);
            Column { doubt: column.doubt.clone(), ..planned }
        };
        Table::new(rows, self.outputs.iter().zip(&self.schema).map(planned).collect())
    }

    pub fn run(&self, context: &Context, input: &Dataset) -> Result<Table> {
        let worker = &context.worker;
        let stream = Stream::open(worker, input, self.table, &self.needed(), self.condition)?;
        let mut collector = Collector::new(worker, &context.outputs[0]);
        collector.expect(length(&worker.share(self.table.rows)));
        let batch_bytes = worker.budget.batch_for(self.outputs.len());
        stream.scan(worker, "selecting", &mut |first, batch| {
            for rows in steps(0..batch.rows() as u64, self.step(&batch, batch_bytes)) {
                let slice = batch.slice(rows.start as usize, length(&rows) as usize);
                let selected = self.apply(slice.clone()).map_err(|cause| {
                    let (row, cause) = self.locate(&slice, cause);
                    fault_in_row(input, first + rows.start + row as u64, &cause.to_string())
                })?;
                collector.push(worker.comm.rank(), &selected)?;
            }
            Ok(())
        })?;
        collector.finish(self.schema.clone())
    }
}
