use std::path::Path;
use std::time::Duration;

use indexmap::IndexMap;
use serde_json::{Map, Value, json};

use super::caller::Settings;
use super::declared::Declared;
use super::memo::{self, Job, MEMO, table_of, with_results};
use crate::command::python::Function;
use crate::error::InFile;
use crate::formats::document::read_text;
use crate::formats::listing;
use crate::params::Patterns;
use crate::stages::prelude::*;
use crate::store::Fingerprint;

/// Runs a [Python function or class](batches.md) over batches of rows, and adds the columns that it
/// returns. A later run computes only the rows whose values are new.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct MapBatches {
    /// A file and a name in it, as `encode.py:Encoder`.
    function: UserPath,
    /// The columns that it gets. All, if left out.
    #[serde(default)]
    columns: Names,
    /// The keyword arguments of the function, or of the class's constructor.
    #[serde(default)]
    arguments: Map<String, Value>,
    /// The columns that it returns, each with a type of `read`, or such as `float32[384]` or
    /// `string[]`. If left out, its first batches decide, and a dry run cannot look further.
    #[serde(default)]
    adds: IndexMap<String, Declared>,
    /// Other files, folders or patterns that its results depend on, such as modules or weights.
    watch: Option<Patterns>,
    /// The interpreter, which needs pyarrow. If left out, `SHUFFLE_PYTHON`, or `python3`.
    #[serde(default, skip_serializing)]
    python: Option<String>,
    /// The most rows in a batch.
    #[serde(default = "usual_batch_rows", skip_serializing)]
    #[schemars(extend("default" = USUAL_BATCH_ROWS))]
    batch_rows: u64,
    /// How often to try a failed batch again.
    #[serde(default, skip_serializing)]
    #[schemars(extend("default" = 0))]
    retries: u32,
    /// The seconds after which an attempt at a batch is killed. No limit, if 0.
    #[serde(default, skip_serializing)]
    #[schemars(extend("default" = 0))]
    timeout: f64,
}

pub const USUAL_BATCH_ROWS: u64 = 1024;
const LARGEST_SOURCE_MIB: u64 = 16;

fn usual_batch_rows() -> u64 {
    USUAL_BATCH_ROWS
}

pub static INTERFACE: Interface = Interface::new(
    "map_batches",
    &[Port::one("rows", "One table.")],
    &[Port::one("rows", "The rows, with the function's columns.").of(Holds::AsInput), MEMO],
)
.remembering();

/// What stands for the contents of some files, wherever they lie. All ranks call it.
pub fn contents_of(comm: &Comm, files: &[PathBuf]) -> Result<Vec<Fingerprint>> {
    comm.in_turn(files, |path| Fingerprint::of_contents(path).reading(path))
}

impl MapBatches {
    fn file_and_name(&self) -> Option<(&Path, &str)> {
        let (file, name) = self.function.to_str()?.rsplit_once(':')?;
        let is_name = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
        is_name.then_some((Path::new(file), name))
    }

    fn given(&self, inputs: &Inputs) -> Result<Table> {
        let table = table_of(inputs)?;
        let mut given = if self.columns.0.is_empty() {
            table.clone()
        } else {
            table.select(&self.columns.0)?
        };
        ensure!(!given.columns.is_empty(), Plan, "`rows` has no columns");
        given.cuts = None;
        for column in &mut given.columns {
            column.spelling = None;
        }
        Ok(given)
    }

    fn declared(&self) -> Option<Vec<Column>> {
        let columns = self.adds.iter().map(|(name, of)| Column::new(name, of.data_type.clone()));
        (!self.adds.is_empty()).then(|| columns.collect())
    }
}

impl Operator for MapBatches {
    fn check(&self) -> Result<(), Fault> {
        if self.file_and_name().is_none() {
            return Err(Fault::new(
                &["function"],
                "expected a file and a name, such as \"encode.py:Encoder\"",
            ));
        }
        Fault::unless_within("batch_rows", self.batch_rows, 1..=1 << 22)?;
        Fault::unless_within("timeout", self.timeout, 0.0..=1e9)
    }

    fn list(&self, comm: &Comm) -> Result<Listing> {
        let (file, _) = self.file_and_name().expect("it was checked");
        let patterns = Vec::from_iter(self.watch.iter().flat_map(Patterns::listed).cloned());
        Ok(Listing::of_named([vec![file.to_owned()], listing::watched(comm, &patterns)?].concat()))
    }

    fn open(&self, _: &Comm, listing: &Listing) -> Result<Headers> {
        Ok(Box::new(listing.named[1..].to_vec()))
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let given = self.given(inputs)?;
        match self.declared() {
            Some(results) => memo::estimate(inputs, &given, &results),
            None => Ok(Estimate::unknown()),
        }
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let comm = context.worker.comm;
        let (file, name) = self.file_and_name().expect("it was checked");
        let source = comm.once(|| read_text(file, LARGEST_SOURCE_MIB))?;
        let source = source.trim_start_matches('\u{feff}').to_owned();
        let watched = contents_of(comm, inputs.headers::<Vec<PathBuf>>())?;
        let job = Job {
            identity: json!([source, name, self.arguments, watched]),
            function: Function {
                file: file.display().to_string(),
                source,
                name: name.to_owned(),
                arguments: self.arguments.clone(),
            },
            settings: Settings {
                python: self.python.clone(),
                batch_rows: self.batch_rows,
                retries: self.retries,
                timeout: (self.timeout > 0.0).then(|| Duration::from_secs_f64(self.timeout)),
            },
            input: inputs.one("rows"),
            given: self.given(inputs)?,
            declared: self.declared(),
        };
        let (results, memo) = job.run(context)?;
        Ok(vec![with_results(job.input, results)?, memo])
    }
}
