//! What the operators that write files share.

use std::path::Path;

use crate::output::OutputContext;
use crate::output::staging::Staging;
use crate::stages::prelude::*;

pub fn output_context<'a>(context: &'a Context) -> OutputContext<'a> {
    OutputContext {
        may_find_files: context.may_find_files,
        next_inputs: context.next_inputs,
        worker: &context.worker,
        key: context.key,
        earlier_files: context.earlier_files,
        durability: context.durability,
        watch: context.watch,
        sources_digest: context.sources_digest,
    }
}

/// Opens the place where a stage's files wait for `folder`. All ranks call it.
pub fn open_staging<'a>(context: &'a Context, folder: &'a Path) -> Result<Staging<'a>> {
    let staging = Staging::open(output_context(context), folder)?;
    if !staging.kept.is_empty() {
        context.record("files_reused", staging.kept.len());
    }
    Ok(staging)
}

pub fn is_plain_name(name: &str) -> bool {
    !name.is_empty() && !name.starts_with('.') && !name.contains(['/', '\0'])
}
