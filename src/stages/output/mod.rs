//! Operators that write files for users.

mod arrays;
mod encoded;
mod feature_mover;
mod feature_rows;
mod journal;
pub mod publish;
mod staged_files;
mod staging;
pub mod write;
pub mod write_assignment;
pub mod write_features;
pub mod write_graph;
pub mod write_ids;
pub mod write_mapping;
pub mod write_state;
pub mod write_whole_graph;

fn is_plain_name(name: &str) -> bool {
    !name.is_empty() && !name.starts_with('.') && !name.contains(['/', '\0'])
}

/// Names a few of the partitions that a warning is about.
fn some_partitions(parts: impl Iterator<Item = usize>) -> Option<String> {
    const NAMED: usize = 8;
    let parts: Vec<_> = parts.map(|part| part.to_string()).collect();
    match parts.len() {
        0 => None,
        1 => Some(format!("partition {}", parts[0])),
        2..=NAMED => Some(format!("partitions {}", parts.join(", "))),
        count => {
            Some(format!("partitions {} and {} more", parts[..NAMED].join(", "), count - NAMED))
        }
    }
}
