use std::collections::HashSet;

use arrow_array::{Int64Array, new_null_array};
use indexmap::{IndexMap, IndexSet};

use super::aggregates::{Aggregates, BLOCK};
use super::formula::Formula;
use super::numbers::Fold;
use super::totals::{Function, Totals};
use crate::budget;
use crate::dataflow::Worker;
use crate::graph::{DESTINATION, Edges, SOURCE};
use crate::source::{Stream, keys};
use crate::stages::prelude::*;

/// Computes sums, minima, maxima, counts and means, over all rows or by key, element by element.
/// Nulls are skipped. Floats are summed as float64, to the same bits on any number of ranks.
/// An integer sum that does not fit 64 bits is an error, and a sum of no values is 0. Decimals are
/// summed exactly. Strings and times have minima and maxima too.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Reduce {
    /// The result's columns, each as `sum(x)`, `min(x)`, `max(x)`, `mean(x)`, `count(x)` or
    /// `count`.
    compute: IndexMap<String, String>,
    /// The key's columns. They come first in the result, which ascends by them.
    #[serde(default)]
    by: Names,
    /// For a graph's edges, by `src` or `dst`: one table a node type, with a row for every node,
    /// over all edge types. That is the form of node features.
    #[serde(default)]
    per_node: bool,
}

pub static INTERFACE: Interface = Interface::new(
    "reduce",
    &[Port::one("rows", "Any tables.")],
    &[Port::one("rows", "One row, or one for each key.").of(Holds::AsInput)],
)
.revised(&[keys::FLOATS_ARE_NO_KEYS]);

impl Reduce {
    fn formulas(&self) -> Vec<Formula> {
        self.compute.values().map(|text| Formula::parse(text).expect("it was checked")).collect()
    }

    /// Also the positions of the columns that are read: the key's, and then the aggregates'.
    fn aggregates(&self, table: &Table, by: &[usize]) -> Result<(Aggregates<'_>, Vec<usize>)> {
        let mut needed = IndexSet::<usize>::from_iter(by.iter().copied());
        ensure!(needed.len() == by.len(), Plan, "`by` names a column twice");
        let mut aggregates = Aggregates {
            names: self.compute.keys().collect(),
            columns: Vec::new(),
            totals: Vec::new(),
        };
        let formulas = self.formulas();
        let names = Vec::from_iter(formulas.iter().filter_map(|formula| formula.column.as_ref()));
        let mut positions = table.positions(&names)?.into_iter();
        for Formula { function, column } in formulas {
            let position = if column.is_some() { positions.next() } else { None };
            aggregates.totals.push(Totals::new(function, position.map(|at| &table.columns[at]))?);
            aggregates.columns.push(position.map(|at| needed.insert_full(at).0));
        }
        Ok((aggregates, needed.into_iter().collect()))
    }

    /// Lets the columns give way that are computed with as numbers. Without a `worker`, only their
    /// types change.
    fn with_numbers(
        &self,
        worker: Option<&Worker>,
        input: &Dataset,
        mut table: Table,
    ) -> Result<Table> {
        for Formula { function, column } in self.formulas() {
            let Some(name) = column else { continue };
            let at = table.position(&name)?;
            let adds = matches!(function, Function::Fold(Fold::Sum) | Function::Mean);
            if adds || table.columns[at].data_type.is_null() {
                table.columns[at] = keys::as_numbers(worker, input, &table.columns[at])?;
            }
        }
        Ok(table)
    }

    /// The tables to reduce, each with its count of nodes if every node gets a row.
    fn tables(&self, input: &Dataset) -> Result<Vec<(String, Table, Option<u64>)>> {
        if !self.per_node {
            return Ok(input
                .tables
                .iter()
                .map(|(name, table)| (name.clone(), table.clone(), None))
                .collect());
        }
        let edges = Edges::of(input)?;
        let end = usize::from(self.by.0[0] == DESTINATION);
        let operands = self.formulas().into_iter().filter_map(|formula| formula.column);
        let names: IndexSet<String> = [self.by.0[0].clone()].into_iter().chain(operands).collect();
        let selected: Vec<Table> = input
            .tables
            .values()
            .map(|table| table.select(&Vec::from_iter(&names)))
            .collect::<Result<_>>()?;
        let schema =
            selected.first().ok_or_else(|| error!(Input, "the graph has no edge types"))?.schema();
        let of_type = |(node_type, (name, count)): (usize, (&String, &u64))| {
            let mut all = Table::new(0, schema.clone());
            for (_, table) in edges
                .types
                .iter()
                .zip(&selected)
                .filter(|(edges, _)| edges.ends[end].node_type == node_type)
            {
                let agree =
                    table.columns.iter().zip(&schema).all(|(a, b)| a.data_type == b.data_type);
                ensure!(agree, Plan, "the edge types disagree on the types of the columns");
                all.append(table);
            }
            Ok((name.clone(), all, Some(*count)))
        };
        edges.graph.nodes.iter().enumerate().map(of_type).collect()
    }

