//! A published graph in a few lines.

use super::tables::{count, render};
use crate::profile::{Contents, Feature, Members};

/// Beyond these, a list ends with the count of the others.
const MOST_TYPES: usize = 40;
const MOST_FEATURES: usize = 12;

pub fn headline(contents: &Contents) -> String {
    let [nodes, edges] = [&contents.nodes, &contents.edges]
        .map(|types| count(types.iter().map(|of| of.count).sum()));
    match contents.parts {
        Some(1) => format!("{nodes} nodes and {edges} edges in 1 partition"),
        Some(parts) => format!("{nodes} nodes and {edges} edges in {parts} partitions"),
        None => format!("{nodes} nodes and {edges} edges in one graph"),
    }
}

fn feature(feature: &Feature) -> String {
    match feature.marked {
        Some(marked) => format!("{} ({} set)", feature.name, count(marked)),
        None => format!("{} {}", feature.name, feature.tensor),
    }
}

fn row(members: &Members) -> Vec<String> {
    let mut features = Vec::from_iter(members.features.iter().take(MOST_FEATURES).map(feature));
    if members.features.len() > MOST_FEATURES {
        features.push(format!("and {} more", members.features.len() - MOST_FEATURES));
    }
    vec![members.name.clone(), count(members.count), features.join(", ")]
}

pub fn text(contents: &Contents) -> String {
    let mut lines = vec![format!("{}: {}", contents.folder.display(), headline(contents))];
    let lists =
        [("node type", &contents.nodes), ("edge type", &contents.edges), ("task", &contents.tasks)];
    for (kind, types) in lists.into_iter().filter(|(_, types)| !types.is_empty()) {
        lines.push(render(
            &[kind, "count", "features"],
            1..2,
            types.iter().take(MOST_TYPES).map(row),
        ));
        if types.len() > MOST_TYPES {
            lines.push(format!("and {} more", types.len() - MOST_TYPES));
        }
    }
    lines.join("\n")
}
