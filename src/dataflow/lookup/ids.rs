//! The lookup service over one number a row, packed as narrowly as their bound allows.
//!
//! A whole table is held once a host. It counts in the resident size of each process that maps it,
//! and schedulers add those up, so each rank's budget is charged for all of it.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use arrow_buffer::Buffer;

use super::stripes::{BYTES_A_REQUEST, Stripes, reserve_round, shard_bytes};
use crate::budget::Reservation;
use crate::comm::HostMemory;
use crate::dataflow::{TableWriter, Worker};
use crate::error::Result;
use crate::hooks::HOOKS;
use crate::store::Folder;
use crate::table::tensor::Element;
use crate::table::{Batch, RowSizes, Table, ids, length, scattered, share, steps};

/// One number for each row, which any rank can look up.
pub struct IdLookup {
    stripes: Stripes,
    bound: u64,
    element: Element,
    held: HostMemory,
    _memory: Reservation,
}

/// How the ranks go through some steps of lookups together.
struct Rounds {
    /// How many to look up at once.
    together: usize,
    _memory: Option<Reservation>,
}

/// Lookups of which each rank makes as many as it needs. No other collective may come between.
#[must_use = "all ranks must finish it"]
pub struct Asking<'a> {
    worker: &'a Worker<'a>,
    table: &'a IdLookup,
    /// How many rows to ask for at once.
    pub most_rows: u64,
    _memory: Option<Reservation>,
}

impl Asking<'_> {
    pub fn get(&self, rows: &[u64]) -> Result<Vec<u64>> {
        if self.table.is_sharded() {
            self.worker.comm.any(true)?;
        }
        self.table.get(self.worker, rows)
    }

    /// Answers the other ranks until they have finished too.
    pub fn finish(self) -> Result<()> {
        while self.table.is_sharded() && self.worker.comm.any(false)? {
            self.table.get(self.worker, &[])?;
        }
        Ok(())
    }
}

/// Runs `$body` with `$cells` as the cells of the table.
macro_rules! with_cells {
    ($table:expr, $cells:ident => $body:expr) => {
        with_cells!($table, $cells => $body; Uint8 AtomicU8, Uint16 AtomicU16, Uint32 AtomicU32)
    };
    ($table:expr, $cells:ident => $body:expr; $($variant:ident $narrow:ty),+) => {
        match $table.element {
            $(Element::$variant => { let $cells = $table.held.cells::<$narrow>(); $body })+
            _ => { let $cells = $table.held.cells::<AtomicU64>(); $body }
        }
    };
}

#[allow(clippy::useless_conversion, clippy::unnecessary_cast, reason = "one of the widths is u64")]
impl IdLookup {
    /// The least memory that it takes on one of `ranks` ranks.
    pub fn least_bytes(rows: u64, bound: u64, ranks: usize) -> u64 {
        shard_bytes(rows, ids::element_below(bound).bytes() as u64, ranks)
    }

    /// `source` gives the values, all below `bound`, of any rows. `spare` bytes of the budget are
    /// left for what the caller has yet to reserve.
    pub fn load(
        worker: &Worker,
        what: &str,
        (rows, bound): (u64, u64),
        spare: u64,
        mut source: impl FnMut(Range<u64>) -> Result<Vec<u64>>,
    ) -> Result<Self> {
        let element = ids::element_below(bound);
        let free = worker.budget.free();
        let allowed = (free - free / 8).saturating_sub(spare);
        let row_bytes = element.bytes() as u64;
        let whole = rows.saturating_mul(row_bytes);
        let sharded = worker.comm.any(whole > allowed || HOOKS.sharded)?;
        let stripes = Stripes::new(worker, rows, sharded);
        stripes.announce(worker, what, whole);
        let bytes = shard_bytes(rows, row_bytes, stripes.shards as usize);
        let memory = worker.budget.reserve(bytes, what)?;
        let comm = worker.comm;
        let is_shared = stripes.shards == 1;
        let held = if is_shared { comm.host_memory(bytes)? } else { HostMemory::private(bytes)? };
        let table = Self { stripes, bound, element, held, _memory: memory };
        let step = worker.batch_rows(16);
        let mut fill = |first: u64, rows: Range<u64>| {
            let values = source(rows)?;
            with_cells!(table, cells => {
                let pairs = cells[first as usize..].iter().zip(values);
                pairs.for_each(|(cell, value)| cell.store(value as _, Relaxed));
            });
            comm.check()
        };
        if is_shared {
            let neighbours = &comm.hosts()?.neighbours;
            let position = neighbours.partition_point(|rank| *rank < comm.rank());
            for rows in steps(share(rows, position, neighbours.len()), step) {
                fill(rows.start, rows)?;
            }
            comm.barrier()?;
        } else {
            for rows in stripes.held(step) {
                fill(stripes.locate(rows.start).1, rows)?;
            }
        }
        Ok(table)
    }

