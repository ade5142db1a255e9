use crate::dataflow::gather;
use crate::graph::{DESTINATION, SOURCE, id_column};
use crate::stages::prelude::*;
use crate::table::graph::split_edge_type;

/// Adds to each row the columns of another table's row, whose number a column gives. That table is
/// copied to every rank, or sharded over them, or joined by sorting, as the memory allows.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Lookup {
    /// The column of `rows` that holds row numbers.
    id: String,
    /// The columns to fetch. All, if left out.
    #[serde(default)]
    columns: Names,
    /// Goes before the names of the fetched columns.
    #[serde(default)]
    prefix: String,
    /// Which of several tables to look in. By default, a graph's edges look in the table of their
    /// end's node type, and other rows in the table with their own table's name.
    from: Option<String>,
}

pub static INTERFACE: Interface = Interface::new(
    "lookup",
    &[Port::one("rows", "Any tables."), Port::one("table", "The table to look in.")],
    &[Port::one("rows", "The rows, with the fetched columns.").of(Holds::AsInput)],
);

impl Lookup {
    /// `extend` gets each table of `rows` with the table that it looks in.
    fn each(
        &self,
        inputs: &Inputs,
        extend: impl Fn(&Table, &Column, &Table) -> Result<(Table, Table)>,
    ) -> Result<Dataset> {
        let rows = inputs.one("rows");
        let tables = inputs.one("table");
        rows.map(|at, table| {
            let own = rows.tables.get_index(at).map_or("", |(name, _)| name);
            let name =
                match (split_edge_type(own).filter(|_| rows.graph.is_some()), self.id.as_str()) {
                    _ if self.from.is_some() || tables.tables.contains_key("") => {
                        self.from.as_deref().unwrap_or("")
                    }
                    (Some([source, ..]), SOURCE) => source,
                    (Some([.., destination]), DESTINATION) => destination,
                    _ if own.is_empty() && tables.tables.len() == 1 => {
                        tables.tables.keys().next().map_or("", String::as_str)
                    }
                    _ => own,
                };
            let mut other = tables.table(name)?.clone();
            if !self.columns.0.is_empty() {
                other = other.select(&self.columns.0)?;
            }
            let (kept, fetched) = extend(table, id_column(table, &self.id)?, &other)?;
            kept.with_columns(
                fetched.columns.into_iter().map(|column| Column {
                    name: format!("{}{}", self.prefix, column.name),
                    ..column
                }),
            )
        })
    }
}

impl Operator for Lookup {
    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        Ok(Estimate::of([self.each(inputs, |rows, _, other| {
            let planned = |c: &Column| {
                Column::planned(
                    &c.name,
                    c.data_type.clone(),
                    rows.rows,
                    c.bytes() / other.rows.max(1) * rows.rows,
                )
            };
            Ok((
                rows.planned_copy(),
                Table::new(rows.rows, other.columns.iter().map(planned).collect()),
            ))
        })?]))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let worker = &context.worker;
        let folder = &context.outputs[0];
        let extend = |rows: &Table, ids: &Column, other: &Table| {
            let kept = worker.copy(folder, rows)?;
            let fetched = gather(worker, folder, ids, &other.with_spellings_apart())?;
            Ok((kept, fetched.with_spellings_joined()))
        };
        Ok(vec![worker.resumable("tables", || self.each(inputs, extend))?])
    }
}
