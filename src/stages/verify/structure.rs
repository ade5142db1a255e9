//! Compares every array of the partitions' graphs with what the input calls for.

use super::difference::FirstDifference;
use super::expected::{Expected, Placed};
use super::new_ids::split;
use crate::dataflow::Worker;
use crate::disk::{self, Checksum};
use crate::error::InFile;
use crate::formats::arrays::{Array, EdgeField, End, INDEX};
use crate::readback::{Published, Structure};
use crate::stages::prelude::*;
use crate::store::read_ids;
use crate::table::graph::Kind;
use crate::table::{length, starts};

/// The arrays that the index promises. The files' parsers have insisted on those that go with them.
fn promised(published: &Published) -> Vec<Array> {
    let written = &published.index["shuffle"];
    let by_destination = |field| Array::Grouped(End::Destination, field);
    let formats = written["format"].as_str().unwrap_or("coo").split(',');
    let of_format = |format| match format {
        "csr" => vec![Array::Pointers(End::Source)],
        "csc" => vec![Array::Pointers(End::Destination)],
        "graphbolt" => {
            let has = |extra: &str| written["extras"][extra] == true;
            let has_types = !is_homogeneous(published);
            let arrays = [
                (true, Array::Pointers(End::Destination)),
                (true, by_destination(EdgeField::End(End::Source))),
                (true, by_destination(EdgeField::End(End::Destination))),
                (true, Array::NodeIds),
                (true, Array::CscPositions),
                (has_types, by_destination(EdgeField::Type)),
                (has("edge_ids"), by_destination(EdgeField::GlobalId)),
                (has("inner_edges"), by_destination(EdgeField::Inner)),
                (has("inner_nodes"), Array::InnerNodes),
            ];
            arrays.into_iter().filter_map(|(is_due, array)| is_due.then_some(array)).collect()
        }
        _ => vec![Array::Edges(EdgeField::End(End::Source))],
    };
    formats.flat_map(of_format).collect()
}

fn is_homogeneous(published: &Published) -> bool {
    [Kind::Nodes, Kind::Edges].iter().all(|kind| published.members(*kind).tables.len() == 1)
}

/// Fails with the first difference. `structures` has each partition's.
pub fn compare(
    worker: &Worker,
    published: &Published,
    structures: &[Structure],
    placed: Placed,
) -> Result<()> {
    let mut arrays = promised(published);
    arrays.extend(structures.iter().flat_map(|structure| structure.arrays.keys()));
    arrays.sort();
    arrays.dedup();
    let names = [Kind::Nodes, Kind::Edges]
        .map(|kind| Vec::from_iter(published.members(kind).tables.keys().cloned()));
    for (part, structure) in structures.iter().enumerate() {
        if let Some(array) = arrays.iter().find(|array| !structure.arrays.contains_key(array)) {
            bail!(Mismatch, "{}: partition {part} lacks {array}", published.folder().display());
        }
        let has_types = arrays.contains(&Array::Grouped(End::Destination, EdgeField::Type));
        ensure!(
            structure.type_names.as_ref() == has_types.then_some(&names),
            Mismatch,
            "the graph of partition {part} does not name the types of {INDEX}"
        );
    }
    let expected = Expected::prepare(worker, placed, &arrays)?;
    for array in arrays {
        compare_array(worker, structures, &expected, array)?;
        check_crcs(worker, structures, array)?;
    }
    Ok(())
}

fn compare_array(
    worker: &Worker,
    structures: &[Structure],
    expected: &Expected,
    array: Array,
) -> Result<()> {
    let stored = Vec::from_iter(structures.iter().map(|structure| &structure.arrays[&array]));
    let mut column = Column::ids(&[""]).remove(0);
    for (part, stored) in stored.iter().enumerate() {
        let rows = expected.rows(array, part);
        ensure!(
            stored.shape == [rows] && stored.element.data_type().is_integer(),
            Mismatch,
            "{}: {array} are {:?} of {}, but the input calls for {rows} integers",
            stored.path.display(),
            stored.shape,
            stored.element
        );
        column.append([stored.shard()]);
    }
    let cuts = starts(stored.iter().map(|stored| stored.rows()));
    let own = worker.share(column.rows());
    let mut read_expected = expected.reader(array);
    let mut first = FirstDifference::default();
    worker.begin(&array.to_string(), length(&own), "entries");
    for (part, rows) in worker.id_blocks(own).flat_map(|rows| split(&cuts, rows)) {
        worker.advance(length(&rows))?;
        let found = read_ids(&column, cuts[part] + rows.start..cuts[part] + rows.end)?;
        let pairs = found.into_iter().zip(read_expected(part, rows.clone())?);
        if let Some((row, (found, wanted))) = rows.zip(pairs).find(|(_, (a, b))| a != b) {
            let path = stored[part].path.display();
            let found = found as i64;
            first.note(cuts[part] + row, || {
                format!(
                    "{path}: entry {row} of {array} is {found}, but the input calls for {wanted}"
                )
            });
            break;
        }
    }
    first.report(worker)
}

/// PyTorch may refuse an archive whose CRCs are wrong.
fn check_crcs(worker: &Worker, structures: &[Structure], array: Array) -> Result<()> {
    let recorded = structures.iter().filter_map(|structure| {
        structure.crcs.get(&array).map(|crc| (&structure.arrays[&array], *crc))
    });
    let recorded = Vec::from_iter(recorded);
    let cuts = starts(recorded.iter().map(|(stored, _)| length(&stored.bytes())));
    let mut sums = vec![Checksum::default(); recorded.len()];
    for (at, bytes) in split(&cuts, worker.share(cuts[recorded.len()])) {
        let (stored, _) = recorded[at];
        let (file, _) = disk::open(&stored.path)?;
        let crc = file.checksum(stored.offset + bytes.start, length(&bytes));
        sums[at] = Checksum::piece(bytes.start, length(&bytes), crc.reading(&stored.path)?);
    }
    let sums = worker.comm.all_reduce(sums, |mut sums, more| {
        for (sum, more) in sums.iter_mut().zip(more) {
            sum.merge(more);
        }
        sums
    })?;
    for ((stored, crc), sum) in recorded.into_iter().zip(sums) {
        let is_right = sum.crc(length(&stored.bytes())) == Some(crc);
        ensure!(is_right, Mismatch, "{}: the CRC of {array} is wrong", stored.path.display());
    }
    Ok(())
}
