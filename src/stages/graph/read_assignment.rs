use super::id_files::{IdColumn, IdFiles};
use crate::formats::assignment::{PARTITION_META, PartitionMeta};
use crate::formats::chunked::ChunkedGraph;
use crate::formats::file_group::FileGroup;
use crate::formats::reader::{Delimiter, Format};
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

pub static INTERFACE: Interface = Interface::new(
    "read_assignment",
    &[],
    &[Port::one("owners", "By node type: `part`.").of(Holds::Assignment)],
);

impl ReadAssignment {
    fn file(&self, node_type: &str) -> PathBuf {
        self.assignment.join(format!("{node_type}.txt"))
    }
}

struct Opened {
    assignment: Assignment,
    types: Vec<(String, IdFiles<1>)>,
}

impl Opened {
    fn as_assignment(&self, tables: Dataset) -> Dataset {
        Dataset { assignment: Some(self.assignment.clone()), ..tables }
    }
}

impl Operator for ReadAssignment {
    fn list(&self, comm: &Comm) -> Result<Listing> {
        let nodes = comm.once(|| Ok(ChunkedGraph::load(&self.graph)?.graph.nodes))?;
        let mut named = vec![self.graph.to_path_buf(), self.assignment.join(PARTITION_META)];
        named.extend(nodes.keys().map(|name| self.file(name)));
        Ok(Listing::of_named(named))
    }

    fn open(&self, comm: &Comm, _: &Listing) -> Result<Headers> {
        let (graph, meta) = comm.once(|| {
            Ok((ChunkedGraph::load(&self.graph)?.graph, PartitionMeta::load(&self.assignment)?))
        })?;
        let parts = meta.num_parts;
        let open = |(name, rows): (String, u64)| {
            let what = format!("the assignment of `{name}`");
            let files = vec![(self.file(&name), None)];
            let group = FileGroup {
                what,
                counted_in: self.graph.to_path_buf(),
                format: Format::Text,
                delimiter: Delimiter::BLANKS,
                files,
                rows: Some(rows),
            };
            let because = format!("{PARTITION_META} has {parts} partitions, numbered from 0");
            let columns = [IdColumn { name: "partition", bound: parts as u64, because }];
            Ok((name, IdFiles::open(comm, group, [PART], columns)?))
        };
        let types = graph.nodes.into_iter().map(open).collect::<Result<_>>()?;
        let method = meta.algo_name.unwrap_or_else(|| "custom".to_owned());
        Ok(Box::new(Opened { assignment: Assignment { parts, method }, types }))
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let opened = inputs.headers::<Opened>();
        Ok(Estimate::of([opened.as_assignment(IdFiles::describe_each(&opened.types))]))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let opened = inputs.headers::<Opened>();
        Ok(vec![opened.as_assignment(IdFiles::read_each(context, &opened.types)?)])
    }
}
