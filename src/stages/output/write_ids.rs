use serde_json::Value;

use super::staging::{Staging, Written, planned_layouts};
use crate::disk::Buffering;
use crate::formats::partition::{Container, Contents, Layout, NamedTensor};
use crate::graph::{Numbering, ORIGINAL_ID, id_column};
use crate::stages::params::yes;
use crate::stages::prelude::*;
use crate::store::read_ids;
use crate::table::graph::Kind;
use crate::table::length;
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
    &[Port::one("ids", "The `nodes` of `renumber`, or the output of `route_edges`.")],
    &[Port::one("files", "For `publish`.")],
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
        ids.tables.values().try_for_each(|table| id_column(table, ORIGINAL_ID).map(drop))?;
        Ok(Estimate::of([planned_layouts(
            &self.out,
            (0..self.parts(inputs)?).map(|part| self.layout(ids, part)),
        )]))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let (worker, ids, staging) =
            (&context.worker, inputs.one("ids"), Staging::open(context, &self.out)?);
        let own = worker.comm.dealt(self.parts(inputs)?);
        worker.begin(
            "writing",
            own.clone()
                .flat_map(|part| ids.tables.values().map(move |table| table.part_rows(part)))
                .sum(),
            "ids",
        );
        let write = |part: usize| {
            let layout = self.layout(ids, part);
            staging.create(&layout)?;
            for (at, table) in ids.tables.values().enumerate() {
                let mut sink = staging.sink(&layout, &at, Buffering::AMPLE);
                for rows in worker.id_blocks(table.part(part)) {
                    worker.advance(length(&rows))?;
                    sink.put(bytemuck::cast_slice(&read_ids(table.column(ORIGINAL_ID)?, rows)?))?;
                }
                staging.close(sink)?;
            }
            staging.complete(&layout).map(|()| Written::partition(part, &layout))
        };
        let written = own.map(write).collect::<Result<_>>()?;
        Ok(vec![Dataset::of_files(staging.finish(written, Value::Null)?)])
    }
}
