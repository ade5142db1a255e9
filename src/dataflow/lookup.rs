//! The lookup service: rows of a table by row number, from any rank.
//!
//! A table that fits the budget is copied to every rank. A larger one is sharded over the ranks,
//! and each `get` becomes an exchange, so all ranks must call it equally often.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::UInt32Array;
use arrow_array::cast::AsArray;
use arrow_array::types::UInt32Type;
use arrow_buffer::Buffer;
use bytemuck::{cast_slice, cast_slice_mut};
use bytesize::ByteSize;
use memmap2::MmapMut;

use super::{Worker, wire};
use crate::budget::Reservation;
use crate::error::Result;
use crate::hooks::HOOKS;
use crate::store::read_batch;
use crate::table::tensor::Element;
use crate::table::{Batch, RowSizes, Table, ids, scattered, steps};

/// Shards take stripes of this many rows in turn, so that nearby ids do not all ask one rank.
const STRIPE_BITS: u32 = 12;

/// Which rank holds a row, and where.
#[derive(Clone, Copy)]
struct Stripes {
    rows: u64,
    /// 1 where every rank holds all rows.
    shards: u64,
    own: u64,
    stripe_bits: u32,
}

impl Stripes {
    fn new(worker: &Worker, rows: u64, sharded: bool) -> Self {
        let comm = worker.comm;
        let (shards, own) = if sharded { (comm.size() as u64, comm.rank() as u64) } else { (1, 0) };
        let stripe_bits = (rows / shards / 64).max(1).ilog2().min(STRIPE_BITS);
        Self { rows, shards, own, stripe_bits }
    }

    fn announce(self, worker: &Worker, what: &str, bytes: u64) {
        if worker.comm.is_root() && self.shards > 1 {
            let (stage, size) = (worker.stage, ByteSize(bytes));
            tracing::info!("{stage}: {what} ({size}) is sharded over {} ranks", self.shards);
        }
    }

    /// The rows that this rank holds, in the order in which it holds them.
    fn held(self, most_rows: u64) -> impl Iterator<Item = Range<u64>> {
        let stripe = if self.shards == 1 { most_rows } else { 1 << self.stripe_bits };
        let stripes =
            steps(0..self.rows, stripe).skip(self.own as usize).step_by(self.shards as usize);
        stripes.flat_map(move |stripe| steps(stripe, most_rows))
    }

    /// A row's shard, and its position there.
    #[inline]
    fn locate(self, row: u64) -> (u64, u64) {
        let (stripe, within) = (row >> self.stripe_bits, row & ((1 << self.stripe_bits) - 1));
        (stripe % self.shards, (stripe / self.shards) << self.stripe_bits | within)
    }

    /// Gets rows from whichever ranks hold them. `sizes` are those of the `rows`, in their order.
    /// `answer` gives this rank's rows by position.
    fn ask(
        self,
        worker: &Worker,
        rows: &[u64],
        sizes: &RowSizes,
        answer: impl Fn(&[u64]) -> Result<Batch>,
    ) -> Result<Batch> {
        let (comm, like) = (worker.comm, answer(&[])?);
        let (requests, tickets) = self.requests(rows);
        // However the requests crowd on one rank, a round asks no more of it than an inbox holds.
        let allowance = (worker.budget.inbox() / comm.size()).max(1);
        let portions = portions(&requests, &tickets, sizes, allowance);
        let own = [portions.iter().map(Vec::len).max().unwrap_or(0), sizes.largest()];
        let [rounds, largest] = comm.all_reduce(own, |a, b| [a[0].max(b[0]), a[1].max(b[1])])?;
        // Where one row is more than a rank may ask for, the ranks take turns.
        let turns = largest.div_ceil(allowance).clamp(1, comm.size());
        let mut answers = vec![vec![like.clone()]; comm.size()];
        for step in 0..rounds * turns {
            let is_own_turn = step % turns == comm.rank() % turns;
            let request = |(all, portions): (&Vec<u64>, &Vec<Range<usize>>)| {
                let portion = portions.get(step / turns).filter(|_| is_own_turn);
                vec![Buffer::from_slice_ref(&all[portion.cloned().unwrap_or_default()])]
            };
            let asked = comm.exchange(requests.iter().zip(&portions).map(request).collect())?;
            let reply = |parcel: &Vec<Buffer>| {
                wire::pack(&answer(&bytemuck::pod_collect_to_vec(&parcel[0]))?, &[])
            };
            let replies = comm.exchange(asked.iter().map(reply).collect::<Result<_>>()?)?;
            for (answers, parcel) in answers.iter_mut().zip(replies) {
                if !parcel.is_empty() {
                    answers.push(wire::unpack(parcel, &like)?.0);
                }
            }
        }
        let firsts = crate::table::starts(requests.iter().map(|request| request.len() as u64));
        let order: Vec<u64> =
            tickets.iter().map(|&(shard, at)| firsts[shard as usize] + u64::from(at)).collect();
        Batch::concat(&answers.concat())?.take(&order)
    }

