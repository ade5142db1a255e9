//! Lays out the members that read, fit and encode the features and labels of the tables of one kind.

use std::collections::HashMap;
use std::path::Path;

use indexmap::IndexMap;

use super::absent::{self, AbsentRows, takes_nulls};
use super::embedding;
use super::encode::{self, Encode};
use super::fit_kept::{self, FitKept};
use super::graph_spec::{BuildGraph, Missing};
use super::layout::{Layout, TableRef, at_port};
use super::negatives::{self, FindNegatives};
use super::tables::{GraphTable, SharedFit, shared_fits};
use super::take_columns::{self, TakeColumns};
use crate::features::{Feature, Features, Method};
use crate::plan::Feed;
use crate::stages::batches::embed_text;
use crate::stages::features::fit::{self, Fit};
use crate::stages::prelude::*;
use crate::table::graph::Kind;

/// For each table of one kind, what has been made of its rows, in their order.
pub type Encoded = Vec<Vec<TableRef>>;

/// The encoded labels, by their table's position and their name.
pub type Labels = HashMap<(usize, String), TableRef>;

/// Which of a table's keys a feature comes from. The columns of each are read apart.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Spelling {
    Features,
    Transforms,
}

/// The features that one `fit` and one `encode_feature` make.
struct Job<'t> {
    tables: Vec<&'t GraphTable<'t>>,
    features: Features,
    spelling: Spelling,
    /// What stands before and after the step in the names of its members.
    name: [String; 2],
    /// For each table, the mask of the rows to fit on. It is empty if all count.
    masks: Vec<Feed>,
}

/// The outputs of a job.
struct Made {
    state: Feed,
    tensors: Feed,
}

impl<'t> Job<'t> {
    fn of(SharedFit { name, feature, tables }: &SharedFit<'t>, masks: Vec<Feed>) -> Self {
        let first = tables[0];
        // Users' names need not suit a stage's, so only the simple ones are used.
        let is_simple =
            name.len() <= 32 && name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_');
        let position = first.fitted.get_index_of(*name).unwrap_or(0);
        let word = if is_simple { name.to_string() } else { format!("-{position}") };
        Self {
            tables: tables.clone(),
            features: [(name.to_string(), (*feature).clone())].into(),
            spelling: Spelling::Transforms,
            name: [format!("{}_", first.name()), format!("_{word}")],
            masks,
        }
    }

    fn member_name(&self, step: &str) -> String {
        self.name.join(step)
    }
}

/// The tables of one kind, and the members that their features share.
pub struct FeatureLayout<'t> {
    tables: &'t [GraphTable<'t>],
    /// The outputs of `take_columns`, by the table's position.
    columns: HashMap<(usize, Spelling), Feed>,
    /// Those of `absent_rows`.
    absent: HashMap<(usize, Spelling), Feed>,
    /// The labels' jobs, by their position among the shared fits.
    labels: HashMap<usize, Made>,
}

