//! Checks which source files import which. The unit tests within `src` may import anything.

mod resolve;
mod source;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::Path;

use resolve::{Imports, imports};

/// The crate's modules, from the top down. Each may use only those after it.
const LAYERS: &[&str] = &[
    "main",
    "lib",
    "cli",
    "gconstruct",
    "profile",
    "executor",
    "stages",
    "features",
    "source",
    "params",
    "operator",
    "plan",
    "output",
    "graph",
    "dataflow",
    "command",
    "store",
    "readback",
    "dataset",
    "formats",
    "comm",
    "sql",
    "table",
    "disk",
    "budget",
    "meter",
    "random",
    "stop",
    "hooks",
    "error",
];

const ENGINE: &[&str] = &["plan", "operator", "store", "dataflow", "executor"];

/// The files and folders that know of graphs, DGL or GraphStorm.
const OF_GRAPHS: &[&str] = &[
    "graph",
    "gconstruct",
    "profile",
    "stages/graph",
    "stages/build_graph",
    "stages/database",
    "stages/features",
    "features",
    "stages/refresh",
    "stages/verify",
    "formats/assignment",
    "formats/chunked",
    "formats/partition",
    "readback",
    "table/graph",
];

/// Reads every Rust file below `src`, and names it by its path from there.
fn crate_imports() -> Imports {
    let mut files = Vec::new();
    let mut folders = vec![Path::new("src").to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in std::fs::read_dir(folder).unwrap() {
            let path = entry.unwrap().path();
            if path.is_dir() {
                folders.push(path);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                let name = path.strip_prefix("src").unwrap().to_str().unwrap().to_owned();
                files.push((name, std::fs::read_to_string(&path).unwrap()));
            }
        }
    }
    imports(&files)
}

fn is_within(file: &str, module: &str) -> bool {
    Path::new(file).with_extension("").starts_with(module)
}

/// Describes each import for which `is_wrong(importer, imported)` holds.
fn offences(imports: &Imports, is_wrong: impl Fn(&str, &str) -> bool) -> Vec<String> {
    let mut found = Vec::new();
    for (file, imported) in imports {
        for (other, name) in imported {
            if is_wrong(file, other) {
                found.push(format!("{file} uses {name} of {other}"));
            }
        }
    }
    found
}

/// Describes the shortest circle through each file that is on one.
fn circles(imports: &Imports) -> Vec<String> {
    let mut seen = BTreeSet::new();
    let mut found = Vec::new();
    for start in imports.keys() {
        let mut importers = BTreeMap::new();
        let mut queue = VecDeque::from([start]);
        while let Some(file) = queue.pop_front() {
            for other in imports[file].keys() {
                if !importers.contains_key(other) {
                    importers.insert(other, file);
                    queue.push_back(other);
                }
            }
        }
        if !importers.contains_key(start) {
            continue;
        }
        let mut members = BTreeSet::new();
        let mut text = start.clone();
        let mut file = start;
        while members.insert(file) {
            let importer = importers[file];
            text = format!("{importer} -({})-> {text}", imports[importer][file]);
            file = importer;
        }
        if seen.insert(members) {
            found.push(text);
        }
    }
    found
}

#[track_caller]
fn assert_none(found: &[String]) {
    assert!(found.is_empty(), "{} found:\n{}", found.len(), found.join("\n"));
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    assert_none(&circles(&crate_imports()));
}

#[test]
fn no_module_imports_one_above_it() {
    let layer = |file: &str| {
        let layer = LAYERS.iter().position(|module| is_within(file, module));
        layer.unwrap_or_else(|| panic!("the module of {file} has no place in LAYERS"))
    };
    assert_none(&offences(&crate_imports(), |file, other| layer(other) < layer(file)));
}

#[test]
fn the_engine_imports_nothing_of_graphs() {
    let is_in = |file: &str, modules: &[&str]| modules.iter().any(|module| is_within(file, module));
    let is_wrong = |file: &str, other: &str| is_in(file, ENGINE) && is_in(other, OF_GRAPHS);
    assert_none(&offences(&crate_imports(), is_wrong));
}

#[test]
fn a_circle_is_found_through_reexports_and_not_through_comments_strings_or_tests() {
    let with = |last: &str| {
        let files = [
            ("lib.rs", "mod a; mod b;"),
            ("a/mod.rs", "mod x; mod y; pub use x::X; pub(crate) use y::{Y as Z};"),
            ("a/x.rs", "use crate::b::{self}; pub struct X<'a>(&'a b::B);"),
            ("b.rs", "pub struct B(crate::a::Z);"),
            ("a/y.rs", last),
        ];
        circles(&imports(&files.map(|(name, text)| (name.to_owned(), text.to_owned()))))
    };
    assert_eq!(with("use super::X;"), ["a/x.rs -(B)-> b.rs -(Y)-> a/y.rs -(X)-> a/x.rs"]);
    assert_none(&with(
        r##"// super::X
        const A: (char, &str, &str) = ('"', "\" super::X", r#"" super::X"#);
        #[cfg(test)]
        mod tests { use crate::a::X; }"##,
    ));
}
