//! Reading an output folder back: its index, and its features and original ids as columns.

use std::io::BufReader;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;

use super::stored::{Stored, Structure};
use super::{dgl, graphbolt, torch};
use crate::dataset::Dataset;
use crate::disk;
use crate::error::{InFile, Result, bail, ensure, error};
use crate::formats::arrays::{Array, EdgeField, End, INDEX};
use crate::formats::document::{Document, Fault, typed};
use crate::table::graph::{Kind, MOST_PARTS, MOST_ROWS};
use crate::table::{Column, Table, starts};

/// A partition's named tensors.
#[derive(Clone, Copy)]
pub enum Tensors {
    Features(Kind),
    OriginalIds(Kind),
}

impl Tensors {
    /// In a partition's entry of the index.
    pub fn key(self) -> &'static str {
        match self {
            Self::Features(Kind::Nodes) => "node_feats",
            Self::Features(Kind::Edges) => "edge_feats",
            Self::OriginalIds(Kind::Nodes) => "orig_nids",
            Self::OriginalIds(Kind::Edges) => "orig_eids",
        }
    }
}

/// Where an output has the ids from before partitioning.
pub enum IdFiles {
    ByPartition,
    /// The one file that `construct` writes.
    Mapping(PathBuf),
}

#[derive(Deserialize)]
#[serde(expecting = "the metadata of partitions")]
struct Index {
    num_parts: usize,
    ntypes: IndexMap<String, usize>,
    etypes: IndexMap<String, usize>,
    node_map: IndexMap<String, Vec<[u64; 2]>>,
    edge_map: IndexMap<String, Vec<[u64; 2]>>,
}

/// A published output folder whose index has been read.
pub struct Published {
    pub index_file: PathBuf,
    pub index: Value,
    pub parts: usize,
    /// Tables without columns, by type, cut as the index says.
    nodes: Dataset,
    edges: Dataset,
}

/// A folder's `metadata.json`, or else the index that `construct` has named after its graph.
fn find_index(folder: &Path) -> Result<PathBuf> {
    let usual = folder.join(INDEX);
    if disk::exists(&usual)? {
        return Ok(usual);
    }
    let mut found = Vec::new();
    for path in disk::entries(folder)? {
        if path.extension().is_some_and(|ending| ending == "json") && is_index(&path)? {
            found.push(path);
        }
    }
    if let [first, second, ..] = &found[..] {
        let [first, second] = [first, second].map(|path| path.display());
        bail!(Input, "{first} and {second} are both indexes of partitions; name one of them");
    }
    Ok(found.pop().unwrap_or(usual))
}

/// The file is only skimmed, since the saved state beside an index may be large.
fn is_index(path: &Path) -> Result<bool> {
    let (file, _) = disk::open(path)?;
    match serde_json::from_reader::<_, Index>(BufReader::new(file.reader(0))) {
        Err(cause) if cause.is_io() => Err(std::io::Error::from(cause)).reading(path),
        parsed => Ok(parsed.is_ok()),
    }
}

