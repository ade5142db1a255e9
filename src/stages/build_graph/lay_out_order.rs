//! Lays out the members that move encoded columns from the order of their table's rows to that of the
//! nodes or the edges. Where the two orders are known to agree, there are none.

use super::absent::takes_nulls;
use super::arrange_edges::{self, ArrangeEdges, EdgeColumns};
use super::arrange_nodes::{self, ArrangeNodes};
use super::graph_spec::Missing;
use super::lay_out_features::Encoded;
use super::layout::{Layout, TableRef, at_port};
use super::tables::GraphTable;
use super::task::Task;
use crate::plan::Feed;
use crate::stages::prelude::*;
use crate::table::graph::Kind;

/// The columns that are arranged together, by the key of the plan that they come from.
#[derive(Clone, Copy, PartialEq)]
pub enum Pass {
    Features,
    /// These include the labels and masks of `tasks`.
    Transforms,
    /// These say which rows have the graph's `labels`.
    Labels,
    Split,
}

impl Pass {
    fn member_name(self, tables: &str) -> String {
        match self {
            Self::Features => format!("{tables}_features_arranged"),
            Self::Transforms => format!("{tables}_arranged"),
            Self::Labels => format!("{tables}_labels_arranged"),
            Self::Split => format!("{tables}_split_arranged"),
        }
    }
}

/// Returns the outputs that have the `encoded` columns of the `tables` by type, and in its order.
pub fn arrange(
    layout: &mut Layout,
    tables: &[GraphTable],
    encoded: &Encoded,
    pass: Pass,
) -> Result<Vec<Feed>, Fault> {
    // A family is a table with ids, and those that are matched with it by position.
    let mut families = vec![Vec::new(); tables.len()];
    for table in tables {
        families[table.keyed_by].push(table);
    }
    families.retain(|family| !family.is_empty());

    let mut arranged = Vec::new();
    let mut edges = ArrangeEdges { tables: Vec::new() };
    let mut edge_inputs = Vec::new();
    for (at, family) in families.iter().enumerate() {
        let first = family[0];
        let columns = family.iter().flat_map(|table| encoded[table.position].iter().cloned());
        let columns = Vec::from_iter(columns);
        if first.kind == Kind::Nodes {
            // Arranging also refuses a repeated id, so it is done once for each later table.
            let is_unchecked = pass == Pass::Transforms
                && !first.leads_type
                && family.iter().all(|table| table.features.is_empty());
            if !columns.is_empty() || is_unchecked {
                arranged.extend(arrange_node_table(layout, family, columns, pass)?);
            }
        } else if first.is_in_order {
            arranged.extend(columns.into_iter().map(|column| column.feed));
        } else {
            let keeps_order = first.leads_type && layout.graph.missing == Missing::Add;
            edges.tables.push(EdgeColumns {
                linked_as: at,
                encoded: columns.iter().map(|column| column.index).collect(),
                go_by_name: pass == Pass::Transforms && !keeps_order,
            });
            edge_inputs.extend(at_port("encoded", columns.into_iter().map(|column| column.feed)));
        }
    }
    if !edge_inputs.is_empty() {
        edge_inputs.extend(at_port("fates", layout.fates.clone()));
        let name = pass.member_name("edges");
        let [feed] = layout.add(name, &arrange_edges::INTERFACE, edges, edge_inputs)?;
        arranged.push(feed);
    }
    Ok(arranged)
}

/// As `arrange`, for the `columns` of node tables whose rows have the same ids.
pub fn arrange_node_table(
    layout: &mut Layout,
    family: &[&GraphTable],
    columns: Vec<TableRef>,
    pass: Pass,
) -> Result<Vec<Feed>, Fault> {
    let first = family[0];
    let feeds = Vec::from_iter(columns.into_iter().map(|column| column.feed));
    if first.is_in_order {
        return Ok(feeds);
    }
    let numbers = layout.numbers_of(first).pop().map(|numbers| numbers.table);
    let mut op = ArrangeNodes {
        numbers: numbers.as_ref().map(|numbers| numbers.index),
        labels: Vec::new(),
        required: None,
    };
    if pass == Pass::Transforms {
        let labels = family.iter().flat_map(|table| table.tasks).filter_map(Task::label);
        op.labels = labels.map(|(name, _)| name).collect();
        let required = family.iter().flat_map(|table| table.transforms).find(|(name, feature)| {
            !takes_nulls(feature)
                && !feature.transform.is_label()
                && !layout.graph.is_mask_column(name, feature)
        });
        op.required = required.map(|(name, _)| name.clone());
    }
    let mut inputs = at_port("encoded", feeds);
    inputs.push(("ids", layout.ids[first.type_name.as_str()].clone()));
    inputs.push(("table", layout.ids_of(first)));
    inputs.extend(at_port("numbers", numbers.map(|numbers| numbers.feed)));
    let name = pass.member_name(&format!("nodes{}", first.keyed_by));
    let [arranged] = layout.add(name, &arrange_nodes::INTERFACE, op, inputs)?;
    Ok(vec![arranged])
}
