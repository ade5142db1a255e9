//! The operators. To add one, write its file and list it in [`operators`].

mod batches;
mod build_graph;
mod columns;
mod database;
mod dialect;
mod features;
mod graph;
mod map;
mod output;
mod refresh;
mod verify;

use std::sync::LazyLock;

use crate::error::Result;
use crate::operator::{Op, of_macro, of_operator};
use crate::plan::{Plan, Signature, Source};

/// What nearly every operator's file needs.
mod prelude {
    pub use std::path::PathBuf;

    pub use schemars::JsonSchema;
    pub use serde::{Deserialize, Serialize};

    pub use crate::comm::Comm;
    pub use crate::dataset::{Access, Dataset};
    pub use crate::error::Result;
    pub(crate) use crate::error::{bail, ensure, error};
    pub use crate::formats::document::Fault;
    pub use crate::operator::{Context, Estimate, Headers, Inputs, Listing, Operator};
    pub use crate::params::{Names, UserPath};
    pub use crate::plan::{Holds, IfAbsent, Interface, Port, Revision, Target};
    pub use crate::table::{Batch, Column, Table};
}

/// Each entry is an operator's file, then its struct.
macro_rules! signatures {
    ($($($module:ident)::+ => $name:ident,)+) => {
        vec![$(of_operator::<$($module)::+::$name>(&$($module)::+::INTERFACE)),+]
    };
}

/// Expands a plan, and checks it against the operators.
pub fn check(source: Source) -> Result<Plan<Op>> {
    Plan::check(source, operators())
}

pub fn operators() -> &'static [Signature<Op>] {
    static ALL: LazyLock<Vec<Signature<Op>>> = LazyLock::new(|| {
        let mut all = signatures![
            graph::read_edges => ReadEdges,
            graph::read_features => ReadFeatures,
            graph::read_assignment => ReadAssignment,
            features::fit => Fit,
            features::transform => Transform,
            output::write_state => WriteState,
            graph::generate => Generate,
            graph::weigh_edges => WeighEdges,
            graph::assign => Assign,
            graph::assign_edges => AssignEdges,
            graph::renumber => Renumber,
            graph::renumber_negatives => RenumberNegatives,
            graph::route_edges => RouteEdges,
            graph::find_halo => FindHalo,
            graph::assess => Assess,
            output::write_assignment => WriteAssignment,
            output::write_graph => WriteGraph,
            output::write_features => WriteFeatures,
            output::write_ids => WriteIds,
            output::write_mapping => WriteMapping,
            output::write_whole_graph => WriteWholeGraph,
            output::write_pyg => WritePyg,
            output::write_relbench => WriteRelbench,
            output::publish => Publish,
            verify::stage => Verify,
            graph::restore_order => RestoreOrder,
            refresh::recall_owners => RecallOwners,
            refresh::carry_over => CarryOver,
            refresh::read_embeddings => ReadEmbeddings,
            refresh::write_embeddings => WriteEmbeddings,
            columns::read => Read,
            output::write => Write,
            columns::select => Select,
            columns::union => Union,
            columns::join => Join,
            columns::distinct => Distinct,
            columns::shuffle => Shuffle,
            columns::sort => Sort,
            columns::limit => Limit,
            columns::window => Window,
            columns::lookup => Lookup,
            columns::reduce => Reduce,
            columns::scan => Scan,
            graph::k_core => KCore,
            graph::components => Components,
            map::stage => Map,
            batches::map_batches => MapBatches,
            batches::embed_text => EmbedText,
        ];
        all.push(of_macro::<build_graph::stage::BuildGraph>(&build_graph::stage::INTERFACE));
        all.push(of_macro::<database::Database>(&database::INTERFACE));
        all
    });
    &ALL
}
