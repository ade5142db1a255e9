//! Compares every byte of the partitions' structure with what their edges call for.

use std::collections::BTreeMap;

use super::FirstDifference;
use crate::dataflow::{Member, Worker};
use crate::disk::{self, Checksum};
use crate::error::InFile;
use crate::formats::partition::{Array, Extras, Layout, Published};
use crate::graph::{Partitions, Streams};
use crate::stages::prelude::*;

struct Comparison<'a> {
    published: &'a Published,
    graph: &'a Partitions<'a>,
}

/// Fails with the first difference.
pub fn compare(worker: &Worker, published: &Published, graph: &Partitions) -> Result<()> {
    let comparison = Comparison { published, graph };
    let arrays = comparison.layout(0, &BTreeMap::new()).slots.into_keys().collect();
    let streams = Streams::prepare(worker, graph, arrays)?;
    let (teams, mut first) = (streams.teams(), FirstDifference::default());
    // A file that cannot be read is a difference too.
    let mut note = |member: &Member, found: Result<Option<String>>| -> Result<()> {
        worker.comm.check()?;
        let found =
            found.or_else(|e| if e.is_in_input() { Ok(Some(e.to_string())) } else { Err(e) })?;
        found.into_iter().for_each(|found| first.note(member.place() as u64, || found));
        Ok(())
    };
    let mut for_first_members = Vec::new();
    for member in teams.own() {
        let mut sums = Vec::new();
        note(&member, comparison.arrays(&streams, &member, &mut sums))?;
        let leader = teams.team(member.part).next().expect("a team has members");
        for_first_members.push((leader.rank, (member.part, sums)));
    }
    let mut by_part = BTreeMap::<usize, Vec<Checksum>>::new();
    for (_, (part, more)) in worker.comm.deliver(for_first_members)? {
        let sums = by_part.entry(part).or_insert_with(|| vec![Checksum::default(); more.len()]);
        sums.iter_mut().zip(more).for_each(|(sum, more)| sum.merge(more));
    }
    for member in teams.own().filter(Member::is_first) {
        note(&member, comparison.headers(member.part, &by_part[&member.part]))?;
    }
    first.settle(worker)
}

impl Comparison<'_> {
    fn layout(&self, part: usize, checksums: &BTreeMap<Array, u32>) -> Layout<Array> {
        let written = &self.published.written;
        let usual = Extras { edge_ids: true, inner_nodes: false, inner_edges: false };
        written.format.layout(&self.graph.shape(part), written.extras.unwrap_or(usual), checksums)
    }

    /// The first difference in a member's share. `sums` gets the checksum that each array calls for.
    fn arrays(
        &self,
        streams: &Streams,
        member: &Member,
        sums: &mut Vec<Checksum>,
    ) -> Result<Option<String>> {
        let (layout, part) = (self.layout(member.part, &BTreeMap::new()), member.part);
        let entry = &self.published.index[format!("part-{part}")];
        let mut named = layout.entry.as_object().into_iter().flatten();
        if let Some((key, _)) = named.find(|(key, name)| entry[key] != **name) {
            return Ok(Some(format!(
                "metadata.json: `{key}` of partition {part} does not name its file"
            )));
        }
        let mut files = Vec::new();
        for file in &layout.files {
            let path = self.published.folder.join(&file.name);
            let (handle, bytes) = disk::open(&path)?;
            if bytes != file.bytes {
                let (path, wanted) = (path.display(), file.bytes);
                return Ok(Some(format!(
                    "{path}: it has {bytes} bytes, but its nodes and edges take {wanted}"
                )));
            }
            files.push((path, handle));
        }
        let mut by_array =
            BTreeMap::from_iter(layout.slots.keys().map(|&key| (key, Checksum::default())));
        let mut difference = None;
        streams.stream(member, &mut |array, position, values| {
            let slot = layout.slots[&array];
            let ((path, file), size) = (&files[slot.file], slot.element.bytes());
            let (expected, offset) = (values.bytes(slot.element), slot.offset_of(position));
            let found = file.read_at(offset, expected.len()).reading(path)?;
            if difference.is_none() && *found != *expected {
                let at =
                    found.iter().zip(expected.iter()).take_while(|(a, b)| a == b).count() / size;
                let [found, expected] = [&found[..], &expected].map(|bytes| {
                    let bytes = bytes[at * size..][..size].iter();
                    bytes.rfold(0, |high, low| high << 8 | i64::from(*low))
                });
                difference = Some(format!(
                    "{}: entry {} of {array} is {found}, but the input calls for {expected}",
                    path.display(),
                    position + at as u64
                ));
            }
            by_array.entry(array).or_default().merge(Checksum::of(offset, &expected));
            Ok(())
        })?;
        sums.extend(by_array.into_values());
        Ok(difference)
    }

    fn headers(&self, part: usize, sums: &[Checksum]) -> Result<Option<String>> {
        let crcs = self.layout(part, &BTreeMap::new()).crcs(sums);
        for file in self.layout(part, &crcs).files {
            let path = self.published.folder.join(&file.name);
            let handle = disk::open(&path)?.0;
            for (offset, expected) in file.fixed {
                let found = handle.read_at(offset, expected.len()).reading(&path)?;
                if let Some(at) = found.iter().zip(expected).position(|(a, b)| *a != b) {
                    let at = offset + at as u64;
                    return Ok(Some(format!(
                        "{}: byte {at} of the headers is wrong",
                        path.display()
                    )));
                }
            }
        }
        Ok(None)
    }
}
