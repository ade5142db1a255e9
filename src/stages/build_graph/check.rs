//! The checks of what the keys of `build_graph` say together.

use std::collections::{HashMap, HashSet};

use indexmap::IndexSet;

use super::graph_spec::BuildGraph;
use super::tables::{ALL_ROWS, GraphTable};
use super::task::{MASKS, are_shares};
use crate::error::suggest;
use crate::features::check_features;
use crate::stages::prelude::*;
use crate::table::graph::Kind;

pub fn check_graph(graph: &BuildGraph) -> Result<(), Fault> {
    check_types(graph)?;
    if !matches!(graph.split.len(), 0 | 3) || !are_shares(&graph.split) {
        return Err(Fault::new(&["split"], "expected three shares that add up to at most 1"));
    }
    let tables = graph.tables();
    let negatives = graph.negatives();
    for table in &tables {
        let place = [&table.list()[..], &table.position.to_string()];
        check_table(table, &negatives).map_err(|fault| fault.under(&place))?;
        check_fit_on(graph, table).map_err(|fault| fault.under(&place))?;
    }
    let features: IndexSet<_> = tables.iter().flat_map(|table| table.features.keys()).collect();
    if let Some(name) = graph.labels.0.iter().find(|name| !features.contains(name)) {
        let cause = format!("no feature `{name}`; {}", suggest(name, features));
        return Err(Fault::new(&["labels"], cause));
    }
    Ok(())
}

/// Checks the names of the node types and the relations.
fn check_types(graph: &BuildGraph) -> Result<(), Fault> {
    let named: IndexSet<_> = graph.named_types().filter(|name| !name.is_empty()).collect();
    for name in &named {
        if name.contains([':', '/', '\0']) || name.starts_with('.') {
            let cause = format!(
                "{name:?} cannot name a node type: it must not hold `:` or `/`, or start with `.`"
            );
            return Err(Fault::new(&[], cause));
        }
    }
    check_twins("node types", named.iter().copied())?;
    check_twins("relations", graph.edges.iter().map(|table| table.relation.as_str()))?;
    let refuse = |key: &str, cause: &str| Err(Fault::new(&[key], cause));
    if graph.edges.is_empty() {
        return refuse("edges", "expected at least one table");
    }
    if named.len() > 1 && graph.named_types().any(str::is_empty) {
        return refuse(
            "edges",
            "with several node types, every `type`, `source_type` and `destination_type` must be \
             given",
        );
    }
    let mut has_one_relation = true;
    for table in &graph.edges {
        if !table.relation.is_empty() && !table.relation_column.is_empty() {
            return refuse("edges", "a table has `relation` or `relation_column`, not both");
        }
        has_one_relation &=
            table.relation == graph.edges[0].relation && table.relation_column.is_empty();
    }
    if graph.homogeneous && (named.len() > 1 || !has_one_relation) {
        return refuse("homogeneous", "that takes one node type and one relation");
    }
    Ok(())
}

/// Refuses two names that differ only in capitals or blanks, since one is likely a slip.
fn check_twins<'a>(what: &str, names: impl Iterator<Item = &'a str>) -> Result<(), Fault> {
    let mut seen = HashMap::new();
    for name in names {
        let plain = name.to_lowercase().replace(char::is_whitespace, "");
        let first = *seen.entry(plain).or_insert(name);
        if first != name {
            let cause = format!(
                "the {what} {first:?} and {name:?} differ only in capitals or blanks; spell them \
                 alike if they are one, and else rename one"
            );
            return Err(Fault::new(&["edges"], cause));
        }
    }
    Ok(())
}

fn check_table(table: &GraphTable, negatives: &IndexSet<&String>) -> Result<(), Fault> {
    let refuse = |cause: &str| Err(Fault::new(&[], cause));
    match (table.reading.has_path(), table.rows) {
        (false, None) => return refuse("missing key `path`, or `rows`"),
        (true, Some(_)) => return refuse("a table has `path` or `rows`, not both"),
        _ => {}
    }
    if let Some((name, _)) = table.features.iter().find(|(_, columns)| columns.is_empty()) {
        return refuse(&format!("feature `{name}` has no columns"));
    }
    if table.by_position && !table.features.is_empty() {
        return refuse("a table that is matched by position has `transforms`, not `features`");
    }
    if table.by_position && table.keyed_by == table.position {
        return refuse(&format!("no table has the ids of `{}`", table.type_name));
    }
    check_features("transforms", table.transforms)?;
    for (name, feature) in table.transforms {
        if feature.is_of_nodes() && table.kind == Kind::Nodes {
            return Err(Fault::new(&["transforms", name, "transform"], "it is for edges"));
        }
    }
    check_tasks(table)?;
    let others = table.fitted.iter().filter(|(_, feature)| !feature.is_of_nodes());
    for name in others.map(|(name, _)| name).chain(table.features.keys()) {
        if table.kind == Kind::Edges && negatives.contains(name) {
            return refuse(&format!("`{name}` names hard negatives elsewhere"));
        }
    }
    Ok(())
}

fn check_fit_on(graph: &BuildGraph, table: &GraphTable) -> Result<(), Fault> {
    let mut known = Vec::from_iter(
        table.tasks.iter().filter_map(|task| task.mask_names().first()).map(String::as_str),
    );
    if graph.split_on == table.kind && !graph.split.is_empty() {
        known.push(MASKS[0]);
    }
    match table.fit_on() {
        Some(mask) if !known.contains(&mask.as_str()) => {
            let advice = suggest(mask, known.into_iter().chain([ALL_ROWS]));
            let cause = format!(
                "`{mask}` is not the training mask of this table's tasks, or of the graph's `split`; {advice}"
            );
            Err(Fault::new(&["fit_on"], cause))
        }
        _ => Ok(()),
    }
}

/// Checks each task, and that its label and masks have names of their own.
fn check_tasks(table: &GraphTable) -> Result<(), Fault> {
    let made = table.transforms.iter().flat_map(|(name, feature)| feature.outputs(name));
    let mut names: HashSet<_> =
        made.map(str::to_owned).chain(table.features.keys().cloned()).collect();
    let mut labels = Vec::new();
    for (at, task) in table.tasks.iter().enumerate() {
        let place = ["tasks", &at.to_string()];
        task.check(table.kind).map_err(|fault| fault.under(&place))?;
        // Two tasks may split one label differently.
        let label = task.label().filter(|label| !labels.contains(label));
        for name in label.iter().map(|(name, _)| name).chain(task.mask_names()) {
            if !names.insert(name.clone()) {
                let cause = format!("two things are named `{name}`; each needs a name of its own");
                return Err(Fault::new(&place, cause));
            }
        }
        labels.extend(label);
    }
    Ok(())
}
