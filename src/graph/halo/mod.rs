//! Halos: the sources of a partition's edges that other partitions own.

mod set;
mod shared;

use super::{NEW_ID, Numbering, SOURCE};
use crate::dataflow::{Collector, Member, Worker};
use crate::dataset::Dataset;
use crate::error::Result;
use crate::store::{Folder, read_below};
use crate::table::{Batch, Column, Table, ids, length, starts};
pub use set::HaloSet;
pub use shared::HaloTeams;

/// The halo nodes of each partition, ascending, from its edges under their new ids. A team marks
/// them by ranges of edges, and lists them by ranges of ids.
pub fn find_halo(
    worker: &Worker,
    folder: &Folder,
    placed: &Dataset,
    nodes: &Numbering,
) -> Result<Table> {
    let parts = nodes.parts;
    let edges = &Numbering::of(placed, nodes.parts)?;
    let sharing = HaloTeams::form(worker, nodes.total(), edges, edges.sizes())?;
    let own_edges = |member: &Member| member.within(edges.part(member.part));
    let sources = |member: &Member| {
        edges.blocks(worker, placed, own_edges(member)).map(|block| {
            worker.advance(length(&block.rows))?;
            read_below(block.table.column(SOURCE)?, block.rows, nodes.total())
        })
    };
    let mut collector = Collector::new(worker, folder);
    let mut counts = vec![0; parts];
    let mut list = |member: &Member, found: &mut dyn Iterator<Item = u64>| -> Result<()> {
        let owned = nodes.part(member.part);
        let mut foreign = found.filter(|id| !owned.contains(id)).peekable();
        while foreign.peek().is_some() {
            let batch = foreign.by_ref().take(worker.batch_rows(8) as usize);
            let batch = Batch(vec![ids::narrow(batch, nodes.total())]);
            counts[member.part] += batch.rows() as u64;
            collector.push(member.place(), &batch)?;
        }
        Ok(())
    };
    let members = sharing.teams.own();
    worker.begin("scanning edges", members.clone().map(|m| length(&own_edges(&m))).sum(), "edges");
    for member in members.clone() {
        if member.is_alone() {
            let count = length(&own_edges(&member));
            let set = HaloSet::collect(&worker.budget, nodes.total(), count, sources(&member))?;
            list(&member, &mut set.iter())?;
        } else {
            for ids in sources(&member) {
                sharing.mark(member.part, &ids?);
            }
        }
    }
    sharing.unite_marks()?;
    for member in members.filter(|member| !member.is_alone()) {
        let words = sharing.bitmap(member.part);
        list(&member, &mut set::members(words, member.share(words.len() as u64)))?;
    }
    let cuts = Some(starts(worker.comm.sum_each(counts)?));
    Ok(Table { cuts, ..collector.finish(Column::ids(&[NEW_ID]))? })
}
