//! The open output: one `.npy` file an array.

use serde_json::{Map, json};

use super::contents::{Contents, NamedTensor, Shape};
use super::layout::Layout;
use crate::formats::arrays::{Array, EdgeField, End};
use crate::formats::npy;
use crate::table::tensor::Element;

/// Files are numbered, because users' names may not suit a file system. The index has the names.
pub fn tensors(part: usize, contents: Contents, tensors: &[NamedTensor]) -> Layout<usize> {
    let mut layout = Layout::new();
    let mut files = Map::new();
    let (stem, key) = contents.names();
    for (at, named) in tensors.iter().enumerate() {
        let element = named.tensor.element;
        let shape = named.tensor.full_shape(named.rows);
        files.insert(named.key.clone(), layout.start(part, &format!("{stem}-{at}.npy")));
        layout.put(&npy::header(element, &shape));
        layout.slot(at, element, shape.iter().product());
    }
    layout.entry = json!({ key: files });
    layout
}

pub fn graph(shape: &Shape) -> Layout<Array> {
    let mut layout = Layout::new();
    let ends = [End::Source, End::Destination].map(|end| Array::Edges(EdgeField::End(end)));
    let files: [(&str, &[Array], Element, &[u64]); 4] = [
        ("edge_index", &ends, Element::Int64, &[2, shape.edges]),
        ("edge_types", &[Array::Edges(EdgeField::Type)], Element::Int32, &[shape.edges]),
        ("node_types", &[Array::NodeTypes], Element::Int32, &[shape.nodes()]),
        ("halo", &[Array::HaloIds], Element::Int64, &[shape.halo_nodes]),
    ];
    for (name, arrays, element, dimensions) in files {
        layout.entry[name] = layout.start(shape.part, &format!("{name}.npy"));
        layout.put(&npy::header(element, dimensions));
        for &array in arrays {
            layout.slot(array, element, dimensions[dimensions.len() - 1]);
        }
    }
    layout
}
