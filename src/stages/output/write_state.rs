use std::io::{self, BufWriter, Write};

use serde_json::Value;

use super::common::{open_staging, output_context};
use super::fitted_state;
use crate::dataflow::Member;
use crate::disk;
use crate::features::State;
use crate::features::saved::Unpacked;
use crate::output::encoded::{self, Encoder};
use crate::output::staging::planned;
use crate::stages::prelude::*;
use crate::table::graph::Kind;

/// Saves what was fitted, as gconstruct saves it, so that it can be [applied to new
/// data](features.md#the-saved-state). Or saves the counts of a graph's classes.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct WriteState {
    /// The JSON file.
    out: UserPath,
    /// What to save. `fitted` is what `previous` carries over, and gives no file if there is none.
    #[serde(default)]
    contents: Contents,
    /// Leave it to a `publish` stage to put the file in place, in the folder that it is in.
    #[serde(default)]
    staged: bool,
    /// The text of a gconstruct configuration with a block for each table, to fill the state into.
    config: Option<String>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Contents {
    #[default]
    Transforms,
    NodeClasses,
    EdgeClasses,
    Fitted,
}

pub static INTERFACE: Interface = Interface::new(
    "write_state",
    &[Port::one("state", "From `fit` or `build_graph`.").of(Holds::State)],
    &[Port::one("files", "The file.").of(Holds::Files)],
)
.revised(&[Revision {
    why: "GraphStorm cannot mistake the statistics of several columns for those of one",
    may_change: |stored| {
        let params = &stored.recipe.params;
        params.get("config").is_none_or(Value::is_null)
            && params.get("contents").is_some_and(|contents| contents == "transforms")
    },
}]);

/// A state is held this many more times while it is saved.
const COPIES: u64 = 2;

struct Text {
    name: String,
    saved: Value,
    bytes: u64,
}

fn print(saved: &Value, out: &mut dyn Write) -> Result<()> {
    let mut out = BufWriter::new(out);
    serde_json::to_writer_pretty(&mut out, &Unpacked(saved)).map_err(io::Error::from)?;
    out.write_all(b"\n")?;
    Ok(out.flush()?)
}

impl Encoder for Text {
    fn files(&self) -> Vec<(String, u64)> {
        if self.saved.is_null() { Vec::new() } else { vec![(self.name.clone(), self.bytes)] }
    }

    fn may_split(&self, _: usize) -> bool {
        false
    }

    fn encode_share(&self, _: &Member, out: &mut dyn Write) -> Result<()> {
        print(&self.saved, out)
    }
}

impl WriteState {
    fn name(&self) -> String {
        self.out.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    fn config(&self) -> Result<Option<Value>, Fault> {
        let parsed = self.config.as_deref().map(serde_json::from_str).transpose();
        parsed.map_err(|cause| Fault::new(&["config"], cause))
    }

    fn text(&self, inputs: &Inputs) -> Result<Text> {
        let input = inputs.one("state");
        ensure!(
            input.state.is_some()
                && (matches!(self.contents, Contents::Fitted) || State::of(input).is_ok()),
            Plan,
            "its input must be the state of `fit` or `build_graph`"
        );
        let saved = match (self.contents, self.config().expect("it was checked")) {
            (Contents::Fitted, _) => fitted_state::contents(input)?.unwrap_or_default(),
            (Contents::NodeClasses, _) => State::of(input)?.label_statistics(Kind::Nodes),
            (Contents::EdgeClasses, _) => State::of(input)?.label_statistics(Kind::Edges),
            (Contents::Transforms, None) => State::of(input)?.to_saved(),
            (Contents::Transforms, Some(mut config)) => {
                State::of(input)?.fill(&mut config);
                config
            }
        };
        // The indentation about doubles a large state, and the size is only an estimate.
        Ok(Text { name: self.name(), saved, bytes: 2 * input.catalogue_bytes(1) })
    }
}

impl Operator for WriteState {
    fn check(&self) -> Result<(), Fault> {
        if matches!(self.contents, Contents::Fitted) && !self.staged {
            return Err(Fault::new(
                &["contents"],
                "`fitted` belongs to an output, so it needs `staged`",
            ));
        }
        self.config().map(drop)
    }

    fn target(&self) -> Option<Target> {
        Some(match self.staged {
            true => {
                Target::Staged { folder: disk::parent(&self.out).to_owned(), pattern: self.name() }
            }
            false => Target::File(self.out.to_path_buf()),
        })
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let files = planned(disk::parent(&self.out), self.text(inputs)?.files().into_iter());
        Ok(Estimate::of([files]).holding(COPIES * inputs.one("state").catalogue_bytes(1)))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let text = self.text(inputs)?;
        Ok(vec![Dataset::of_files(match self.staged {
            true => encoded::write(open_staging(context, disk::parent(&self.out))?, &text)?,
            false => encoded::write_lone(output_context(context), &self.out, &text)?,
        })])
    }
}