impl Published {
    /// Whether a folder holds partitions, or a file is their index.
    pub fn is_at(path: &Path) -> Result<bool> {
        /// A folder with more JSON files than this is a table.
        const MOST_TRIED: usize = 16;
        let mut files =
            if disk::is_folder(path)? { disk::entries(path)? } else { vec![path.to_owned()] };
        files.retain(|file| file.extension().is_some_and(|ending| ending == "json"));
        for file in files.iter().take(MOST_TRIED) {
            if disk::is_file(file)? && is_index(file)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// `path` is the folder, or its index.
    pub fn open(path: &Path) -> Result<Self> {
        let path = if disk::is_folder(path)? { find_index(path)? } else { path.to_owned() };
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
            ))
        };
        let (nodes, edges, parts) =
            typed(&document.value).and_then(check).map_err(|fault| document.refuse(fault))?;
        Ok(Self { index_file: path, index: document.value, parts, nodes, edges })
    }

    pub fn folder(&self) -> &Path {
        disk::parent(&self.index_file)
    }

    pub fn members(&self, kind: Kind) -> &Dataset {
        if kind == Kind::Nodes { &self.nodes } else { &self.edges }
    }

    /// The new ids of a type in each partition.
    pub fn new_ids(&self, kind: Kind, type_name: &str) -> Vec<[u64; 2]> {
        let ranges = &self.index[format!("{}_map", kind.singular())][type_name];
        Vec::deserialize(ranges).unwrap_or_default()
    }

    fn entry(&self, part: usize) -> &Value {
        &self.index[format!("part-{part}")]
    }

    /// The files of DGL's tensors, and those of NumPy with the name of the one that each holds.
    fn files(&self, part: usize, contents: Tensors) -> Vec<(Option<&str>, PathBuf)> {
        let entry = self.entry(part);
        let path = |file: &Value| self.folder().join(file.as_str().unwrap_or_default());
        match (&entry[contents.key()], contents) {
            (Value::Object(files), _) => {
                files.iter().map(|(name, file)| (Some(name.as_str()), path(file))).collect()
            }
            (file @ Value::String(_), _) => vec![(None, path(file))],
            // DGL's own pipeline does not list them.
            (_, Tensors::OriginalIds(_)) if entry["edge_index"].is_null() => {
                vec![(None, self.folder().join(format!("part{part}/{}.dgl", contents.key())))]
            }
            _ => Vec::new(),
        }
    }

    pub fn tensors(&self, part: usize, contents: Tensors) -> Result<IndexMap<String, Stored>> {
        let mut found = IndexMap::new();
        for (name, path) in self.files(part, contents) {
            match name {
                Some(name) => found.extend([(name.to_owned(), Stored::of_npy(&path)?)]),
                None => found.extend(dgl::tensors(&path)?),
            }
        }
        Ok(found)
    }

    /// The tensors of the first partition. In a bucket, those of some more come in the same time.
    pub fn first_tensors(&self, contents: Tensors) -> Result<Vec<IndexMap<String, Stored>>> {
        const AT_ONCE: usize = 16;
        let most = if disk::properties(self.folder()).is_remote { AT_ONCE } else { 1 };
        let parts = Vec::from_iter(0..self.parts.min(most));
        disk::each_in(self.folder(), &parts, |&part| self.tensors(part, contents))
    }

    /// By type. Empty if the output has none.
    pub fn input_ids(&self, part: usize, kind: Kind) -> Result<IndexMap<String, Stored>> {
        let mapping = match self.id_files(kind)? {
            None => return Ok(IndexMap::new()),
            Some(IdFiles::ByPartition) => return self.tensors(part, Tensors::OriginalIds(kind)),
            Some(IdFiles::Mapping(path)) => path,
        };
        let own = |((name, table), vector): ((&String, &Table), Stored)| {
            let offset = vector.offset + table.part(part).start * vector.element.bytes() as u64;
            (name.clone(), Stored { offset, shape: vec![table.part_rows(part)], ..vector })
        };
        let types = self.members(kind).tables.iter();
        Ok(types.zip(self.mapped_ids(kind, &mapping)?).map(own).collect())
    }

    /// A vector for each type, over all partitions.
    fn mapped_ids(&self, kind: Kind, mapping: &Path) -> Result<Vec<Stored>> {
        let vectors = torch::id_mapping(mapping)?;
        let counts = self.members(kind).tables.values().map(|table| table.rows);
        let fits = vectors.iter().map(Stored::rows).eq(counts);
        ensure!(fits, Input, "{}: it does not fit these partitions", mapping.display());
        Ok(vectors)
    }

    pub fn structure(&self, part: usize) -> Result<Structure> {
        let entry = self.entry(part);
        let path = |key: &str| {
            let missing =
                || error!(Input, "{}: partition {part} has no `{key}`", self.folder().display());
            entry[key].as_str().map(|file| self.folder().join(file)).ok_or_else(missing)
        };
        if self.index["shuffle"]["format"] == "graphbolt" {
            return graphbolt::graph(&path("part_graph_graphbolt")?);
        } else if entry["edge_index"].is_null() {
            return dgl::graph(&path("part_graph")?);
        }
        let both = Stored::of_npy(&path("edge_index")?)?;
        let [2, edges] = both.shape[..] else {
            return Err(error!(Input, "{}: it has not two rows", both.path.display()));
        };
        let sources = Stored { shape: vec![edges], ..both };
        let destinations = Stored { offset: sources.bytes().end, ..sources.clone() };
        let arrays = [
            (Array::Edges(EdgeField::End(End::Source)), sources),
            (Array::Edges(EdgeField::End(End::Destination)), destinations),
            (Array::Edges(EdgeField::Type), Stored::of_npy(&path("edge_types")?)?),
            (Array::NodeTypes, Stored::of_npy(&path("node_types")?)?),
            (Array::HaloIds, Stored::of_npy(&path("halo")?)?),
        ];
        Ok(Structure { arrays: arrays.into(), ..Structure::default() })
    }

    /// The files with the original ids, and the index.
    pub fn id_paths(&self, kind: Kind) -> Result<Vec<PathBuf>> {
        let of_part = |part| self.files(part, Tensors::OriginalIds(kind));
        let mut paths = match self.require_original_ids(kind)? {
            IdFiles::ByPartition => {
                (0..self.parts).flat_map(of_part).map(|(_, path)| path).collect()
            }
            IdFiles::Mapping(path) => vec![path],
        };
        paths.push(self.index_file.clone());
        Ok(paths)
    }

    /// Each of the `keys`, given with its type, as one column over all partitions.
    pub fn columns(&self, contents: Tensors, keys: &[(String, &str)]) -> Result<Vec<Column>> {
        self.columns_after(&[], contents, keys)
    }

    /// Likewise, where the tensors of the `first` partitions are known.
    pub fn columns_after(
        &self,
        first: &[IndexMap<String, Stored>],
        contents: Tensors,
        keys: &[(String, &str)],
    ) -> Result<Vec<Column>> {
        let (Tensors::Features(kind) | Tensors::OriginalIds(kind)) = contents;
        let mut columns: Vec<Column> = Vec::new();
        let wanted = |found: &IndexMap<String, Stored>| {
            Vec::from_iter(keys.iter().map(|(key, _)| found.get(key).cloned()))
        };
        let of_part = |&part: &usize| match first.get(part) {
            Some(found) => Ok(wanted(found)),
            None => Ok(wanted(&self.tensors(part, contents)?)),
        };
        let by_part = disk::each_in(self.folder(), &Vec::from_iter(0..self.parts), of_part)?;
        for (part, found) in by_part.iter().enumerate() {
            for (at, (key, type_name)) in keys.iter().enumerate() {
                let missing = || {
                    error!(
                        Input,
                        "{}: partition {part} has no `{key}` among its {}",
                        self.folder().display(),
                        contents.key()
                    )
                };
                let stored = found[at].as_ref().ok_or_else(missing)?;
                let tensor = stored.row_type()?;
                let path = stored.path.display();
                let rows = stored.rows();
                let expected = self.members(kind).table(type_name)?.part_rows(part);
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
                columns[at].append([stored.shard()]);
            }
        }
        Ok(columns)
    }

    fn id_files(&self, kind: Kind) -> Result<Option<IdFiles>> {
        let contents = Tensors::OriginalIds(kind);
        let paths = Vec::from_iter(self.files(0, contents).into_iter().map(|(_, path)| path));
        let is_listed = !self.entry(0)[contents.key()].is_null();
        if is_listed || disk::find_each(&paths)?.iter().any(Option::is_some) {
            return Ok(Some(IdFiles::ByPartition));
        }
        let mapping = self.folder().join(format!("{}_mapping.pt", kind.singular()));
        Ok(disk::exists(&mapping)?.then_some(IdFiles::Mapping(mapping)))
    }

    pub fn require_original_ids(&self, kind: Kind) -> Result<IdFiles> {
        let key = Tensors::OriginalIds(kind).key();
        self.id_files(kind)?.ok_or_else(|| {
            error!(
                Input,
                "{} has no original ids of {}s; write it with `save_{key}`, which `dispatch` \
                 calls --save-{}",
                self.folder().display(),
                kind.singular(),
                key.replace('_', "-")
            )
        })
    }

    /// By type, cut into partitions: one column with the input ids.
    pub fn original_ids(&self, kind: Kind) -> Result<Dataset> {
        let keys: Vec<_> =
            self.members(kind).tables.keys().map(|name| (name.clone(), name.as_str())).collect();
        let columns = match self.require_original_ids(kind)? {
            IdFiles::ByPartition => self.columns(Tensors::OriginalIds(kind), &keys)?,
            IdFiles::Mapping(path) => {
                let column = |((name, _), vector): (&(String, _), Stored)| {
                    let mut column = Column::new(name, vector.row_type()?.data_type());
                    column.append([vector.shard()]);
                    Ok(column)
                };
                keys.iter().zip(self.mapped_ids(kind, &path)?).map(column).collect::<Result<_>>()?
            }
        };
        self.members(kind).map(|at, table| {
            ensure!(
                columns[at].data_type.is_integer(),
                Input,
                "{}: the original ids of `{}` are not integers",
                self.folder().display(),
                keys[at].0
            );
            Ok(Table { columns: vec![columns[at].clone()], ..table.clone() })
        })
    }
}
