//! `build_graph` as an operator.

use super::check::check_graph;
use super::front::OUTPUTS;
pub use super::graph_spec::BuildGraph;
use super::pipeline::lay_out;
use crate::plan::Pipeline;
use crate::stages::operator::{Makings, Op};
use crate::stages::prelude::*;

pub static INTERFACE: Interface = Interface::new("build_graph", &[], OUTPUTS);

impl Operator for BuildGraph {
    fn check(&self) -> Result<(), Fault> {
        check_graph(self)
    }

    fn pipeline(&self) -> Result<Option<Pipeline<Op>>, Fault> {
        lay_out(self).map(Some)
    }

    fn makings(&self, output: &str) -> Makings {
        match output {
            "edges" => Makings {
                ports: &["edges"],
                params: &["name", "reverse", "reverse_data", "numbering"],
            },
            "edge_features" | "negatives" => Makings {
                ports: &["edges", "edge_features"],
                params: &["reverse", "reverse_data", "numbering"],
            },
            "state" => Makings { ports: &["state"], params: &["nodes", "edges", "homogeneous"] },
            "node_features" => Makings { ports: &["node_features"], params: &[] },
            _ => Makings { ports: &["ids"], params: &[] },
        }
    }

    fn list(&self, comm: &Comm) -> Result<Listing> {
        self.paths().map(|path| path.expand(comm)).collect::<Result<_>>().map(Listing::of_tables)
    }

    fn patterns(&self) -> Vec<PathBuf> {
        self.paths().flat_map(|path| path.listed().to_vec()).collect()
    }

    fn open(&self, comm: &Comm, listing: &Listing) -> Result<Headers> {
        Ok(Box::new(self.find_undirected(comm, listing)?))
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        self.put_together(inputs).map(Estimate::of)
    }

    fn run(&self, _: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        self.put_together(inputs)
    }
}
