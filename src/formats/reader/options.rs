//! What is known of a table before it is opened.

use arrow_schema::DataType;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DateOrder, DecimalMark, Delimiter, ends};
use crate::table::find_name;

/// The file format of a table.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Format {
    Text,
    Numpy,
    Parquet,
    Arrow,
    Hdf5,
}

/// The settings that the user has given for a text file. The others are inferred.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Dialect {
    pub delimiter: Option<Delimiter>,
    pub header: Option<bool>,
    pub comments: Option<bool>,
    pub quotes: Option<bool>,
    #[serde(flatten)]
    pub notation: Notation,
    /// The label of an encoding other than UTF-8.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub encoding: Option<String>,
    /// How many lines stand above the table.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skip: Option<u64>,
    #[serde(default, skip_serializing_if = "ShortRows::are_refused")]
    pub short_rows: ShortRows,
    /// The words that mark a null in any column, in place of the usual ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nulls: Option<Vec<String>>,
    /// By column.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub types: Vec<(String, DataType)>,
    /// Whether each file's last row holds totals, and is left out. This holds for Parquet too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub totals: Option<bool>,
}

/// What becomes of a row that has fewer fields than the table has columns.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ShortRows {
    #[default]
    Error,
    Pad,
    Skip,
}

impl ShortRows {
    fn are_refused(&self) -> bool {
        *self == Self::Error
    }
}

/// How a text writes numbers and dates. Where that is not known, only cells without a doubt are read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredNotation", into = "StoredNotation")]
pub struct Notation {
    pub mark: Option<DecimalMark>,
    pub order: Option<DateOrder>,
}

/// A notation as the keys of stored results spell it.
#[derive(Serialize, Deserialize)]
struct StoredNotation {
    decimal_comma: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    decimal_point: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    dates: Option<DateOrder>,
}

impl From<StoredNotation> for Notation {
    fn from(stored: StoredNotation) -> Self {
        let comma = stored.decimal_comma.then_some(DecimalMark::Comma);
        let point = stored.decimal_point.then_some(DecimalMark::Point);
        Self { mark: comma.or(point), order: stored.dates }
    }
}

impl From<Notation> for StoredNotation {
    fn from(Notation { mark, order }: Notation) -> Self {
        Self {
            decimal_comma: mark == Some(DecimalMark::Comma),
            decimal_point: mark == Some(DecimalMark::Point),
            dates: order,
        }
    }
}

/// What a table is read for, which says what to expect in it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub enum Role {
    /// Anything. It has a header as a rule, and text in quotes is kept as it is.
    #[default]
    Table,
    /// All columns together are the rows of one tensor.
    Feature,
    /// This many first columns hold row numbers.
    Indices(usize),
    /// Nodes, or edges, under the user's ids. Each of the one or two `keys` is a column's name or
    /// position, or empty if the file is to tell.
    Graph { keys: Vec<String>, text_ids: bool },
}

/// The settings with which a table's file is opened.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Options {
    pub format: Option<Format>,
    pub dialect: Dialect,
    pub role: Role,
    /// The header of another file of the same table.
    pub known_header: Vec<String>,
}

impl Role {
    pub fn most_columns(&self) -> usize {
        if *self == Self::Feature { 1 << 18 } else { 1 << 14 }
    }

    /// Whether it is part of a chunked graph, whose columns go by position as they do for DGL.
    pub(super) fn is_numeric(&self) -> bool {
        matches!(self, Self::Feature | Self::Indices(_))
    }

    /// The columns that a header names as the ends of edges, or as the ids of nodes.
    pub fn named_ids(&self, names: &[String]) -> Option<Vec<usize>> {
        match self {
            Self::Graph { keys, .. } if keys.len() == 2 => ends::named_pair(names).map(Vec::from),
            Self::Graph { .. } => ends::named_node(names).map(|at| vec![at]),
            _ => None,
        }
    }

    /// Where the ids are among columns with these names. A position may lie beyond them.
    pub fn id_columns(&self, names: &[String]) -> Vec<Option<usize>> {
        let Self::Graph { keys, .. } = self else { return Vec::new() };
        let named = ends::ends_by_name(names).filter(|_| keys.len() == 2);
        let locate = |(at, key): (usize, &String)| match &named {
            // A name comes first: pandas names columns `0`, `1` and so on wherever they stand.
            _ if !key.is_empty() => find_name(names, key).or(key.parse().ok()),
            Some(named) => Some(named[at]),
            None => Some(at),
        };
        keys.iter().enumerate().map(locate).collect()
    }
}
