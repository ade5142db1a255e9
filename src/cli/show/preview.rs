//! The start of a table, as text or as JSON; and all of it as an Arrow file.

use std::io::BufWriter;
use std::path::Path;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_ipc::writer::FileWriter;
use arrow_schema::{DataType, Field, Schema};
use serde_json::{Map, Value, json};

use crate::cli::tables::{count, render};
use crate::error::{InFile, Result};
use crate::sql::{self, name_of};
use crate::store::{read, read_batch};
use crate::table::{Column, Table};

/// Longer cells are cut short in text.
const LONGEST_CELL: usize = 40;
/// With more columns than this, each gets a line of text.
const MOST_SIDE_BY_SIDE: usize = 12;

/// What is shown of one table.
pub struct Preview {
    pub name: String,
    pub rows: u64,
    /// Each one's name, its type, and its first values.
    pub columns: Vec<(String, String, Vec<Value>)>,
}

fn values(array: &ArrayRef) -> Result<Vec<Value>> {
    let nulls = array.logical_nulls();
    let mut all = Vec::new();
    for row in 0..array.len() {
        all.push(match array.data_type() {
            _ if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) => Value::Null,
            DataType::Boolean => array.as_boolean().value(row).into(),
            DataType::List(_) => values(&array.as_list::<i32>().value(row))?.into(),
            DataType::FixedSizeList(..) => values(&array.as_fixed_size_list().value(row))?.into(),
            DataType::Struct(fields) => {
                let mut object = Map::new();
                for (field, column) in fields.iter().zip(array.as_struct().columns()) {
                    object.insert(field.name().clone(), values(&column.slice(row, 1))?.remove(0));
                }
                object.into()
            }
            other => {
                let as_sql = sql::cast(&array.slice(row, 1), &DataType::Utf8, false);
                let text = match as_sql {
                    Ok(texts) => texts.as_string::<i32>().value(0).to_owned(),
                    Err(_) => arrow_cast::display::array_value_to_string(array, row)?,
                };
                // JSON has no NaN and no infinity, and its numbers would round a decimal.
                let is_number = other.is_integer() || other.is_floating();
                let number = text.parse::<serde_json::Number>().ok().filter(|_| is_number);
                number.map_or(Value::String(text), Value::Number)
            }
        });
    }
    Ok(all)
}

fn cell(value: &Value) -> String {
    let text = match value {
        Value::String(text) => text.replace('\n', "\\n"),
        Value::Null => "NULL".to_owned(),
        other => other.to_string(),
    };
    match text.char_indices().nth(LONGEST_CELL) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

impl Preview {
    pub fn of(name: &str, table: &Table, rows: u64) -> Result<Self> {
        let preview = |column: &Column| {
            let head = values(&read(column, 0..rows.min(column.rows()))?)?;
            Ok((column.name.clone(), name_of(&column.data_type), head))
        };
        let columns = table.columns.iter().map(preview).collect::<Result<_>>()?;
        Ok(Self { name: name.to_owned(), rows: table.rows, columns })
    }

    fn shown(&self) -> usize {
        self.columns.iter().map(|(.., head)| head.len()).min().unwrap_or(0)
    }

    pub fn text(&self) -> String {
        let name = if self.name.is_empty() { String::new() } else { format!("{}: ", self.name) };
        let title = format!("{name}{} rows, {} columns", count(self.rows), self.columns.len());
        let table = if self.columns.len() > MOST_SIDE_BY_SIDE {
            let lines = self.columns.iter().map(|(name, type_name, head)| {
                vec![
                    name.clone(),
                    type_name.clone(),
                    Vec::from_iter(head.iter().map(cell)).join(", "),
                ]
            });
            render(&["column", "type", "first rows"], 0..0, lines)
        } else {
            let names = Vec::from_iter(self.columns.iter().map(|(name, ..)| name.as_str()));
            let types = self.columns.iter().map(|(_, type_name, _)| type_name.clone()).collect();
            let row = |at: usize| self.columns.iter().map(|(.., head)| cell(&head[at])).collect();
            render(&names, 0..0, std::iter::once(types).chain((0..self.shown()).map(row)))
        };
        format!("{title}\n{table}").trim_end().to_owned()
    }

    fn json(&self) -> Value {
        let columns = self
            .columns
            .iter()
            .map(|(name, type_name, _)| json!({ "name": name, "type": type_name }));
        let row = |at: usize| {
            Value::from_iter(
                self.columns.iter().map(|(name, _, head)| (name.clone(), head[at].clone())),
            )
        };
        json!({ "rows": self.rows, "columns": Vec::from_iter(columns), "head": Vec::from_iter((0..self.shown()).map(row)) })
    }
}

/// The rows of all, and the columns and the head of the first. `tables` has those of each.
pub fn json(previews: &[Preview]) -> Value {
    let mut object = previews.first().map_or(json!({ "columns": [], "head": [] }), Preview::json);
    object["rows"] = previews.iter().map(|preview| preview.rows).sum::<u64>().into();
    if previews.iter().any(|preview| !preview.name.is_empty()) {
        object["tables"] = previews.iter().map(|of| (of.name.clone(), of.json())).collect();
    }
    object
}

/// Writes all rows in Arrow's file format, a batch at a time.
pub fn save(table: &Table, path: &Path) -> Result<()> {
    const BATCH_BYTES: usize = 4 << 20;
    let fields = table.columns.iter().map(|of| Field::new(&of.name, of.data_type.clone(), true));
    let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
    let file = std::fs::File::create_new(path).writing(path)?;
    let mut writer = FileWriter::try_new(BufWriter::new(file), &schema).writing(path)?;
    for rows in table.blocks(0..table.rows, BATCH_BYTES) {
        writer
            .write(&RecordBatch::try_new(schema.clone(), read_batch(table, rows)?.0)?)
            .writing(path)?;
    }
    writer.finish().writing(path)
}
