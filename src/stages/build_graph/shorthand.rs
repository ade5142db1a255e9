//! The short spellings in terms of the long ones. A table's `features` are transforms that keep their
//! columns' type and shape, and the graph's `split` is a task for each type.

use super::graph_spec::BuildGraph;
use super::tables::GraphTable;
use super::task::MASKS;
use super::task_split::{Rule, SplitTask};
use crate::features::{Feature, Features, PlainRule};
use crate::params::Fill;
use crate::stages::prelude::*;
use crate::table::graph::Kind;
use crate::table::tensor::Element;

fn plain(columns: &[String], rule: PlainRule) -> Feature {
    Feature { columns: Names(columns.to_vec()), plain: Some(rule), ..Feature::default() }
}

fn is_label(graph: &BuildGraph, feature: &str) -> bool {
    const USUAL_LABELS: [&str; 5] = ["label", "labels", "class", "target", "y"];
    match &graph.labels.0[..] {
        [] => USUAL_LABELS.iter().any(|name| name.eq_ignore_ascii_case(feature)),
        named => named.iter().any(|name| name == feature),
    }
}

/// The transforms that a table's `features` stand for. In a mask a null is 0, and in a label it says
/// that there is none. Any other needs `fill_nulls`.
pub fn features(graph: &BuildGraph, table: &GraphTable) -> Features {
    let mut features = Features::new();
    for (name, columns) in &table.features {
        let rule = match graph.fill_nulls {
            _ if graph.is_mask(name) => PlainRule::Zero,
            fill if is_label(graph, name) => PlainRule::Nan(fill.unwrap_or_default().0),
            Some(Fill(None)) => PlainRule::Nan(None),
            Some(Fill(Some(fill))) => PlainRule::Fill(fill),
            None => PlainRule::Refuse,
        };
        features.insert(name.clone(), plain(columns, rule));
    }
    features
}

/// For each label among a table's `features`, the transform that says which rows have it.
pub fn has_labels(graph: &BuildGraph, table: &GraphTable) -> Features {
    let labels = table.features.iter().filter(|(name, _)| is_label(graph, name));
    labels.map(|(name, columns)| (name.clone(), plain(columns, PlainRule::HasLabel))).collect()
}

/// The task that the graph's `split` stands for in one node type or edge type.
pub fn split(graph: &BuildGraph, type_name: String) -> SplitTask {
    let shares = [0, 1, 2].map(|set| graph.split[set]);
    SplitTask {
        subject: type_name,
        label_table: 0,
        masks: MASKS.map(str::to_owned),
        mask_element: Element::Bool,
        rule: if graph.split_on == Kind::Nodes { Rule::Nodes(shares) } else { Rule::Pairs(shares) },
        seed: graph.seed,
        counts_classes: false,
        drops_unknown: false,
    }
}
