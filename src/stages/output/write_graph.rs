use std::collections::BTreeMap;
use std::ops::Range;

use serde_json::{Value, json};

use super::common::open_staging;
use crate::dataflow::{Member, Teams};
use crate::formats::partition::{Array, Extras, Layout, Structure, check_graph_names};
use crate::graph::{HaloSet, Partitions, Put, Streams, served};
use crate::output::arrays::{self, Arrays};
use crate::output::staging::planned_layouts;
use crate::params::yes;
use crate::stages::graph::partitions;
use crate::stages::prelude::*;
use crate::table::ids;

/// Writes each partition's structure: `graph.dgl`, GraphBolt's `fused_csc_sampling_graph.pt`, or
/// NumPy files.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct WriteGraph {
    /// The output folder.
    out: UserPath,
    /// Any of `coo`, `csc` and `csr`, with commas; or `graphbolt`; or `numpy`.
    #[serde(default)]
    #[schemars(with = "String")]
    format: Structure,
    /// GraphBolt: store the edges' global ids.
    #[serde(default = "yes")]
    store_eids: bool,
    /// GraphBolt: store which nodes the partition owns.
    #[serde(default)]
    store_inner_node: bool,
    /// GraphBolt: store which edges the partition owns.
    #[serde(default)]
    store_inner_edge: bool,
}

pub static INTERFACE: Interface = Interface::new(
    "write_graph",
    &[
        Port::one("edges", "From `route_edges`.").of(Holds::PartitionedGraph),
        Port::one("nodes", "From `renumber`.").of(Holds::Assignment),
        Port::one("halo", "From `find_halo`."),
    ],
    &[Port::one("files", "For `publish`.").of(Holds::Files)],
)
.revised(&[REFUSES_UNSERVED]);

/// Earlier releases wrote such an output, with a warning.
pub(super) const REFUSES_UNSERVED: Revision = Revision {
    why: "an output on which DGL's server cannot start is refused",
    may_change: |stored| stored.notes.warnings.iter().any(|text| text.contains("will not start")),
};

impl WriteGraph {
    fn extras(&self) -> Extras {
        Extras {
            edge_ids: self.store_eids,
            inner_nodes: self.store_inner_node,
            inner_edges: self.store_inner_edge,
        }
    }

    fn layout(
        &self,
        graph: &Partitions,
        part: usize,
        crcs: &BTreeMap<Array, u32>,
    ) -> Layout<Array> {
        self.format.layout(&graph.shape(part), self.extras(), crcs)
    }

    fn index(&self, graph: &Partitions, method: &str) -> Value {
        json!({
            "graph_name": graph.graph.name,
            "num_nodes": graph.nodes.total(),
            "num_edges": graph.edges.total(),
            "part_method": method,
            "num_parts": graph.nodes.parts,
            "halo_hops": 1,
            "ntypes": graph.nodes.type_ids(),
            "etypes": graph.edges.type_ids(),
            "node_map": graph.nodes.map(),
            "edge_map": graph.edges.map(),
            "shuffle": {
                "format": self.format,
                "renamed_relations": graph.graph.renamed,
                "extras": (self.format == Structure::GraphBolt).then(|| self.extras()),
            },
        })
    }
}

struct GraphArrays<'a> {
    op: &'a WriteGraph,
    streams: Streams<'a>,
}

impl Arrays for GraphArrays<'_> {
    type Key = Array;

    fn teams(&self) -> &Teams {
        self.streams.teams()
    }

    fn layout(&self, part: usize, crcs: &BTreeMap<Array, u32>) -> Layout<Array> {
        self.op.layout(self.streams.graph, part, crcs)
    }

    fn span(&self, member: &Member, array: Array) -> Range<u64> {
        self.streams.span(member, array)
    }

    fn stream(&self, member: &Member, put: Put) -> Result<()> {
        self.streams.stream(member, put)
    }
}

impl Operator for WriteGraph {
    fn target(&self) -> Option<Target> {
        let name = if self.format == Structure::GraphBolt { "*graph.pt" } else { "graph.*" };
        Some(Target::Staged { folder: self.out.to_path_buf(), pattern: format!("part*/{name}") })
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let graph = partitions(inputs)?;
        if self.format != Structure::Numpy {
            check_graph_names(&graph.graph.name, &graph.nodes.types, &graph.edges.types)?;
        }
        let layouts =
            (0..graph.nodes.parts).map(|part| self.layout(&graph, part, &BTreeMap::new()));
        let nodes = graph.nodes.total();
        let edges = graph.edges.total();
        // A sorted copy of the edges stays for each order, and one more is there while it is made.
        let copies = match self.format {
            Structure::Numpy | Structure::Dgl { csr: false, csc: false, .. } => 0,
            Structure::Dgl { csr, csc, .. } => 1 + u64::from(csr) + u64::from(csc),
            Structure::GraphBolt => 2,
        };
        let edge_bytes = 3 * ids::element_below(nodes.max(edges)).bytes() as u64;
        let estimate = Estimate::of([planned_layouts(&self.out, layouts)])
            .holding(HaloSet::bytes(nodes, edges) + crate::budget::MIB);
        Ok(estimate.spilling(edges.saturating_mul(copies * edge_bytes)))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let graph = partitions(inputs)?;
        if matches!(self.format, Structure::Dgl { .. }) {
            served::check_edges(&Vec::from_iter(graph.edges.sizes()))?;
        }
        let staging = open_staging(context, &self.out)?;
        let wanted = self.layout(&graph, 0, &BTreeMap::new()).slots.into_keys().collect();
        let streams = Streams::prepare(&context.worker, &graph, wanted)?;
        let index = self.index(&graph, &inputs.assignment("edges")?.method);
        Ok(vec![Dataset::of_files(arrays::write(
            staging,
            &GraphArrays { op: self, streams },
            index,
        )?)])
    }
}