    pub fn get(&self, worker: &Worker, rows: &[u64]) -> Result<Vec<u64>> {
        if self.stripes.shards == 1 {
            return Ok(self.at(rows));
        }
        let answer =
            |positions: &[u64]| Ok(Batch(vec![ids::narrow(self.at(positions), self.bound)]));
        let sizes = RowSizes::Equal(self.element.bytes());
        Ok(ids::widen(&self.stripes.ask(worker, rows, &sizes, answer)?.0[0]))
    }

    pub fn bound(&self) -> u64 {
        self.bound
    }

    fn is_sharded(&self) -> bool {
        self.stripes.shards > 1
    }

    /// For each block, the values at the rows that `read` gives for it, one a row of the block.
    /// A sharded table is asked for as many blocks at once as the budget allows, so all ranks must
    /// have equally many, and take them in step.
    pub fn get_each<'a>(
        &'a self,
        worker: &'a Worker,
        blocks: &'a [Range<u64>],
        mut read: impl FnMut(Range<u64>) -> Result<Vec<u64>> + 'a,
    ) -> Result<impl Iterator<Item = Result<Vec<u64>>> + 'a> {
        let rounds = self.rounds(worker, blocks.iter().map(length))?;
        let mut ready = VecDeque::new();
        Ok((0..blocks.len()).map(move |at| {
            // The whole of it, so that its memory stays reserved.
            let rounds = &rounds;
            if ready.is_empty() {
                let lists = blocks[at..].iter().take(rounds.together).cloned().map(&mut read);
                ready = self.get_lists(worker, lists.collect::<Result<_>>()?)?.into();
            }
            Ok(ready.pop_front().expect("there is a list for each block"))
        }))
    }

    /// All ranks call it.
    pub fn asking<'a>(&'a self, worker: &'a Worker) -> Asking<'a> {
        // Beside each request, the caller holds about as much of its own.
        let row_bytes = 2 * BYTES_A_REQUEST + 4 * self.element.bytes() as u64;
        let memory = self.is_sharded().then(|| reserve_round(worker, u64::MAX));
        let fitting = memory.as_ref().map_or(0, |memory| memory.bytes() / row_bytes);
        let most_rows = fitting.max(worker.batch_rows(64));
        Asking { worker, table: self, most_rows, _memory: memory }
    }

    /// For steps that ask for this many rows each. All ranks call it.
    fn rounds(&self, worker: &Worker, rows: impl Iterator<Item = u64> + Clone) -> Result<Rounds> {
        let steps = rows.clone().count();
        if !self.is_sharded() {
            return Ok(Rounds { together: 1, _memory: None });
        }
        let row_bytes = BYTES_A_REQUEST + 4 * self.element.bytes() as u64;
        let step_bytes = (rows.max().unwrap_or(0) * row_bytes).max(1);
        let memory = reserve_round(worker, steps as u64 * step_bytes);
        let fitting = (memory.bytes() / step_bytes) as usize;
        let own = if fitting == steps { usize::MAX } else { fitting.max(1) };
        let together = worker.comm.all_reduce(own, usize::min)?;
        Ok(Rounds { together, _memory: Some(memory) })
    }

    /// One `get` for several lists of rows.
    fn get_lists(&self, worker: &Worker, mut lists: Vec<Vec<u64>>) -> Result<Vec<Vec<u64>>> {
        if let [rows] = &lists[..] {
            return Ok(vec![self.get(worker, rows)?]);
        }
        let mut values = self.get(worker, &lists.concat())?.into_iter();
        for (row, value) in lists.iter_mut().flatten().zip(&mut values) {
            *row = value;
        }
        Ok(lists)
    }

    /// Makes a table like `like`, whose one column has the values at the rows that `read` gives.
    /// It is a resumable operation.
    pub fn translate(
        &self,
        worker: &Worker,
        folder: &Folder,
        like: &Table,
        read: impl Fn(Range<u64>) -> Result<Vec<u64>>,
    ) -> Result<Table> {
        let mut table = TableWriter::begin(worker, folder, like.rows)?;
        let share = table.share();
        table.output.expect(worker.begin_rows("looking up", &share));
        let blocks = worker.in_step(share.into_iter().flat_map(|rows| worker.id_blocks(rows)))?;
        for (rows, values) in blocks.iter().zip(self.get_each(worker, &blocks, read)?) {
            let batch = Batch(vec![ids::narrow(values?, self.bound)]);
            worker.advance(length(rows))?;
            table.write(rows.clone(), |output| output.push(&batch))?;
        }
        table.finish(like.schema())
    }

    /// Gives rows new values. All ranks call it, each with its own pairs of a row and a value.
    /// Others read the same memory. So a rank with changes must have heard from all since their
    /// last `get`, and a collective must come before the next.
    pub fn set(&mut self, worker: &Worker, changes: &[[u64; 2]]) -> Result<()> {
        self.spread(worker, changes, |changes| {
            with_cells!(self, cells => {
                let found = scattered::visit(cells, changes, |[position, _]| position as usize);
                found.for_each(|([_, value], cell)| cell.store(value as _, Relaxed));
            })
        })
    }

    /// Likewise, where a row takes a value only if that is below its own. Their order makes no
    /// difference, so other ranks may be reading meanwhile.
    pub fn lower(&mut self, worker: &Worker, changes: &[[u64; 2]]) -> Result<()> {
        self.spread(worker, changes, |changes| {
            with_cells!(self, cells => {
                let found = scattered::visit(cells, changes, |[position, _]| position as usize);
                for ([_, value], cell) in found {
                    if value < u64::from(cell.load(Relaxed)) {
                        cell.fetch_min(value as _, Relaxed);
                    }
                }
            })
        })
    }

    /// Like `set`, with amounts to add, which wrap around. In no order of them may a value leave its
    /// bounds. Over all ranks, the results add up to how many more rows are 0 than before.
    pub fn add(&mut self, worker: &Worker, changes: &[[u64; 2]]) -> Result<i64> {
        let mut emptied = 0;
        self.spread(worker, changes, |changes| {
            with_cells!(self, cells => {
                let found = scattered::visit(cells, changes, |[position, _]| position as usize);
                for ([_, amount], cell) in found {
                    let old = u64::from(cell.fetch_add(amount as _, Relaxed));
                    emptied += i64::from(old.wrapping_add(amount) == 0) - i64::from(old == 0);
                }
            })
        })?;
        let counts = self.is_sharded() || worker.comm.hosts()?.firsts[worker.comm.rank()] == 0;
        Ok(if counts { emptied } else { 0 })
    }

    /// Has each change applied once to each copy of its row. `apply` gets positions for rows.
    fn spread(
        &self,
        worker: &Worker,
        changes: &[[u64; 2]],
        mut apply: impl FnMut(&[[u64; 2]]),
    ) -> Result<()> {
        let comm = worker.comm;
        if !self.is_sharded() && comm.hosts()?.neighbours.len() == comm.size() {
            apply(changes);
            return Ok(());
        }
        let mut by_shard = vec![Vec::new(); self.stripes.shards as usize];
        let mut parcels = Vec::new();
        if self.is_sharded() {
            for &[row, value] in changes {
                let (shard, position) = self.stripes.locate(row);
                by_shard[shard as usize].push([position, value]);
            }
            parcels.extend(by_shard.iter().map(Vec::as_slice).enumerate());
        } else {
            let firsts = &comm.hosts()?.firsts;
            let mut ranks = Vec::from_iter((0..comm.size()).map(|rank| (firsts[rank], rank)));
            ranks.sort_unstable();
            let position = comm.hosts()?.neighbours.partition_point(|rank| *rank < comm.rank());
            let hosts = ranks.chunk_by(|a, b| a.0 == b.0);
            parcels.extend(hosts.map(|host| (host[position % host.len()].1, changes)));
        }
        let mut deliver = |_, message: Buffer| {
            apply(message.typed_data::<u64>().as_chunks().0);
            Ok(())
        };
        let exchange = comm.exchange();
        let earlier = parcels.partition_point(|(rank, _)| *rank <= comm.rank());
        parcels.rotate_left(earlier);
        for (rank, changes) in parcels {
            for some in changes.chunks(worker.batch_rows(32) as usize) {
                exchange.send(rank, Buffer::from_slice_ref(some.as_flattened()), &mut deliver)?;
            }
        }
        exchange.finish(&mut deliver)
    }

    fn at(&self, positions: &[u64]) -> Vec<u64> {
        with_cells!(self, cells => {
            let found = scattered::visit(cells, positions, |position| position as usize);
            found.map(|(_, cell)| u64::from(cell.load(Relaxed))).collect()
        })
    }
}
