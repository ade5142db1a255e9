use super::common::is_plain_name;
use crate::dataset::Files;
use crate::error::InFile;
use crate::formats::partition::INDEX;
use crate::output::staging::merge;
use crate::stages::prelude::*;
use crate::store::publish::Publisher;

/// Puts written files in place, deletes those that an earlier run left and this one does not have,
/// and writes `metadata.json` last.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Publish {
    /// The output folder.
    out: UserPath,
    /// Another name for `metadata.json`.
    #[serde(default = "usual_index")]
    index: String,
}

fn usual_index() -> String {
    INDEX.to_owned()
}

pub static INTERFACE: Interface = Interface::new(
    "publish",
    &[Port::many("files", "The stages that write into the folder.").of(Holds::Files)],
    &[Port::one("files", "The published folder.").of(Holds::Files)],
);

impl Publish {
    fn sets<'a>(&self, inputs: &Inputs<'a>) -> Result<Vec<&'a Files>> {
        let files = |dataset: &&'a Dataset| match &dataset.files {
            Some(files) if files.folder == *self.out => Ok(files),
            Some(files) => bail!(
                Plan,
                "one of its `files` is written to {}, not to {}",
                files.folder.display(),
                self.out.display()
            ),
            None => bail!(Plan, "one of its `files` is a stage that writes none"),
        };
        inputs.many("files").iter().map(files).collect()
    }
}

impl Operator for Publish {
    fn check(&self) -> Result<(), Fault> {
        let fault = || Fault::new(&["index"], "expected the name of one file");
        is_plain_name(&self.index).then_some(()).ok_or_else(fault)
    }

    fn target(&self) -> Option<Target> {
        Some(Target::Published { folder: self.out.to_path_buf(), marker: self.index.clone() })
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let stamps =
            self.sets(inputs)?.into_iter().flat_map(|files| files.stamps.clone()).collect();
        let all = Files { folder: self.out.to_path_buf(), stamps, ..Files::default() };
        ensure!(!all.stamps.contains_key(&self.index), Plan, "two stages write `{}`", self.index);
        Publisher::new(&self.out, &self.index).check_names(&all)?;
        Ok(Estimate::of([Dataset::of_files(all)]))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let sets = self.sets(inputs)?;
        let mut index = serde_json::json!({});
        sets.iter().for_each(|files| merge(&mut index, &files.index));
        let text = serde_json::to_string_pretty(&index).writing(&self.out)? + "\n";
        let files = context.publish(&self.out, &sets, &self.index, text.as_bytes())?;
        if context.worker.comm.is_root() {
            let index = self.out.join(&self.index);
            tracing::info!("{}: wrote {}", context.worker.stage, index.display());
        }
        Ok(vec![Dataset::of_files(files)])
    }
}