    fn reduce(
        &self,
        context: &Context,
        input: &Dataset,
        table: &Table,
        nodes: Option<u64>,
    ) -> Result<Table> {
        let worker = &context.worker;
        let mut by = table.positions(&self.by.0)?;
        if self.access() == Access::Scan {
            for &key in &by {
                keys::refuse_rounded(worker, input, table, key)?;
            }
            let table = keys::with_spelt_keys(worker, table, &mut by)?;
            let (aggregates, needed) = self.aggregates(&table, &by)?;
            let stream = Stream::open(worker, input, &table, &needed)?;
            let groups = aggregates.by_key(context, &stream, by.len(), table.rows)?;
            return Ok(groups.with_spellings_joined());
        }
        let (aggregates, needed) = self.aggregates(table, &by)?;
        let mut rows =
            Table::new(table.rows, needed.iter().map(|&at| table.columns[at].clone()).collect());
        let Some(nodes) = nodes else { return aggregates.over_all(context, &rows) };
        rows.append(&one_row_a_node(worker, rows.schema(), nodes)?);
        let mut result = aggregates.by_key(context, &rows, by.len(), table.rows)?;
        result.columns.remove(0);
        Ok(result)
    }
}

/// Its id and then nulls, so that a node has a group even without edges.
fn one_row_a_node(worker: &Worker, schema: Vec<Column>, nodes: u64) -> Result<Table> {
    let planned =
        schema.iter().map(|column| Column::planned("", column.data_type.clone(), nodes, 0));
    worker.compute_pure(
        &worker.scratch,
        &Table::new(nodes, planned.collect()),
        schema.clone(),
        |rows| {
            let ids = Int64Array::from_iter_values(rows.map(|node| node as i64));
            let nulls =
                schema[1..].iter().map(|column| new_null_array(&column.data_type, ids.len()));
            Ok(Batch(
                [arrow_cast::cast(&ids, &schema[0].data_type)?].into_iter().chain(nulls).collect(),
            ))
        },
    )
}

impl Operator for Reduce {
    fn check(&self) -> Result<(), Fault> {
        Names(self.compute.keys().cloned().collect()).require("compute")?;
        let keys: HashSet<_> = self.by.0.iter().collect();
        for (name, formula) in &self.compute {
            let fault = |cause| Fault::new(&["compute", name], cause);
            Formula::parse(formula).map_err(fault)?;
            if keys.contains(name) {
                return Err(fault("a column of the key has this name".to_owned()));
            }
        }
        let by_end =
            matches!(&self.by.0[..], [end] if [SOURCE, DESTINATION].contains(&end.as_str()));
        if self.per_node && !by_end {
            Err(Fault::new(&["by"], "with `per_node`, this is `src` or `dst`"))
        } else {
            Ok(())
        }
    }

    fn access(&self) -> Access {
        if !self.by.0.is_empty() && !self.per_node { Access::Scan } else { Access::Random }
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let input = inputs.one("rows");
        let is_keyed = !self.by.0.is_empty();
        let mut output = Dataset { estimated: self.access() == Access::Scan, ..Dataset::default() };
        let mut spill = 0;
        let mut memory = 0;
        for (name, table, nodes) in self.tables(input)? {
            let table = self.with_numbers(None, input, table)?;
            let (aggregates, needed) = self.aggregates(&table, &table.positions(&self.by.0)?)?;
            let rows = nodes.unwrap_or(if is_keyed { table.rows } else { 1 });
            let planned = |column: Column| {
                let bytes = column.tensor().map_or(16, |tensor| tensor.row_bytes() as u64);
                Column::planned(&column.name, column.data_type, rows, rows.saturating_mul(bytes))
            };
            let keys = table
                .select(&self.by.0)?
                .planned_copy()
                .columns
                .into_iter()
                .filter(|_| nodes.is_none());
            let columns = keys.chain(aggregates.schema().into_iter().map(planned));
            output.tables.insert(name, Table::new(rows, columns.collect()));
            spill = spill.max(if is_keyed { table.bytes() } else { 0 });
            let levels = 2 * u64::from((table.rows / BLOCK + 1).ilog2()) + 4;
            let group_bytes: usize = aggregates.totals.iter().map(Totals::group_bytes).sum();
            let readers = Stream::memory(input, &needed);
            memory = memory.max(levels * group_bytes as u64 + readers + readers.min(budget::LEAST));
        }
        Ok(Estimate::of([output]).spilling(spill).holding(memory))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let input = inputs.one("rows");
        let mut output = Dataset::default();
        let worker = &context.worker;
        for (at, (name, table, nodes)) in self.tables(input)?.into_iter().enumerate() {
            let reduce = || {
                let table = self.with_numbers(Some(worker), input, table)?;
                self.reduce(context, input, &table, nodes)
            };
            output.tables.insert(name, worker.resumable(&format!("table {at}"), reduce)?);
        }
        Ok(vec![output])
    }
}
