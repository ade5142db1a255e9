//! The types of a published graph, with their counts and their features.

use std::path::{Path, PathBuf};

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Int8Type, UInt8Type};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::comm::{Comm, run_on_threads};
use crate::disk;
use crate::error::{InFile, Result};
use crate::features::frame::{Frame, TIME};
use crate::formats::document::read_text;
use crate::readback::{Published, Stored, Tensors, WholeGraph};
use crate::store::{Reader, is_remote, prefetch};
use crate::table::graph::{Kind, is_mask};
use crate::table::tensor::{TensorType, elements};
use crate::table::{Column, share, steps};

/// Whose rows are to be found. Each partition's files must be opened for that.
#[derive(Clone, Copy, PartialEq)]
pub enum Features {
    None,
    Masks,
    All,
}

/// Partitions, or a whole graph.
#[derive(Clone, Serialize, Deserialize)]
pub struct Contents {
    pub folder: PathBuf,
    pub index: PathBuf,
    pub parts: Option<usize>,
    pub nodes: Vec<Members>,
    pub edges: Vec<Members>,
    /// The labels of a database, each named by its task and its split.
    pub tasks: Vec<Members>,
    /// The validation time and the test time.
    pub cuts: Option<[i64; 2]>,
}

/// The nodes or the edges of one type.
#[derive(Clone, Serialize, Deserialize)]
pub struct Members {
    pub name: String,
    pub count: u64,
    pub features: Vec<Feature>,
    /// For a table of a database: the columns that its tensors hold.
    pub frame: Option<Frame>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Feature {
    pub name: String,
    pub tensor: TensorType,
    pub is_mask: bool,
    /// How many rows a mask marks, once they have been counted.
    pub marked: Option<u64>,
    /// Its rows, if they were asked for.
    pub column: Option<Column>,
}

impl Feature {
    fn new(name: &str, stored: &Stored, own_masks: &Value) -> Result<Self> {
        let is_listed = own_masks.as_array().is_some_and(|names| names.contains(&name.into()));
        let is_mask = is_listed || is_mask(name);
        Ok(Self {
            name: name.to_owned(),
            tensor: stored.row_type()?,
            is_mask,
            marked: None,
            column: None,
        })
    }
}

impl Contents {
    /// `path` is an output's folder or its index. It gives `None` if that is no graph.
    pub fn open(path: &Path, wanted: Features) -> Result<Option<Self>> {
        // An index is opened first, so that a bucket is not asked what it is.
        let is_index =
            path.extension().is_some_and(|end| end == "json") && disk::open(path).is_ok();
        let is_folder = !is_index && disk::is_folder(path)?;
        let index = if is_folder { path.join(WholeGraph::INDEX) } else { path.to_owned() };
        if index.ends_with(WholeGraph::INDEX) && disk::exists(&index)? {
            let text = read_text(&index, WholeGraph::LARGEST_INDEX_MIB)?;
            if let Ok(Some(_)) = WholeGraph::parse(&text) {
                let described = serde_json::from_str(&text).reading(&index)?;
                return Self::of_whole_graph(index, &described).map(Some);
            }
        }
        if !Published::is_at(path)? {
            return Ok(None);
        }
        Self::of_partitions(&Published::open(path)?, wanted).map(Some)
    }

    fn of_partitions(published: &Published, wanted: Features) -> Result<Self> {
        let of_kind = |kind: Kind| -> Result<Vec<Members>> {
            let mut types = IndexMap::new();
            for (name, table) in &published.members(kind).tables {
                types.insert(
                    &name[..],
                    Members {
                        name: name.clone(),
                        count: table.rows,
                        features: Vec::new(),
                        frame: None,
                    },
                );
            }
            let own_masks = &published.index["shuffle"][format!("{}_masks", kind.singular())];
            let contents = Tensors::Features(kind);
            let first = published.first_tensors(contents)?;
            let (mut keys, mut places) = (Vec::new(), Vec::new());
            for (key, stored) in &first[0] {
                // A relation's name may hold a slash too.
                let mut splits = key.match_indices('/').map(|(at, _)| (&key[..at], &key[at + 1..]));
                let Some((type_name, name)) = splits.find(|(of, _)| types.contains_key(of)) else {
                    continue;
                };
                let feature = Feature::new(name, stored, own_masks)?;
                if wanted == Features::All || wanted == Features::Masks && feature.is_mask {
                    keys.push((key.clone(), type_name));
                    places.push(types[type_name].features.len());
                }
                types[type_name].features.push(feature);
            }
            if !keys.is_empty() {
                let columns = published.columns_after(&first, contents, &keys)?;
                for (((_, type_name), at), column) in keys.iter().zip(places).zip(columns) {
                    types[*type_name].features[at].column = Some(column);
                }
            }
            Ok(types.into_values().collect())
        };
        let kinds = [Kind::Nodes, Kind::Edges];
        let mut members = disk::each_in(published.folder(), &kinds, |kind| of_kind(*kind))?;
        Ok(Self {
            folder: published.folder().to_owned(),
            index: published.index_file.clone(),
            parts: Some(published.parts),
            nodes: members.remove(0),
            edges: members.remove(0),
            tasks: Vec::new(),
            cuts: None,
        })
    }

