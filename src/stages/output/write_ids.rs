use std::collections::BTreeMap;
use std::ops::Range;

use serde_json::Value;

use super::common::open_staging;
use crate::dataflow::{Member, Teams, Worker};
use crate::formats::partition::{Container, Contents, Layout, NamedTensor};
use crate::graph::{Numbering, ORIGINAL_ID, Put, Values, id_column};
use crate::output::arrays::{self, Arrays};
use crate::output::staging::planned_layouts;
use crate::params::yes;
use crate::stages::prelude::*;
use crate::store::read_ids;
use crate::table::graph::Kind;
use crate::table::tensor::{Element, TensorType};

/// Writes each partition's input ids of nodes or edges: `orig_nids.dgl`, `orig_eids.dgl`, or NumPy
/// files.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct WriteIds {
    /// The output folder.
    out: UserPath,
    /// Whose ids.
    of: Kind,
    /// As for `write_graph`. Only `numpy` makes a difference here.
    #[serde(default)]
    #[schemars(with = "String")]
    format: Container,
    /// If false, nothing is written.
    #[serde(default = "yes")]
    enabled: bool,
}

pub static INTERFACE: Interface = Interface::new(
    "write_ids",
    &[Port::one("ids", "The `nodes` of `renumber`, or the output of `route_edges`.")
        .of(Holds::Assignment)],
    &[Port::one("files", "For `publish`.").of(Holds::Files)],
);

impl WriteIds {
    fn parts(&self, inputs: &Inputs) -> Result<usize> {
        Ok(if self.enabled { inputs.assignment("ids")?.parts } else { 0 })
    }

    fn layout(&self, ids: &Dataset, part: usize) -> Layout<usize> {
        let named = |(key, table): (&String, &Table)| NamedTensor {
            key: key.clone(),
            tensor: TensorType::scalar(Element::Int64),
            rows: table.part_rows(part),
        };
        self.format.layout(
            part,
            Contents::OriginalIds(self.of),
            &ids.tables.iter().map(named).collect::<Vec<_>>(),
        )
    }
}

/// One array for each type.
struct IdArrays<'a> {
    op: &'a WriteIds,
    worker: &'a Worker<'a>,
    ids: &'a Dataset,
    numbering: Numbering,
    teams: Teams,
}

impl Arrays for IdArrays<'_> {
    type Key = usize;

    fn teams(&self) -> &Teams {
        &self.teams
    }

    fn layout(&self, part: usize, _: &BTreeMap<usize, u32>) -> Layout<usize> {
        self.op.layout(self.ids, part)
    }

    fn span(&self, member: &Member, type_id: usize) -> Range<u64> {
        let own = member.within(self.numbering.part(member.part));
        let all = self.numbering.range(member.part, type_id);
        let position = |id: u64| id.clamp(all.start, all.end) - all.start;
        position(own.start)..position(own.end)
    }

    fn stream(&self, member: &Member, put: Put<usize>) -> Result<()> {
        let own = member.within(self.numbering.part(member.part));
        for block in self.numbering.blocks(self.worker, self.ids, own) {
            let position = block.rows.start - block.table.part(member.part).start;
            let ids = read_ids(block.table.column(ORIGINAL_ID)?, block.rows)?;
            put(block.type_id, position, Values::Each(&ids))?;
            self.worker.advance(ids.len() as u64)?;
        }
        Ok(())
    }
}

impl Operator for WriteIds {
    fn target(&self) -> Option<Target> {
        Some(Target::Staged {
            folder: self.out.to_path_buf(),
            pattern: format!("part*/{}.*", Contents::OriginalIds(self.of).names().0),
        })
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let ids = inputs.one("ids");
        Numbering::of(ids, inputs.assignment("ids")?.parts)?;
        for table in ids.tables.values() {
            id_column(table, ORIGINAL_ID)?;
        }
        Ok(Estimate::of([planned_layouts(
            &self.out,
            (0..self.parts(inputs)?).map(|part| self.layout(ids, part)),
        )]))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let worker = &context.worker;
        let ids = inputs.one("ids");
        let staging = open_staging(context, &self.out)?;
        let numbering = Numbering::of(ids, inputs.assignment("ids")?.parts)?;
        let teams = worker.placement.teams(numbering.sizes().take(self.parts(inputs)?), |_| true);
        worker.begin("writing", numbering.total() / worker.comm.size() as u64, "ids");
        let arrays = IdArrays { op: self, worker, ids, numbering, teams };
        Ok(vec![Dataset::of_files(arrays::write(staging, &arrays, Value::Null)?)])
    }
}
