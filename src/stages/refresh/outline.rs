//! What the index of a published output says of its nodes and edges, and where their files are.

use std::path::Path;

use indexmap::IndexMap;

use super::edge_lists::EdgeLists;
use crate::disk;
use crate::error::InFile;
use crate::features::frame::TIME;
use crate::formats::document::read_text;
use crate::readback::{Published, Stored, Tensors, WholeGraph};
use crate::stages::prelude::*;
use crate::table::graph::Kind;

/// The file in an output that has what was fitted. The name is gconstruct's.
pub const FITTED_STATE: &str = "data_transform_new.json";

const RAW_IDS: &str = "raw_id_mappings";

/// The marker of a `construct` that has written no partitions.
const SUCCESS: &str = "_SUCCESS";

/// One type's nodes in an output. A node's *position* is its row in what a model learns there.
#[derive(Default, Serialize, Deserialize)]
pub struct Nodes {
    pub count: u64,
    /// For partitions: the input id at each position, cut into the partitions.
    pub members: Option<Table>,
    /// The files, or the folder, with the raw ids.
    pub id_files: Vec<PathBuf>,
    /// The time at each position, where the nodes have no raw ids.
    pub times: Option<Column>,
}

/// It is small enough for every rank to hold.
#[derive(Serialize, Deserialize)]
pub struct Outline {
    pub folder: PathBuf,
    /// The count of partitions, if it has any.
    pub parts: Option<usize>,
    pub nodes: IndexMap<String, Nodes>,
    /// They are absent unless they were asked for, and can be read.
    pub edges: Option<EdgeLists>,
    /// All files that the above lie in, but for those of raw ids.
    pub files: Vec<PathBuf>,
}

/// The folder of an output, which users may also name by its index.
fn folder_of(path: &Path) -> Result<&Path> {
    ensure!(disk::exists(path)?, Input, "{}: there is no such output", path.display());
    Ok(if disk::is_folder(path)? { path } else { disk::parent(path) })
}

/// The file with an output's fitted state. It refuses an output that has none.
pub fn find_fitted_state(output: &Path) -> Result<PathBuf> {
    let file = folder_of(output)?.join(FITTED_STATE);
    ensure!(
        disk::exists(&file)?,
        Input,
        "{} has no {FITTED_STATE}, so what was fitted for it cannot carry over; build it again with \
         the graph's `state` as an input of `partitions`, or set `refit` to true and train anew",
        output.display()
    );
    Ok(file)
}

impl Outline {
    pub fn read(path: &Path, with_edges: bool) -> Result<Self> {
        let folder = folder_of(path)?;
        let index = folder.join(WholeGraph::INDEX);
        // Partitions may have an index of that name too.
        if disk::exists(&index)? {
            let text = read_text(&index, WholeGraph::LARGEST_INDEX_MIB)?;
            if let Some(graph) = WholeGraph::parse(&text).reading(&index)? {
                return Self::of_whole_graph(folder, &graph, with_edges);
            }
        }
        if disk::exists(&folder.join(SUCCESS))? && disk::exists(&folder.join(RAW_IDS))? {
            return Self::of_raw_ids(folder);
        }
        Self::of_partitions(&Published::open(path)?, with_edges)
    }

    fn new(folder: &Path, files: Vec<PathBuf>) -> Self {
        Self { folder: folder.to_owned(), parts: None, nodes: IndexMap::new(), edges: None, files }
    }

    fn of_whole_graph(folder: &Path, graph: &WholeGraph, with_edges: bool) -> Result<Self> {
        let mut outline = Self::new(folder, vec![folder.join(WholeGraph::INDEX)]);
        for (name, entry) in &graph.nodes {
            let id_files = Vec::from_iter(entry.ids.iter().map(|file| folder.join(file)));
            let mut nodes = Nodes { count: entry.count, id_files, ..Nodes::default() };
            if let Some(file) = entry.time.as_ref().filter(|_| entry.ids.is_empty()) {
                let path = folder.join(file);
                let times = Stored::of_npy(&path)?.integers()?;
                ensure!(
                    times.rows() == entry.count,
                    Input,
                    "{}: it has other rows",
                    path.display()
                );
                nodes.times = Some(times);
                outline.files.push(path);
            }
            outline.nodes.insert(name.clone(), nodes);
        }
        if with_edges {
            outline.add_edges(EdgeLists::of_whole_graph(folder, graph)?);
        }
        Ok(outline)
    }

    /// The counts are left for the files of ids to tell.
    fn of_raw_ids(folder: &Path) -> Result<Self> {
        let mut outline = Self::new(folder, vec![folder.join(SUCCESS)]);
        for path in disk::entries(&folder.join(RAW_IDS))? {
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            outline.nodes.insert(name, Nodes { id_files: vec![path], ..Nodes::default() });
        }
        Ok(outline)
    }

    fn of_partitions(published: &Published, with_edges: bool) -> Result<Self> {
        let mut outline = Self::new(published.folder(), published.id_paths(Kind::Nodes)?);
        outline.parts = Some(published.parts);
        let has_raw_ids = disk::exists(&published.folder().join(RAW_IDS))?;
        let features = Tensors::Features(Kind::Nodes);
        for (name, members) in published.original_ids(Kind::Nodes)?.tables {
            let mut nodes =
                Nodes { count: members.rows, members: Some(members), ..Nodes::default() };
            let ids = published.folder().join(RAW_IDS).join(&name);
            let time = format!("{name}/{TIME}");
            if disk::exists(&ids)? {
                nodes.id_files.push(ids);
            } else if has_raw_ids && published.tensors(0, features)?.contains_key(&time) {
                let times = published.columns(features, &[(time, &name)])?.remove(0);
                outline.files.extend(times.shards.iter().map(|shard| shard.path.to_path_buf()));
                nodes.times = Some(times).filter(|times| times.data_type.is_integer());
            }
            outline.nodes.insert(name, nodes);
        }
        if with_edges {
            outline.add_edges(EdgeLists::of_partitions(published)?);
        }
        Ok(outline)
    }

    fn add_edges(&mut self, edges: EdgeLists) {
        self.files.extend(edges.files());
        self.edges = Some(edges);
    }

    pub fn has_raw_ids(&self) -> bool {
        self.nodes.values().any(|nodes| !nodes.id_files.is_empty())
    }
}
