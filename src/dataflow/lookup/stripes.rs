//! Which rank holds a row of a sharded table, and asking it for the row.

use std::ops::Range;

use arrow_buffer::Buffer;
use bytesize::ByteSize;

use crate::budget::{MIB, Reservation};
use crate::dataflow::{Worker, wire};
use crate::error::Result;
use crate::hooks::HOOKS;
use crate::table::{Batch, RowSizes, starts, steps};

/// Shards take stripes of this many rows in turn, so that nearby ids do not all ask one rank.
const STRIPE_BITS: u32 = 12;

const A_POSITION: usize = size_of::<u64>();

/// What asking for a row takes beside the row itself: its number, position, ticket and place.
pub const BYTES_A_REQUEST: u64 = 48;

/// With this much at a time, even thousands of ranks send each other messages of some size.
const LARGEST_ROUND: u64 = 256 * MIB;

/// Memory for one round of requests.
pub fn reserve_round(worker: &Worker, wanted: u64) -> Reservation {
    let largest = HOOKS.batch.map_or(LARGEST_ROUND, |batch| 16 * batch as u64);
    // The rest is for the buffers of whatever takes the answers.
    worker.budget.reserve_some(wanted.min(largest).min(worker.budget.free() / 3))
}

/// Which rank holds a row, and where.
#[derive(Clone, Copy)]
pub struct Stripes {
    rows: u64,
    /// 1 where every rank can read all rows.
    pub shards: u64,
    own: u64,
    stripe_bits: u32,
}

impl Stripes {
    pub fn new(worker: &Worker, rows: u64, sharded: bool) -> Self {
        let comm = worker.comm;
        let (shards, own) = if sharded { (comm.size() as u64, comm.rank() as u64) } else { (1, 0) };
        let stripe_bits = (rows / shards / 64).max(1).ilog2().min(STRIPE_BITS);
        Self { rows, shards, own, stripe_bits }
    }

    pub fn announce(self, worker: &Worker, what: &str, bytes: u64) {
        if worker.comm.is_root() && self.shards > 1 {
            let stage = worker.stage;
            let size = ByteSize(bytes);
            tracing::info!("{stage}: {what} ({size}) is sharded over {} ranks", self.shards);
        }
    }

    /// The rows that this rank holds, in the order in which it holds them.
    pub fn held(self, most_rows: u64) -> impl Iterator<Item = Range<u64>> {
        let stripe = if self.shards == 1 { most_rows } else { 1 << self.stripe_bits };
        let stripes =
            steps(0..self.rows, stripe).skip(self.own as usize).step_by(self.shards as usize);
        stripes.flat_map(move |stripe| steps(stripe, most_rows))
    }

    /// A row's shard, and its position there.
    #[inline]
    pub fn locate(self, row: u64) -> (u64, u64) {
        let stripe = row >> self.stripe_bits;
        let within = row & ((1 << self.stripe_bits) - 1);
        (stripe % self.shards, (stripe / self.shards) << self.stripe_bits | within)
    }

    /// Gets rows from whichever ranks hold them. `sizes` are those of the `rows`, in their order.
    /// `answer` gives this rank's rows by position.
    pub fn ask(
        self,
        worker: &Worker,
        rows: &[u64],
        sizes: &RowSizes,
        answer: impl Fn(&[u64]) -> Result<Batch>,
    ) -> Result<Batch> {
        let comm = worker.comm;
        let like = answer(&[])?;
        let (requests, tickets) = self.requests(rows);
        let firsts = starts(requests.iter().map(|request| request.len() as u64));
        let portions = portions(&requests, &tickets, sizes, worker.budget.batch());
        let mut questions = Vec::new();
        for (shard, (request, portions)) in requests.into_iter().zip(portions).enumerate() {
            let request = Buffer::from_vec(request);
            questions.extend(portions.into_iter().map(|portion| {
                let start = A_POSITION * portion.start;
                let length = A_POSITION * portion.len();
                (shard, request.slice_with_length(start, length))
            }));
        }
        // Each rank starts with another shard, and ends with its own.
        let earlier = questions.partition_point(|(shard, _)| *shard <= comm.rank());
        questions.rotate_left(earlier);
        let mut answers = vec![vec![like.clone()]; comm.size()];
        comm.request_and_reply(
            questions,
            |question| wire::pack(&answer(&bytemuck::pod_collect_to_vec(&question))?),
            &mut |from, message| wire::unpack(&message, &like).map(|rows| answers[from].push(rows)),
        )?;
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
pub fn shard_bytes(rows: u64, row_bytes: u64, ranks: usize) -> u64 {
    let even = rows.div_ceil(ranks as u64);
    rows.min(even + (even / 64).clamp(1, 1 << STRIPE_BITS)).saturating_mul(row_bytes)
}
