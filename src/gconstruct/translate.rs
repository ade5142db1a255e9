//! From a configuration's file to the text of a plan.

use super::reader::Reader;
use super::request::Request;
use super::{blocks, gsprocessing, plan};
use crate::error::{Error, Kind, Result};
use crate::formats::document::Document;

/// The plan that does what gconstruct would do with a configuration.
pub struct Translation {
    /// The plan, in TOML.
    pub plan: String,
    /// The warnings name the keys of the configuration that have no effect.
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
        let mut config =
            if is_gsprocessing { gsprocessing::convert(&reader)? } else { document.value.clone() };
        let graph = blocks::graph(&reader, request, &mut config)?;
        Ok(plan::text(request, graph, &config))
    };
    let plan = translated().map_err(|fault| Error::new(Kind::Plan, reader.describe(fault)))?;
    Ok(Translation { plan, warnings: reader.into_warnings() })
}