impl<'t> FeatureLayout<'t> {
    pub fn new(tables: &'t [GraphTable<'t>]) -> Self {
        Self { tables, columns: HashMap::new(), absent: HashMap::new(), labels: HashMap::new() }
    }

    /// Adds what `lower` makes of each table's `features`. They are cheap, so each table's are one job.
    pub fn add_plain(
        &mut self,
        layout: &mut Layout,
        word: &str,
        lower: fn(&BuildGraph, &GraphTable) -> Features,
    ) -> Result<Encoded, Fault> {
        let mut encoded = vec![Vec::new(); self.tables.len()];
        for table in self.tables {
            let job = Job {
                tables: vec![table],
                features: lower(layout.graph, table),
                spelling: Spelling::Features,
                name: [format!("{}_{word}_", table.name()), String::new()],
                masks: Vec::new(),
            };
            if !job.features.is_empty() {
                encoded[table.position].push(TableRef::first(self.add_job(layout, job)?.tensors));
            }
        }
        Ok(encoded)
    }

    /// Adds the labels of the tables' tasks. They come before the masks, which other fits may need.
    pub fn add_labels(&mut self, layout: &mut Layout) -> Result<Labels, Fault> {
        let mut labels = Labels::new();
        for (at, fit) in shared_fits(self.tables).into_iter().enumerate() {
            if !fit.feature.transform.is_label() {
                continue;
            }
            let made = self.add_job(layout, Job::of(&fit, Vec::new()))?;
            for (index, table) in fit.tables.iter().enumerate() {
                labels.insert(
                    (table.position, fit.name.clone()),
                    TableRef { feed: made.tensors.clone(), index },
                );
            }
            self.labels.insert(at, made);
        }
        Ok(labels)
    }

    /// Adds the tables' `transforms`, each as a job of its own, and returns them with the labels.
    /// `training` has the mask of the rows to fit on, for the tables that have one.
    pub fn add_transforms(
        &mut self,
        layout: &mut Layout,
        training: &[Option<Feed>],
    ) -> Result<Encoded, Fault> {
        let mut encoded = vec![Vec::new(); self.tables.len()];
        for (at, fit) in shared_fits(self.tables).into_iter().enumerate() {
            let mut masks = Vec::new();
            if fit.feature.has_state() && fit.feature.transform != Method::TokenizeHf {
                masks
                    .extend(fit.tables.iter().filter_map(|table| training[table.position].clone()));
            }
            let Made { state, tensors } = match self.labels.remove(&at) {
                Some(label) => label,
                None if masks.is_empty() || masks.len() == fit.tables.len() => {
                    self.add_job(layout, Job::of(&fit, masks))?
                }
                None => {
                    let cause = format!(
                        "the tables that share `{}` must all be fitted on their training rows, or none; set `fit_on`",
                        fit.name
                    );
                    return Err(Fault::new(&["edges"], cause));
                }
            };
            layout.assembled.push(("state", state));
            for (index, table) in fit.tables.iter().enumerate() {
                encoded[table.position].push(TableRef { feed: tensors.clone(), index });
            }
        }
        Ok(encoded)
    }

    fn add_job(&mut self, layout: &mut Layout, mut job: Job) -> Result<Made, Fault> {
        let graph = layout.graph;
        let first = job.tables[0];
        let mut rows = Vec::new();
        for table in &job.tables {
            rows.push(self.columns(layout, table, job.spelling)?);
        }
        if let Some((name, feature)) =
            job.features.first().filter(|(_, of)| of.transform.is_embedding())
        {
            for (at, feed) in rows.iter_mut().enumerate() {
                let step = if at == 0 { "embed".to_owned() } else { format!("embed{at}") };
                let (op, inputs) =
                    (embedding::split(name, feature).0, vec![("rows", feed.clone())]);
                [*feed] = layout.add(job.member_name(&step), &embed_text::INTERFACE, op, inputs)?;
            }
            job.features[0] = embedding::split(name, feature).1;
        }
        // The nodes that a table lacks are no training rows.
        let own_rows = rows.clone();
        if first.kind == Kind::Nodes && !first.is_in_order && job.features.values().any(takes_nulls)
        {
            rows.push(self.absent_rows(layout, first, job.spelling)?);
        }
        let mut masks = Vec::new();
        for (name, feature) in &mut job.features {
            if graph.is_mask_column(name, feature) {
                // A mask's nulls pass as NaN, and then become 0.
                feature.keep_nan = true;
                masks.push(name.clone());
            }
        }
        let is_of_nodes = job.features[0].is_of_nodes();
        let state = add_fit(layout, &job, if job.masks.is_empty() { &rows } else { &own_rows })?;

        let type_name = if first.is_in_order { Some(first.type_name.clone()) } else { None };
        let mut inputs = [at_port("rows", rows), at_port("state", [state.clone()])].concat();
        let [tensors] = if is_of_nodes {
            let destination = graph.ends(&graph.edges[first.position])[1];
            inputs.push(("ids", layout.ids[destination].clone()));
            layout.add(
                job.member_name("encode"),
                &negatives::INTERFACE,
                FindNegatives { type_name },
                inputs,
            )?
        } else {
            layout.add(
                job.member_name("encode"),
                &encode::INTERFACE,
                Encode { type_name, masks },
                inputs,
            )?
        };
        Ok(Made { state, tensors })
    }

    /// The output that has a table's columns. Its member is added when it is first needed.
    fn columns(
        &mut self,
        layout: &mut Layout,
        table: &GraphTable,
        spelling: Spelling,
    ) -> Result<Feed, Fault> {
        if let Some(feed) = self.columns.get(&(table.position, spelling)) {
            return Ok(feed.clone());
        }
        let mut columns = IndexMap::new();
        let as_numbers = spelling == Spelling::Features;
        if as_numbers {
            columns.extend(table.features.values().flatten().map(|name| (name.clone(), false)));
        } else {
            for (name, feature) in &table.fitted {
                for column in feature.columns_of(name) {
                    *columns.entry(column).or_default() |= feature.reads_text();
                }
            }
        }
        columns.sort_keys();
        let mut inputs = Layout::rows_of(table);
        if table.by_position {
            inputs.push(("beside", layout.ids_of(table)));
        }
        let op = TakeColumns { table: table.reading.clone(), columns, as_numbers };
        let name = format!("{}_{}", table.name(), if as_numbers { "features" } else { "columns" });
        let [feed] = layout.add(name, &take_columns::INTERFACE, op, inputs)?;
        self.columns.insert((table.position, spelling), feed.clone());
        Ok(feed)
    }

    /// Likewise, the output that has the rows of the nodes that a table lacks.
    fn absent_rows(
        &mut self,
        layout: &mut Layout,
        table: &GraphTable,
        spelling: Spelling,
    ) -> Result<Feed, Fault> {
        if let Some(feed) = self.absent.get(&(table.position, spelling)) {
            return Ok(feed.clone());
        }
        let numbers = layout.numbers_of(table).pop().map(|numbers| numbers.table);
        let op = AbsentRows { numbers: numbers.as_ref().map(|numbers| numbers.index) };
        let mut inputs = at_port("numbers", numbers.map(|numbers| numbers.feed));
        inputs.push(("columns", self.columns(layout, table, spelling)?));
        inputs.push(("ids", layout.ids[table.type_name.as_str()].clone()));
        let word = if spelling == Spelling::Features { "features_absent" } else { "absent" };
        let [feed] =
            layout.add(format!("{}_{word}", table.name()), &absent::INTERFACE, op, inputs)?;
        self.absent.insert((table.position, spelling), feed.clone());
        Ok(feed)
    }
}

