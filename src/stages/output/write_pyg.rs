use super::pyg_folder::{INDEX, PygFolder};
use crate::plan::Fallback;
use crate::stages::prelude::*;

/// Writes a whole graph as [arrays that PyG's loaders map](database.md#the-folder), with every list of
/// neighbours in time order. The folder is complete once it holds `graph.json`.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct WritePyg {
    /// The output folder.
    out: UserPath,
    /// The node feature that says when each node became known, in seconds since 1970. By default it is
    /// `time`, for the types that have one.
    time: Option<String>,
    /// Whether the edges of validation and test masks stay out of the lists, so that no message passes
    /// along them.
    #[serde(default = "crate::params::yes")]
    hold_out: bool,
}

const OF_GRAPH: &str = "That of `graph`, if left out.";

pub static INTERFACE: Interface = Interface::new(
    "write_pyg",
    &[
        Port::one("graph", "A `database` or `build_graph` stage, or any graph's edges.")
            .of(Holds::Graph),
        Port::many("node_features", "By node type. If left out, those of a `build_graph`.")
            .or(Fallback::SiblingUnless("frames")),
        Port::many("edge_features", "By edge type. Likewise.").or(Fallback::Sibling),
        Port::optional("ids", OF_GRAPH).or(Fallback::Sibling),
        Port::optional("frames", OF_GRAPH).or(Fallback::Sibling),
        Port::optional("labels", OF_GRAPH).or(Fallback::Sibling),
        Port::optional("state", OF_GRAPH).of(Holds::State).or(Fallback::Sibling),
        Port::optional("about", OF_GRAPH).of(Holds::State).or(Fallback::Sibling),
    ],
    &[Port::one("files", "The published folder.").of(Holds::Files)],
);

impl WritePyg {
    fn folder<'a>(&'a self, context: Option<&'a Context>, inputs: &'a Inputs) -> PygFolder<'a> {
        PygFolder::new(context, inputs, self.time.as_deref(), self.hold_out)
    }
}

impl Operator for WritePyg {
    fn target(&self) -> Option<Target> {
        Some(Target::Published { folder: self.out.to_path_buf(), marker: INDEX.to_owned() })
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let (files, _) = self.folder(None, inputs).lay_out()?;
        let edges = inputs.one("graph").tables.values().map(Table::bytes);
        Ok(files.estimate(&self.out, INDEX)?.spilling(edges.sum::<u64>() / 2))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let lay_out = || self.folder(Some(context), inputs).lay_out();
        let (files, index) = context.worker.resumable("sorting", lay_out)?;
        Ok(vec![files.publish(context, &self.out, INDEX, &format!("{index}\n"))?])
    }
}
