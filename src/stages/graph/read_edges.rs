use super::id_files::{IdColumn, IdFiles};
use crate::formats::chunked::ChunkedGraph;
use crate::formats::file_group::FileGroup;
use crate::graph::{DESTINATION, SOURCE};
use crate::stages::prelude::*;
use crate::table::graph::{Graph, split_edge_type};

/// Reads the edges of a graph in DGL's chunked format, and checks every id.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ReadEdges {
    /// The graph's `metadata.json`.
    graph: UserPath,
}

pub static INTERFACE: Interface = Interface::new(
    "read_edges",
    &[],
    &[Port::one("edges", "By edge type: `src` and `dst`.").of(Holds::Graph)],
)
.revised(&[Revision {
    why: "edges are refused if their header shows that the first two columns are not the ends",
    may_change: |stored| stored.notes.warnings.iter().any(|text| text.contains("only the first")),
}]);

struct Opened {
    graph: Graph,
    types: Vec<(String, IdFiles<2>)>,
}

impl Opened {
    fn as_graph(&self, tables: Dataset) -> Dataset {
        let estimated = self.types.iter().any(|(_, files)| files.group.rows.is_none());
        Dataset { graph: Some(self.graph.clone()), estimated, ..tables }
    }
}

impl Operator for ReadEdges {
    fn list(&self, comm: &Comm) -> Result<Listing> {
        let named = comm.once(|| {
            let edges = ChunkedGraph::load(&self.graph)?.edges;
            Ok(edges
                .values()
                .flat_map(FileGroup::paths)
                .chain([self.graph.to_path_buf()])
                .collect())
        });
        named.map(Listing::of_named)
    }

    fn open(&self, comm: &Comm, _: &Listing) -> Result<Headers> {
        let (graph, edges) =
            comm.once(|| ChunkedGraph::load(&self.graph).map(|found| (found.graph, found.edges)))?;
        let open = |(name, group): (String, FileGroup)| {
            let [source, _, destination] =
                split_edge_type(&name).expect("the metadata was checked");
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
            Ok((name, IdFiles::open(comm, group, [SOURCE, DESTINATION], columns)?))
        };
        let types = edges.into_iter().map(open).collect::<Result<_>>()?;
        Ok(Box::new(Opened { graph, types }))
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let opened = inputs.headers::<Opened>();
        let memory = opened.types.iter().map(|(_, files)| files.memory()).max().unwrap_or(0);
        Ok(Estimate::of([opened.as_graph(IdFiles::describe_each(&opened.types))]).holding(memory))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let opened = inputs.headers::<Opened>();
        Ok(vec![opened.as_graph(IdFiles::read_each(context, &opened.types)?)])
    }
}