/// Returns the output that has the job's state.
fn add_fit(layout: &mut Layout, job: &Job, rows: &[Feed]) -> Result<Feed, Fault> {
    let graph = layout.graph;
    let first = job.tables[0];
    let is_plain = job.spelling == Spelling::Features;
    let mut op = Fit {
        features: job.features.clone(),
        saved: None,
        previous: None,
        of: String::new(),
        is_member: true,
        saved_index: layout.saved_index.clone(),
    };
    if !is_plain {
        op.saved.clone_from(&graph.saved);
    }
    if op.saved.is_none() && !graph.refit && job.features.values().any(Feature::has_state) {
        op.previous = graph.previous.get().map(Path::to_owned);
    }
    if is_plain || op.saved.is_some() || op.previous.is_some() {
        op.of.clone_from(&first.type_name);
    }
    let ranks_rows = job.features[0].transform == Method::RankGauss;
    let skips_dropped_rows = match first.kind {
        Kind::Nodes => graph.missing == Missing::Drop && !first.leads_type && is_plain,
        Kind::Edges => graph.missing != Missing::Error && (is_plain || ranks_rows),
    };
    let name = job.member_name("fit");
    let mut inputs = at_port("rows", rows.iter().cloned());
    inputs.extend(at_port("masks", job.masks.iter().cloned()));
    let [state] = if skips_dropped_rows && job.masks.is_empty() {
        let mut op = FitKept { fit: op, numbers: Vec::new() };
        for (input, table) in job.tables.iter().enumerate() {
            for numbers in layout.numbers_of(table) {
                op.numbers.push((input, numbers.table.index));
                inputs.extend([("numbers", numbers.table.feed), ("ids", numbers.ids)]);
            }
        }
        layout.add(name, &fit_kept::INTERFACE, op, inputs)?
    } else {
        layout.add(name, &fit::INTERFACE, op, inputs)?
    };
    Ok(state)
}
