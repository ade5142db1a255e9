//! What a model is to learn from one table: its label, and the split of its rows.

use indexmap::IndexMap;

use crate::features::{Feature, Method};
use crate::params::{Patterns, Sql, is_default};
use crate::sql::parse_condition;
use crate::stages::prelude::*;
use crate::table::graph::Kind;

pub const SETS: [&str; 3] = ["train", "val", "test"];
pub const MASKS: [&str; 3] = ["train_mask", "val_mask", "test_mask"];

/// How far from 1 rounding may take shares that add up to it.
pub const ROUNDING: f64 = 1e-9;

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `task`")]
pub struct Task {
    /// What is learnt.
    pub task: Goal,
    /// The column of labels, which may be words. Link prediction has none.
    pub column: Option<String>,
    /// The label's name. If left out, that of its column.
    pub name: Option<String>,
    /// The text between the classes, or the numbers, of one field.
    pub separator: Option<String>,
    /// Fill lists with zeros up to the longest.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pad: bool,
    /// Each word's class. If left out, the words are numbered in the order of their code points.
    pub mapping: Option<IndexMap<String, usize>>,
    /// The shares of the labelled rows for training, validation and testing, drawn by id. No masks,
    /// if all are 0.
    #[serde(default = "usual_shares")]
    pub split: [f64; 3],
    /// For edges: with `pairs`, all between two nodes get the same mask. With `directions`, for a
    /// directed graph, those that run the other way are drawn apart.
    #[serde(default)]
    pub split_by: Unit,
    /// Or the files that list each mask's ids, or pairs of ids.
    pub split_files: Option<SplitFiles>,
    /// Or the condition that a row of each set meets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub split_where: Option<SplitWhere>,
    /// Or the column that names each row's set: `train`, `val` or `test`. A null is in none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub split_column: Option<String>,
    /// The names of the three masks.
    #[serde(default = "usual_masks")]
    pub masks: [String; 3],
    /// Count the training rows of each class, for `write_state`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub count_classes: bool,
}

fn usual_shares() -> [f64; 3] {
    [0.8, 0.1, 0.1]
}

fn usual_masks() -> [String; 3] {
    MASKS.map(str::to_owned)
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Goal {
    Classification,
    Regression,
    LinkPrediction,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    #[default]
    #[serde(alias = "rows")]
    Pairs,
    Directions,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `train`, `val` or `test`")]
pub struct SplitFiles {
    /// A file, a folder or a pattern, or a list of them. No id may be in two sets.
    pub train: Option<Patterns>,
    /// Likewise.
    pub val: Option<Patterns>,
    /// Likewise.
    pub test: Option<Patterns>,
    /// Their column of ids, or the two of an edge's ends. If left out, they are found as in a table.
    #[serde(default)]
    pub columns: Names,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `train`, `val` or `test`")]
pub struct SplitWhere {
    /// A condition on the table's columns, such as `day < DATE '2025-01-01'`. No row may meet two.
    pub train: Option<Sql>,
    /// Likewise.
    pub val: Option<Sql>,
    /// Likewise.
    pub test: Option<Sql>,
}

impl SplitWhere {
    pub fn conditions(&self) -> [Option<String>; 3] {
        [&self.train, &self.val, &self.test].map(|text| Some(text.as_ref()?.0.clone()))
    }

    /// The columns that the conditions mention.
    fn columns(&self) -> Result<Vec<String>, Fault> {
        let mut columns = Vec::new();
        for (set, text) in SETS.into_iter().zip(self.conditions()) {
            let Some(text) = text else { continue };
            let condition =
                parse_condition(&text).map_err(|cause| Fault::new(&["split_where", set], cause))?;
            columns.extend(condition.columns().into_iter().map(str::to_owned));
        }
        if columns.is_empty() {
            return Err(Fault::new(&["split_where"], "expected a condition on a column"));
        }
        Ok(columns)
    }
}

impl SplitFiles {
    pub fn sets(&self) -> [Option<&Patterns>; 3] {
        [&self.train, &self.val, &self.test].map(Option::as_ref)
    }
}

impl Task {
    /// The label's name, and how it is made.
    pub fn label(&self) -> Option<(String, Feature)> {
        let column = self.column.clone()?;
        let feature = Feature {
            transform: if self.task == Goal::Regression { Method::Target } else { Method::Classes },
            columns: Names(vec![column.clone()]),
            separator: self.separator.clone(),
            pad: self.pad,
            mapping: self.mapping.clone(),
            ..Feature::default()
        };
        Some((self.name.clone().unwrap_or(column), feature))
    }

    /// The names of the masks that it makes. There are none if it splits nothing.
    pub fn mask_names(&self) -> &[String] {
        let is_drawn = self.split_files.is_none() && !self.splits_by_values();
        if is_drawn && self.split == [0.0; 3] { &[] } else { &self.masks }
    }

    /// Whether a row's own values say which set it is in.
    pub fn splits_by_values(&self) -> bool {
        self.split_where.is_some() || self.split_column.is_some()
    }

    /// The columns that those values are in.
    pub fn split_columns(&self) -> Vec<String> {
        let mentioned = self.split_where.iter().flat_map(|of| of.columns().unwrap_or_default());
        mentioned.chain(self.split_column.clone()).collect()
    }

    pub fn check(&self, kind: Kind) -> Result<(), Fault> {
        let predicts_links = self.task == Goal::LinkPrediction;
        let id_columns = if kind == Kind::Nodes { 1 } else { 2 };
        let files = self.split_files.as_ref();
        let refuse = |key: &str, cause: &str| Err(Fault::new(&[key], cause));
        if predicts_links && kind == Kind::Nodes {
            return refuse("task", "links are predicted on edges");
        }
        if predicts_links && self.column.is_some() {
            return refuse("column", "link prediction has no labels");
        }
        let rules = [
            self.split != usual_shares(),
            files.is_some(),
            self.split_where.is_some(),
            self.split_column.is_some(),
        ];
        if self.splits_by_values() && rules.into_iter().filter(|is_given| *is_given).count() > 1 {
            return refuse(
                "task",
                "expected one of `split`, `split_files`, `split_where` and `split_column`",
            );
        }
        if let Some(conditions) = &self.split_where {
            conditions.columns()?;
        }
        if !predicts_links && self.column.is_none() && files.is_none() && !self.splits_by_values() {
            return refuse("task", "this task needs a column of labels");
        }
        if !are_shares(&self.split) {
            return refuse("split", "expected three shares that add up to at most 1");
        }
        if files.is_some_and(|files| files.sets().iter().all(Option::is_none)) {
            return refuse("split_files", "it names no files");
        }
        if files.is_some_and(|files| ![0, id_columns].contains(&files.columns.0.len())) {
            return refuse(
                "split_files",
                "expected one column of ids for nodes, and two for edges",
            );
        }
        if self.count_classes && self.task != Goal::Classification {
            return refuse("count_classes", "only classification has classes");
        }
        self.label().map_or(Ok(()), |(_, label)| label.check())
    }
}

pub fn are_shares(shares: &[f64]) -> bool {
    shares.iter().all(|share| *share >= 0.0) && shares.iter().sum::<f64>() <= 1.0 + ROUNDING
}
