//! A database as a plan describes it, and the checks that need no file.

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::dated::Moment;
use super::task::Task;
use crate::error::suggest;
use crate::features::frame::{Choice, Stype, TIME};
use crate::formats::reader::Dialect;
use crate::params::{OptionalPath, Patterns, Sql};
use crate::stages::batches::embed_text::Embedder;
use crate::stages::dialect::{Types, with_dialect};
use crate::stages::prelude::*;

/// Turns tables with keys and times into a [temporal graph](database.md). Each row is a node, and each
/// foreign key a pair of relations. Only the outputs that a stage reads are made.
#[derive(Deserialize, JsonSchema)]
pub struct Database {
    /// The graph's name.
    #[serde(default = "usual_name")]
    pub name: String,
    /// The validation time. Statistics are fitted on what was known then. It is needed if any table
    /// has a time.
    pub val_timestamp: Option<Moment>,
    /// The test time.
    pub test_timestamp: Option<Moment>,
    /// The tables, by the names of their node types.
    pub tables: IndexMap<String, TableSpec>,
    /// What is to be forecast. A task with a `kind` is RelBench's, and goes into its folder as it is.
    #[serde(default)]
    #[schemars(with = "IndexMap<String, Task>")]
    pub tasks: IndexMap<String, Value>,
    /// The language model for the tables' `embed`.
    #[serde(default)]
    pub embedder: Embedder,
    /// The [last output](nightly.md). Its rows keep their numbers, and its categories and statistics
    /// carry over.
    #[serde(default)]
    pub previous: OptionalPath,
    /// Fit anew in spite of `previous`. A model must then be trained anew.
    #[serde(default)]
    pub refit: bool,
}

fn usual_name() -> String {
    "database".to_owned()
}

