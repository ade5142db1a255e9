//! `arrays`: where one partition's arrays lie in its files. The Python module maps them from there.

use std::path::Path;

use serde_json::{Map, Value, json};

use super::print::print_json;
use crate::error::{Result, ensure};
use crate::formats::arrays::{Array, EdgeField, End};
use crate::readback::{Published, Stored, Tensors};
use crate::table::graph::Kind;

/// None for an array that follows from the others and the index.
fn key(array: Array) -> Option<String> {
    let end = |end| if end == End::Source { "sources" } else { "destinations" };
    let matrix = |by| if by == End::Source { "csr" } else { "csc" };
    Some(match array {
        Array::NodeIds => "node_ids".to_owned(),
        Array::HaloIds => "halo".to_owned(),
        Array::CscPositions => "csc_positions".to_owned(),
        Array::Edges(EdgeField::End(of)) => end(of).to_owned(),
        Array::Pointers(by) => format!("{}_pointers", matrix(by)),
        Array::Grouped(by, EdgeField::End(of)) => format!("{}_{}", matrix(by), end(of)),
        Array::Grouped(by, EdgeField::LocalId) => format!("{}_edges", matrix(by)),
        _ => return None,
    })
}

fn places(arrays: impl IntoIterator<Item = (String, Stored)>) -> Value {
    let place = |(name, Stored { path, offset, element, shape, .. })| {
        let path = path.to_string_lossy();
        (name, json!({"path": path, "offset": offset, "dtype": element.code(), "shape": shape}))
    };
    Map::from_iter(arrays.into_iter().map(place)).into()
}

pub fn print_places(partitions: &Path, part: usize) -> Result<()> {
    let published = Published::open(partitions)?;
    let parts = published.parts;
    ensure!(part < parts, Input, "{} has only {parts} partitions", partitions.display());
    let structure = published.structure(part)?.arrays.into_iter();
    let structure = structure.filter_map(|(array, stored)| Some((key(array)?, stored)));
    let mut all = json!({ "structure": places(structure) });
    for kind in [Kind::Nodes, Kind::Edges] {
        let word = kind.singular();
        all[format!("{word}_features")] = places(published.tensors(part, Tensors::Features(kind))?);
        all[format!("input_{word}_ids")] = places(published.input_ids(part, kind)?);
    }
    print_json(&all)
}
