use std::collections::HashSet;

use arrow_array::{Int64Array, new_null_array};
use indexmap::{IndexMap, IndexSet};

use super::aggregates::Aggregates;
use super::formula::Formula;
use super::operands::Operands;
use super::totals::{Function, Totals};
use crate::budget;
use crate::dataflow::{Grouping, Worker, name_by_content};
use crate::graph::{DESTINATION, Edges, SOURCE};
use crate::params::Sql;
use crate::source::keys;
use crate::stages::prelude::*;

/// Computes [aggregates](tables.md#aggregates) over all rows or by key, element by element. Nulls are
/// skipped. Floats are summed as float64, to the same bits in any order. An integer sum that does not
/// fit 64 bits is an error, and a sum of no values is 0. Decimals are summed exactly. Strings and
/// times have minima and maxima too.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Reduce {
    /// The result's columns, each as `sum(x)`, `min(x)`, `max(x)`, `mean(x)`, `stddev(x)`, `count(x)`,
    /// `count(DISTINCT x)` or `count`, where `x` is a column or an expression.
    compute: IndexMap<String, Sql>,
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
.revised(&[
    keys::FLOATS_ARE_NO_KEYS,
    Revision {
        why: "a sum of floats is the same in any order",
        may_change: |stored| {
            let computed = &stored.recipe.params["compute"];
            let mut columns = stored.outputs[0].tables.values().flat_map(|table| &table.columns);
            columns.any(|column| {
                computed.get(&column.name).is_some()
                    && column.tensor().is_some_and(|tensor| tensor.element.is_float())
            })
        },
    },
]);

/// The rows that give one table of the result.
struct Job<'a> {
    name: String,
    operands: Operands<'a>,
    /// The positions of the key's columns.
    by: Vec<usize>,
    /// The count of nodes, if every node gets a row.
    nodes: Option<u64>,
}

impl Reduce {
    fn formulas(&self) -> Vec<(&String, Formula)> {
        let parse = |Sql(text): &Sql| Formula::parse(text).expect("it was checked");
        self.compute.iter().map(|(name, text)| (name, parse(text))).collect()
    }

    /// The aggregates whose function is `wanted`, and the positions of the columns that are read:
    /// the key's, and then theirs.
    fn aggregates(
        &self,
        job: &Job,
        wanted: impl Fn(Function) -> bool,
    ) -> Result<(Aggregates<'_>, Vec<usize>)> {
        let mut needed = IndexSet::<usize>::from_iter(job.by.iter().copied());
        ensure!(needed.len() == job.by.len(), Plan, "`by` names a column twice");
        let mut all = Aggregates::default();
        for ((name, formula), position) in self.formulas().into_iter().zip(&job.operands.columns) {
            if wanted(formula.function) {
                let column = position.map(|at| &job.operands.table.columns[at]);
                let totals = Totals::new(formula.function, column)?;
                all.push(
                    name,
                    formula.function,
                    position.map(|at| needed.insert_full(at).0),
                    totals,
                );
            }
        }
        Ok((all, needed.into_iter().collect()))
    }

    /// Without a `worker`, the operands that would be computed are only estimates.
    fn jobs<'a>(&self, worker: Option<&Worker>, input: &'a Dataset) -> Result<Vec<Job<'a>>> {
        let formulas = self.formulas();
        let mut jobs = Vec::new();
        for (at, (name, table)) in input.tables.iter().enumerate() {
            let by = table.positions(&self.by.0)?;
            let find = || Operands::of(worker, input, table, &formulas);
            let operands = match worker {
                Some(worker) => worker.resumable(&format!("operands {at}"), find)?,
                None => find()?,
            };
            jobs.push(Job { name: name.clone(), operands, by, nodes: None });
        }
        if self.per_node { self.by_node_type(input, jobs) } else { Ok(jobs) }
    }

    /// From a job for each edge type to one for each node type.
    fn by_node_type<'a>(&self, input: &Dataset, jobs: Vec<Job<'a>>) -> Result<Vec<Job<'a>>> {
        let edges = Edges::of(input)?;
        let end = usize::from(self.by.0[0] == DESTINATION);
        let narrowed = Vec::from_iter(jobs.into_iter().map(|job| job.operands.narrowed(job.by[0])));
        let first = narrowed.first().ok_or_else(|| error!(Input, "the graph has no edge types"))?;
        let mut by_type = Vec::new();
        for (node_type, (name, count)) in edges.graph.nodes.iter().enumerate() {
            let mut operands = first.clone();
            operands.table = Table::new(0, first.table.schema());
            for (edges, Operands { table, .. }) in edges.types.iter().zip(&narrowed) {
                if edges.ends[end].node_type == node_type {
                    let mut pairs = table.columns.iter().zip(&first.table.columns);
                    let agree = pairs.all(|(a, b)| a.data_type == b.data_type);
                    ensure!(agree, Plan, "the edge types disagree on the types of the columns");
                    operands.table.append(table);
                }
            }
            by_type.push(Job { name: name.clone(), operands, by: vec![0], nodes: Some(*count) });
        }
        Ok(by_type)
    }

    fn reduce(&self, context: &Context, input: &Dataset, mut job: Job) -> Result<Table> {
        let worker = &context.worker;
        let folder = &context.outputs[0];
        let table = &mut job.operands.table;
        let real_rows = table.rows;
        if let Some(nodes) = job.nodes {
            table.append(&one_row_a_node(worker, table.schema(), nodes)?);
        } else {
            for &key in &job.by {
                keys::refuse_rounded(worker, input, table, key)?;
            }
            *table = keys::with_spelt_keys(worker, table, &mut job.by)?;
        }
        let keys = job.by.len();
        let (aggregates, needed) = self.aggregates(&job, |of| of != Function::CountDistinct)?;
        let mut result = job.operands.scan(worker, &needed, |rows| match keys {
            0 if aggregates.is_empty() => Ok(Table::new(1, Vec::new())),
            0 => aggregates.over_all(worker, folder, rows.like()),
            _ => aggregates.by_key(worker, folder, rows, keys, real_rows),
        })?;
        for (at, (name, formula)) in self.formulas().into_iter().enumerate() {
            if let (Function::CountDistinct, Some(operand)) =
                (formula.function, job.operands.columns[at])
            {
                let counts = worker.step_discarding(&format!("distinct {at}"), || {
                    let counts = count_distinct(worker, &job, name, operand)?;
                    Ok((worker.copy(folder, &counts[0])?, Vec::from(counts)))
                })?;
                result.columns.insert(keys + at, counts.columns[0].clone());
            }
        }
        if job.nodes.is_some() {
            result.columns.remove(0);
        }
        Ok(result.with_spellings_joined())
    }
}

