//! What an operator is, and what it is given.

use std::any::Any;
use std::cell::RefCell;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::budget::{self, Budget};
use crate::comm::Comm;
use crate::dataflow::Worker;
use crate::disk::Durability;
use crate::error::{Result, error};
use crate::formats::document::{Fault, typed};
use crate::formats::listing::{Listed, largest};
use crate::plan::{Built, Interface, Pipeline, Signature, Target};
use crate::store::Folder;
use crate::store::manifest::Notes;
use crate::store::publish::Publisher;
use crate::store::watch::Watch;
use crate::table::{Assignment, Dataset, Files};

/// An operator is its parameters. The struct and its doc comments are the only source for parsing,
/// the JSON Schema and the stage reference.
pub trait Operator: Send + Sync {
    /// Refuses parameters that their types let through.
    fn check(&self) -> Result<(), Fault> {
        Ok(())
    }

    fn target(&self) -> Option<Target> {
        None
    }

    /// The stages that it expands to, of which it is the last.
    fn pipeline(&self) -> Result<Option<Pipeline<Op>>, Fault> {
        Ok(None)
    }

    /// For the last stage of a pipeline: all that one of its outputs depends on.
    fn makings(&self, _output: &str) -> Makings {
        Makings { ports: &[], params: &[] }
    }

    /// Whether it reads its inputs as `Stream`s, so that a `read` may leave its files unread.
    fn streams(&self) -> bool {
        false
    }

    /// Whether its output has features that it may leave in their Parquet files.
    fn gives_features(&self) -> bool {
        false
    }

    /// Whether it can take such an output.
    fn streams_features(&self) -> bool {
        false
    }

    /// What is gone of that which a finished run made outside its outputs, if anything is. Only
    /// rank 0 calls it.
    fn find_loss(&self, _journal: &Path) -> Result<Option<String>> {
        Ok(None)
    }

    /// The parameters that may change without spoiling what its journal holds.
    fn tuning(&self) -> &[&str] {
        &[]
    }

    /// Every file that it reads. All ranks call this and `open` together, and must get
    /// the same result or the same error: see `Comm::in_turn`.
    fn list(&self, _: &Comm) -> Result<Listing> {
        Ok(Listing::default())
    }

    /// The scripts that its commands name. They count by their contents. Only rank 0 calls it.
    fn scripts(&self) -> Result<Vec<PathBuf>> {
        Ok(Vec::new())
    }

    /// The folders and patterns by which it finds those files, where a new file would be read too.
    fn patterns(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// Reads the headers of its files, if it must run. `describe` and `run` find them in their inputs.
    fn open(&self, _: &Comm, _: &Listing) -> Result<Headers> {
        Ok(Box::new(()))
    }

    /// Says what `run` will make, from headers alone, and refuses whatever these show to be wrong.
    /// It is called on estimates before the run, and on the real inputs before `run`.
    fn describe(&self, inputs: &Inputs) -> Result<Estimate>;

    /// Makes one dataset for each output, the same on every rank.
    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>>;
}

pub struct Makings {
    pub ports: &'static [&'static str],
    pub params: &'static [&'static str],
}

#[derive(Default)]
pub struct Listing {
    /// The files that parameters or other files name outright.
    pub named: Vec<PathBuf>,
    /// The files that patterns find, by table.
    pub tables: Vec<Vec<Listed>>,
}

impl Listing {
    pub fn of_named(named: Vec<PathBuf>) -> Self {
        Self { named, tables: Vec::new() }
    }

    pub fn of_tables(tables: Vec<Vec<Listed>>) -> Self {
        Self { named: Vec::new(), tables }
    }

    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.named.iter().chain(self.tables.iter().flatten().map(|file| &file.path))
    }

    /// Just the largest file of each table.
    pub fn sample(&self) -> Self {
        Self::of_tables(self.tables.iter().map(|files| vec![largest(files).clone()]).collect())
    }
}

/// Of a type that only the operator knows.
pub type Headers = Box<dyn Any>;

pub type Op = Box<dyn Operator>;

pub fn built(op: impl Operator + Serialize + 'static) -> Result<Built<Op>, Fault> {
    op.check()?;
    let params = serde_json::to_value(&op).and_then(serde_json::from_value);
    Ok(Built {
        params: params.map_err(|cause| Fault::new(&[], cause))?,
        target: op.target(),
        pipeline: op.pipeline()?.map(Box::new),
        op: Box::new(op),
    })
}

