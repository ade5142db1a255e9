//! Lays out the members that draw masks, or take them from files.

use super::graph_spec::{BuildGraph, Missing};
use super::lay_out_features::{Encoded, Labels};
use super::lay_out_order::{Pass, arrange, arrange_node_table};
use super::layout::{Feeds, Layout, TableRef, at_port};
use super::reading::Reading;
use super::shorthand;
use super::tables::GraphTable;
use super::take_columns::{self, TakeColumns};
use super::take_ids::{self, TakeIds};
use super::task::{SETS, SplitFiles, Task, Unit};
use super::task_split::{self, Rule, SplitTask};
use crate::plan::Feed;
use crate::stages::prelude::*;
use crate::table::graph::Kind;
use crate::table::tensor::Element;

/// The members that the tasks of some tables have added.
pub struct Tasks {
    pub masks: Encoded,
    /// The outputs with the counts of classes.
    pub states: Vec<Feed>,
    /// For each table, the output whose first column marks the rows that its transforms are fitted on.
    pub training: Vec<Option<Feed>>,
}

/// Adds the masks of the tables' `tasks`.
pub fn add_tasks(
    layout: &mut Layout,
    tables: &[GraphTable],
    labels: &Labels,
) -> Result<Tasks, Fault> {
    let graph = layout.graph;
    let count = tables.len();
    let mut added =
        Tasks { masks: vec![Vec::new(); count], states: Vec::new(), training: vec![None; count] };
    for table in tables {
        for (at, task) in table.tasks.iter().enumerate() {
            if task.mask_names().is_empty() {
                continue;
            }
            let name = format!("{}_split{at}", table.name());
            let label = task.label().map(|(name, _)| &labels[&(table.position, name)]);
            let mut inputs = at_port("label", label.map(|label| label.feed.clone()));
            let rows = match task.splits_by_values() {
                true => take_values(layout, &name, table, task)?,
                false => layout.ids_of(table),
            };
            inputs.push(("table", rows));
            let rule = match (&task.split_files, table.kind, task.split_by) {
                _ if let Some(given) = &task.split_where => Rule::Conditions(given.conditions()),
                _ if task.split_column.is_some() => Rule::Named,
                (Some(files), ..) => {
                    inputs.extend(take_lists(layout, &name, &tables[table.keyed_by], files)?);
                    Rule::Listed
                }
                (_, Kind::Edges, Unit::Pairs) => Rule::Pairs(task.split),
                (_, Kind::Edges, Unit::Directions) => Rule::Directions(task.split),
                (_, Kind::Nodes, _) => Rule::Nodes(task.split),
            };
            let op = SplitTask {
                subject: table.type_name.clone(),
                label_table: label.map_or(0, |label| label.index),
                masks: task.masks.clone(),
                mask_element: Element::Int8,
                rule,
                seed: graph.seed,
                counts_classes: task.count_classes,
                drops_unknown: task.split_files.is_some() && graph.missing == Missing::Drop,
            };
            let [masks, state] = layout.add(name, &task_split::INTERFACE, op, inputs)?;
            if table.fit_on() == Some(&task.masks[0]) {
                added.training[table.position] = Some(masks.clone());
            }
            added.masks[table.position].push(TableRef::first(masks));
            if task.count_classes {
                added.states.push(state);
            }
        }
        // The graph's `split` follows from the ids, so it can be drawn for any table's rows.
        if table.fit_on().is_some() && added.training[table.position].is_none() {
            let op = shorthand::split(graph, name_for_draw(graph, table));
            let inputs = vec![("table", layout.ids_of(table))];
            let [masks] = layout.add(
                format!("{}_training", table.name()),
                &task_split::INTERFACE,
                op,
                inputs,
            )?;
            added.training[table.position] = Some(masks);
        }
    }
    Ok(added)
}