    /// The positions to ask each shard for, and for each row its shard and place in that list.
    /// A row that was asked for just before, as a hub is, is not asked for again.
    fn requests(self, rows: &[u64]) -> (Vec<Vec<u64>>, Vec<(u32, u32)>) {
        const REMEMBERED: usize = 1 << 12;
        let mut requests = vec![Vec::new(); self.shards as usize];
        let mut recent = vec![(u64::MAX, (0, 0)); REMEMBERED];
        let ticket = |&row: &u64| {
            let slot = &mut recent[row as usize % REMEMBERED];
            if slot.0 != row {
                let (shard, position) = self.locate(row);
                let request: &mut Vec<u64> = &mut requests[shard as usize];
                *slot = (row, (shard as u32, request.len() as u32));
                request.push(position);
            }
            slot.1
        };
        let tickets = rows.iter().map(ticket).collect();
        (requests, tickets)
    }
}

/// Cuts each shard's request into portions whose answers have at most `bytes`, or one row.
fn portions(
    requests: &[Vec<u64>],
    tickets: &[(u32, u32)],
    sizes: &RowSizes,
    bytes: usize,
) -> Vec<Vec<Range<usize>>> {
    const A_POSITION: usize = size_of::<u64>();
    let cut = |sizes: &RowSizes, count| sizes.cut(count, |at| at, A_POSITION, bytes).collect();
    let RowSizes::Each(each) = sizes else {
        return requests.iter().map(|request| cut(sizes, request.len())).collect();
    };
    let mut by_shard: Vec<_> = requests.iter().map(|request| vec![0; request.len()]).collect();
    for (&(shard, at), &size) in tickets.iter().zip(each) {
        by_shard[shard as usize][at as usize] = size;
    }
    let of_shard = |sizes: Vec<u32>| {
        let count = sizes.len();
        cut(&RowSizes::Each(sizes), count)
    };
    by_shard.into_iter().map(of_shard).collect()
}

/// The most that one of `ranks` shards takes.
fn shard_bytes(rows: u64, row_bytes: u64, ranks: usize) -> u64 {
    let even = rows.div_ceil(ranks as u64);
    rows.min(even + (even / 64).clamp(1, 1 << STRIPE_BITS)).saturating_mul(row_bytes)
}

/// The service over whole rows.
pub struct Lookup {
    stripes: Stripes,
    held: Batch,
    sizes: RowSizes,
    _memory: Reservation,
}

impl Lookup {
    /// None if not even a shard fits the budget.
    pub fn load(worker: &Worker, table: &Table) -> Result<Option<Self>> {
        for sharded in [HOOKS.sharded, true] {
            let stripes = Stripes::new(worker, table.rows, sharded);
            let bytes: u64 = stripes.held(table.rows).map(|rows| table.bytes_in(&rows)).sum();
            // Arrow's offsets into strings and lists have 32 bits.
            let has_offsets = table.columns.iter().any(|column| column.tensor().is_none());
            let addressable = !has_offsets || bytes < 15 << 27;
            // Rows are held twice while they are joined.
            let memory = addressable.then(|| worker.budget.try_reserve(2 * bytes)).flatten();
            if let (false, Some(_memory)) = (worker.comm.any(memory.is_none())?, memory) {
                stripes.announce(worker, "the table", table.bytes());
                let held = Self::read(table, stripes)?;
                return Ok(Some(Self { stripes, sizes: RowSizes::of(&held), held, _memory }));
            }
        }
        Ok(None)
    }

    fn read(table: &Table, stripes: Stripes) -> Result<Batch> {
        let stretches = stripes.held(table.rows).chain(std::iter::once(0..0));
        let read = |rows: Range<u64>| match read_batch(table, rows)? {
            whole if stripes.shards == 1 => Ok(whole),
            // A copy: a slice would keep the block that it was read with.
            stripe => stripe.take(&Vec::from_iter(0..stripe.rows())),
        };
        Batch::concat(&stretches.map(read).collect::<Result<Vec<_>>>()?)
    }

