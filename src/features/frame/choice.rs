//! Which of a table's columns are features, and of what semantic type.

use arrow_schema::DataType;
use indexmap::IndexMap;
use serde::Serialize;

use super::schema::{Stype, TIME};
use crate::error::{Result, bail, ensure};
use crate::sql::{self, Expr, is_moment, name_of};
use crate::table::{Column, Table};

/// What a description says of a table's columns.
#[derive(Clone, Serialize)]
pub struct Choice {
    /// These are keys, or dropped. They are no features unless their type is `set`.
    pub unused: Vec<String>,
    /// The rows' time. If that is a column, it is unused too.
    pub time: Option<String>,
    pub text: Vec<String>,
    pub set: IndexMap<String, Stype>,
    /// What stands between the categories in a string.
    pub separator: Option<String>,
}

/// A column that is a feature.
pub struct Chosen {
    pub position: usize,
    /// It is `None` for free text, and for a type that has no tensor.
    pub stype: Option<Stype>,
    pub is_text: bool,
}

fn item_type(data_type: &DataType) -> Option<&DataType> {
    match data_type {
        DataType::List(item) | DataType::FixedSizeList(item, _) => Some(item.data_type()),
        _ => None,
    }
}

fn is_word(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Utf8 | DataType::Boolean) || data_type.is_numeric()
}

/// The type that follows from a schema.
fn usual_stype(data_type: &DataType) -> Option<Stype> {
    match item_type(data_type) {
        Some(item) if item.is_floating() => Some(Stype::Embedding),
        Some(item) if is_word(item) => Some(Stype::Multicategorical),
        None if data_type.is_numeric() => Some(Stype::Numerical),
        None if is_moment(data_type) => Some(Stype::Timestamp),
        None if is_word(data_type) => Some(Stype::Categorical),
        _ => None,
    }
}

/// Whether pandas wrote a column for its row numbers.
fn is_pandas_index(name: &str) -> bool {
    name.is_empty() || name == "Unnamed: 0" || name.starts_with("__index_level_")
}

impl Choice {
    /// The column that a `time` names, unless it is an expression.
    pub fn time_column(table: &Table, time: &str) -> Option<usize> {
        table.position(time).ok().or_else(|| match sql::parse_condition(time) {
            Ok(Expr::Column(name)) => table.position(&name).ok(),
            _ => None,
        })
    }

    /// The features, in the table's order.
    pub fn resolve(&self, table: &Table, is_estimate: bool) -> Result<Vec<Chosen>> {
        let mut is_unused = vec![false; table.columns.len()];
        let mut is_text = is_unused.clone();
        let mut set = vec![None; table.columns.len()];
        let time = self.time.as_ref().and_then(|time| Self::time_column(table, time));
        for at in table.positions(&self.unused)?.into_iter().chain(time) {
            is_unused[at] = true;
        }
        for at in table.positions(&self.text).map_err(|error| error.within("`text`"))? {
            is_text[at] = true;
        }
        for (name, &stype) in &self.set {
            let at =
                table.position(name).map_err(|e| e.within(format_args!("`{}`", stype.name())))?;
            if !is_estimate {
                self.check_fit(&table.columns[at], stype)?;
            }
            set[at] = Some(stype);
        }

        let mut chosen = Vec::new();
        for (position, column) in table.columns.iter().enumerate() {
            let is_named = set[position].is_some() || is_text[position];
            if !is_named && (is_unused[position] || is_pandas_index(&column.name)) {
                continue;
            }
            ensure!(
                self.time.is_none() || column.name != TIME,
                Plan,
                "the rows' own time is called `{TIME}`, so no feature can be; list that column in \
                 `drop`, or rename it in a `select`"
            );
            if let Some(doubt) = column.doubt.as_ref().filter(|_| !is_named && !is_estimate) {
                bail!(Input, "{doubt}. Mend it, or list it in `categorical`, `text` or `drop`");
            }
            let usual = if is_text[position] { None } else { usual_stype(&column.data_type) };
            chosen.push(Chosen {
                position,
                stype: set[position].or(usual),
                is_text: is_text[position],
            });
        }
        Ok(chosen)
    }

    fn check_fit(&self, column: &Column, stype: Stype) -> Result<()> {
        let own = &column.data_type;
        let is_string = *own == DataType::Utf8;
        let fits = match stype {
            Stype::Numerical => is_word(own) || own.is_null(),
            Stype::Categorical => !own.is_nested(),
            Stype::Timestamp => is_moment(own) || is_string || own.is_null(),
            Stype::Embedding => item_type(own).is_some_and(DataType::is_numeric),
            Stype::Multicategorical => item_type(own).map_or(!own.is_nested(), is_word),
        };
        let name = &column.name;
        ensure!(
            fits,
            Plan,
            "column `{name}` is {}, so it cannot be `{}`",
            name_of(own),
            stype.name()
        );
        ensure!(
            stype != Stype::Multicategorical || own.is_nested() || self.separator.is_some(),
            Plan,
            "column `{name}` is no list, so `separator` must say what stands between its categories"
        );
        Ok(())
    }
}
