use super::id_files::{IdColumn, IdFiles};
use crate::formats::chunked::ChunkedGraph;
use crate::formats::file_group::FileGroup;
use crate::graph::{DESTINATION, SOURCE};
use crate::stages::prelude::*;
use crate::table::graph::split_edge_type;

/// Reads the edges of a graph in DGL's chunked format, and checks every id.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ReadEdges {
    /// The graph's `metadata.json`.
    graph: UserPath,
}

pub static INTERFACE: Interface =
    Interface::new("read_edges", &[], &[Port::one("edges", "By edge type: `src` and `dst`.")]);

impl ReadEdges {
    fn each_type(&self, table: impl Fn(IdFiles<2>) -> Result<Table>) -> Result<Dataset> {
        let ChunkedGraph { graph, edges, .. } = ChunkedGraph::load(&self.graph)?;
        let read = |(name, group): (&String, &FileGroup)| {
            let [source, _, destination] = split_edge_type(name).expect("the metadata was checked");
            let columns = [("source id", source), ("destination id", destination)].map(
                |(name, node_type)| {
                    let bound = graph.nodes[node_type];
                    IdColumn {
                        name,
                        bound,
                        because: format!(
                            "there are {bound} nodes of type `{node_type}`, numbered from 0"
                        ),
                    }
                },
            );
            Ok((name.clone(), table(IdFiles { group, names: [SOURCE, DESTINATION], columns })?))
        };
        let tables = edges.iter().map(read).collect::<Result<Vec<_>>>()?;
        let estimated = edges.values().any(|group| group.rows.is_none());
        Ok(Dataset { graph: Some(graph), estimated, ..Dataset::of(tables) })
    }
}

impl Operator for ReadEdges {
    fn sources(&self) -> Result<Vec<PathBuf>> {
        let chunked = ChunkedGraph::load(&self.graph)?;
        Ok(chunked
            .edges
            .values()
            .flat_map(FileGroup::paths)
            .chain([self.graph.to_path_buf()])
            .collect())
    }

    fn describe(&self, _: &Inputs) -> Result<Estimate> {
        Ok(Estimate::of([self.each_type(|files| files.describe())?]))
    }

    fn run(&self, context: &Context, _: &Inputs) -> Result<Vec<Dataset>> {
        Ok(vec![self.each_type(|files| files.read(context))?])
    }
}
