//! Translates the configuration of GraphStorm's gconstruct into a plan.

mod blocks;
mod entries;
mod gsprocessing;
mod plan;
mod reader;

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::error::{Error, Kind, Result};
use crate::formats::document::Document;
use reader::Reader;

/// What the flags ask for.
pub struct Request<'a> {
    /// Where the configuration's relative paths start.
    pub here: PathBuf,
    pub config: &'a Path,
    pub out: PathBuf,
    /// Where the fitted configuration goes, if not into `out`.
    pub fitted_config: Option<PathBuf>,
    pub name: &'a str,
    /// None if no partitions are wanted.
    pub parts: Option<u32>,
    pub writes_whole: bool,
    pub cuts_few_edges: bool,
    pub adds_reverse: bool,
    pub skips_unknown: bool,
    pub keeps_nan: bool,
    pub keeps_graph: bool,
    pub uses_graphbolt: bool,
    pub seed: u32,
}

pub struct Translation {
    /// In TOML.
    pub plan: String,
    /// About what the configuration has to no effect.
    pub warnings: Vec<String>,
}

pub fn translate(request: &Request) -> Result<Translation> {
    let as_plan_error = |error: Error| Error::new(Kind::Plan, error.to_string());
    let document = Document::read_json(request.config).map_err(as_plan_error)?;
    let reader = Reader::new(&document);
    let is_gsprocessing = document.value["version"]
        .as_str()
        .is_some_and(|version| version.starts_with("gsprocessing"));
    let translated = || {
        let mut config: Value = match is_gsprocessing {
            true => gsprocessing::convert(&reader)?,
            false => document.value.clone(),
        };
        let graph = blocks::graph(&reader, request, &mut config)?;
        Ok(plan::text(request, graph, &config))
    };
    let plan = translated().map_err(|fault| Error::new(Kind::Plan, reader.describe(fault)))?;
    Ok(Translation { plan, warnings: reader.into_warnings() })
}
