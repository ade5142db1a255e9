//! The texts that a plan is made from.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::shipped;
use crate::disk;
use crate::error::{Error, InFile, Kind, Result, ensure, error, suggest};
use crate::formats::document::{Document, read_text};

const LARGEST_PLAN_MIB: u64 = 16;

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
    /// The plans that it includes: a file by its whole path, a shipped one by its name. Checking the
    /// plan adds those that are missing.
    #[serde(default)]
    pub included: BTreeMap<PathBuf, String>,
}

impl Source {
    /// A shipped plan's name stands for the copy that `init` wrote into the working directory, or
    /// without one for the shipped plan.
    pub fn read(path: &Path, settings: &[String]) -> Result<Self> {
        if let Some((file, text)) = path.to_str().and_then(shipped::find)
            && !path.is_file()
        {
            return match Path::new(file).is_file() {
                true => Self::read(file.as_ref(), settings),
                false => Self::of_text(file.as_ref(), text.to_owned(), settings),
            };
        }
        if let Some((file, _)) = shipped::PLANS.iter().find(|(file, _)| path == Path::new(file)) {
            let name = shipped::name_of(file);
            ensure!(
                path.exists(),
                Plan,
                "there is no file {file} here; the shipped plan is `{name}`, and `shuffle init \
                 {name}` writes it out"
            );
        }
        let path = &disk::join(Path::new(""), path).map_err(|cause| error!(Plan, "{cause}"))?;
        if let Some(name) = path.to_str().filter(|name| !name.contains(['/', '.'])) {
            let advice = suggest(name, shipped::names());
            ensure!(path.exists(), Plan, "`{name}` is neither a file nor a shipped plan; {advice}");
        }
        let text = read_plan(path)?;
        Self::of_text(&without_links(path)?, text, settings)
    }

    pub fn of_text(path: &Path, text: String, settings: &[String]) -> Result<Self> {
        let working_folder = std::env::current_dir().reading(Path::new("the working directory"))?;
        for path in [path, &working_folder] {
            ensure!(path.to_str().is_some(), Plan, "the path {} is not UTF-8", path.display());
        }
        Ok(Self {
            path: if disk::properties(path).is_posix {
                working_folder.join(path)
            } else {
                path.to_owned()
            },
            text,
            settings: settings.to_vec(),
            working_folder,
            included: BTreeMap::new(),
        })
    }

    pub fn name(&self) -> String {
        self.path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Whether a shipped plan has `file` as a value, and nothing that the user wrote names it.
    pub fn has_only_as_shipped_default(&self, file: &str) -> bool {
        let mut is_default = false;
        for text in self.included.values().chain([&self.text]) {
            if shipped::PLANS.iter().any(|(_, shipped)| shipped == text) {
                is_default |= text.contains(&format!("\"{file}\""));
            } else if text.contains(file) {
                return false;
            }
        }
        is_default && !self.settings.iter().any(|setting| setting.contains(file))
    }

    /// Parses this plan, or one that it includes.
    pub(super) fn parse(&self, path: &Path, text: &str) -> Result<Document> {
        let shown = path.strip_prefix(&self.working_folder).unwrap_or(path);
        let is_json = shown.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("json"));
        let parse = if is_json { Document::from_json } else { Document::from_toml };
        parse(shown, text).map_err(as_plan_error)
    }
}

pub(super) fn read_plan(path: &Path) -> Result<String> {
    read_text(path, LARGEST_PLAN_MIB).map_err(as_plan_error)
}

/// The same file, in a folder whose path has no symbolic links.
pub(super) fn without_links(path: &Path) -> Result<PathBuf> {
    if !disk::properties(path).is_posix {
        return Ok(path.to_owned());
    }
    let folder = std::fs::canonicalize(disk::parent(path)).reading(path)?;
    Ok(folder.join(path.file_name().unwrap_or_default()))
}

fn as_plan_error(error: Error) -> Error {
    Error::new(Kind::Plan, error.to_string())
}