    /// Emits the rows in batches of the usual bytes, however often a long one is asked for.
    pub fn get(
        &self,
        worker: &Worker,
        rows: &[u64],
        mut emit: impl FnMut(Batch) -> Result<()>,
    ) -> Result<()> {
        let bytes = worker.budget.batch();
        if self.stripes.shards == 1 {
            let mut stretches = self.sizes.cut(rows.len(), |at| rows[at] as usize, 1, bytes);
            return stretches.try_for_each(|stretch| emit(self.held.take(&rows[stretch])?));
        }
        let sizes = self.ask_sizes(worker, rows)?;
        let stretches = sizes.cut(rows.len(), |at| at, 1, bytes);
        for stretch in worker.in_step(stretches.map(|at| at.start as u64..at.end as u64))? {
            let stretch = stretch.start as usize..stretch.end as usize;
            let answer = |positions: &[u64]| self.held.take(positions);
            emit(self.stripes.ask(
                worker,
                &rows[stretch.clone()],
                &sizes.slice(stretch),
                answer,
            )?)?;
        }
        Ok(())
    }

    fn ask_sizes(&self, worker: &Worker, rows: &[u64]) -> Result<RowSizes> {
        let RowSizes::Each(held) = &self.sizes else { return Ok(self.sizes.slice(0..0)) };
        let answer = |positions: &[u64]| {
            let sizes = positions.iter().map(|position| held[*position as usize]);
            Ok(Batch(vec![Arc::new(UInt32Array::from_iter_values(sizes))]))
        };
        let sizes = self.stripes.ask(worker, rows, &RowSizes::Equal(size_of::<u32>()), answer)?;
        Ok(RowSizes::Each(sizes.0[0].as_primitive::<UInt32Type>().values().to_vec()))
    }
}

/// The service over one number a row, packed as narrowly as their bound allows.
pub struct IdLookup {
    stripes: Stripes,
    bound: u64,
    element: Element,
    held: MmapMut,
    _memory: Reservation,
}

/// Runs `$body` with `$integer` as the type of `$element`.
macro_rules! with_integer {
    ($element:expr, $integer:ident => $body:expr) => {
        with_integer!($element, $integer => $body; Uint8 u8, Uint16 u16, Uint32 u32)
    };
    ($element:expr, $integer:ident => $body:expr; $($variant:ident $narrow:ty),+) => {
        match $element {
            $(Element::$variant => { type $integer = $narrow; $body })+
            _ => { type $integer = u64; $body }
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
        let (element, free) = (ids::element_below(bound), worker.budget.free());
        let allowed = (free - free / 8).saturating_sub(spare);
        let row_bytes = element.bytes() as u64;
        let whole = rows.saturating_mul(row_bytes);
        let sharded = worker.comm.any(whole > allowed || HOOKS.sharded)?;
        let stripes = Stripes::new(worker, rows, sharded);
        stripes.announce(worker, what, whole);
        let bytes = shard_bytes(rows, row_bytes, stripes.shards as usize);
        let memory = worker.budget.reserve(bytes, what)?;
        let (mut held, mut filled) = (memory.for_random_access()?, 0);
        for rows in stripes.held(worker.batch_rows(16)) {
            worker.comm.check()?;
            let values = source(rows)?;
            with_integer!(element, T => {
                let slots = &mut cast_slice_mut::<u8, T>(&mut held)[filled..];
                slots.iter_mut().zip(&values).for_each(|(slot, value)| *slot = *value as T);
            });
            filled += values.len();
        }
        Ok(Self { stripes, bound, element, held, _memory: memory })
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

    pub fn is_sharded(&self) -> bool {
        self.stripes.shards > 1
    }

    /// Changes a row, if this rank holds it. All ranks make the same changes.
    #[inline]
    pub fn update(&mut self, row: u64, change: impl FnOnce(u64) -> u64) {
        let (shard, position) = if self.is_sharded() { self.stripes.locate(row) } else { (0, row) };
        if shard == self.stripes.own {
            with_integer!(self.element, T => {
                let slot = &mut cast_slice_mut::<u8, T>(&mut self.held)[position as usize];
                *slot = change(u64::from(*slot)) as T;
            });
        }
    }

    fn at(&self, positions: &[u64]) -> Vec<u64> {
        with_integer!(self.element, T => {
            let values: &[T] = cast_slice(&self.held);
            let found = scattered::visit(values, positions, |position| position as usize);
            found.map(|(_, value)| u64::from(*value)).collect()
        })
    }
}
