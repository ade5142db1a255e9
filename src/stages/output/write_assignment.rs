use std::io::Write;

use super::common::open_staging;
use crate::dataflow::{Member, Worker};
use crate::error::InFile;
use crate::formats::assignment::{PARTITION_META, PartitionMeta};
use crate::graph::{PART, id_column};
use crate::output::encoded::{self, Encoder};
use crate::output::staging::planned;
use crate::stages::prelude::*;
use crate::store::publish::Publisher;
use crate::store::read_ids;

/// Writes an assignment as the folder that DGL's tools read.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct WriteAssignment {
    /// The folder.
    out: UserPath,
}

pub static INTERFACE: Interface = Interface::new(
    "write_assignment",
    &[Port::one("owners", "The nodes' assignment.").of(Holds::Assignment)],
    &[Port::one("files", "The published folder.").of(Holds::Files)],
);

struct Lines<'a> {
    worker: &'a Worker<'a>,
    assignment: &'a Dataset,
}

impl Encoder for Lines<'_> {
    fn files(&self) -> Vec<(String, u64)> {
        self.assignment
            .tables
            .iter()
            .map(|(name, table)| (format!("{name}.txt"), table.rows))
            .collect()
    }

    fn encode_share(&self, member: &Member, out: &mut dyn Write) -> Result<()> {
        let table = &self.assignment.tables[member.part];
        for rows in self.worker.id_blocks(member.share(table.rows)) {
            let mut lines = Vec::new();
            let parts = read_ids(table.column(PART)?, rows)?;
            for part in parts {
                writeln!(lines, "{part}")?;
            }
            out.write_all(&lines)?;
            self.worker.comm.check()?;
        }
        Ok(())
    }
}

impl Operator for WriteAssignment {
    fn target(&self) -> Option<Target> {
        Some(Target::Published {
            folder: self.out.to_path_buf(),
            marker: PARTITION_META.to_owned(),
        })
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let assignment = inputs.one("owners");
        let line = u64::from(inputs.assignment("owners")?.parts.ilog10()) + 2;
        for (name, table) in &assignment.tables {
            id_column(table, PART)?;
            ensure!(!name.contains('/'), Input, "the type {name:?} cannot name a file");
        }
        let files = planned(
            &self.out,
            assignment
                .tables
                .iter()
                .map(|(name, table)| (format!("{name}.txt"), table.rows * line)),
        );
        if let Some(files) = &files.files {
            Publisher::new(&self.out, PARTITION_META).check_names(files)?;
        }
        Ok(Estimate::of([files]))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let worker = &context.worker;
        let assignment = inputs.one("owners");
        let staging = open_staging(context, &self.out)?;
        let files = encoded::write(staging, &Lines { worker, assignment })?;
        let made = inputs.assignment("owners")?;
        let meta = PartitionMeta {
            version: "1.0.0".into(),
            num_parts: made.parts,
            algo_name: Some(made.method.clone()),
        };
        let text = serde_json::to_vec(&meta).writing(&self.out)?;
        Ok(vec![Dataset::of_files(context.publish(&self.out, &[&files], PARTITION_META, &text)?)])
    }
}
