//! The description of a frame: its columns, and what has been fitted to each.

use arrow_schema::DataType;
use serde::{Deserialize, Serialize};

use crate::table::tensor::{Element, TensorType};
use crate::table::{Column, Table};

/// The name of the column that says when each row became known.
pub const TIME: &str = "time";

/// A null time. It comes after all others, so that no seed sees its row.
pub const NEVER: i64 = i64::MAX;

/// A semantic type, as PyTorch Frame names it.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stype {
    Numerical,
    Categorical,
    Timestamp,
    Embedding,
    Multicategorical,
}

impl Stype {
    pub fn name(self) -> &'static str {
        match self {
            Self::Numerical => "numerical",
            Self::Categorical => "categorical",
            Self::Timestamp => "timestamp",
            Self::Embedding => "embedding",
            Self::Multicategorical => "multicategorical",
        }
    }

    pub fn has_categories(self) -> bool {
        matches!(self, Self::Categorical | Self::Multicategorical)
    }
}

/// The columns of one table that have tensors.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Frame {
    /// They are in the order of their names' code points, as in a `TensorFrame`.
    pub columns: Vec<FrameColumn>,
    /// The statistics of the rows' own times, if they have any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<TimeStatistics>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct FrameColumn {
    pub name: String,
    pub stype: Stype,
    /// The numbers in a row: 1, but for an embedding.
    pub width: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub categories: Option<Categories>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub numbers: Option<NumberStatistics>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub times: Option<TimeStatistics>,
}

/// A column's values as text, the most frequent first. A value's code is its position.
#[derive(Clone, Serialize, Deserialize)]
pub struct Categories {
    /// What the text stands for: `string`, `integer`, `float` or `bool`.
    pub kind: String,
    pub words: Vec<String>,
    pub counts: Vec<u64>,
}

/// The statistics of a column's finite numbers.
#[derive(Clone, Serialize, Deserialize)]
pub struct NumberStatistics {
    pub mean: f64,
    /// It is that of the population.
    pub std: f64,
    /// The least, the quartiles and the greatest.
    pub quantiles: [f64; 5],
}

/// The statistics of a column's times, in seconds.
#[derive(Clone, Serialize, Deserialize)]
pub struct TimeStatistics {
    /// The first of all rows, known or not. PyTorch Frame's encoder fails on an earlier year.
    pub first: i64,
    pub oldest: i64,
    pub median: i64,
    pub newest: i64,
}

impl FrameColumn {
    pub fn new(name: &str, stype: Stype) -> Self {
        Self {
            name: name.to_owned(),
            stype,
            width: 1,
            categories: None,
            numbers: None,
            times: None,
        }
    }

    pub fn words(&self) -> &[String] {
        self.categories.as_ref().map_or(&[], |categories| &categories.words)
    }
}

impl Frame {
    /// The types whose columns stand side by side in one matrix each.
    pub const STACKED: [Stype; 4] =
        [Stype::Numerical, Stype::Categorical, Stype::Timestamp, Stype::Embedding];

    pub fn of_type(&self, stype: Stype) -> impl Iterator<Item = &FrameColumn> {
        self.columns.iter().filter(move |column| column.stype == stype)
    }

    /// The type of a row of a stacked matrix, unless it has no columns.
    pub fn tensor(&self, stype: Stype) -> Option<TensorType> {
        let most_codes = self.of_type(stype).map(|column| column.words().len()).max()?;
        let element = match stype {
            Stype::Numerical | Stype::Embedding => Element::Float32,
            Stype::Timestamp => Element::Int64,
            _ if most_codes <= i8::MAX as usize => Element::Int8,
            _ if most_codes <= i16::MAX as usize => Element::Int16,
            _ => Element::Int32,
        };
        Some(TensorType { element, shape: vec![self.of_type(stype).map(|c| c.width).sum()] })
    }

    /// An estimate of the encoded rows: the matrices, then a list for each column of several
    /// categories.
    pub fn planned(&self, rows: u64) -> Table {
        const A_LIST: u64 = 16;
        let mut columns = Vec::new();
        for stype in Self::STACKED {
            if let Some(tensor) = self.tensor(stype) {
                let bytes = rows.saturating_mul(tensor.row_bytes() as u64);
                columns.push(Column::planned(stype.name(), tensor.data_type(), rows, bytes));
            }
        }
        for at in 0..self.of_type(Stype::Multicategorical).count() {
            let name = format!("{}{at}", Stype::Multicategorical.name());
            let lists = DataType::new_list(DataType::Int32, true);
            columns.push(Column::planned(&name, lists, rows, rows.saturating_mul(A_LIST)));
        }
        Table::new(rows, columns)
    }
}
