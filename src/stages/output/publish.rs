use super::staging::merge;
use crate::error::InFile;
use crate::formats::partition::INDEX;
use crate::stages::prelude::*;
use crate::store::publish::Publisher;
use crate::table::Files;

/// Puts written files in place, deletes those that an earlier run left and this one does not have,
/// and writes `metadata.json` last.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Publish {
    /// The output folder.
    out: UserPath,
}

pub static INTERFACE: Interface = Interface::new(
    "publish",
    &[Port::many("files", "The stages that write into the folder.")],
    &[Port::one("files", "The published folder.")],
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
    fn target(&self) -> Option<Target> {
        Some(Target::Published { folder: self.out.to_path_buf(), marker: INDEX })
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let stamps =
            self.sets(inputs)?.into_iter().flat_map(|files| files.stamps.clone()).collect();
        let all = Files { folder: self.out.to_path_buf(), stamps, ..Files::default() };
        Publisher::new(&self.out, INDEX).check_names(&all)?;
        Ok(Estimate::of([Dataset::of_files(all)]))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let (sets, mut index) = (self.sets(inputs)?, serde_json::json!({}));
        sets.iter().for_each(|files| merge(&mut index, &files.index));
        let text = serde_json::to_string_pretty(&index).writing(&self.out)? + "\n";
        Ok(vec![Dataset::of_files(context.publish(&self.out, &sets, INDEX, text.as_bytes())?)])
    }
}
