//! From a TOML or JSON file to a checked DAG. Operators are known here only by their signatures.

mod dag;
mod params;
mod paths;
pub mod reference;
mod signature;
mod stage;

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::disk;
use crate::error::{Error, InFile, Kind, Result, ensure, error, suggest};
use crate::formats::document::{Document, Fault, read_text, typed};
pub use paths::absolute;
pub use signature::{Arity, Built, Interface, Port, Signature, Target};

pub const VERSION: u64 = 1;
const LARGEST_PLAN_MIB: u64 = 16;
const MOST_STAGES: usize = 10_000;
const MOST_FAULTS_SHOWN: usize = 100;
/// Broken references beyond these are not even listed.
const MOST_FAULTS: usize = 1000;

/// All that a plan is made from, so that it can be recorded and made again.
#[derive(Clone, Serialize, Deserialize)]
pub struct Source {
    /// Relative paths in the plan start from its folder.
    pub path: PathBuf,
    pub text: String,
    /// Each `KEY=VALUE` of `--set`.
    pub settings: Vec<String>,
    /// Relative paths in the settings start from here.
    pub working_folder: PathBuf,
}

pub struct Plan<Op> {
    pub source: Source,
    /// In the one order in which every rank walks them.
    pub stages: Vec<Stage<Op>>,
}

pub struct Stage<Op> {
    pub name: String,
    pub interface: &'static Interface,
    pub built: Built<Op>,
    /// By port, in the order of the interface.
    pub inputs: Vec<Vec<Link>>,
    pub after: Vec<usize>,
    pub keep: bool,
}

/// An output of a stage, by position.
#[derive(Clone, Copy, PartialEq)]
pub struct Link {
    pub stage: usize,
    pub output: usize,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a plan with `version` and `stages`")]
struct Outline {
    #[serde(rename = "$schema")]
    _schema: Option<String>,
    #[serde(rename = "version")]
    _version: u64,
    #[serde(default)]
    params: Map<String, Value>,
    stages: IndexMap<String, Value>,
}

impl Source {
    pub fn read(path: &Path, settings: &[String]) -> Result<Self> {
        let path = &disk::join(Path::new(""), path).map_err(|cause| error!(Plan, "{cause}"))?;
        let text = read_text(path, LARGEST_PLAN_MIB).map_err(as_plan_error)?;
        if disk::is_object(path) {
            return Self::of_text(path, text, settings);
        }
        Self::of_text(
            &std::fs::canonicalize(disk::parent(path))
                .reading(path)?
                .join(path.file_name().unwrap_or_default()),
            text,
            settings,
        )
    }

    pub fn of_text(path: &Path, text: String, settings: &[String]) -> Result<Self> {
        let working_folder = std::env::current_dir().reading(Path::new("the working directory"))?;
        for path in [path, &working_folder] {
            ensure!(path.to_str().is_some(), Plan, "the path {} is not UTF-8", path.display());
        }
        Ok(Self {
            path: if disk::is_object(path) { path.to_owned() } else { working_folder.join(path) },
            text,
            settings: settings.to_vec(),
            working_folder,
        })
    }

    pub fn name(&self) -> String {
        self.path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
    }

    fn document(&self) -> Result<Document> {
        let shown = self.path.strip_prefix(&self.working_folder).unwrap_or(&self.path);
        let is_json = shown.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("json"));
        let parse = if is_json { Document::from_json } else { Document::from_toml };
        parse(shown, &self.text).map_err(as_plan_error)
    }
}

fn as_plan_error(error: Error) -> Error {
    Error::new(Kind::Plan, error.to_string())
}

impl<Op> Plan<Op> {
    /// Reports the first fault of every stage and all broken references, one a line.
    pub fn check(source: Source, operators: &[Signature<Op>]) -> Result<Self> {
        let mut document = source.document()?;
        let outline = outline(document.value.take());
        let refuse = |mut faults: Vec<Fault>| {
            faults.sort_by_key(|fault| document.line(&fault.keys));
            let mut lines: Vec<_> = faults
                .iter()
                .take(MOST_FAULTS_SHOWN)
                .map(|fault| document.describe(fault))
                .collect();
            match faults.len() {
                ..=MOST_FAULTS_SHOWN => {}
                MOST_FAULTS.. => lines.push("and many more".to_owned()),
                count => lines.push(format!("and {} more", count - MOST_FAULTS_SHOWN)),
            }
            Error::new(Kind::Plan, lines.join("\n"))
        };
        let outline = outline.map_err(|fault| refuse(vec![fault]))?;
        let mut params = params::Params::new(outline.params, &source)?;
        let mut faults = params.expand_defaults();
        let read = |(name, value): (String, Value)| {
            let (draft, found) = stage::Draft::read(&name, &value, &params, operators);
            faults.extend(found.into_iter().map(|fault| fault.under(&["stages", &name])));
            draft
        };
        let drafts = outline.stages.into_iter().map(read).collect();
        match dag::arrange(drafts, &mut faults) {
            Some(stages) if faults.is_empty() => Ok(Self { source, stages }),
            _ => Err(refuse(faults)),
        }
    }

    pub fn position(&self, name: &str) -> Result<usize> {
        let names = self.stages.iter().map(|stage| &stage.name);
        let unknown =
            || error!(Plan, "the plan has no stage `{name}`; {}", suggest(name, names.clone()));
        names.clone().position(|found| found == name).ok_or_else(unknown)
    }

    /// The same on two ranks if they would do the same.
    pub fn fingerprint(&self) -> u64 {
        let stages = self.stages.iter().map(|stage| {
            let links: Vec<Vec<_>> = stage
                .inputs
                .iter()
                .map(|links| links.iter().map(|l| (l.stage, l.output)).collect())
                .collect();
            (
                &stage.name,
                stage.interface.name,
                stage.interface.version,
                &stage.built.params,
                links,
                &stage.after,
                stage.keep,
            )
        });
        let text = serde_json::to_vec(&(env!("CARGO_PKG_VERSION"), stages.collect::<Vec<_>>()));
        xxhash_rust::xxh3::xxh3_64(&text.expect("parameters are JSON"))
    }
}

impl<Op> Stage<Op> {
    pub fn links(&self) -> impl Iterator<Item = Link> {
        self.inputs.iter().flatten().copied()
    }

    /// The stages that must be done before this one.
    pub fn predecessors(&self) -> impl Iterator<Item = usize> {
        self.links().map(|link| link.stage).chain(self.after.iter().copied())
    }
}

fn outline(value: Value) -> Result<Outline, Fault> {
    // Checked first: a newer plan may well have keys that this release does not know.
    if let Some(version) = value["version"].as_u64().filter(|version| *version != VERSION) {
        return Err(Fault::new(
            &["version"],
            format!("this release reads plans of version {VERSION}, not {version}"),
        ));
    }
    let outline: Outline = typed(&value)?;
    match outline.stages.len() {
        1..=MOST_STAGES => Ok(outline),
        count => Err(Fault::new(
            &["stages"],
            format!("{count} stages are outside the limits of 1 to {MOST_STAGES}"),
        )),
    }
}
