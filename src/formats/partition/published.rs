//! Reading an output folder back: its index, and its features and original ids as columns.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;

use super::{Container, Contents, Extras, INDEX, Structure, dgl};
use crate::disk;
use crate::error::{Result, ensure, error};
use crate::formats::document::{Document, Fault, typed};
use crate::formats::npy;
use crate::table::graph::{Kind, MOST_PARTS, MOST_ROWS};
use crate::table::tensor::TensorType;
use crate::table::{Column, Dataset, Shard, Table, length, starts};

#[derive(Deserialize)]
#[serde(expecting = "the metadata of partitions")]
struct Index {
    num_parts: usize,
    ntypes: IndexMap<String, usize>,
    etypes: IndexMap<String, usize>,
    node_map: IndexMap<String, Vec<[u64; 2]>>,
    edge_map: IndexMap<String, Vec<[u64; 2]>>,
    #[serde(default)]
    shuffle: Written,
}

/// What shuffle adds to the index. DGL's own pipeline does not.
#[derive(Default, Deserialize)]
pub struct Written {
    pub format: Structure,
    pub extras: Option<Extras>,
}

pub struct Published {
    pub folder: PathBuf,
    pub index: Value,
    pub parts: usize,
    pub written: Written,
    /// Tables without columns, by type, cut as the index says.
    nodes: Dataset,
    edges: Dataset,
}

impl Published {
    /// `path` is the folder, or its index.
    pub fn open(path: &Path) -> Result<Self> {
        let path = if disk::is_folder(path)? { path.join(INDEX) } else { path.to_owned() };
        let document = Document::read_json(&path)?;
        let check = |index: Index| {
            Fault::unless_within("num_parts", index.num_parts, 1..=MOST_PARTS)?;
            let cut = |key: &str,
                       mut types: IndexMap<String, usize>,
                       ranges: &IndexMap<String, Vec<[u64; 2]>>| {
                types.sort_by(|_, a, _, b| a.cmp(b));
                let table = |name: String| {
                    let is_range = |[start, end]: &[u64; 2]| start <= end && *end <= MOST_ROWS;
                    let ranges = ranges.get(&name).filter(|ranges| {
                        ranges.len() == index.num_parts && ranges.iter().all(is_range)
                    });
                    let ranges = ranges.ok_or_else(|| {
                        Fault::new(&[key, &name], "expected one range of ids a partition")
                    })?;
                    let cuts = starts(ranges.iter().map(|[start, end]| end - start));
                    Ok((
                        name,
                        Table {
                            rows: cuts[index.num_parts],
                            columns: Vec::new(),
                            cuts: Some(cuts),
                        },
                    ))
                };
                types.into_keys().map(table).collect::<Result<Vec<_>, _>>().map(Dataset::of)
            };
            Ok((
                cut("node_map", index.ntypes, &index.node_map)?,
                cut("edge_map", index.etypes, &index.edge_map)?,
                index.num_parts,
                index.shuffle,
            ))
        };
        let (nodes, edges, parts, written) =
            typed(&document.value).and_then(check).map_err(|fault| document.refuse(fault))?;
        Ok(Self {
            folder: disk::parent(&path).to_owned(),
            index: document.value,
            parts,
            written,
            nodes,
            edges,
        })
    }

    pub fn members(&self, kind: Kind) -> &Dataset {
        if kind == Kind::Nodes { &self.nodes } else { &self.edges }
    }

    fn files(&self, part: usize, contents: Contents) -> Vec<(Option<&str>, PathBuf)> {
        let (stem, key) = contents.names();
        match (&self.index[format!("part-{part}")][key], Container::from(self.written.format)) {
            (Value::Object(files), _) => files
                .iter()
                .map(|(name, file)| {
                    (Some(name.as_str()), self.folder.join(file.as_str().unwrap_or_default()))
                })
                .collect(),
            (Value::String(file), _) => vec![(None, self.folder.join(file))],
            (_, Container::Dgl) => vec![(None, self.folder.join(format!("part{part}/{stem}.dgl")))],
            (_, Container::Numpy) => Vec::new(),
        }
    }

    /// The index, and the files of these contents.
    pub fn paths(&self, contents: Contents) -> Vec<PathBuf> {
        (0..self.parts)
            .flat_map(|part| self.files(part, contents))
            .map(|(_, path)| path)
            .chain([self.folder.join(INDEX)])
            .collect()
    }

    /// Each of the `keys`, given with its type, as one column over all partitions.
    pub fn columns(&self, contents: Contents, keys: &[(String, &str)]) -> Result<Vec<Column>> {
        let (Contents::Features(kind) | Contents::OriginalIds(kind)) = contents;
        let mut columns: Vec<Column> = Vec::new();
        for part in 0..self.parts {
            let mut found: IndexMap<String, (TensorType, Shard)> = IndexMap::new();
            for (name, path) in self.files(part, contents) {
                match name {
                    Some(name) => drop(found.insert(name.to_owned(), npy::inspect(&path)?)),
                    None => found.extend(dgl::read_tensors(&path)?),
                }
            }
            for (at, (key, owner)) in keys.iter().enumerate() {
                let missing = || {
                    error!(
                        Input,
                        "{}: partition {part} has no `{key}` among its {}",
                        self.folder.display(),
                        contents.names().1
                    )
                };
                let (tensor, shard) = found.get(key).ok_or_else(missing)?;
                let (path, rows, expected) = (
                    shard.path.display(),
                    length(&shard.rows),
                    self.members(kind).table(owner)?.part_rows(part),
                );
                ensure!(
                    rows == expected,
                    Input,
                    "{path}: `{key}` has {rows} rows, but {INDEX} gives the partition {expected}"
                );
                columns.extend((part == 0).then(|| Column::new(key, tensor.data_type())));
                ensure!(
                    columns[at].data_type == tensor.data_type(),
                    Input,
                    "{path}: `{key}` is {tensor}, unlike in partition 0"
                );
                columns[at].append([shard.clone()]);
            }
        }
        Ok(columns)
    }

    pub fn require_original_ids(&self, kind: Kind) -> Result<()> {
        let contents = Contents::OriginalIds(kind);
        let (folder, key) = (self.folder.display(), contents.names().1);
        let listed = !self.index["part-0"][key].is_null();
        let paths = Vec::from_iter(self.files(0, contents).into_iter().map(|(_, path)| path));
        ensure!(
            listed || disk::find_each(&paths)?.iter().any(Option::is_some),
            Input,
            "{folder} has no original ids of {}s; write it with `save_{key}`, which `dispatch` \
             calls --save-{}",
            kind.singular(),
            key.replace('_', "-")
        );
        Ok(())
    }

    /// By type, cut into partitions: one column with the input ids.
    pub fn original_ids(&self, kind: Kind) -> Result<Dataset> {
        self.require_original_ids(kind)?;
        let keys: Vec<_> =
            self.members(kind).tables.keys().map(|name| (name.clone(), name.as_str())).collect();
        let columns = self.columns(Contents::OriginalIds(kind), &keys)?;
        self.members(kind).map(|at, table| {
            ensure!(
                columns[at].data_type.is_integer(),
                Input,
                "{}: the original ids of `{}` are not integers",
                self.folder.display(),
                keys[at].0
            );
            Ok(Table { columns: vec![columns[at].clone()], ..table.clone() })
        })
    }
}
