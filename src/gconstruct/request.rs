//! The command line of `construct`.

use std::path::{Path, PathBuf};

/// What the flags ask for.
pub struct Request<'a> {
    /// Where the configuration's relative paths start.
    pub here: PathBuf,
    pub config: &'a Path,
    pub out: PathBuf,
    /// Where the fitted configuration goes, if not into `out`.
    pub fitted_config: Option<PathBuf>,
    pub name: &'a str,
    /// The count of partitions; `None` if none are wanted.
    pub parts: Option<u32>,
    pub writes_whole: bool,
    pub cuts_few_edges: bool,
    pub adds_reverse: bool,
    pub skips_unknown: bool,
    pub keeps_nan: bool,
    pub keeps_graph: bool,
    pub uses_graphbolt: bool,
    /// The last output.
    pub previous: Option<PathBuf>,
    pub refits: bool,
    pub seed: u32,
}
