//! What a file's header says, in any format.

use arrow_schema::DataType;
use serde::{Deserialize, Serialize};

/// The name and the type of a column.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Heading {
    pub name: String,
    /// None if only all of its values can tell, as in text.
    pub stored: Option<DataType>,
}

/// What a file says of itself beyond its rows.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Claims {
    /// How many nodes, numbered from 1, the sources and the destinations are among.
    pub nodes: Option<[u64; 2]>,
    /// Whether the two ends are numbered apart.
    pub bipartite: bool,
    /// Whether its edges are undirected, so that it gives each of them in both directions.
    pub undirected: bool,
    /// How many records reading it must find.
    pub records: Option<u64>,
    /// The shape of the tensor that its columns hold.
    pub shape: Option<String>,
    /// How many values its columns have between them, if it says that none is null.
    pub values_without_nulls: Option<u64>,
    /// The names of pandas' index.
    pub index: Vec<String>,
    /// The keys that lead to each field of the nested objects in JSON, from the column's on.
    pub fields: Vec<Vec<String>>,
}

/// What a format finds when it opens a file.
pub struct Opened<B> {
    pub columns: Vec<Heading>,
    pub rows: u64,
    pub row_bytes: u64,
    pub claims: Claims,
    /// What the format keeps in order to read the rows.
    pub body: B,
}

impl<B> Opened<B> {
    /// Describes a file that makes no claims.
    pub fn new(columns: Vec<Heading>, rows: u64, row_bytes: u64, body: B) -> Self {
        Self { columns, rows, row_bytes, claims: Claims::default(), body }
    }
}
