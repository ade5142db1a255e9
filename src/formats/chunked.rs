//! The `metadata.json` of a graph in DGL's chunked format.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::document::{Document, Fault, typed};
use super::file_group::FileGroup;
use super::reader::{self, Format};
use crate::disk;
use crate::error::{Result, ensure, suggest};
use crate::table::graph::{Graph, Kind, MOST_ROWS, MOST_TYPES, is_mask, split_edge_type};

/// A graph in DGL's chunked format: its types, and the files of its edges and features.
pub struct ChunkedGraph {
    pub graph: Graph,
    /// In type order.
    pub edges: IndexMap<String, FileGroup>,
    pub node_features: Vec<Feature>,
    pub edge_features: Vec<Feature>,
}

/// One node or edge feature of a chunked graph, with its files.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Feature {
    pub type_name: String,
    pub name: String,
    pub group: FileGroup,
    /// Whether `graph_info` names it as a label or a mask.
    pub flat: bool,
    /// Whether `graph_info`, or its own name, says that it is a mask.
    pub is_mask: bool,
}

#[derive(Deserialize)]
#[serde(expecting = "the metadata of a chunked graph")]
struct Metadata {
    graph_name: String,
    node_type: Vec<String>,
    edge_type: Option<Vec<String>>,
    num_nodes_per_type: Option<Vec<u64>>,
    num_edges_per_type: Option<Vec<u64>>,
    num_nodes_per_chunk: Option<Vec<Vec<u64>>>,
    num_edges_per_chunk: Option<Vec<Vec<u64>>>,
    edges: Option<IndexMap<String, Group>>,
    node_data: Option<IndexMap<String, IndexMap<String, Group>>>,
    edge_data: Option<IndexMap<String, IndexMap<String, Group>>>,
    #[serde(default)]
    graph_info: Value,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with `format` and `data`")]
struct Group {
    format: GroupFormat,
    data: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with `name`")]
struct GroupFormat {
    name: FormatName,
    delimiter: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum FormatName {
    Csv,
    Numpy,
    Parquet,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a path, or [path, first id, end id]")]
enum Entry {
    Path(PathBuf),
    Ranged(PathBuf, u64, u64),
}

type Counts = IndexMap<String, Option<u64>>;

impl ChunkedGraph {
    pub fn load(path: &Path) -> Result<Self> {
        // A bucket that has been asked for the file need not be asked whether it is a folder.
        ensure!(
            disk::open(path).is_ok() || !disk::is_folder(path)?,
            Input,
            "{} is a folder; name the graph's metadata.json",
            path.display()
        );
        let document = Document::read_json(path)?;
        typed(&document.value)
            .and_then(|meta| Self::check(meta, path))
            .map_err(|fault| document.refuse(fault))
    }

    pub fn features(&self, kind: Kind) -> &[Feature] {
        if kind == Kind::Nodes { &self.node_features } else { &self.edge_features }
    }

    fn check(meta: Metadata, path: &Path) -> Result<Self, Fault> {
        let edge_types = meta.edge_type.unwrap_or_default();
        let nodes = counts(
            Kind::Nodes,
            &meta.node_type,
            meta.num_nodes_per_type,
            meta.num_nodes_per_chunk,
        )?;
        let edge_counts =
            counts(Kind::Edges, &edge_types, meta.num_edges_per_type, meta.num_edges_per_chunk)?;
        for (at, name) in meta.node_type.iter().enumerate() {
            if name.is_empty() || name.contains([':', '/', '\0']) {
                let cause = format!(
                    "{name:?} cannot name a node type: it must not be empty, or hold `:` or `/`"
                );
                return Err(Fault::new(&["node_type", &at.to_string()], cause));
            }
        }
        for (at, name) in edge_types.iter().enumerate() {
            let fault = |cause| Fault::new(&["edge_type", &at.to_string()], cause);
            let [source, _, destination] = split_edge_type(name).ok_or_else(|| {
                fault(format!("`{name}` is not of the form source:relation:destination"))
            })?;
            for end in [source, destination] {
                known(Kind::Nodes, end, &nodes)
                    .map_err(|cause| fault(format!("in `{name}`: {cause}")))?;
            }
        }

        let mut listed = meta.edges.unwrap_or_default();
        for name in listed.keys() {
            known(Kind::Edges, name, &edge_counts)
                .map_err(|cause| Fault::new(&["edges", name], cause))?;
        }
        let mut edges = IndexMap::new();
        for (name, rows) in &edge_counts {
            let none = || Group {
                format: GroupFormat { name: FormatName::Numpy, delimiter: None },
                data: Vec::new(),
            };
            let group = listed.swap_remove(name).unwrap_or_else(none).resolve(
                path,
                format!("edge type `{name}`"),
                *rows,
            );
            edges.insert(name.clone(), group.map_err(|fault| fault.under(&["edges", name]))?);
        }

        let features = |kind: Kind,
                        section: Option<IndexMap<String, IndexMap<String, Group>>>,
                        counts: &Counts| {
            let key = format!("{}_data", kind.singular());
            let mut features = Vec::new();
            for (type_name, groups) in section.unwrap_or_default() {
                let rows = known(kind, &type_name, counts)
                    .map_err(|cause| Fault::new(&[&key, &type_name], cause))?;
                for (name, group) in groups.into_iter().filter(|(_, group)| !group.data.is_empty())
                {
                    let group =
                        group.resolve(path, format!("feature `{name}` of `{type_name}`"), rows);
                    let group = group.map_err(|fault| fault.under(&[&key, &type_name, &name]))?;
                    let role = role(&meta.graph_info, kind, &type_name, &name);
                    let flat = role.is_some();
                    let is_mask = role == Some(Role::Mask) || is_mask(&name);
                    let type_name = type_name.clone();
                    features.push(Feature { type_name, name, group, flat, is_mask });
                }
            }
            Ok(features)
        };
        let node_features = features(Kind::Nodes, meta.node_data, &nodes)?;
        let edge_features = features(Kind::Edges, meta.edge_data, &edge_counts)?;
        let nodes = nodes
            .into_iter()
            .map(|(name, count)| Some((name, count?)))
            .collect::<Option<IndexMap<_, _>>>();
        let nodes = nodes.ok_or_else(|| {
            Fault::new(&[], "missing key `num_nodes_per_type` or `num_nodes_per_chunk`")
        })?;
        if nodes.is_empty() {
            return Err(Fault::new(&["node_type"], "a graph needs a node type"));
        }
        Ok(Self {
            graph: Graph { name: meta.graph_name, nodes, renamed: IndexMap::new() },
            edges,
            node_features,
            edge_features,
        })
    }
}

impl Group {
    fn resolve(self, metadata: &Path, what: String, rows: Option<u64>) -> Result<FileGroup, Fault> {
        let format = match self.format.name {
            FormatName::Numpy => Format::Numpy,
            FormatName::Parquet => Format::Parquet,
            FormatName::Csv => Format::Text,
        };
        let delimiter = self.format.delimiter.as_deref().filter(|_| format == Format::Text);
        let delimiter = reader::Delimiter::try_from(delimiter.unwrap_or(" ").to_owned())
            .map_err(|cause| Fault::new(&["format", "delimiter"], cause))?;
        let file = |(at, entry): (usize, Entry)| {
            let (path, rows) = match entry {
                Entry::Path(path) => (path, None),
                Entry::Ranged(path, first, end) => (path, Some(first..end)),
            };
            let path = disk::join(disk::parent(metadata), &path);
            Ok((path.map_err(|cause| Fault::new(&["data", &at.to_string()], cause))?, rows))
        };
        let files = self.data.into_iter().enumerate().map(file).collect::<Result<_, Fault>>()?;
        Ok(FileGroup { what, counted_in: metadata.to_owned(), format, delimiter, files, rows })
    }
}

fn known(kind: Kind, name: &str, counts: &Counts) -> Result<Option<u64>, String> {
    let unknown =
        || format!("unknown {} type `{name}`; {}", kind.singular(), suggest(name, counts.keys()));
    counts.get(name).copied().ok_or_else(unknown)
}

/// Each type's count, from whichever spellings the file has.
fn counts(
    kind: Kind,
    types: &[String],
    per_type: Option<Vec<u64>>,
    per_chunk: Option<Vec<Vec<u64>>>,
) -> Result<Counts, Fault> {
    let word = kind.singular();
    let [names_key, type_key, chunk_key] =
        [format!("{word}_type"), format!("num_{word}s_per_type"), format!("num_{word}s_per_chunk")];
    if types.len() > MOST_TYPES {
        return Err(Fault::new(
            &[&names_key],
            format!("{} types are above the limit of {MOST_TYPES}", types.len()),
        ));
    }
    let sum = |chunks: Vec<u64>| chunks.into_iter().fold(0, u64::saturating_add);
    let summed: Option<Vec<u64>> = per_chunk.map(|lists| lists.into_iter().map(sum).collect());
    for (key, counts) in [(&type_key, &per_type), (&chunk_key, &summed)] {
        let Some(counts) = counts else { continue };
        if counts.len() != types.len() {
            return Err(Fault::new(
                &[key],
                format!("{} counts for the {} types of `{names_key}`", counts.len(), types.len()),
            ));
        }
        if let Some(count) = counts.iter().find(|count| **count > MOST_ROWS) {
            return Err(Fault::new(&[key], format!("{count} is above the limit of {MOST_ROWS}")));
        }
    }
    let mut counts = Counts::new();
    for (at, name) in types.iter().enumerate() {
        let [stated, summed] =
            [&per_type, &summed].map(|counts| counts.as_ref().map(|counts| counts[at]));
        if let Some((stated, summed)) = stated.zip(summed).filter(|(a, b)| a != b) {
            return Err(Fault::new(
                &[&chunk_key],
                format!("`{name}` sums to {summed}, but `{type_key}` says {stated}"),
            ));
        }
        if counts.insert(name.clone(), stated.or(summed)).is_some() {
            return Err(Fault::new(
                &[&names_key, &at.to_string()],
                format!("`{name}` stands twice"),
            ));
        }
    }
    Ok(counts)
}

#[derive(PartialEq)]
enum Role {
    Label,
    Mask,
}

/// What `graph_info` says of a feature. GraphStorm makes those with a role one-dimensional.
fn role(info: &Value, kind: Kind, type_name: &str, feature: &str) -> Option<Role> {
    // A reverse edge type shares the files, and so the labels, of its forward type.
    let forward = split_edge_type(type_name)
        .and_then(|[a, relation, b]| Some(format!("{b}:{}:{a}", relation.strip_suffix("-rev")?)));
    let entry = |suffix: &str| &info[format!("{}type_{suffix}", &kind.singular()[..1])];
    let lists = |list: &Value, name: &str| {
        list.as_array().is_some_and(|list| list.iter().any(|item| item == name))
    };
    [Some(type_name), forward.as_deref()].into_iter().flatten().find_map(|type_name| {
        let labelled = lists(entry("label"), type_name);
        let masks = &entry("to_label_masks")[type_name];
        let usual_mask =
            masks.is_null() && ["train_mask", "val_mask", "test_mask"].contains(&feature);
        if lists(masks, feature) || labelled && usual_mask {
            return Some(Role::Mask);
        }
        (labelled && lists(entry("label_property"), feature)).then_some(Role::Label)
    })
}
