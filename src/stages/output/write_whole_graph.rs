use std::io::Write;

use super::common::open_staging;
use crate::dataflow::{Member, Worker};
use crate::formats::partition::{Layout, NamedTensor, WholeGraph};
use crate::graph::{DESTINATION, Edges, SOURCE};
use crate::output::encoded::{self, Encoder};
use crate::output::staging::planned_layouts;
use crate::stages::prelude::*;
use crate::store::read;
use crate::table::length;
use crate::table::tensor::raw_bytes;

/// Writes a graph and its features unpartitioned, as `<graph's name>.dgl`, for `dgl.load_graphs`.
/// The file is one rank's.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct WriteWholeGraph {
    /// The output folder.
    out: UserPath,
}

pub static INTERFACE: Interface = Interface::new(
    "write_whole_graph",
    &[
        Port::one("edges", "The graph.").of(Holds::Graph),
        Port::many("node_features", "By node type."),
        Port::many("edge_features", "By edge type."),
    ],
    &[Port::one("files", "For `publish`.").of(Holds::Files)],
);

/// The file's layout, and the column that fills each of its slots.
fn contents<'a>(inputs: &Inputs<'a>) -> Result<(Layout<usize>, Vec<&'a Column>)> {
    let edges = inputs.one("edges");
    let graph = Edges::of(edges)?.graph;
    let name = &graph.name;
    ensure!(!name.contains(['/', '\0']), Input, "the graph's name {name:?} cannot name a file");
    let mut columns = Vec::new();
    for table in edges.tables.values() {
        columns.extend([table.column(SOURCE)?, table.column(DESTINATION)?]);
    }
    let mut features = |port: &str, types: Vec<(&String, u64)>| {
        let all = inputs.many(port).iter().flat_map(|features| &features.tables);
        if let Some((name, _)) =
            all.clone().find(|(of, _)| types.iter().all(|(name, _)| name != of))
        {
            bail!(Plan, "there are features of `{name}`, which is not a type of the graph");
        }
        let of_type = |(name, rows): (&String, u64)| {
            let own =
                all.clone().filter(|(of, _)| *of == name).flat_map(|(_, table)| &table.columns);
            let named = |column: &'a Column| {
                let has_all_rows = column.rows() == rows || inputs.estimated();
                let tensor = if has_all_rows { column.tensor() } else { None };
                let tensor = tensor.ok_or_else(|| {
                    error!(Input, "`{}` is not a row of numbers for each of `{name}`", column.name)
                })?;
                columns.push(column);
                Ok(NamedTensor { key: column.name.clone(), tensor, rows })
            };
            Ok((name.clone(), rows, own.map(named).collect::<Result<_>>()?))
        };
        types.into_iter().map(of_type).collect::<Result<Vec<_>>>()
    };
    let whole = WholeGraph {
        nodes: features("node_features", graph.nodes.iter().map(|(name, n)| (name, *n)).collect())?,
        edges: features(
            "edge_features",
            edges.tables.iter().map(|(name, t)| (name, t.rows)).collect(),
        )?,
    };
    Ok((whole.layout(&format!("{name}.dgl")), columns))
}

struct File<'a> {
    worker: &'a Worker<'a>,
    layout: Layout<usize>,
    columns: Vec<&'a Column>,
}

impl Encoder for File<'_> {
    fn files(&self) -> Vec<(String, u64)> {
        self.layout.files.iter().map(|file| (file.name.clone(), file.bytes)).collect()
    }

    fn may_split(&self, _: usize) -> bool {
        false
    }

    fn encode_share(&self, _: &Member, out: &mut dyn Write) -> Result<()> {
        let mut fixed = self.layout.files[0].fixed.iter().peekable();
        for (slot, column) in self.layout.slots.values().zip(&self.columns) {
            while let Some((_, bytes)) = fixed.next_if(|(offset, _)| *offset < slot.offset) {
                out.write_all(bytes)?;
            }
            let table = Table::new(column.rows(), vec![(*column).clone()]);
            for rows in self.worker.blocks(&table, 0..table.rows) {
                self.worker.advance(length(&rows))?;
                let bytes = raw_bytes(&read(column, rows)?);
                out.write_all(&bytes.ok_or_else(|| error!(Input, "`{}` has nulls", column.name))?)?;
            }
        }
        for (_, bytes) in fixed {
            out.write_all(bytes)?;
        }
        Ok(())
    }
}

impl Operator for WriteWholeGraph {
    fn target(&self) -> Option<Target> {
        Some(Target::Staged { folder: self.out.to_path_buf(), pattern: "*.dgl".to_owned() })
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        Ok(Estimate::of([planned_layouts(&self.out, [contents(inputs)?.0].into_iter())]))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let (layout, columns) = contents(inputs)?;
        context.worker.begin("writing", columns.iter().map(|column| column.rows()).sum(), "rows");
        let file = File { worker: &context.worker, layout, columns };
        Ok(vec![Dataset::of_files(encoded::write(open_staging(context, &self.out)?, &file)?)])
    }
}
