//! What DGL's server needs of a partition. It cannot map an empty array, and no layout avoids that.

use crate::error::{Result, bail, ensure};
use crate::table::graph::Kind;

/// Refuses a type with features that has too few members for any assignment.
pub fn check_enough(kind: Kind, type_name: &str, members: u64, parts: usize) -> Result<()> {
    ensure!(
        members >= parts as u64,
        Input,
        "{} type `{type_name}` has features, but only {members} members for {parts} partitions, \
         and DGL's server cannot start on one that has none; lower `parts`, leave out those \
         features, or set `format` to `numpy`",
        kind.singular()
    );
    Ok(())
}

/// Refuses a type with features that some partition lacks. `members` are by partition.
pub fn check_members(kind: Kind, type_name: &str, members: &[u64]) -> Result<()> {
    let Some(empty) = empty_partitions(members) else { return Ok(()) };
    let rule = if kind == Kind::Edges { " (an edge goes with its destination)" } else { "" };
    bail!(
        Input,
        "{} type `{type_name}` has features, but no member in {empty}{rule}, so DGL's server could \
         not start there; {REASSIGN}, leave out those features, or set `format` to `numpy`",
        kind.singular()
    )
}

/// Refuses a `graph.dgl` without edges. `edges` are by partition.
pub fn check_edges(edges: &[u64]) -> Result<()> {
    let Some(empty) = empty_partitions(edges) else { return Ok(()) };
    bail!(
        Input,
        "there are no edges in {empty}, so DGL's server could not start there; {REASSIGN}, or set \
         `format` to `graphbolt` or `numpy`"
    )
}

const REASSIGN: &str = "assign the nodes with the default `balance` or with fewer `parts`";

fn empty_partitions(counts: &[u64]) -> Option<String> {
    some_partitions((0..counts.len()).filter(|&part| counts[part] == 0))
}

/// Names a few of the partitions that a message is about.
pub fn some_partitions(parts: impl Iterator<Item = usize>) -> Option<String> {
    const NAMED: usize = 8;
    let parts = Vec::from_iter(parts.map(|part| part.to_string()));
    match parts.len() {
        0 => None,
        1 => Some(format!("partition {}", parts[0])),
        2..=NAMED => Some(format!("partitions {}", parts.join(", "))),
        count => {
            Some(format!("partitions {} and {} more", parts[..NAMED].join(", "), count - NAMED))
        }
    }
}
