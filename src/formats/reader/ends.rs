//! Which columns a header names as the ends of edges, or as the ids of nodes.

/// What headers call the two ends of an edge, less `NODE_WORDS`. Of several pairs the first counts,
/// since `source` or `subject` may as well be an attribute.
const END_WORDS: [[&[&str]; 2]; 6] = [
    [&["src", "startid"], &["dst", "endid"]],
    [&["src", "source", "origin"], &["dst", "dest", "destination", "target", "tgt"]],
    [&["head"], &["tail"]],
    [&["from"], &["to"]],
    [&["subject"], &["object"]],
    [&["node1", "id1"], &["node2", "id2"]],
];
const NODE_WORDS: [&str; 7] = ["", "id", "node", "nodeid", "vertex", "index", "idx"];

/// What headers call the columns that say something about an edge.
const ATTRIBUTES: &str = "w weight rating score count value amount price quantity distance length \
    label type relation predicate time timestamp ts t date day year";

/// A column's name without its capitals and punctuation.
pub fn plain_name(name: &str) -> String {
    name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "")
}

/// Whether a name is that of a column which numbers the rows.
pub fn names_row_ids(name: &str) -> bool {
    const NAMES: [&str; 8] = ["", "id", "eid", "edge", "edgeid", "index", "rowid", "unnamed0"];
    NAMES.contains(&plain_name(name).as_str())
}

/// The one column that is called one of `words`. Neo4j's `:START_ID(Person)` is `startid`.
fn only(names: &[String], words: &[&str]) -> Option<usize> {
    let is_named = |name: &str| {
        let name = plain_name(name.split('(').next().unwrap_or(name));
        let mut rests = words.iter().filter_map(|word| name.strip_prefix(word));
        rests.any(|rest| NODE_WORDS.contains(&rest))
    };
    let mut found = (0..names.len()).filter(|&at| is_named(&names[at]));
    found.next().filter(|_| found.next().is_none())
}

pub fn named_node(names: &[String]) -> Option<usize> {
    only(names, &["id", "node"])
}

/// The columns that are called a source and a destination.
pub fn named_pair(names: &[String]) -> Option<[usize; 2]> {
    END_WORDS.into_iter().find_map(|[one, other]| Some([only(names, one)?, only(names, other)?]))
}

/// The ends by their own names; or else the only two columns that are no attributes, or that are ids.
pub fn ends_by_name(names: &[String]) -> Option<[usize; 2]> {
    let just_two = |holds: &dyn Fn(&str) -> bool| {
        Vec::from_iter((0..names.len()).filter(|&at| holds(&names[at]))).try_into().ok()
    };
    let is_attribute = |name: &str| ATTRIBUTES.split(' ').any(|word| word == plain_name(name));
    let is_id = |name: &str| {
        let has_ending = ["_id", "Id", "ID", " id", "-id"].iter().any(|end| name.ends_with(end));
        has_ending && !names_row_ids(name)
    };
    named_pair(names).or_else(|| just_two(&|name| !is_attribute(name))).or_else(|| just_two(&is_id))
}
