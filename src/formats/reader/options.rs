//! What is known of a table before it is opened.

use serde::{Deserialize, Serialize};

use crate::table::find_name;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Format {
    Text,
    Numpy,
    Parquet,
    Hdf5,
}

/// What the user has said of text. The rest is worked out.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Dialect {
    pub delimiter: Option<u8>,
    pub header: Option<bool>,
    pub comments: Option<bool>,
    pub quotes: Option<bool>,
    pub decimal_comma: bool,
    /// Whether each file's last row holds totals, and is left out. This holds for Parquet too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub totals: Option<bool>,
}

/// What a table is read for, which says what to expect in it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub enum Role {
    /// Anything. It has a header as a rule, and its text is kept as it is.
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

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Options {
    pub format: Option<Format>,
    pub dialect: Dialect,
    pub role: Role,
    /// The header of another file of the same table.
    pub known_header: Vec<String>,
}

/// What headers call the two ends of an edge, less `NODE_WORDS`. Of several pairs the first counts,
/// since `source` or `subject` may as well be an attribute.
const END_WORDS: [[&[&str]; 2]; 5] = [
    [&["src", "startid"], &["dst", "endid"]],
    [&["src", "source"], &["dst", "dest", "destination", "target", "tgt"]],
    [&["head"], &["tail"]],
    [&["from"], &["to"]],
    [&["subject"], &["object"]],
];
const NODE_WORDS: [&str; 7] = ["", "id", "node", "nodeid", "vertex", "index", "idx"];

/// A column's name without its capitals and punctuation.
pub fn plain_name(name: &str) -> String {
    name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "")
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
        let only = |words: &[&str]| {
            let is_named = |name: &str| {
                let name = plain_name(name);
                let mut rests = words.iter().filter_map(|word| name.strip_prefix(word));
                rests.any(|rest| NODE_WORDS.contains(&rest))
            };
            let mut found = (0..names.len()).filter(|&at| is_named(&names[at]));
            found.next().filter(|_| found.next().is_none())
        };
        match self {
            Self::Graph { keys, .. } if keys.len() == 2 => {
                END_WORDS.into_iter().find_map(|pair| pair.into_iter().map(only).collect())
            }
            Self::Graph { .. } => only(&["id", "node"]).map(|at| vec![at]),
            _ => None,
        }
    }

    /// Where the ids are among columns with these names. A position may lie beyond them.
    pub fn id_columns(&self, names: &[String]) -> Vec<Option<usize>> {
        let Self::Graph { keys, .. } = self else { return Vec::new() };
        let named = self.named_ids(names).filter(|_| keys.len() == 2);
        let locate = |(at, key): (usize, &String)| match &named {
            // A name comes first: pandas names columns `0`, `1` and so on wherever they stand.
            _ if !key.is_empty() => find_name(names, key).or(key.parse().ok()),
            Some(named) => Some(named[at]),
            None => Some(at),
        };
        keys.iter().enumerate().map(locate).collect()
    }
}

/// A delimiter as plans and metadata spell it.
pub fn delimiter(spelling: &str) -> Result<u8, String> {
    match spelling.as_bytes() {
        b"\\t" => Ok(b'\t'),
        &[byte] if !byte.is_ascii_alphanumeric() && !b"\"\r\n#.+-".contains(&byte) => Ok(byte),
        _ => Err(format!(
            "{spelling:?} cannot be a delimiter; give one character such as \",\" or \" \""
        )),
    }
}
