//! Teams for work on halos, and the bitmap that each team holds once on each of its hosts.

use std::sync::atomic::Ordering::Relaxed;

use arrow_buffer::Buffer;

use super::set::{HaloSet, Word, bitmap_bytes, suits_bitmap};
use crate::budget::{Budget, MIB, Reservation};
use crate::comm::HostMemory;
use crate::dataflow::{Member, Teams, Worker};
use crate::error::Result;
use crate::graph::{NEW_ID, Numbering};
use crate::store::read_ids;
use crate::table::{Table, length, scattered, share, steps};

/// The ranks that work on each partition's halo, and the bitmaps that they share.
pub struct HaloTeams<'a> {
    worker: &'a Worker<'a>,
    pub teams: Teams,
    nodes: u64,
    /// The partitions that ranks of this host share with any others, each of which has a bitmap.
    shared: Vec<usize>,
    bitmaps: HostMemory,
    _memory: Reservation,
}

impl<'a> HaloTeams<'a> {
    /// Shares out the partitions, which are this much `work` each. All ranks call it.
    pub fn form(
        worker: &'a Worker,
        nodes: u64,
        edges: &Numbering,
        work: impl IntoIterator<Item = u64>,
    ) -> Result<Self> {
        let bitmap = bitmap_bytes(nodes);
        let work = Vec::from_iter(work);
        let may_split = |part| suits_bitmap(nodes, length(&edges.part(part)));
        let mut teams = worker.placement.teams(work.iter().copied(), may_split);
        // A rank may share its first partition and its last, and have others to itself between.
        let own = teams.own().filter(|member| !member.is_alone()).count() as u64;
        let needed = (own + u64::from(teams.own().any(|member| member.is_alone()))) * bitmap;
        if worker.comm.any(own > 0 && needed > worker.budget.free() / 4 * 3)? {
            teams = worker.placement.teams(work, |_| false);
            if worker.comm.is_root() && worker.comm.size() > edges.parts {
                tracing::warn!(
                    "only {} ranks work on the halos; for all to, give --memory {}MiB",
                    edges.parts,
                    Budget::needed_for(4 * bitmap) / MIB
                );
            }
        }
        let shared_by = |rank| teams.of(rank).filter(|member| !member.is_alone()).map(|m| m.part);
        let neighbours = worker.comm.hosts()?.neighbours.iter();
        let mut shared: Vec<_> = neighbours.flat_map(|&rank| shared_by(rank)).collect();
        shared.dedup();
        let own = shared_by(worker.comm.rank()).count() as u64;
        let _memory = worker.budget.reserve(own * bitmap, "a partition's halo")?;
        let bitmaps = worker.comm.host_memory(shared.len() as u64 * bitmap)?;
        Ok(Self { worker, teams, nodes, shared, bitmaps, _memory })
    }

    fn sharing(&self) -> impl Iterator<Item = Member> {
        self.teams.own().filter(|member| !member.is_alone())
    }

    pub fn bitmap(&self, part: usize) -> &[Word] {
        let words = self.nodes.div_ceil(64) as usize;
        let at = self.shared.binary_search(&part).expect("only shared partitions have a bitmap");
        &self.bitmaps.cells().as_chunks().0[at * words..][..words]
    }

    /// This rank's position among the members of a team on its host, and their number.
    fn among_neighbours(&self, part: usize) -> Result<(usize, usize)> {
        let rank = self.worker.comm.rank();
        let firsts = &self.worker.comm.hosts()?.firsts;
        let here = self.teams.team(part).filter(|other| firsts[other.rank] == firsts[rank]);
        Ok((here.clone().filter(|other| other.rank < rank).count(), here.count()))
    }

    pub fn mark(&self, part: usize, ids: &[u64]) {
        for (id, [bits, _]) in scattered::visit(self.bitmap(part), ids, |id| (id / 64) as usize) {
            // Most ids come again, and a read leaves the line in the other cores' caches.
            if bits.load(Relaxed) & 1 << (id % 64) == 0 {
                bits.fetch_or(1 << (id % 64), Relaxed);
            }
        }
    }

    /// Gives each member what all hosts have marked in its own share of the bitmap's words.
    pub fn unite_marks(&self) -> Result<()> {
        let comm = self.worker.comm;
        let firsts = &comm.hosts()?.firsts;
        comm.barrier()?;
        // A message is a partition, a word's position, and the bits from there on.
        let mut mark = |_, message: Buffer| {
            let message: Vec<u64> = bytemuck::pod_collect_to_vec(&message);
            let words = &self.bitmap(message[0] as usize)[message[1] as usize..];
            for ([bits, _], more) in words.iter().zip(&message[2..]) {
                bits.fetch_or(*more, Relaxed);
            }
            Ok(())
        };
        let exchange = comm.exchange();
        for Member { part, .. } in self.sharing() {
            let (position, count) = self.among_neighbours(part)?;
            let words = self.bitmap(part);
            let elsewhere = self.teams.team(part).filter(|m| firsts[m.rank] != firsts[comm.rank()]);
            for other in elsewhere.skip(position).step_by(count) {
                for span in steps(other.share(words.len() as u64), self.worker.batch_rows(32)) {
                    let bits = span.clone().map(|at| words[at as usize][0].load(Relaxed));
                    let message = [part as u64, span.start].into_iter().chain(bits);
                    exchange.send(other.rank, message.collect(), &mut mark)?;
                }
            }
        }
        exchange.finish(&mut mark)
    }

    /// Fills the bitmaps from the table of halo nodes. A node's row there is its rank in the set.
    pub fn load(&self, halo: &Table) -> Result<()> {
        let column = halo.column(NEW_ID)?;
        for Member { part, .. } in self.sharing() {
            let (position, count) = self.among_neighbours(part)?;
            let words = self.bitmap(part);
            let first = halo.part(part).start;
            for rows in self.worker.id_blocks(share(halo.part_rows(part), position, count)) {
                let ids = read_ids(column, first + rows.start..first + rows.end)?;
                let mut rank = rows.start;
                let last = read_ids(column, first + rank.saturating_sub(1)..first + rank)?.pop();
                for in_word in ids.chunk_by(|a, b| a / 64 == b / 64) {
                    let [bits, members_before] = &words[(in_word[0] / 64) as usize];
                    bits.fetch_or(in_word.iter().map(|id| 1 << (id % 64)).sum::<u64>(), Relaxed);
                    // Another block, perhaps another rank's, may have begun the word.
                    if last.is_none_or(|last| last / 64 != in_word[0] / 64) {
                        members_before.store(rank, Relaxed);
                    }
                    rank += in_word.len() as u64;
                }
            }
        }
        self.worker.comm.barrier()
    }

    /// The halo of a member's partition, once `load` has run. It will be asked `lookups` times.
    pub fn halo_of(&self, member: &Member, halo: &Table, lookups: u64) -> Result<HaloSet<'_>> {
        if !member.is_alone() {
            return Ok(HaloSet::shared(self.bitmap(member.part)));
        }
        let column = halo.column(NEW_ID)?;
        let batches = self.worker.id_blocks(halo.part(member.part)).map(|r| read_ids(column, r));
        HaloSet::collect(&self.worker.budget, self.nodes, lookups, batches)
    }
}
