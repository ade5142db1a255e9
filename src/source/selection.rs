//! What a `select` does with one table.

use std::collections::HashMap;
use std::rc::Rc;

use arrow_array::{ArrayRef, new_empty_array};
use arrow_schema::DataType;
use indexmap::{IndexMap, IndexSet};

use crate::dataset::Query;
use crate::error::{Result, bail, ensure, quoted};
use crate::formats::document::Fault;
use crate::sql::{self, Expr, Growth, Item};
use crate::table::{Batch, Column, Table, array_bytes, field_of};

/// The expressions of a query.
pub struct Parsed {
    condition: Option<Expr>,
    items: Vec<Item>,
}

impl Parsed {
    /// A fault names the key of the `select` that holds it.
    pub fn of(query: &Query) -> Result<Self, Fault> {
        let condition = query.condition.as_deref().map(sql::parse_condition);
        let condition = condition.transpose().map_err(|cause| Fault::new(&["where"], cause))?;
        let mut items = Vec::new();
        for (at, text) in query.columns.iter().enumerate() {
            let refuse = |cause| {
                Fault::new(&["columns", &at.to_string()], format!("{}: {cause}", quoted(text)))
            };
            items.extend(sql::parse_items(text).map_err(refuse)?);
        }
        if items.is_empty() {
            items.push(Item::All { except: Vec::new() });
        }
        Ok(Self { condition, items })
    }
}

enum Output {
    /// By position among the needed columns.
    Copied(usize),
    Computed(Expr),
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

/// A query that has been checked against the columns of a table.
pub struct Selection {
    /// The input, with its spellings apart.
    table: Table,
    condition: Option<Expr>,
    /// The positions of the columns that are read.
    needed: IndexSet<usize>,
    /// How many of those, from the first, the condition needs.
    tested: usize,
    /// By each name in an expression.
    mentioned: IndexMap<String, Mention>,
    outputs: Vec<Output>,
    schema: Vec<Column>,
}

impl Selection {
    pub fn new(parsed: &Parsed, whole: &Table) -> Result<Self> {
        let mut selection = Self {
            table: whole.with_spellings_apart(),
            condition: parsed.condition.clone(),
            needed: IndexSet::new(),
            tested: 0,
            mentioned: IndexMap::new(),
            outputs: Vec::new(),
            schema: Vec::new(),
        };
        if let Some(condition) = &parsed.condition {
            let checked = selection.check(whole, condition, |rows| rows.truth(condition));
            checked.map_err(|error| error.within("`where`"))?;
        }
        selection.tested = selection.needed.len();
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
            if let Some(spelling) = selection.table.spelling_of(at) {
                selection.copy(spelling, &name);
            }
        }
        // A batch needs a column to have rows.
        if selection.needed.is_empty() {
            selection.needed.insert(0);
        }
        selection.schema = Table::default().with_columns(selection.schema)?.columns;
        Ok(selection)
    }

    /// Returns its position in the result.
    fn copy(&mut self, at: usize, name: &str) -> usize {
        self.outputs.push(Output::Copied(self.needed.insert_full(at).0));
        self.schema.push(self.table.columns[at].emptied(name));
        self.schema.len() - 1
    }

    fn compute(&mut self, whole: &Table, expr: &Expr, name: &str) -> Result<()> {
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
        self.outputs.push(Output::Computed(expr.clone()));
        Ok(())
    }

    /// Finds an expression's columns, and computes it for no rows.
    fn check<T>(
        &mut self,
        whole: &Table,
        expr: &Expr,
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
            self.mentioned.insert(
                name.to_owned(),
                Mention { at, path, is_guessed: column.is_guessed, spelling },
            );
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

    /// Drops the outputs but for one column, whose length counts the rows that are kept.
    pub fn keep_condition_alone(&mut self) {
        let tested = self.tested;
        self.needed.truncate(tested.max(1));
        self.mentioned.retain(|_, mention| mention.at < tested);
        self.outputs = vec![Output::Copied(0)];
        self.schema = vec![self.table.columns[self.needed[0]].emptied("")];
    }

    pub fn condition(&self) -> Option<&Expr> {
        self.condition.as_ref()
    }

    /// How many columns the result has.
    pub fn width(&self) -> usize {
        self.outputs.len()
    }

    /// The positions of the input's columns that a batch must have.
    pub fn needed(&self) -> Vec<usize> {
        self.needed.iter().copied().collect()
    }

    fn named(&self, batch: &Batch) -> Result<HashMap<&str, sql::Value>> {
        self.mentioned
            .iter()
            .map(|(name, mention)| Ok((name.as_str(), mention.value(&batch.0)?)))
            .collect()
    }

    pub fn apply(&self, mut batch: Batch, growth: &Rc<Growth>) -> Result<Batch> {
        if let Some(condition) = &self.condition {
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
    pub fn step(&self, batch: &Batch, batch_bytes: usize) -> usize {
        let mean = |at: usize| array_bytes(&batch.0[at]).div_ceil(batch.rows().max(1));
        let of_expr = |expr: &Expr| expr.row_bytes(&|name| mean(self.mentioned[name].at));
        let of_output = |output: &Output| match output {
            Output::Copied(at) => mean(*at),
            Output::Computed(expr) => of_expr(expr),
        };
        let row_bytes =
            self.outputs.iter().map(of_output).chain(self.condition.as_ref().map(of_expr));
        (4 * batch_bytes / row_bytes.sum::<usize>().max(1)).max(1)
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
}