    fn of_whole_graph(index: PathBuf, described: &Value) -> Result<Self> {
        let folder = disk::parent(&index).to_owned();
        let entries = |object: &Value| object.as_object().cloned().unwrap_or_default();
        let open =
            |files: serde_json::Map<String, Value>, own_masks: &Value| -> Result<Vec<Feature>> {
                let mut features = Vec::new();
                for (name, file) in files {
                    let stored = Stored::of_npy(&folder.join(file.as_str().unwrap_or_default()))?;
                    let mut feature = Feature::new(&name, &stored, own_masks)?;
                    feature
                        .column
                        .insert(Column::new(&name, feature.tensor.data_type()))
                        .append([stored.shard()]);
                    features.push(feature);
                }
                Result::Ok(features)
            };
        let count = |entry: &Value, key: &str| entry[key].as_u64().unwrap_or(0);
        let (mut nodes, mut edges, mut tasks) = (Vec::new(), Vec::new(), Vec::new());
        for (name, entry) in entries(&described["nodes"]) {
            let mut files = entries(&entry["tensors"]);
            files.extend(entries(&entry["features"]));
            files.extend(entry.get(TIME).map(|file| (TIME.to_owned(), file.clone())));
            let features = open(files, &entry["masks"])?;
            let frame = Frame::deserialize(&entry["frame"]).ok();
            nodes.push(Members { name, count: count(&entry, "count"), features, frame });
        }
        for entry in described["edges"].as_array().into_iter().flatten() {
            let name = Vec::<String>::deserialize(&entry["type"]).unwrap_or_default().join(":");
            let mut features = open(entries(&entry["features"]), &Value::Null)?;
            // The edges of some masks are only among the seeds.
            for seeds in open(entries(&entry["seeds"]), &Value::Null)? {
                if let Some(mask) = features.iter_mut().find(|mask| mask.name == seeds.name) {
                    (mask.is_mask, mask.marked) = (true, seeds.column.map(|pairs| pairs.rows()));
                }
            }
            let count = count(entry, "count") + count(entry, "held_out");
            edges.push(Members { name, count, features, frame: None });
        }
        for (task, entry) in entries(&described["tasks"]) {
            for (split, files) in entries(&entry["splits"]) {
                let features = open(entries(&files), &Value::Null)?;
                let times = features.iter().find(|feature| feature.name == TIME);
                let count = times.and_then(|times| times.column.as_ref()).map_or(0, Column::rows);
                tasks.push(Members {
                    name: format!("{task}/{split}"),
                    count,
                    features,
                    frame: None,
                });
            }
        }
        let cuts = described["val_timestamp"].as_i64().zip(described["test_timestamp"].as_i64());
        Ok(Self { folder, index, parts: None, nodes, edges, tasks, cuts: cuts.map(Into::into) })
    }

    /// Like `count_masks`, outside a run.
    pub fn with_masks_counted(self) -> Result<Self> {
        let count = |comm: &Comm| {
            let mut counted = self.clone();
            counted.count_masks(comm).map(|()| counted)
        };
        Ok(run_on_threads(1, count)?.remove(0))
    }

    /// Counts the rows that each mask marks. A mask that some rank cannot read stays without a count.
    /// All ranks call it.
    pub fn count_masks(&mut self, comm: &Comm) -> Result<()> {
        let features = self.nodes.iter_mut().chain(&mut self.edges).flat_map(|of| &mut of.features);
        let masks = Vec::from_iter(features.filter(|of| of.is_mask && of.marked.is_none()));
        let mut room = disk::lone_prefetch_room();
        for column in masks.iter().flat_map(|mask| &mask.column).filter(|of| is_remote(of)) {
            prefetch(column, share(column.rows(), comm.rank(), comm.size()), &mut room);
        }
        let count = |mask: &&mut Feature| count_marked(comm, mask.column.as_ref()?).ok();
        let add = |some: Vec<Option<u64>>, more: Vec<Option<u64>>| {
            some.into_iter().zip(more).map(|(a, b)| Some(a? + b?)).collect()
        };
        let counts = comm.all_reduce(masks.iter().map(count).collect(), add)?;
        for (mask, count) in masks.into_iter().zip(counts) {
            mask.marked = count;
        }
        Ok(())
    }
}

/// The values in this rank's share of a mask that are neither 0 nor NaN.
fn count_marked(comm: &Comm, mask: &Column) -> Result<u64> {
    const BATCH_BYTES: usize = 1 << 18;
    let row_bytes = mask.tensor().map_or(1, |tensor| tensor.row_bytes().max(1));
    let own = share(mask.rows(), comm.rank(), comm.size());
    let mut count = 0;
    for rows in steps(own.clone(), (BATCH_BYTES / row_bytes).max(1) as u64) {
        comm.check()?;
        let values = Reader::up_to(own.end).read(mask, rows)?;
        let values = elements(&values);
        count += if let Some(flags) = values.as_boolean_opt() {
            flags.true_count()
        } else if let Some(bytes) = values.as_primitive_opt::<Int8Type>() {
            bytes.values().iter().filter(|byte| **byte != 0).count()
        } else if let Some(bytes) = values.as_primitive_opt::<UInt8Type>() {
            bytes.values().iter().filter(|byte| **byte != 0).count()
        } else {
            let floats = arrow_cast::cast(values, &arrow_schema::DataType::Float32)?;
            floats
                .as_primitive::<Float32Type>()
                .values()
                .iter()
                .filter(|value| value.abs() > 0.0)
                .count()
        } as u64;
    }
    Ok(count)
}
