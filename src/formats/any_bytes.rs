//! Every parser gives a value or an error for any bytes, and never panics.

use std::path::Path;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array};
use arrow_schema::DataType;
use fastrand::Rng;

use super::chunked::ChunkedGraph;
use super::document::Document;
use super::encode::{Batches, Start, TableFormat, encode_parquet};
use super::formulas::Formulas;
use super::partition::{Container, Contents, NamedTensor};
use super::reader::{As, Delimiter, Dialect, Format, Options, Role, TableFile};
use crate::budget::Budget;
use crate::disk::{Buffering, Sink};
use crate::error::Result;
use crate::formats::assignment::PartitionMeta;
use crate::readback::{Pickled, dgl_tensors as read_tensors};
use crate::table::graph::Kind;
use crate::table::tensor::{Element, TensorType};
use crate::table::{Batch, Column};

fn mutate(rng: &mut Rng, sample: &[u8]) -> Vec<u8> {
    const TOKENS: [&[u8]; 20] = [
        b"\"",
        b"\n",
        b"\r",
        b",",
        b" ",
        b"#",
        b"-",
        b"0",
        b"99999999999999999999",
        b"1e400",
        b"[",
        b"(",
        b"{",
        b"}",
        b":",
        b"null",
        b"\0",
        b"\xff\xff\xff\x7f",
        b"\xef\xbb\xbf",
        b"\x1f\x8b",
    ];
    let mut bytes = sample.to_vec();
    for _ in 0..rng.usize(0..4) {
        let start = rng.usize(0..=bytes.len());
        let end = bytes.len().min(start + rng.usize(0..5));
        match rng.u8(0..10) {
            0 => bytes.truncate(start),
            1..5 => bytes[start..end].iter_mut().for_each(|byte| *byte = rng.u8(..)),
            _ => drop(bytes.splice(start..end, rng.choice(TOKENS).unwrap().iter().copied())),
        }
    }
    bytes
}

/// Both outcomes must come up, or the cases say little.
fn survives(name: &str, samples: &[&[u8]], parse: impl Fn(&Path) -> Result<()>) {
    let folder = tempfile::tempdir().unwrap();
    let mut rng = Rng::with_seed(1);
    let mut outcomes = [0, 0];
    let path = folder.path().join(name);
    for case in 0..3000 {
        // Emptying a file in place makes some file systems sync it.
        let _ = std::fs::remove_file(&path);
        std::fs::write(&path, mutate(&mut rng, samples[case % samples.len()])).unwrap();
        outcomes[usize::from(parse(&path).is_ok())] += 1;
    }
    assert!(outcomes.iter().all(|count| *count > 100), "{outcomes:?}");
}

fn read_table(path: &Path, options: &Options, how: As) -> Result<()> {
    let file = TableFile::open(&path.to_owned().into(), options)?;
    let wanted: Vec<_> = (0..file.columns.len().min(2)).map(|at| (at, how.clone())).collect();
    let read = |piece| file.read(piece, &wanted, &Budget::new(1 << 12), |_, _| Ok(true)).map(drop);
    file.pieces(11).iter().try_for_each(read)
}

fn read_numeric(path: &Path, format: Format) -> Result<()> {
    let dialect = Dialect { delimiter: Some(Delimiter::BLANKS), ..Dialect::default() };
    let options = |role| Options {
        format: Some(format),
        dialect: dialect.clone(),
        role,
        ..Options::default()
    };
    let as_feature = read_table(path, &options(Role::Feature), As::Number);
    read_table(path, &options(Role::Indices(2)), As::Index).or(as_feature)
}

fn encoded(format: TableFormat, columns: Vec<ArrayRef>) -> Vec<u8> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let schema: Vec<_> = columns
        .iter()
        .zip(["a", "b"])
        .map(|(array, name)| Column::new(name, array.data_type().clone()))
        .collect();
    let mut sink = Sink::create(file.path(), Buffering::AMPLE).unwrap();
    let start = Some(Start { rows: Some(columns[0].len() as u64) });
    let batches: Batches = &|take| take(Batch(columns.clone()));
    match format {
        TableFormat::Parquet => {
            encode_parquet(&mut sink, &schema, super::encode::ParquetUse::Queried, batches)
        }
        _ => format.encode_rows(
            &mut sink,
            &schema,
            start,
            &Formulas { escape: Some(false), file: "" },
            batches,
        ),
    }
    .unwrap();
    sink.finish(crate::disk::Durability::Unsynced).unwrap();
    std::fs::read(file.path()).unwrap()
}

