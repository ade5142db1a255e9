//! From a path, a folder or a pattern to files, in natural order: `part2` before `part10`.

use std::path::{Path, PathBuf};

use crate::error::{InFile, Result, ensure};

pub fn expand(pattern: &Path) -> Result<Vec<PathBuf>> {
    // What exists is taken literally, whatever characters its name has.
    let base = pattern.ancestors().find(|above| above.exists()).unwrap_or(Path::new("/"));
    let rest = match pattern.strip_prefix(base).map_or("".into(), Path::to_string_lossy) {
        rest if rest.is_empty() && base.is_dir() => "[!_]*".into(),
        rest if rest.contains(['*', '?', '[']) => rest,
        _ => return Ok(vec![pattern.to_owned()]),
    };
    let options =
        glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let found = glob::glob_with(
        &format!("{}/{rest}", glob::Pattern::escape(&base.to_string_lossy())),
        options,
    );
    let mut files: Vec<PathBuf> =
        found.reading(pattern)?.collect::<Result<_, _>>().reading(pattern)?;
    // Spark leaves a marker beside its files.
    files.retain(|path| !path.ends_with("_SUCCESS"));
    ensure!(!files.is_empty(), Input, "{}: no files match", pattern.display());
    files.sort_by(|a, b| {
        natord::compare(&a.to_string_lossy(), &b.to_string_lossy()).then_with(|| a.cmp(b))
    });
    Ok(files)
}