with_dialect! {
    /// It is serialised as the parameters of the `read` that reads it.
    #[derive(Serialize, Deserialize, JsonSchema)]
    #[serde(deny_unknown_fields, expecting = "a table with `path` or `rows`")]
    pub struct TableSpec {
        /// A file, a folder or a pattern, or a list of them.
        pub path: Option<Patterns>,
        /// Or the stage, or its output, that has the rows.
        #[serde(skip_serializing)]
        pub rows: Option<String>,
        /// The columns of its primary key. It needs one only if a foreign key refers to it.
        #[serde(default, skip_serializing)]
        pub key: Names,
        /// When a row became known: a column, or an [expression](tables.md#expressions).
        #[serde(skip_serializing)]
        pub time: Option<Sql>,
        /// Its references to rows, by the names of their relations.
        #[serde(default, skip_serializing)]
        pub foreign_keys: IndexMap<String, ForeignKey>,
        /// The columns to leave out.
        #[serde(default, skip_serializing)]
        drop: Names,
        /// The columns of free text, which get no tensors.
        #[serde(default, skip_serializing)]
        text: Names,
        /// The columns of free text that a language model turns into embeddings.
        #[serde(default, skip_serializing)]
        pub embed: Names,
        /// Columns that are numbers, whatever [their schema](database.md#columns) says.
        #[serde(default, skip_serializing)]
        numerical: Names,
        /// Columns that are categories.
        #[serde(default, skip_serializing)]
        categorical: Names,
        /// Columns with several categories in a row.
        #[serde(default, skip_serializing)]
        multicategorical: Names,
        /// What stands between those, where they are strings.
        #[serde(skip_serializing)]
        separator: Option<String>,
        /// Columns that are times.
        #[serde(default, skip_serializing)]
        timestamp: Names,
        /// Columns that are vectors.
        #[serde(default, skip_serializing)]
        embedding: Names,
        /// Text: the types of columns, as for `read`.
        #[serde(default)]
        types: Types,
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `columns` and `table`")]
pub struct ForeignKey {
    /// Its columns, in the order of the key that it refers to.
    pub columns: Names,
    /// The table that it refers to, which may be its own.
    pub table: String,
}

const MOST_TABLES: usize = 1000;
const LONGEST_NAME: usize = 60;

/// A name becomes part of those of stages and folders, in which `__` is a separator.
pub fn check_name(name: &str) -> Result<(), Fault> {
    let is_plain = name.chars().all(|letter| letter.is_alphanumeric() || "_-".contains(letter));
    if is_plain && !name.contains("__") && (1..=LONGEST_NAME).contains(&name.len()) {
        return Ok(());
    }
    let cause =
        format!("a name is 1 to {LONGEST_NAME} bytes of letters, digits, `-` and single `_`");
    Err(Fault::new(&[], cause))
}

impl Database {
    pub fn table(&self, name: &str) -> Result<&TableSpec, Fault> {
        self.tables.get(name).ok_or_else(|| {
            Fault::new(&[], format!("no table `{name}`; {}", suggest(name, self.tables.keys())))
        })
    }

    /// The validation time and the test time.
    pub fn cuts(&self) -> Option<[Moment; 2]> {
        Some([self.val_timestamp?, self.test_timestamp?])
    }

    pub fn check(&self) -> Result<(), Fault> {
        if !(1..=MOST_TABLES).contains(&self.tables.len()) {
            return Err(Fault::new(&["tables"], format!("expected 1 to {MOST_TABLES} tables")));
        }
        for (name, table) in &self.tables {
            let checked = check_name(name).and_then(|()| table.check(self));
            checked.map_err(|fault| fault.under(&["tables", name]))?;
        }
        self.embedder.check().map_err(|fault| fault.under(&["embedder"]))?;
        let needs_cuts = self.tables.values().any(|table| table.time.is_some())
            || self.val_timestamp.or(self.test_timestamp).is_some();
        match self.cuts() {
            None if needs_cuts => Err(Fault::new(
                &[],
                "`val_timestamp` and `test_timestamp` must both be set, so that nothing is fitted \
                 on the rows that a model is tested on",
            )),
            Some([val, test]) if test < val => {
                Err(Fault::new(&["test_timestamp"], "it is before `val_timestamp`"))
            }
            _ => Ok(()),
        }
    }
}

impl TableSpec {
    fn typed_columns(&self) -> [(Stype, &Names); 5] {
        [
            (Stype::Numerical, &self.numerical),
            (Stype::Categorical, &self.categorical),
            (Stype::Multicategorical, &self.multicategorical),
            (Stype::Timestamp, &self.timestamp),
            (Stype::Embedding, &self.embedding),
        ]
    }

    pub fn choice(&self) -> Choice {
        let of_foreign_keys = self.foreign_keys.values().flat_map(|foreign| &foreign.columns.0);
        let mut set = IndexMap::new();
        for (stype, names) in self.typed_columns() {
            set.extend(names.0.iter().map(|name| (name.clone(), stype)));
        }
        Choice {
            unused: self.key.0.iter().chain(of_foreign_keys).chain(&self.drop.0).cloned().collect(),
            time: self.time.as_ref().map(|time| time.0.clone()),
            text: self.text.0.clone(),
            set,
            separator: self.separator.clone(),
        }
    }

    fn check(&self, database: &Database) -> Result<(), Fault> {
        if self.path.is_some() == self.rows.is_some() {
            return Err(Fault::new(&[], "expected either `path` or `rows`"));
        } else if self.rows.is_some() && json!(self.dialect()) != json!(Dialect::default()) {
            return Err(Fault::new(
                &["rows"],
                "the settings for text belong to the stage that reads it",
            ));
        } else if self.separator.as_deref() == Some("") {
            return Err(Fault::new(&["separator"], "it is empty"));
        }
        let typed = self.typed_columns().map(|(stype, names)| (stype.name(), names));
        let mut listed = IndexMap::new();
        for (list, names) in typed.into_iter().chain([
            ("text", &self.text),
            ("embed", &self.embed),
            ("drop", &self.drop),
        ]) {
            for name in &names.0 {
                if let Some(other) = listed.insert(name, list).filter(|other| *other != list) {
                    return Err(Fault::new(&[list], format!("`{name}` is in `{other}` too")));
                }
            }
        }
        for (name, foreign) in &self.foreign_keys {
            foreign.check(name, database).map_err(|fault| fault.under(&["foreign_keys", name]))?;
        }
        Ok(())
    }
}

impl ForeignKey {
    fn check(&self, name: &str, database: &Database) -> Result<(), Fault> {
        check_name(name)?;
        if [TIME, "row_id"].contains(&name) {
            return Err(Fault::new(&[], format!("`{name}` is taken; choose another name")));
        }
        let target = &self.table;
        let key = &database.table(target).map_err(|fault| fault.under(&["table"]))?.key.0;
        if key.is_empty() {
            return Err(Fault::new(&["table"], format!("`{target}` has no `key` to refer to")));
        } else if key.len() != self.columns.0.len() {
            let cause = format!("expected one for each of `{target}`'s key: {}", key.join(", "));
            return Err(Fault::new(&["columns"], cause));
        }
        Ok(())
    }
}
