//! Finding the plans that a plan includes.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::source::{read_plan, without_links};
use super::{Source, absolute, shipped};
use crate::disk;
use crate::error::{Result, ensure, error, suggest};
use crate::formats::document::Document;

/// A finder of included plans, which parses each file once and records its text.
pub struct Loader {
    /// It gains the text of each plan that is opened.
    pub source: Source,
    parsed: HashMap<PathBuf, Rc<Document>>,
}

/// An included plan that has been found and parsed.
pub struct Found {
    pub document: Rc<Document>,
    /// The same for every way to name it.
    pub identity: PathBuf,
    /// Where its relative paths start.
    pub folder: PathBuf,
}

impl Loader {
    pub fn new(source: Source) -> Self {
        Self { source, parsed: HashMap::new() }
    }

    /// A shipped plan counts as lying in `folder`. Files start from `base`.
    pub fn open(&mut self, name: &str, base: &Path, folder: &Path) -> Result<Found> {
        let Some((file, text)) = shipped::find(name) else {
            let path = self.locate(name, base)?;
            let document = self.parse(&path, || read_plan(&path))?;
            let identity = without_links(&path).unwrap_or(path);
            return Ok(Found { document, folder: disk::parent(&identity).to_owned(), identity });
        };
        let identity = PathBuf::from(format!("(shipped) {file}"));
        let copy = base.join(file);
        let may_be_meant =
            !self.source.included.contains_key(&identity) && copy != self.source.path;
        ensure!(
            !(may_be_meant && std::fs::read_to_string(&copy).is_ok_and(|found| found != text)),
            Plan,
            "`{name}` may mean the shipped plan or {}, which differs from it; write \"{file}\" to \
             include that file, or give it another name",
            copy.display()
        );
        let document = self.parse(&identity, || Ok(text.to_owned()))?;
        Ok(Found { document, identity, folder: folder.to_owned() })
    }

    /// A file's ending may be left out.
    fn locate(&self, name: &str, base: &Path) -> Result<PathBuf> {
        let whole = |name: &str| absolute(base, name.as_ref()).map_err(|why| error!(Plan, "{why}"));
        if Path::new(name).extension().is_some() {
            return whole(name);
        }
        for ending in ["toml", "json"] {
            let path = whole(&format!("{name}.{ending}"))?;
            if self.source.included.contains_key(&path) || disk::exists(&path)? {
                return Ok(path);
            }
        }
        let advice = suggest(name, shipped::names());
        Err(error!(Plan, "no plan `{name}` is shipped, or lies in {}; {advice}", base.display()))
    }

    fn parse(&mut self, path: &Path, read: impl Fn() -> Result<String>) -> Result<Rc<Document>> {
        if let Some(document) = self.parsed.get(path) {
            return Ok(document.clone());
        }
        if !self.source.included.contains_key(path) {
            self.source.included.insert(path.to_owned(), read()?);
        }
        let document = Rc::new(self.source.parse(path, &self.source.included[path])?);
        self.parsed.insert(path.to_owned(), document.clone());
        Ok(document)
    }
}