pub fn signature<T: Operator + Serialize + DeserializeOwned + JsonSchema + 'static>(
    interface: &'static Interface,
) -> Signature<Op> {
    let build = |value: &Value| built(typed::<T>(value)?);
    let settings =
        SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    Signature {
        interface,
        schema: settings.into_generator().into_root_schema_for::<T>().to_value(),
        build,
    }
}

pub struct Inputs<'a> {
    pub ports: Vec<(&'static str, Vec<&'a Dataset>)>,
    /// How many ranks will run the stage.
    pub ranks: usize,
    pub headers: &'a dyn Any,
    /// Whether all that read the stage's outputs stream them.
    pub is_streamed: bool,
}

impl<'a> Inputs<'a> {
    /// What the operator's `open` returned.
    pub fn headers<T: Any>(&self) -> &'a T {
        self.headers.downcast_ref().expect("an operator knows the type of its headers")
    }

    pub fn many(&self, port: &str) -> &[&'a Dataset] {
        &self.ports.iter().find(|(name, _)| *name == port).expect("the interface has the port").1
    }

    pub fn one(&self, port: &str) -> &'a Dataset {
        self.many(port)[0]
    }

    pub fn optional(&self, port: &str) -> Option<&'a Dataset> {
        self.many(port).first().copied()
    }

    /// The partitions that an input is about.
    pub fn assignment(&self, port: &str) -> Result<&'a Assignment> {
        let assignment = self.one(port).assignment.as_ref();
        assignment.ok_or_else(|| {
            error!(Plan, "its input `{port}` does not come from an assignment to partitions")
        })
    }

    pub fn estimated(&self) -> bool {
        self.ports.iter().flat_map(|(_, datasets)| datasets).any(|dataset| dataset.estimated)
    }
}

pub struct Estimate {
    pub outputs: Vec<Dataset>,
    /// The least budget of a rank.
    pub memory: u64,
    /// Scratch space beyond the outputs, while the stage runs.
    pub spill: u64,
    /// Whether only a run can tell how large the outputs are.
    pub is_open_ended: bool,
}

impl Estimate {
    pub fn of(outputs: impl IntoIterator<Item = Dataset>) -> Self {
        Self {
            outputs: outputs.into_iter().collect(),
            memory: budget::LEAST,
            spill: 0,
            is_open_ended: false,
        }
    }

    /// For a stage that must hold this many bytes at once.
    pub fn holding(self, bytes: u64) -> Self {
        Self { memory: Budget::needed_for(bytes), ..self }
    }

    /// Likewise, for one that also needs the least budget's room to work in.
    pub fn holding_beside_work(self, bytes: u64) -> Self {
        self.holding(bytes + bytes.min(budget::LEAST))
    }

    pub fn spilling(self, spill: u64) -> Self {
        Self { spill, ..self }
    }
}

/// One rank's run of one stage.
pub struct Context<'a> {
    pub worker: Worker<'a>,
    /// Where the shards of each output go.
    pub outputs: Vec<Folder>,
    /// The stage's key.
    pub key: &'a str,
    /// A folder that outlasts crashes, and changes to the operator's `tuning`.
    pub journal: PathBuf,
    /// What it wrote for users when it last ran with this key, of which some is lost.
    pub earlier_files: Option<&'a Files>,
    pub durability: Durability,
    /// On the source files that it reads. An operator checks it before any commit of its own.
    pub watch: &'a Watch<'a>,
    /// Rank 0's are kept.
    pub notes: RefCell<Notes>,
}

impl Context<'_> {
    pub fn warn(&self, warning: String) {
        self.notes.borrow_mut().warnings.push(warning);
    }

    pub fn record(&self, fact: &str, value: impl Into<Value>) {
        self.notes.borrow_mut().facts.insert(fact.to_owned(), value.into());
    }

    pub fn add(&self, fact: &str, count: u64) {
        let before = self.notes.borrow().facts.get(fact).and_then(Value::as_u64);
        self.record(fact, before.unwrap_or(0) + count);
    }

    /// Puts staged files in place in their folder, and then the marker. All ranks call it.
    pub fn publish(
        &self,
        folder: &Path,
        sets: &[&Files],
        marker: &str,
        text: &[u8],
    ) -> Result<Files> {
        let Worker { comm, placement, .. } = &self.worker;
        Publisher::new(folder, marker).publish(comm, placement.disks, sets, text, self.durability)
    }
}