/// Groups by the key and the value, and then counts those groups by the key. Returns the counts, in
/// the order of their keys, and the other scratch tables.
fn count_distinct(worker: &Worker, job: &Job, name: &str, operand: usize) -> Result<[Table; 3]> {
    let mut operands = job.operands.clone();
    let mut values = vec![operand];
    operands.table = keys::with_spelt_keys(worker, &operands.table, &mut values)?;
    let columns = IndexSet::<usize>::from_iter(job.by.iter().copied().chain(values));
    let pairs = operands.scan(worker, &Vec::from_iter(columns.clone()), |rows| {
        let keys = columns.len();
        let grouping = Grouping { rows, prepare: &|_, batch| Ok(batch), keys, kept: keys };
        grouping.run(worker, &mut (), rows.like().schema())
    })?;
    let mut counting = Aggregates::default();
    let totals = Totals::new(Function::Count, None)?;
    counting.push(name, Function::Count, columns.get_index_of(&operand), totals);
    let mut counted = worker.within(&name_by_content(&pairs), || match job.by.len() {
        0 => counting.over_all(worker, &worker.scratch, &pairs),
        keys => counting.by_key(worker, &worker.scratch, &pairs, keys, pairs.rows),
    })?;
    let counts = Table::new(counted.rows, counted.columns.split_off(job.by.len()));
    Ok([counts, counted, pairs])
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
        for (name, Sql(formula)) in &self.compute {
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
        /// A rank holds its totals, those of its open unit, and those that another sends.
        const GROUPS_AT_ONCE: u64 = 4;
        let is_keyed = !self.by.0.is_empty();
        let mut output = Dataset { estimated: self.access() == Access::Scan, ..Dataset::default() };
        let mut spill = 0;
        let mut memory = 0;
        for job in self.jobs(None, inputs.one("rows"))? {
            let (aggregates, needed) = self.aggregates(&job, |_| true)?;
            let table = &job.operands.table;
            let rows = job.nodes.unwrap_or(if is_keyed { table.rows } else { 1 });
            let planned = |column: Column| {
                let bytes = column.tensor().map_or(16, |tensor| tensor.row_bytes() as u64);
                Column::planned(&column.name, column.data_type, rows, rows.saturating_mul(bytes))
            };
            let mut columns = Vec::new();
            if job.nodes.is_none() {
                columns = table.select(&self.by.0)?.planned_copy().columns;
            }
            columns.extend(aggregates.schema().into_iter().map(planned));
            spill = spill.max(if is_keyed { table.bytes() } else { 0 });
            let readers = job.operands.memory_to_scan(&needed).max(job.operands.memory);
            let totals = GROUPS_AT_ONCE * aggregates.group_bytes() as u64;
            memory = memory.max(totals + readers + readers.min(budget::LEAST));
            output.tables.insert(job.name, Table::new(rows, columns));
        }
        Ok(Estimate::of([output]).spilling(spill).holding(memory))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let input = inputs.one("rows");
        let worker = &context.worker;
        let mut output = Dataset::default();
        for (at, job) in self.jobs(Some(worker), input)?.into_iter().enumerate() {
            let name = job.name.clone();
            let reduce = || self.reduce(context, input, job);
            output.tables.insert(name, worker.resumable(&format!("table {at}"), reduce)?);
        }
        Ok(vec![output])
    }
}