/// Reads the columns that say which set each row is in, for the member `split`.
fn take_values(
    layout: &mut Layout,
    split: &str,
    table: &GraphTable,
    task: &Task,
) -> Result<Feed, Fault> {
    let are_words = task.split_column.is_some();
    let columns = task.split_columns().into_iter().map(|name| (name, are_words)).collect();
    let op = TakeColumns { table: table.reading.clone(), columns, as_numbers: false };
    let mut inputs = Layout::rows_of(table);
    if table.by_position {
        inputs.push(("beside", layout.ids_of(table)));
    }
    let [values] = layout.add(format!("{split}_columns"), &take_columns::INTERFACE, op, inputs)?;
    Ok(values)
}

/// The draw finds the node types in an edge type's name, which a colon in the relation would hide.
fn name_for_draw(graph: &BuildGraph, table: &GraphTable) -> String {
    if table.kind == Kind::Nodes || table.is_in_order {
        return table.type_name.clone();
    }
    let keys = &graph.edges[table.position];
    let [source, destination] = graph.ends(keys);
    match keys.relation.contains(':') {
        true => format!("{source}:{}:{destination}", keys.relation.replace(':', "_")),
        false => table.type_name.clone(),
    }
}

/// Reads the files that list some of the ids of `table`, for the member `split`.
fn take_lists(
    layout: &mut Layout,
    split: &str,
    table: &GraphTable,
    files: &SplitFiles,
) -> Result<Feeds, Fault> {
    let mut lists = Vec::new();
    for (set, path) in SETS.into_iter().zip(files.sets()) {
        let Some(path) = path else { continue };
        let op = TakeIds {
            table: Reading::of_list(path, &files.columns.0, &table.reading),
            one_type: if table.kind == Kind::Edges { Some(false) } else { None },
            has_stated_types: true,
            allows_gaps: false,
        };
        let [ids] = layout.add(format!("{split}_{set}"), &take_ids::INTERFACE, op, Vec::new())?;
        lists.push((set, ids));
    }
    Ok(lists)
}

/// Adds the masks of the graph's `split`, and returns the outputs that have them by type. The
/// `tables` are of the kind that is split.
pub fn add_split(
    layout: &mut Layout,
    tables: &[GraphTable],
    has_labels: &Encoded,
) -> Result<Vec<Feed>, Fault> {
    match layout.graph.split_on {
        Kind::Nodes => split_nodes(layout, tables, has_labels),
        Kind::Edges => split_edges(layout, tables, has_labels),
    }
}

/// Nodes are split type by type, since some are in no node table.
fn split_nodes(
    layout: &mut Layout,
    tables: &[GraphTable],
    has_labels: &Encoded,
) -> Result<Vec<Feed>, Fault> {
    let mut all = Vec::new();
    for (at, (node_type, ids)) in layout.ids.clone().into_iter().enumerate() {
        let mut inputs = vec![("table", ids)];
        for (table, flags) in tables.iter().zip(has_labels) {
            if table.type_name == node_type && !flags.is_empty() {
                let flags = arrange_node_table(layout, &[table], flags.clone(), Pass::Labels)?;
                inputs.extend(at_port("has_labels", flags));
            }
        }
        let op = shorthand::split(layout.graph, node_type.to_owned());
        let [masks] = layout.add(format!("split{at}"), &task_split::INTERFACE, op, inputs)?;
        all.push(masks);
    }
    Ok(all)
}

fn split_edges(
    layout: &mut Layout,
    tables: &[GraphTable],
    has_labels: &Encoded,
) -> Result<Vec<Feed>, Fault> {
    let graph = layout.graph;
    let mut masks = vec![Vec::new(); tables.len()];
    for table in tables.iter().filter(|table| !table.by_position) {
        let flags = has_labels[table.position].iter().map(|flags| flags.feed.clone());
        let mut inputs = at_port("has_labels", flags);
        inputs.push(("table", layout.ids_of(table)));
        let name = format!("{}_split", table.name());
        let op = shorthand::split(graph, name_for_draw(graph, table));
        let [own] = layout.add(name, &task_split::INTERFACE, op, inputs)?;
        masks[table.position].push(TableRef::first(own));
    }
    arrange(layout, tables, &masks, Pass::Split)
}
