//! The tables that a graph is built from, as a plan describes them, and their opening.

use arrow_schema::DataType;
use indexmap::IndexMap;

use crate::formats::text::{Dialect, Purpose};
use crate::stages::params::{Delimiter, Patterns, Switch, dialect};
use crate::stages::prelude::*;
use crate::stages::source::{Source, Wanted};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `path`")]
pub struct NodeTable {
    /// The node type. A type's first table lists its nodes, and later ones add features, by id.
    #[serde(default, rename = "type")]
    pub node_type: String,
    /// A file, a folder or a pattern, or a list of them.
    pub(super) path: Patterns,
    /// The column of ids: its name, or else its position from `"0"`. The first, if left out.
    #[serde(default)]
    id: String,
    /// The columns that are features; or features by name, each made of one or more columns.
    #[serde(default)]
    features: Features,
    /// Text: the character between fields. By default a tab, comma, semicolon, bar or blanks.
    #[serde(default)]
    delimiter: Delimiter,
    /// Text: whether the first line names the columns.
    #[serde(default)]
    header: Switch,
    /// Text: whether lines that start with `#` or `%` are comments.
    #[serde(default)]
    comments: Switch,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `path`")]
pub struct EdgeTable {
    /// A file, a folder or a pattern, or a list of them.
    pub(super) path: Patterns,
    /// The column of source ids: its name, or else its position from `"0"`. The first, if left out.
    #[serde(default)]
    source: String,
    /// The column of destination ids. The second, if left out.
    #[serde(default)]
    destination: String,
    /// The sources' node type. It may be left out where there is only one.
    #[serde(default)]
    pub source_type: String,
    /// The destinations' node type.
    #[serde(default)]
    pub destination_type: String,
    /// The name of the edges' relation.
    #[serde(default)]
    pub relation: String,
    /// Or the column that names each edge's relation.
    #[serde(default)]
    pub relation_column: String,
    /// As for nodes.
    #[serde(default)]
    features: Features,
    /// As for nodes.
    #[serde(default)]
    delimiter: Delimiter,
    /// As for nodes.
    #[serde(default)]
    header: Switch,
    /// As for nodes.
    #[serde(default)]
    comments: Switch,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "expected a list of columns, or a table of features with their columns"
)]
enum Features {
    Columns(Names),
    Composed(IndexMap<String, Names>),
}

impl Default for Features {
    fn default() -> Self {
        Self::Columns(Names::default())
    }
}

/// A table's files, and the columns to read from them: first the keys, then those of the features.
#[derive(Serialize, Deserialize)]
pub struct Opened {
    pub source: Source,
    pub wanted: Vec<Wanted>,
    /// Each feature's columns, as positions among the wanted ones.
    pub features: IndexMap<String, Vec<usize>>,
}

/// Each of `keys` is a column's name or position, or empty for its own position among the keys. The
/// first `ids` of them hold ids.
fn open(
    files: &[PathBuf],
    dialect: Dialect,
    keys: &[&str],
    ids: usize,
    features: &Features,
    ranks: usize,
) -> Result<Opened> {
    let composed: Vec<(&String, &[String])> = match features {
        Features::Columns(names) => {
            names.0.iter().map(|name| (name, std::slice::from_ref(name))).collect()
        }
        Features::Composed(features) => {
            features.iter().map(|(name, columns)| (name, &columns.0[..])).collect()
        }
    };
    // A column that is asked for by name shows that there is a header.
    let mut names = keys
        .iter()
        .copied()
        .chain(composed.iter().flat_map(|(_, columns)| columns.iter().map(String::as_str)));
    let dialect = Dialect {
        header: dialect.header.or(names
            .any(|name| !name.is_empty() && name.parse::<usize>().is_err())
            .then_some(true)),
        ..dialect
    };
    let position =
        |(at, key): (usize, &&str)| if key.is_empty() { Some(at) } else { key.parse().ok() };
    let positions: Option<Vec<usize>> = keys[..ids].iter().enumerate().map(position).collect();
    let mut source =
        Source::open(files, dialect, &Purpose::Ids(positions.unwrap_or_default()), ranks)?;

    let (file, count) = (files[0].display(), source.columns.len());
    let check = |position: usize| {
        ensure!(
            position < count,
            Input,
            "{file}: expected at least {} columns, but there are {count}; is `delimiter` right?",
            position.saturating_add(1)
        );
        Ok(position)
    };
    // A name comes first: pandas names columns `0`, `1` and so on wherever they stand.
    let find = |name: &str| match (source.position(name), name.parse()) {
        (Err(_), Ok(position)) => check(position),
        (named, _) => named.map_err(|error| error.within(&file)),
    };
    let mut wanted = Vec::new();
    for (at, key) in keys.iter().enumerate() {
        let position = if key.is_empty() { check(at) } else { find(key) }?;
        let (name, data_type) = &source.columns[position];
        let fits = |data_type: &DataType| data_type.is_integer() || *data_type == DataType::Utf8;
        ensure!(
            data_type.as_ref().is_none_or(fits),
            Input,
            "{file}: column `{name}` holds ids, so it must be integers or strings"
        );
        wanted.push((position, Some(DataType::Utf8)));
    }
    let mut features = IndexMap::new();
    for (name, columns) in composed {
        ensure!(!columns.is_empty(), Plan, "feature `{name}` has no columns");
        features.insert(name.clone(), (wanted.len()..wanted.len() + columns.len()).collect());
        wanted.extend(
            columns.iter().map(|column| Ok((find(column)?, None))).collect::<Result<Vec<_>>>()?,
        );
    }
    source.mark_ids(&Vec::from_iter(wanted[..ids].iter().map(|(at, _)| *at)));
    Ok(Opened { source, wanted, features })
}

impl NodeTable {
    pub fn files(&self) -> Result<Vec<PathBuf>> {
        self.path.files()
    }

    pub fn open(&self, ranks: usize) -> Result<Opened> {
        let dialect = dialect(self.delimiter, self.header, self.comments);
        open(&self.files()?, dialect, &[&self.id], 1, &self.features, ranks)
    }
}

impl EdgeTable {
    pub fn files(&self) -> Result<Vec<PathBuf>> {
        self.path.files()
    }

    pub fn open(&self, ranks: usize) -> Result<Opened> {
        let files = self.files()?;
        let dialect = dialect(self.delimiter, self.header, self.comments);
        let keys = [self.source.as_str(), &self.destination, &self.relation_column];
        let keys = &keys[..2 + usize::from(!self.relation_column.is_empty())];
        let opened = open(&files, dialect, keys, 2, &self.features, ranks)?;
        let (file, columns) = (files[0].display(), opened.source.columns.len());
        let distinct: std::collections::HashSet<_> =
            opened.wanted.iter().take(keys.len()).map(|key| key.0).collect();
        ensure!(
            distinct.len() == keys.len(),
            Plan,
            "{file}: `source`, `destination` and `relation_column` must be different columns"
        );
        // In a list of triples, the second column is the relation.
        let is_clear =
            columns == 2 || !self.destination.is_empty() || opened.source.starts_with_numbers();
        ensure!(
            is_clear,
            Input,
            "{file}: there are {columns} columns; set `source` and `destination` to say which \
             hold the ids"
        );
        Ok(opened)
    }
}
