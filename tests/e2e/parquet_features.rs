//! Features in Parquet files, which go to their partitions without a copy in the work directory.

use std::sync::Arc;

use arrow_array::types::Float32Type;
use arrow_array::{ArrayRef, FixedSizeListArray, Float32Array, ListArray};
use fastrand::Rng;
use parquet::basic::Compression;

use crate::support::files::{npy, parquet_with};
use crate::support::graph::{FEAT, Graph, replace_group};
use crate::support::{Outcome, Sandbox, Snapshot, assert_same};

const WIDTH: usize = 3;

type Row = [Option<f32>; WIDTH];

fn shop_with_rows() -> (Sandbox, Vec<Row>) {
    let graph = Graph::shop(3);
    let items = graph.nodes.iter().find(|nodes| nodes.name == "item").unwrap().owners.len();
    let row = |item| std::array::from_fn(|at| Some((item * WIDTH + at) as f32));
    (graph.saved(), (0..items).map(row).collect())
}

fn output_from_numpy(sandbox: &Sandbox, rows: &[Row]) -> Snapshot {
    let values = Vec::from_iter(rows.as_flattened().iter().map(|value| value.unwrap_or(f32::NAN)));
    replace_group(sandbox, FEAT, "same.npy", "", &[npy("<f4", &[rows.len(), WIDTH], &values)]);
    sandbox.dispatch("").succeeds();
    sandbox.snapshot("out")
}

fn file(rows: &[Row], layout: usize, group_rows: usize) -> Vec<u8> {
    let column = |at: usize| Float32Array::from_iter(rows.iter().map(|row| row[at]));
    let lists = rows.iter().map(|row| Some(*row));
    let columns: Vec<ArrayRef> = match layout {
        0 => (0..WIDTH).map(|at| Arc::new(column(at)) as _).collect(),
        1 => vec![Arc::new(ListArray::from_iter_primitive::<Float32Type, _, _>(lists))],
        _ => vec![Arc::new(FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(lists, 3))],
    };
    let named = ["a", "b", "c"].into_iter().zip(columns).collect();
    parquet_with(named, group_rows, Compression::SNAPPY, None)
}

fn bytes_copied(outcome: &Outcome) -> u64 {
    outcome.stage("node_features")["bytes_written"].as_u64().unwrap()
}

#[test]
fn any_files_and_row_groups_give_the_output_of_numpy_without_a_copy() {
    let (sandbox, rows) = shop_with_rows();
    let expected = output_from_numpy(&sandbox, &rows);
    for seed in 0..9 {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed as u64);
        let (first, second) = rows.split_at(rng.usize(..=rows.len()));
        let files = [first, &[], second].map(|rows| file(rows, seed % 3, rng.usize(1..30)));
        replace_group(&sandbox, FEAT, "feat.parquet", "", &files);
        sandbox.forget();
        let run = sandbox.dispatch("").threads(1 + seed / 2);
        let outcome = if seed % 2 == 0 { run } else { run.cramped() }.succeeds();
        assert_same(&sandbox.snapshot("out"), &expected);
        assert_eq!(bytes_copied(&outcome), 0);
    }
}

#[test]
fn a_file_with_nulls_is_converted_first() {
    let (sandbox, mut rows) = shop_with_rows();
    rows[11][1] = None;
    let expected = output_from_numpy(&sandbox, &rows);
    for layout in 0..3 {
        replace_group(&sandbox, FEAT, "feat.parquet", "", &[file(&rows, layout, 5)]);
        sandbox.forget();
        let outcome = sandbox.dispatch("").threads(2).succeeds();
        assert_same(&sandbox.snapshot("out"), &expected);
        assert!(bytes_copied(&outcome) >= size_of::<f32>() as u64 * (WIDTH * rows.len()) as u64);
    }
}
