use super::id_files::{IdColumn, IdFiles};
use crate::formats::assignment::{PARTITION_META, PartitionMeta};
use crate::formats::chunked::ChunkedGraph;
use crate::formats::file_group::FileGroup;
use crate::formats::reader::Format;
use crate::graph::PART;
use crate::stages::prelude::*;
use crate::table::Assignment;

/// Reads an assignment folder: `partition_meta.json`, and for each node type a text file with one
/// partition number a line.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ReadAssignment {
    /// The graph's `metadata.json`, for its node types and counts.
    graph: UserPath,
    /// The folder.
    assignment: UserPath,
}

pub static INTERFACE: Interface =
    Interface::new("read_assignment", &[], &[Port::one("owners", "By node type: `part`.")]);

impl ReadAssignment {
    fn file(&self, node_type: &str) -> PathBuf {
        self.assignment.join(format!("{node_type}.txt"))
    }

    fn each_type(&self, table: impl Fn(IdFiles<1>) -> Result<Table>) -> Result<Dataset> {
        let (graph, meta) =
            (ChunkedGraph::load(&self.graph)?.graph, PartitionMeta::load(&self.assignment)?);
        let parts = meta.num_parts;
        let read = |(name, rows): (String, u64)| {
            let (what, files) =
                (format!("the assignment of `{name}`"), vec![(self.file(&name), None)]);
            let group = FileGroup {
                what,
                counted_in: self.graph.to_path_buf(),
                format: Format::Text,
                delimiter: b' ',
                files,
                rows: Some(rows),
            };
            let because = format!("{PARTITION_META} has {parts} partitions, numbered from 0");
            let columns = [IdColumn { name: "partition", bound: parts as u64, because }];
            Ok((name, table(IdFiles { group: &group, names: [PART], columns })?))
        };
        let tables = graph.nodes.into_iter().map(read).collect::<Result<Vec<_>>>()?;
        let method = meta.algo_name.unwrap_or_else(|| "custom".to_owned());
        Ok(Dataset { assignment: Some(Assignment { parts, method }), ..Dataset::of(tables) })
    }
}

impl Operator for ReadAssignment {
    fn sources(&self) -> Result<Vec<PathBuf>> {
        let nodes = ChunkedGraph::load(&self.graph)?.graph.nodes;
        let descriptions = [self.graph.to_path_buf(), self.assignment.join(PARTITION_META)];
        Ok(descriptions.into_iter().chain(nodes.keys().map(|name| self.file(name))).collect())
    }

    fn describe(&self, _: &Inputs) -> Result<Estimate> {
        Ok(Estimate::of([self.each_type(|files| files.describe())?]))
    }

    fn run(&self, context: &Context, _: &Inputs) -> Result<Vec<Dataset>> {
        Ok(vec![self.each_type(|files| files.read(context))?])
    }
}
