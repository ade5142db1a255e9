//! The values that aggregates are computed over: columns of a table, or expressions on them.

use super::formula::Formula;
use crate::dataflow::{Mapped, Scan, Worker};
use crate::dataset::Query;
use crate::source::{Chain, Reuse, Stream, keys, store_selected};
use crate::sql::{Expr, parse_condition};
use crate::stages::prelude::*;
use crate::store::read;
use crate::table::find_name;

/// A table with the operands of some aggregates.
#[derive(Clone)]
pub struct Operands<'a> {
    input: &'a Dataset,
    /// The input's columns, and then those that were computed, which lie in scratch.
    pub table: Table,
    input_width: usize,
    /// For each aggregate, the position of its operand.
    pub columns: Vec<Option<usize>>,
    /// The memory that computing them takes beside the batches.
    pub memory: u64,
}

/// The column that an argument names. A name wins over the expression that it may spell.
fn find_column(table: &Table, argument: &str) -> Result<Option<usize>> {
    let find = |name: &str| find_name(table.columns.iter().map(|column| &column.name), name);
    if let Some(at) = find(argument) {
        return Ok(Some(at));
    }
    match parse_condition(argument) {
        Ok(Expr::Column(name)) => Ok(find(&name)),
        Ok(_) => Ok(None),
        Err(cause) => {
            let unknown = table.position(argument).expect_err("it was not found");
            bail!(Plan, "{unknown}. As an expression: {cause}")
        }
    }
}

impl<'a> Operands<'a> {
    /// `table` is one of `input`. The formulas come with the names of their results. Without a
    /// `worker`, what would be computed is only an estimate. With one, all ranks call it.
    pub fn of(
        worker: Option<&Worker>,
        input: &'a Dataset,
        table: &Table,
        formulas: &[(&String, Formula)],
    ) -> Result<Self> {
        let input_width = table.columns.len();
        let mut columns = Vec::new();
        let mut expressions = Vec::new();
        for (name, Formula { argument, .. }) in formulas {
            let Some(argument) = argument else {
                columns.push(None);
                continue;
            };
            let found = find_column(table, argument)?;
            columns.push(found.or(Some(input_width + expressions.len())));
            if found.is_none() {
                expressions.push(format!("({argument}\n) AS \"{}\"", name.replace('"', "\"\"")));
            }
        }
        let mut operands = Self { input, table: table.clone(), input_width, columns, memory: 0 };
        if !expressions.is_empty() {
            operands.compute(worker, expressions)?;
        }
        let stored = Dataset::default();
        for ((_, formula), at) in formulas.iter().zip(operands.columns.clone()) {
            let Some(at) = at else { continue };
            let column = &mut operands.table.columns[at];
            if formula.function.adds() || column.data_type.is_null() {
                let home = if at < input_width { input } else { &stored };
                *column = keys::as_numbers(worker, home, column)?;
            }
        }
        Ok(operands)
    }

    fn compute(&mut self, worker: Option<&Worker>, columns: Vec<String>) -> Result<()> {
        let stage = worker.map_or("", |worker| worker.stage).to_owned();
        let chain =
            Chain::over(self.input, &self.table, &[Query { stage, condition: None, columns }])?;
        self.memory = Stream::memory(self.input, &chain.needed());
        let mut computed = chain.planned();
        if let Some(worker) = worker {
            let (rows, reuse) = ([self.table.rows], Reuse::find(None, vec![0]));
            let store =
                || store_selected(worker, &worker.scratch, (self.input, &chain), &rows, &reuse);
            computed = worker.within("operands", store)?.0;
        }
        self.table.columns.extend(computed.with_spellings_joined().columns);
        Ok(())
    }

    /// The memory that scanning these columns takes beside the batches.
    pub fn memory_to_scan(&self, columns: &[usize]) -> u64 {
        Stream::memory(self.input, &self.of_input(columns))
    }

    fn of_input(&self, columns: &[usize]) -> Vec<usize> {
        columns.iter().copied().filter(|at| *at < self.input_width).collect()
    }

    /// Lets `work` scan these columns. Unless the input is stored, one of them must be its own.
    pub fn scan<T>(
        &self,
        worker: &Worker,
        columns: &[usize],
        work: impl FnOnce(&dyn Scan) -> Result<T>,
    ) -> Result<T> {
        let chosen = columns.iter().map(|&at| self.table.columns[at].clone());
        let like = Table::new(self.table.rows, chosen.collect());
        if self.input.is_stored() {
            return work(&like);
        }
        let stream = Stream::open(worker, self.input, &self.table, &self.of_input(columns))?;
        let with_computed = |first: u64, batch: Batch| {
            let rows = first..first + batch.rows() as u64;
            let mut of_input = batch.0.into_iter();
            let column = |&at: &usize| match at < self.input_width {
                true => Ok(of_input.next().expect("the stream has it")),
                false => read(&self.table.columns[at], rows.clone()),
            };
            columns.iter().map(column).collect::<Result<_>>().map(Batch)
        };
        work(&Mapped { rows: &stream, like, map: &with_computed })
    }

    /// Just the column at `key`, and then one for each operand.
    pub fn narrowed(self, key: usize) -> Self {
        let mut kept = vec![self.table.columns[key].clone()];
        let mut columns = self.columns;
        for at in columns.iter_mut().flatten() {
            kept.push(self.table.columns[*at].clone());
            *at = kept.len() - 1;
        }
        let input_width = kept.len();
        Self { table: Table::new(self.table.rows, kept), input_width, columns, ..self }
    }
}
