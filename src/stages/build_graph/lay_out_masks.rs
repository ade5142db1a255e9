//! Lays out the members that draw masks, or take them from files.

use super::graph_spec::Missing;
use super::lay_out_features::{Encoded, Labels};
use super::lay_out_order::{Pass, arrange, arrange_node_table};
use super::layout::{Feeds, Layout, TableRef, at_port};
use super::reading::Reading;
use super::shorthand;
use super::tables::GraphTable;
use super::take_ids::{self, TakeIds};
use super::task::{SplitFiles, Unit};
use super::task_split::{self, Rule, SETS, SplitTask};
use crate::plan::Feed;
use crate::stages::prelude::*;
use crate::table::graph::Kind;
use crate::table::tensor::Element;

/// Adds the masks of the tables' `tasks` to what is `encoded`.
pub fn add_tasks(
    layout: &mut Layout,
    tables: &[GraphTable],
    labels: &Labels,
    encoded: &mut Encoded,
) -> Result<(), Fault> {
    let graph = layout.graph;
    for table in tables {
        for (at, task) in table.tasks.iter().enumerate() {
            if task.mask_names().is_empty() {
                continue;
            }
            let name = format!("{}_split{at}", table.name());
            let label = task.label().map(|(name, _)| &labels[&(table.position, name)]);
            let mut inputs = at_port("label", label.map(|label| label.feed.clone()));
            inputs.push(("table", layout.ids_of(table)));
            let rule = match (&task.split_files, table.kind, task.split_by) {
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
            encoded[table.position].push(TableRef::first(masks));
            if task.count_classes {
                layout.assembled.push(("state", state));
            }
        }
    }
    Ok(())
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
        // The draw finds the node types in this name, which a colon in the relation would hide.
        let keys = &graph.edges[table.position];
        let [source, destination] = graph.ends(keys);
        let mut type_name = table.type_name.clone();
        if keys.relation.contains(':') && !table.is_in_order {
            type_name = format!("{source}:{}:{destination}", keys.relation.replace(':', "_"));
        }
        let name = format!("{}_split", table.name());
        let op = shorthand::split(graph, type_name);
        let [own] = layout.add(name, &task_split::INTERFACE, op, inputs)?;
        masks[table.position].push(TableRef::first(own));
    }
    arrange(layout, tables, &masks, Pass::Split)
}
