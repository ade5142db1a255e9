//! Compares every byte of a partition's structure with what its edges call for.

use std::collections::BTreeMap;

use crate::dataflow::Worker;
use crate::disk;
use crate::error::InFile;
use crate::formats::partition::{Array, Extras, Published};
use crate::graph::Partition;
use crate::stages::prelude::*;

/// The first difference, in words.
pub fn compare(
    worker: &Worker,
    published: &Published,
    partition: &Partition,
) -> Result<Option<String>> {
    let extras = published.written.extras.unwrap_or(Extras {
        edge_ids: true,
        inner_nodes: false,
        inner_edges: false,
    });
    let layout_with =
        |checksums: &_| published.written.format.layout(&partition.shape(), extras, checksums);
    let (layout, part) = (layout_with(&BTreeMap::new()), partition.part);
    let entry = &published.index[format!("part-{part}")];
    if let Some((key, _)) =
        layout.entry.as_object().into_iter().flatten().find(|(key, name)| entry[key] != **name)
    {
        return Ok(Some(format!(
            "metadata.json: `{key}` of partition {part} does not name its file"
        )));
    }
    let mut files = Vec::new();
    for file in &layout.files {
        let path = published.folder.join(&file.name);
        let (handle, bytes) = disk::open(&path)?;
        if bytes != file.bytes {
            return Ok(Some(format!(
                "{}: it has {bytes} bytes, but its nodes and edges take {}",
                path.display(),
                file.bytes
            )));
        }
        files.push((path, handle));
    }

    let (wanted, mut difference): (Vec<Array>, _) = (layout.slots.keys().copied().collect(), None);
    let mut cursors: BTreeMap<_, _> =
        wanted.iter().map(|array| (*array, (0, crc32fast::Hasher::new()))).collect();
    partition.stream(worker, &wanted, &mut |array, values| {
        let (slot, (done, crc)) = (
            layout.slots[&array],
            cursors.get_mut(&array).expect("only wanted arrays are streamed"),
        );
        let ((path, file), size, expected) =
            (&files[slot.file], slot.element.bytes(), values.bytes(slot.element));
        let found = disk::read_at(file, slot.offset + *done, expected.len()).reading(path)?;
        if difference.is_none() && *found != *expected {
            let at = found.iter().zip(expected.iter()).take_while(|(a, b)| a == b).count() / size;
            let [found, expected] = [&found[..], &expected].map(|bytes| {
                bytes[at * size..][..size]
                    .iter()
                    .rev()
                    .fold(0, |high, low| high << 8 | i64::from(*low))
            });
            difference = Some(format!(
                "{}: entry {} of {array} is {found}, but the input calls for {expected}",
                path.display(),
                *done as usize / size + at
            ));
        }
        crc.update(&expected);
        *done += expected.len() as u64;
        Ok(())
    })?;

    let checksums = cursors.into_iter().map(|(array, (_, crc))| (array, crc.finalize())).collect();
    for (file, (path, handle)) in layout_with(&checksums).files.iter().zip(&files) {
        for (offset, expected) in &file.fixed {
            let found = disk::read_at(handle, *offset, expected.len()).reading(path)?;
            let wrong = found.iter().zip(expected).position(|(a, b)| a != b);
            difference = difference.or(wrong.map(|at| {
                format!("{}: byte {} of the headers is wrong", path.display(), offset + at as u64)
            }));
        }
    }
    Ok(difference)
}
