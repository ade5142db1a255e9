//! The descriptions of DGL's inputs: a chunked graph's `metadata.json`, and an assignment folder.

use std::ops::Range;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::document::{Document, Fault, typed};
use super::numeric::Format;
use super::text;
use crate::error::{Result, ensure, suggest};
use crate::table::Graph;

pub const MOST_PARTS: usize = 65_536;
pub const MOST_TYPES: usize = 32_000;

/// The most nodes, or edges, of one type. Sums over all types then fit 63 bits.
pub const MOST_ROWS: u64 = 1 << 48;

pub const PARTITION_META: &str = "partition_meta.json";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Nodes,
    Edges,
}

impl Kind {
    pub fn singular(self) -> &'static str {
        match self {
            Self::Nodes => "node",
            Self::Edges => "edge",
        }
    }
}

pub struct ChunkedGraph {
    pub graph: Graph,
    /// In type order.
    pub edges: IndexMap<String, FileGroup>,
    pub node_features: Vec<Feature>,
    pub edge_features: Vec<Feature>,
}

/// Files whose rows, end to end, are one column.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileGroup {
    /// The group, and the source of its row count, as messages name them.
    pub what: String,
    pub counted_in: PathBuf,
    pub format: Format,
    /// Each with the rows that the metadata says it holds, if it says.
    pub files: Vec<(PathBuf, Option<Range<u64>>)>,
    pub rows: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Feature {
    pub owner: String,
    pub name: String,
    pub group: FileGroup,
    /// Whether `graph_info` names it as a label or a mask.
    pub flat: bool,
}

impl FileGroup {
    pub fn paths(&self) -> impl Iterator<Item = PathBuf> {
        self.files.iter().map(|(path, _)| path.clone())
    }

    /// Compares the rows found in each file with what the metadata says.
    pub fn check_rows(&self, found: &[u64]) -> Result<()> {
        let (what, source) = (&self.what, self.counted_in.display());
        let mut total = 0u64;
        for ((path, stated), rows) in self.files.iter().zip(found) {
            let held = total..total.saturating_add(*rows);
            if let Some(stated) = stated.as_ref().filter(|stated| **stated != held) {
                crate::error::bail!(
                    Input,
                    "{}: it holds rows {held:?} of {what}, but {source} says {stated:?}",
                    path.display()
                );
            }
            total = held.end;
        }
        let Some(rows) = self.rows.filter(|rows| *rows != total) else { return Ok(()) };
        const LISTED: usize = 8;
        let each = self
            .files
            .iter()
            .zip(found)
            .map(|((path, _), rows)| format!("{} has {rows}", path.display()));
        let mut each: Vec<_> = each.take(LISTED).collect();
        each.extend((found.len() > LISTED).then(|| "...".to_owned()));
        let each = if each.is_empty() { "no files are listed".to_owned() } else { each.join(", ") };
        crate::error::bail!(
            Input,
            "{what}: found {total} rows, but {source} calls for {rows} ({each})"
        )
    }
}

/// The source type, relation and destination type in an edge type's name.
pub fn split_edge_type(name: &str) -> Option<[&str; 3]> {
    name.split(':').collect::<Vec<_>>().try_into().ok()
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
        ensure!(
            !path.is_dir(),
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
            let (key, mut features) = (format!("{}_data", kind.singular()), Vec::new());
            for (owner, groups) in section.unwrap_or_default() {
                let rows = known(kind, &owner, counts)
                    .map_err(|cause| Fault::new(&[&key, &owner], cause))?;
                for (name, group) in groups.into_iter().filter(|(_, group)| !group.data.is_empty())
                {
                    let group = group.resolve(path, format!("feature `{name}` of `{owner}`"), rows);
                    let group = group.map_err(|fault| fault.under(&[&key, &owner, &name]))?;
                    let flat = is_label_or_mask(&meta.graph_info, kind, &owner, &name);
                    features.push(Feature { owner: owner.clone(), name, group, flat });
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
            FormatName::Csv => {
                let delimiter = text::delimiter(self.format.delimiter.as_deref().unwrap_or(" "));
                Format::Csv(delimiter.map_err(|cause| Fault::new(&["format", "delimiter"], cause))?)
            }
        };
        let folder = crate::disk::parent(metadata);
        let file = |entry| match entry {
            Entry::Path(path) => (folder.join(path), None),
            Entry::Ranged(path, first, end) => (folder.join(path), Some(first..end)),
        };
        let files = self.data.into_iter().map(file).collect();
        Ok(FileGroup { what, counted_in: metadata.to_owned(), format, files, rows })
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

/// GraphStorm's rule for the features that are one-dimensional.
fn is_label_or_mask(info: &Value, kind: Kind, owner: &str, feature: &str) -> bool {
    // A reverse edge type shares the files, and so the labels, of its forward type.
    let forward = split_edge_type(owner)
        .and_then(|[a, relation, b]| Some(format!("{b}:{}:{a}", relation.strip_suffix("-rev")?)));
    let entry = |suffix: &str| &info[format!("{}type_{suffix}", &kind.singular()[..1])];
    let lists = |list: &Value, name: &str| {
        list.as_array().is_some_and(|list| list.iter().any(|item| item == name))
    };
    [Some(owner), forward.as_deref()].into_iter().flatten().any(|owner| {
        let (labelled, masks) = (lists(entry("label"), owner), &entry("to_label_masks")[owner]);
        let usual_mask =
            masks.is_null() && ["train_mask", "val_mask", "test_mask"].contains(&feature);
        lists(masks, feature) || labelled && (usual_mask || lists(entry("label_property"), feature))
    })
}

/// An assignment folder's `partition_meta.json`.
#[derive(Serialize, Deserialize)]
#[serde(expecting = "an object with `num_parts`")]
pub struct PartitionMeta {
    #[serde(default)]
    pub version: Value,
    pub num_parts: usize,
    pub algo_name: Option<String>,
}

impl PartitionMeta {
    pub fn load(folder: &Path) -> Result<Self> {
        let document = Document::read_json(&folder.join(PARTITION_META))?;
        let meta: Self = typed(&document.value).map_err(|fault| document.refuse(fault))?;
        Fault::unless_within("num_parts", meta.num_parts, 1..=MOST_PARTS)
            .map_err(|fault| document.refuse(fault))?;
        Ok(meta)
    }
}
