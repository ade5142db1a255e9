use std::collections::HashSet;
use std::ops::Range;

use arrow_array::{Int64Array, new_null_array};
use indexmap::IndexMap;

use super::aggregates::{Aggregates, BLOCK};
use super::numbers::{Fold, numeric};
use super::totals::{Function, Totals};
use crate::dataflow::{Order, Rows};
use crate::error::suggest;
use crate::graph::{DESTINATION, Edges, SOURCE};
use crate::stages::prelude::*;
use crate::store::read_batch;
use crate::table::tensor::{Element, TensorType};

/// Computes sums, minima, maxima, counts and means, over all rows or by key, element by element.
/// Nulls are skipped. Floats are summed as float64, to the same bits on any number of ranks.
/// An integer sum that does not fit 64 bits is an error.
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
    &[Port::one("rows", "One row, or one for each key.")],
);

fn parse(formula: &str) -> Result<(Function, Option<&str>), String> {
    const FUNCTIONS: [(&str, Function); 5] = [
        ("sum", Function::Fold(Fold::Sum)),
        ("min", Function::Fold(Fold::Min)),
        ("max", Function::Fold(Fold::Max)),
        ("mean", Function::Mean),
        ("count", Function::Count),
    ];
    let call = formula.trim().strip_suffix(')').and_then(|call| call.split_once('('));
    let (name, column) =
        call.map_or((formula.trim(), None), |(name, column)| (name.trim(), Some(column.trim())));
    let unknown =
        || format!("unknown function `{name}`; {}", suggest(name, FUNCTIONS.map(|(name, _)| name)));
    match (
        FUNCTIONS.iter().find(|(known, _)| *known == name).ok_or_else(unknown)?.1,
        column.filter(|name| !matches!(*name, "" | "*")),
    ) {
        (function, None) if function != Function::Count => {
            Err(format!("expected `{name}(column)`"))
        }
        parsed => Ok(parsed),
    }
}

impl Reduce {
    fn aggregates<'a>(&'a self, table: &'a Table) -> Result<Aggregates<'a>> {
        let mut aggregates = Aggregates {
            names: self.compute.keys().collect(),
            columns: Vec::new(),
            totals: Vec::new(),
        };
        let parsed = self.compute.values().map(|text| parse(text).expect("it was checked"));
        let names: Vec<_> = parsed.clone().filter_map(|(_, name)| name).collect();
        let mut positions = table.positions(&names)?.into_iter();
        for (function, name) in parsed {
            let column = name.and_then(|_| positions.next()).map(|at| &table.columns[at]);
            let operand = column
                .filter(|_| function != Function::Count)
                .map_or(Ok(TensorType::scalar(Element::Bool)), numeric)?;
            aggregates.columns.push(column);
            aggregates.totals.push(Totals::new(function, operand));
        }
        Ok(aggregates)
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
        let (edges, end) = (Edges::of(input)?, usize::from(self.by.0[0] == DESTINATION));
        let operands = self.compute.values().filter_map(|formula| parse(formula).ok()?.1);
        let names: indexmap::IndexSet<&str> =
            [self.by.0[0].as_str()].into_iter().chain(operands).collect();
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

    fn reduce(&self, context: &Context, table: &Table, nodes: Option<u64>) -> Result<Table> {
        let aggregates = self.aggregates(table)?;
        if self.by.0.is_empty() {
            return aggregates.over_all(context, table.rows);
        }
        let keys = table.select(&self.by.0)?;
        // Each node adds a row of nulls, so that it has a group even without edges.
        let read = |rows: Range<u64>| {
            let real = rows.start.min(table.rows)..rows.end.min(table.rows);
            let batch =
                Batch([read_batch(&keys, real.clone())?.0, aggregates.read(real)?].concat());
            let added = rows.start.saturating_sub(table.rows) as i64
                ..rows.end.saturating_sub(table.rows) as i64;
            if added.is_empty() {
                return Ok(batch);
            }
            let ids =
                arrow_cast::cast(&Int64Array::from_iter_values(added), batch.0[0].data_type())?;
            let nulls =
                batch.0[1..].iter().map(|array| new_null_array(array.data_type(), ids.len()));
            Batch::concat(&[batch.clone(), Batch([ids.clone()].into_iter().chain(nulls).collect())])
        };
        let rows = table.rows + nodes.unwrap_or(0);
        let like = Table::new(rows, [keys.columns.clone(), aggregates.operands(rows)].concat());
        let mut result = aggregates.by_key(
            context,
            &Rows { like: &like, read: &read },
            &keys,
            &Order::of(&keys, &self.by.0, false)?,
        )?;
        result.columns.drain(..usize::from(nodes.is_some()));
        Ok(result)
    }
}

impl Operator for Reduce {
    fn check(&self) -> Result<(), Fault> {
        Names(self.compute.keys().cloned().collect()).require("compute")?;
        let keys: HashSet<_> = self.by.0.iter().collect();
        for (name, formula) in &self.compute {
            let fault = |cause| Fault::new(&["compute", name], cause);
            parse(formula).map_err(fault)?;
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

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let (mut output, mut spill, mut cells) = (Dataset::default(), 0, 0);
        for (name, table, nodes) in self.tables(inputs.one("rows"))? {
            let (aggregates, keyed) = (self.aggregates(&table)?, !self.by.0.is_empty());
            let (keys, rows) =
                (table.select(&self.by.0)?, nodes.unwrap_or(if keyed { table.rows } else { 1 }));
            let planned = |(name, totals): (&&String, &Totals)| {
                Column::planned(
                    name,
                    totals.output().data_type(),
                    rows,
                    rows * totals.output().row_bytes() as u64,
                )
            };
            let keys = keys.planned_copy().columns.into_iter().filter(|_| nodes.is_none());
            output.tables.insert(
                name,
                Table::new(
                    rows,
                    keys.chain(aggregates.names.iter().zip(&aggregates.totals).map(planned))
                        .collect(),
                ),
            );
            output.estimated |= keyed && nodes.is_none();
            spill = spill.max(if keyed { table.bytes() } else { 0 });
            let levels = 2 * u64::from((table.rows / BLOCK + 1).ilog2()) + 4;
            cells = cells.max(
                levels
                    * aggregates
                        .totals
                        .iter()
                        .map(|totals| totals.output().width() as u64)
                        .sum::<u64>(),
            );
        }
        Ok(Estimate::of([output]).spilling(spill).holding(48 * cells))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let reduce = |(name, table, nodes): (String, Table, Option<u64>)| {
            Ok((name, self.reduce(context, &table, nodes)?))
        };
        Ok(vec![Dataset::of(
            self.tables(inputs.one("rows"))?.into_iter().map(reduce).collect::<Result<Vec<_>>>()?,
        )])
    }
}
