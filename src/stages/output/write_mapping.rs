use std::collections::BTreeMap;
use std::ops::Range;

use serde_json::Value;

use super::common::open_staging;
use crate::dataflow::{Member, Teams, Worker};
use crate::formats::partition::{Layout, id_mapping};
use crate::graph::{ORIGINAL_ID, Put, Values, id_column};
use crate::output::arrays::{self, Arrays};
use crate::output::staging::planned_layouts;
use crate::stages::prelude::*;
use crate::store::read_ids;
use crate::table::graph::Kind;
use crate::table::{length, starts};

/// Writes `node_mapping.pt` or `edge_mapping.pt`, as gconstruct does: by type, the input id at the
/// position of each new one.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct WriteMapping {
    /// The output folder.
    out: UserPath,
    /// Whose ids.
    of: Kind,
}

pub static INTERFACE: Interface = Interface::new(
    "write_mapping",
    &[
        Port::one("nodes", "From `renumber`.").of(Holds::Assignment),
        Port::one("edges", "From `route_edges`.").of(Holds::PartitionedGraph),
    ],
    &[Port::one("files", "For `publish`.").of(Holds::Files)],
);

impl WriteMapping {
    fn name(&self) -> String {
        format!("{}_mapping.pt", self.of.singular())
    }

    fn ids<'a>(&self, inputs: &Inputs<'a>) -> &'a Dataset {
        inputs.one(if self.of == Kind::Nodes { "nodes" } else { "edges" })
    }

    fn layout(&self, inputs: &Inputs, checksums: &BTreeMap<usize, u32>) -> Layout<usize> {
        let is_homogeneous = ["nodes", "edges"].iter().all(|of| inputs.one(of).tables.len() == 1);
        let types = self.ids(inputs).tables.iter().map(|(name, table)| (name.as_str(), table.rows));
        id_mapping(&self.name(), &Vec::from_iter(types), is_homogeneous, checksums)
    }
}

/// One array for each type. All ranks are one team.
struct Mapping<'a> {
    op: &'a WriteMapping,
    inputs: &'a Inputs<'a>,
    worker: &'a Worker<'a>,
    /// Of each type's ids, when all stand end to end.
    firsts: Vec<u64>,
    teams: Teams,
}

impl Arrays for Mapping<'_> {
    type Key = usize;

    fn teams(&self) -> &Teams {
        &self.teams
    }

    fn layout(&self, _: usize, checksums: &BTreeMap<usize, u32>) -> Layout<usize> {
        self.op.layout(self.inputs, checksums)
    }

    fn span(&self, member: &Member, type_id: usize) -> Range<u64> {
        let own = member.share(self.firsts[self.firsts.len() - 1]);
        let first = self.firsts[type_id];
        let end = self.firsts[type_id + 1];
        own.start.clamp(first, end) - first..own.end.clamp(first, end) - first
    }

    fn stream(&self, member: &Member, put: Put<usize>) -> Result<()> {
        for (type_id, table) in self.op.ids(self.inputs).tables.values().enumerate() {
            for rows in self.worker.id_blocks(self.span(member, type_id)) {
                let ids = read_ids(table.column(ORIGINAL_ID)?, rows.clone())?;
                put(type_id, rows.start, Values::Each(&ids))?;
                self.worker.advance(length(&rows))?;
            }
        }
        Ok(())
    }
}

impl Operator for WriteMapping {
    fn target(&self) -> Option<Target> {
        Some(Target::Staged { folder: self.out.to_path_buf(), pattern: self.name() })
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        for ids in self.ids(inputs).tables.values() {
            id_column(ids, ORIGINAL_ID)?;
        }
        let layout = self.layout(inputs, &BTreeMap::new());
        Ok(Estimate::of([planned_layouts(&self.out, [layout].into_iter())]))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let worker = &context.worker;
        let ids = self.ids(inputs);
        let staging = open_staging(context, &self.out)?;
        worker.begin("writing", ids.rows() / worker.comm.size() as u64, "ids");
        let mapping = Mapping {
            op: self,
            inputs,
            worker,
            firsts: starts(ids.tables.values().map(|table| table.rows)),
            teams: worker.placement.teams([ids.rows()], |_| true),
        };
        Ok(vec![Dataset::of_files(arrays::write(staging, &mapping, Value::Null)?)])
    }
}