#[test]
fn numbers_as_text() {
    let samples: [&[u8]; 3] = [
        b"1 2\n30 40\n500 600\n7 8\n9 10\n11 12\n13 14\n15 16\n17 18\n",
        b"# c\r\na b\r\n\"1\" 2.0\r\n\r\n3 4",
        b"True\nFalse\n",
    ];
    survives("a.csv", &samples, |path| read_numeric(path, Format::Text));
}

#[test]
fn numpy_and_parquet() {
    let flat: ArrayRef = Arc::new(Int64Array::from_iter_values(0..6));
    let pairs = TensorType { element: Element::Int64, shape: vec![2] }.nest(3, flat.clone());
    survives("a.npy", &[&encoded(TableFormat::Numpy, vec![pairs.clone()])], |path| {
        read_numeric(path, Format::Numpy)
    });
    let lists = arrow_cast::cast(&pairs, &DataType::new_list(DataType::Int64, true)).unwrap();
    let files = [vec![flat.clone(), flat], vec![lists]]
        .map(|columns| encoded(TableFormat::Parquet, columns));
    survives("a.parquet", &[&files[0], &files[1]], |path| read_numeric(path, Format::Parquet));
}

#[test]
fn text_tables() {
    let samples: [&[u8]; 7] = [
        b"a,b\n1,\"x\n\"\"y\"\n2,z\n",
        b"# c\nsrc dst\n1 2\n3  4\n",
        b"\xef\xbb\xbfa;b\r\n5;6\r\n;\r\n",
        b"{\"src\": 1, \"dst\": \"a\"}\n{\"src\": null}\n",
        b"%%MatrixMarket matrix coordinate real symmetric\n3 3 2\n2 1 0.5\n3 3 1\n",
        b"3 2 11 1\r\n5 2 1\r\n5 1 1 3 2\r\n5 2 2\r\n",
        b"sep=;\nx;y\n1,5;\"[1, 2]\"\n",
    ];
    for role in [Role::Table, Role::Graph { keys: vec![String::new(); 2], text_ids: false }] {
        let options = Options { role, ..Options::default() };
        let lists = As::plain(DataType::new_list(DataType::Float64, true));
        survives("a.graph", &samples, |path| {
            read_table(path, &options, lists.clone()).or(read_table(path, &options, As::Stored))
        });
    }
}

#[test]
fn metadata_and_plans() {
    let metadata = br#"{"graph_name": "g", "node_type": ["a"], "num_nodes_per_chunk": [[2, 3]], "edge_type": ["a:r:a"], "num_edges_per_type": [1],
        "edges": {"a:r:a": {"format": {"name": "csv", "delimiter": ","}, "data": [["e", 0, 1]]}}, "graph_info": {"ntype_label": ["a"]},
        "node_data": {"a": {"f": {"format": {"name": "numpy"}, "data": ["f"]}}}}"#;
    survives("metadata.json", &[metadata], |path| ChunkedGraph::load(path).map(drop));
    survives("partition_meta.json", &[br#"{"num_parts": 4}"#], |path| {
        PartitionMeta::load(path.parent().unwrap()).map(drop)
    });
    let plan = include_bytes!("../../plans/sum.toml");
    survives("a.toml", &[plan], |path| {
        Document::from_toml(path, &String::from_utf8_lossy(&std::fs::read(path)?)).map(drop)
    });
}

#[test]
fn dgl_tensors() {
    let tensor = TensorType { element: Element::Float32, shape: vec![2] };
    let tensors =
        ["a", "b"].map(|key| NamedTensor { key: key.into(), tensor: tensor.clone(), rows: 3 });
    let file = Container::Dgl.layout(0, Contents::Features(Kind::Nodes), &tensors).files.remove(0);
    let mut sample = vec![0; file.bytes as usize];
    for (offset, bytes) in file.fixed {
        sample[offset as usize..][..bytes.len()].copy_from_slice(&bytes);
    }
    survives("a.dgl", &[&sample], |path| read_tensors(path).map(drop));
}

#[test]
fn pickles() {
    let sample = b"\x80\x02ca.module\nwith_a_name_long_enough_to_change\n)\x81}(X\x01\0\0\0k\x8a\x01\x07Qub.";
    survives("a.pkl", &[sample], |path| {
        let pickled = Pickled::read(&std::fs::read(path)?);
        pickled.map(drop).ok_or_else(|| crate::Error::other("not a pickle"))
    });
}
