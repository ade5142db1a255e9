use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::some_partitions;
use super::staging::{Staging, Written, planned_layouts};
use crate::disk::Buffering;
use crate::formats::partition::{Array, Extras, Layout, Structure, check_graph_names};
use crate::graph::{HaloSet, Partition, Partitions, Values};
use crate::stages::graph::partitions;
use crate::stages::params::yes;
use crate::stages::prelude::*;
use crate::table::length;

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
        Port::one("edges", "From `route_edges`."),
        Port::one("nodes", "From `renumber`."),
        Port::one("halo", "From `find_halo`."),
    ],
    &[Port::one("files", "For `publish`.")],
);

impl WriteGraph {
    fn extras(&self) -> Extras {
        Extras {
            edge_ids: self.store_eids,
            inner_nodes: self.store_inner_node,
            inner_edges: self.store_inner_edge,
        }
    }

    fn layout(&self, partition: &Partition, checksums: &BTreeMap<Array, u32>) -> Layout<Array> {
        self.format.layout(&partition.shape(), self.extras(), checksums)
    }

    fn write(
        &self,
        context: &Context,
        staging: &Staging,
        partition: &Partition,
    ) -> Result<Written> {
        let layout = self.layout(partition, &BTreeMap::new());
        staging.create(&layout)?;
        let wanted: Vec<Array> = layout.slots.keys().copied().collect();
        let buffering = Buffering::shared(4 * context.worker.budget.batch() as u64, wanted.len());
        let sink = |array: &Array| (*array, staging.sink(&layout, array, buffering));
        let mut sinks: BTreeMap<_, _> = wanted.iter().map(sink).collect();
        partition.stream(&context.worker, &wanted, &mut |array, values| {
            let sink = sinks.get_mut(&array).expect("only wanted arrays are streamed");
            let element = layout.slots[&array].element;
            match values {
                // Such are the types of the first relation's edges, and the halo's inner flags.
                Values::Same(0, count) => sink.skip_zeros(count * element.bytes()),
                values => sink.put(&values.bytes(element)),
            }
        })?;
        let mut checksums = BTreeMap::new();
        for (array, mut sink) in sinks {
            let slot = layout.slots[&array];
            ensure!(
                sink.position() == slot.offset + slot.bytes,
                Bug,
                "{array:?} of partition {} has the wrong length",
                partition.part
            );
            checksums.insert(array, sink.drain()?);
            staging.close(sink)?;
        }
        staging.complete(&self.layout(partition, &checksums))?;
        Ok(Written::partition(partition.part, &layout))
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

impl Operator for WriteGraph {
    fn target(&self) -> Option<Target> {
        Some(Target::Staged { folder: self.out.to_path_buf(), pattern: "part*/graph.*".to_owned() })
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let graph = partitions(inputs)?;
        if self.format != Structure::Numpy {
            check_graph_names(&graph.graph.name, &graph.nodes.types, &graph.edges.types)?;
        }
        let layouts =
            (0..graph.nodes.parts).map(|part| self.layout(&graph.get(part), &BTreeMap::new()));
        let (nodes, edges) = (graph.nodes.total(), graph.edges.total());
        let sorts = !matches!(
            self.format,
            Structure::Numpy | Structure::Dgl { csr: false, csc: false, .. }
        );
        let sorted_at_once =
            edges / graph.nodes.parts as u64 * inputs.ranks.min(graph.nodes.parts) as u64;
        let estimate = Estimate::of([planned_layouts(&self.out, layouts)])
            .holding(HaloSet::bytes(nodes, edges) + crate::budget::MIB);
        Ok(estimate.spilling(if sorts { 12 * sorted_at_once } else { 0 }))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let (graph, staging) = (partitions(inputs)?, Staging::open(context, &self.out)?);
        let (parts, edges_of) = (graph.nodes.parts, |part| length(&graph.edges.part(part)));
        let edgeless = some_partitions((0..parts).filter(|&part| edges_of(part) == 0));
        if let (Some(edgeless), Structure::Dgl { .. }) = (edgeless, self.format) {
            context.warn(format!(
                "there are no edges in {edgeless}, so DGL's server will not start there; use \
                 fewer partitions, or the format `graphbolt`"
            ));
        }
        let own = context.worker.comm.dealt(parts);
        let arrays: Vec<_> =
            self.layout(&graph.get(0), &BTreeMap::new()).slots.into_keys().collect();
        context.worker.begin(
            "writing",
            Partition::passes(&arrays) * own.clone().map(edges_of).sum::<u64>(),
            "edges",
        );
        let written = own
            .map(|part| self.write(context, &staging, &graph.get(part)))
            .collect::<Result<_>>()?;
        Ok(vec![Dataset::of_files(
            staging.finish(written, self.index(&graph, &inputs.assignment("edges")?.method))?,
        )])
    }
}
