use std::ops::Range;

use arrow_array::new_null_array;
use arrow_schema::DataType;
use indexmap::IndexMap;

use crate::dataflow::Worker;
use crate::source::keys;
use crate::sql::{self, name_of};
use crate::stages::prelude::*;
use crate::store::{Folder, read};
use crate::table::{Shard, find_name, length};

/// Puts tables end to end, with their columns matched by name. A column that a table lacks is null
/// there, with a warning. Repeated rows stay.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Union {}

pub static INTERFACE: Interface = Interface::new(
    "union",
    &[Port::many("rows", "Any tables. If some input has several, they are matched by name too.")],
    &[Port::one("rows", "The rows of all, in their order.")],
);

/// One column of the result, with its part in each table that has it.
struct United<'t> {
    column: Column,
    parts: Vec<Option<&'t Column>>,
    /// Whether its values came from text that they would not give back.
    is_spelt: bool,
}

impl<'t> United<'t> {
    fn take_in(&mut self, more: &'t Column) -> Result<()> {
        let column = &mut self.column;
        if more.data_type.is_null() {
            return Ok(());
        } else if column.data_type.is_null() {
            *column = more.emptied(&column.name);
        }
        let differs = column.data_type != more.data_type;
        if differs {
            column.data_type = keys::comparison_type(column, more).ok_or_else(|| {
                let [a, b] = [&*column, more].map(|of| name_of(&of.data_type));
                let doubt = column.doubt.as_ref().or(more.doubt.as_ref());
                let doubt = doubt.map(|doubt| format!(". {doubt}")).unwrap_or_default();
                let name = &more.name;
                error!(Plan, "`{name}` is {a} in one table and {b} in another; convert one with CAST in a `select`{doubt}")
            })?;
        }
        // Guessed strings are digits, which other values need not be.
        column.is_guessed &= more.is_guessed && !(differs && column.data_type == DataType::Utf8);
        column.doubt = column.doubt.take().or(more.doubt.clone());
        self.is_spelt |=
            differs || more.spelling.is_some() || column.has_bare_wholes != more.has_bare_wholes;
        Ok(())
    }

    fn has_spelling(&self) -> bool {
        self.is_spelt && self.column.is_guessed && self.column.data_type != DataType::Utf8
    }
}

fn match_columns<'t>(tables: &[&'t Table]) -> Result<Vec<United<'t>>> {
    let mut all = IndexMap::<String, United>::new();
    for (position, table) in tables.iter().enumerate() {
        for column in &table.columns {
            let is_own_name =
                |at: &usize| table.columns.iter().any(|of| of.name == all[*at].column.name);
            let alike = || {
                let at = find_name(all.keys(), &column.name)?;
                (all[at].parts[position].is_none() && !is_own_name(&at)).then_some(at)
            };
            let at = all.get_index_of(&column.name).or_else(alike).unwrap_or(all.len());
            if at == all.len() {
                let (column, parts) = (column.emptied(&column.name), vec![None; tables.len()]);
                all.insert(column.name.clone(), United { column, parts, is_spelt: false });
            }
            all[at].parts[position] = Some(column);
            all[at].take_in(column)?;
        }
    }
    Ok(all.into_values().collect())
}

/// This many rows of a column in another type, or nulls. It is a resumable operation.
fn converted(
    worker: &Worker,
    folder: &Folder,
    part: Option<&Column>,
    rows: u64,
    to: &Column,
) -> Result<Vec<Shard>> {
    let part = part.filter(|part| !part.data_type.is_null());
    let mut like = Table::new(rows, vec![to.planned_as("", rows, 8 * rows)]);
    like.columns.extend(part.cloned());
    let convert = |rows: Range<u64>| {
        Ok(Batch(vec![match part {
            Some(part) => sql::cast(&read(part, rows)?, &to.data_type, false)
                .map_err(|error| error.within(format_args!("column `{}`", part.name)))?,
            None => new_null_array(&to.data_type, length(&rows) as usize),
        }]))
    };
    Ok(worker.compute_pure(folder, &like, vec![to.emptied("")], convert)?.columns.remove(0).shards)
}

/// The rows of stored tables, end to end. Columns that have the result's type stay in their shards,
/// and the others are written to `folder`. It is a resumable operation.
pub fn unite(worker: &Worker, folder: &Folder, tables: &[&Table]) -> Result<Table> {
    let mut columns = Vec::new();
    for united in match_columns(tables)? {
        let mut column = united.column.clone();
        let mut spelling = column.for_spelling();
        for (part, table) in united.parts.iter().copied().zip(tables) {
            let is_converted = part.is_some_and(|part| part.data_type != column.data_type);
            let mut text = None;
            if united.has_spelling() || is_converted && column.data_type == DataType::Utf8 {
                text = part.map(|part| keys::as_text(worker, part)).transpose()?;
            }
            if united.has_spelling() {
                spelling.append(converted(worker, folder, text.as_ref(), table.rows, &spelling)?);
            } else if text.is_some() {
                column.append(converted(worker, folder, text.as_ref(), table.rows, &column)?);
                continue;
            }
            column.append(match part {
                Some(part) if !is_converted => part.shards.clone(),
                _ => converted(worker, folder, part, table.rows, &column)?,
            });
        }
        column.spelling = united.has_spelling().then_some(spelling.shards);
        columns.push(column);
    }
    Ok(Table::new(tables.iter().map(|table| table.rows).sum(), columns))
}

/// An estimate of what `unite` gives.
pub fn planned_union(tables: &[&Table]) -> Result<Table> {
    let rows = tables.iter().map(|table| table.rows).sum();
    let planned = |United { column, parts, .. }| {
        column.planned_as(&column.name, rows, parts.into_iter().flatten().map(Column::bytes).sum())
    };
    Ok(Table::new(rows, match_columns(tables)?.into_iter().map(planned).collect()))
}

/// For each table of the result, the tables that it is made of.
fn match_tables<'a>(inputs: &Inputs<'a>) -> Result<IndexMap<String, Vec<&'a Table>>> {
    let inputs = inputs.many("rows");
    ensure!(!inputs.is_empty(), Plan, "it needs the input `rows`");
    let are_lone = inputs.iter().all(|input| input.tables.len() == 1);
    let mut by_name = IndexMap::<String, Vec<&Table>>::new();
    for (name, table) in inputs.iter().flat_map(|input| &input.tables) {
        let name = by_name.keys().next().filter(|_| are_lone).unwrap_or(name);
        by_name.entry(name.clone()).or_default().push(table);
    }
    Ok(by_name)
}

impl Operator for Union {
    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let mut output = Dataset::default();
        for (name, tables) in match_tables(inputs)? {
            output.tables.insert(name, planned_union(&tables)?);
        }
        Ok(Estimate { is_view: true, ..Estimate::of([output]) })
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let worker = &context.worker;
        let mut output = Dataset::default();
        for (name, tables) in match_tables(inputs)? {
            let mut lacking = match_columns(&tables)?;
            lacking.retain(|united| united.parts.iter().any(Option::is_none));
            if !lacking.is_empty() {
                let names = Vec::from_iter(
                    lacking.iter().take(8).map(|of| format!("`{}`", of.column.name)),
                );
                let more = if lacking.len() > names.len() { " and more" } else { "" };
                context.warn(format!(
                    "some of its tables lack {}{more}, and have nulls there",
                    names.join(", ")
                ));
            }
            let unite = || unite(worker, &context.outputs[0], &tables);
            let table = worker.resumable(&format!("table {}", output.tables.len()), unite)?;
            output.tables.insert(name, table);
        }
        Ok(vec![output])
    }
}
