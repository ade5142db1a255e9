//! The tables that a graph is built from, as a plan describes them, and their opening.

use indexmap::IndexMap;

use super::ends::doubt_about_ends;
use crate::formats::listing::Listed;
use crate::formats::reader::{Dialect, Role, plain_name};
use crate::stages::params::{Patterns, is_default, with_dialect};
use crate::stages::prelude::*;
use crate::stages::source::{Source, Want, Wanted};
use crate::table::find_name;

with_dialect! {
    #[derive(Serialize, Deserialize, JsonSchema)]
    #[serde(deny_unknown_fields, expecting = "a table with `path`")]
    pub struct NodeTable {
        /// The node type. A type's first table lists its nodes, and later ones add features, by id.
        #[serde(default, rename = "type")]
        pub node_type: String,
        /// A file, a folder or a pattern, or a list of them.
        pub path: Patterns,
        /// The column of ids: its name, or else its position from `"0"`. If left out, the
        /// first, or a named index from pandas.
        #[serde(default)]
        id: String,
        /// The columns that are features; or features by name, each made of one or more columns.
        #[serde(default)]
        features: Features,
        /// Text: take ids as they stand, even `NA` or `7.0` among whole numbers.
        #[serde(default, skip_serializing_if = "is_default")]
        text_ids: bool,
    }
}

with_dialect! {
    #[derive(Serialize, Deserialize, JsonSchema)]
    #[serde(deny_unknown_fields, expecting = "a table with `path`")]
    pub struct EdgeTable {
        /// A file, a folder or a pattern, or a list of them.
        pub path: Patterns,
        /// The column of source ids: its name, or else its position from `"0"`. If both ends are
        /// left out, they are the columns with names such as `src` and `dst`, or else the first two.
        #[serde(default)]
        source: String,
        /// The column of destination ids.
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
        #[serde(default, skip_serializing_if = "is_default")]
        text_ids: bool,
    }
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
pub struct Opened {
    pub source: Source,
    pub wanted: Vec<Wanted>,
    /// Each feature's columns, as positions among the wanted ones.
    pub features: IndexMap<String, Vec<usize>>,
}

impl Features {
    fn composed(&self) -> Vec<(&String, &[String])> {
        match self {
            Self::Columns(Names(names)) => {
                names.iter().map(|name| (name, std::slice::from_ref(name))).collect()
            }
            Self::Composed(all) => all.iter().map(|(name, of)| (name, &of.0[..])).collect(),
        }
    }
}

/// Each of `ids`, and `relation`, is a column's name or position, or empty.
fn open(
    comm: &Comm,
    files: &[Listed],
    dialect: Dialect,
    (ids, text_ids): (&[&String], bool),
    relation: &String,
    features: &Features,
) -> Result<Opened> {
    let composed = features.composed();
    // A column that is asked for by name shows that there is a header.
    let columns = composed.iter().flat_map(|(_, columns)| *columns);
    let mut asked = ids.iter().copied().chain([relation]).chain(columns);
    let is_named = asked.any(|name| !name.is_empty() && name.parse::<usize>().is_err());
    let dialect = Dialect { header: dialect.header.or(is_named.then_some(true)), ..dialect };
    let role = Role::Graph { keys: ids.iter().map(|&id| id.clone()).collect(), text_ids };
    let source = Source::open(comm, files, dialect, role.clone())?;

    let (names, file) = (source.names(), source.name());
    let check = |position: Option<usize>, name: &str| match position {
        Some(at) if at < names.len() => Ok(at),
        Some(at) => bail!(
            Input,
            "{file}: expected at least {} columns, but there are {}; is `delimiter` right?",
            at.saturating_add(1),
            names.len()
        ),
        None => Ok(source.positions([name])?[0]),
    };
    let find = |name: &str| check(find_name(&names, name).or(name.parse().ok()), name);
    let is_feature = |name: &String| composed.iter().any(|(_, columns)| columns.contains(name));
    let is_id = |name: &String| plain_name(name).ends_with("id") && !is_feature(name);
    let mut keys = match (ids, &source.model().claims.index[..]) {
        ([id], [index]) if id.is_empty() && !is_id(&names[0]) && find(index).is_ok() => {
            vec![find(index)]
        }
        _ => role.id_columns(&names).into_iter().zip(ids).map(|(at, id)| check(at, id)).collect(),
    };
    keys.extend((!relation.is_empty()).then(|| find(relation)));
    let mut wanted = keys.into_iter().map(|at| Ok((at?, Want::Id))).collect::<Result<Vec<_>>>()?;
    let mut features = IndexMap::new();
    for (name, columns) in composed {
        ensure!(!columns.is_empty(), Plan, "feature `{name}` has no columns");
        features.insert(name.clone(), (wanted.len()..wanted.len() + columns.len()).collect());
        for column in columns {
            wanted.push((find(column)?, Want::Feature));
        }
    }
    Ok(Opened { source, wanted, features })
}

impl NodeTable {
    /// Whether pandas' index has taken the first column's place as the ids.
    pub fn has_moved_ids(&self, opened: &Opened) -> bool {
        self.id.is_empty() && opened.wanted[0].0 != 0
    }

    pub fn open(&self, comm: &Comm, files: &[Listed]) -> Result<Opened> {
        open(
            comm,
            files,
            self.dialect(),
            (&[&self.id], self.text_ids),
            &String::new(),
            &self.features,
        )
    }
}

impl EdgeTable {
    /// `ends` are its node types.
    pub fn open(&self, comm: &Comm, files: &[Listed], ends: [&str; 2]) -> Result<Opened> {
        let ids = [&self.source, &self.destination];
        let opened = open(
            comm,
            files,
            self.dialect(),
            (&ids, self.text_ids),
            &self.relation_column,
            &self.features,
        )?;
        let file = opened.source.name();
        let keys = opened.wanted.iter().filter(|(_, want)| *want == Want::Id).map(|(at, _)| *at);
        let keys: Vec<_> = keys.collect();
        ensure!(
            (1..keys.len()).all(|at| !keys[..at].contains(&keys[at])),
            Plan,
            "{file}: `source`, `destination` and `relation_column` must be different columns"
        );
        ensure!(
            !opened.source.model().claims.bipartite || ends[0] != ends[1],
            Input,
            "{file}: its header says that the two ends are numbered apart; set `source_type` and \
             `destination_type` to two names"
        );
        match doubt_about_ends(&opened.source, ids.map(|id| !id.is_empty())) {
            None => Ok(opened),
            Some(doubt) => bail!(
                Input,
                "{file}: {doubt}; set `source` and `destination` to say which hold the ids"
            ),
        }
    }

    /// Whether the header's names have made other columns the ends than the first two.
    pub fn has_moved_ends(&self, opened: &Opened) -> bool {
        let given = [&self.source, &self.destination];
        (0..2).any(|end| given[end].is_empty() && opened.wanted[end].0 != end)
    }
}
