//! The last changes on the finest level. Every partition gets a node and an edge of each type, and
//! all constraints are met, also those that did not steer the levels.

use serde::{Deserialize, Serialize};

use super::constraint::Constraint;
use super::level::Level;
use super::lists::Lists;
use super::loads::Loads;
use super::members::Members;
use super::repair::{Repair, give_lacking_nodes};
use super::settings::Settings;
use super::witnesses::Covering;
use super::{assignment, finest};
use crate::dataflow::{IdLookup, Worker};
use crate::error::Result;
use crate::graph::Edges;
use crate::graph::snapshots::{Snapshot, Snapshots};
use crate::store::read_ids;

/// How often the limits on edges are raised, each time by twice as much.
const MOST_CONCESSIONS: u32 = 8;

/// An assignment of the finest level that need not meet the constraints yet.
pub struct Draft {
    pub assignment: IdLookup,
    /// The nodes of each level, from the finest.
    pub levels: Vec<u64>,
}

/// The partitioner's result.
pub struct Partitioned {
    /// The partition of every node, with all types end to end.
    pub assignment: IdLookup,
    /// The nodes of each level, from the finest.
    pub levels: Vec<u64>,
    /// The constraints that could not be met, in words.
    pub shortfalls: Vec<String>,
}

/// Everything beside the assignment that the last changes depend on. Every rank has the same.
#[derive(Serialize, Deserialize)]
struct State {
    levels: Vec<u64>,
    members: Members,
    phase: Phase,
}

/// The phases, in their order. The last is left out if no node has moved for an edge's sake.
#[derive(Serialize, Deserialize)]
enum Phase {
    GivingNodes,
    Balancing(Balancing),
    GivingEdges(Covering, Loads),
    BalancingAgain(Balancing),
}

/// Finishes what `draft` gives, which is not called if an earlier run has got beyond it. `level` is
/// the finest, with the weights of the steering constraints.
pub fn finish(
    worker: &Worker,
    edges: &Edges,
    settings: &Settings,
    mut level: Level,
    draft: impl FnOnce(&Level) -> Result<Draft>,
) -> Result<Partitioned> {
    let mut snapshots = Snapshots::new(worker, "finishing");
    let (mut state, mut assignment) = match snapshots.resume::<State>()? {
        Some(Snapshot { state, columns }) => {
            let parts_of = |rows| read_ids(&columns[0], rows);
            (state, assignment::load(worker, &level, settings.parts, parts_of)?)
        }
        None => {
            let Draft { assignment, levels } = draft(&level)?;
            let members = Members::count(worker, edges, &assignment, settings.parts)?;
            (State { levels, members, phase: Phase::GivingNodes }, assignment)
        }
    };
    finest::add_weights(worker, &mut level, edges, &settings.constraints)?;
    let lists = Lists::on_disk(worker, &level);
    let finisher = Finisher { worker, lists: &lists, settings };
    let loads = loop {
        let members = &mut state.members;
        // Each turn makes at most one pass over the edges.
        state.phase = match state.phase {
            Phase::GivingNodes if members.lack_any_type() => {
                give_lacking_nodes(worker, &lists, &mut assignment, members)?;
                Phase::GivingNodes
            }
            Phase::GivingNodes => Phase::Balancing(finisher.start_balancing(&assignment)?),
            Phase::Balancing(mut balancing) => {
                match finisher.advance(&mut balancing, &mut assignment, members)? {
                    Progress::Unfinished => Phase::Balancing(balancing),
                    Progress::Done => Phase::GivingEdges(Covering::default(), balancing.loads),
                }
            }
            Phase::GivingEdges(mut covering, loads) if !covering.is_done(edges) => {
                covering.cover_next(worker, edges, &mut assignment, members)?;
                Phase::GivingEdges(covering, loads)
            }
            Phase::GivingEdges(covering, loads) if !covering.has_moved_nodes() => break loads,
            Phase::GivingEdges(..) => Phase::BalancingAgain(finisher.start_balancing(&assignment)?),
            Phase::BalancingAgain(mut balancing) => {
                match finisher.advance(&mut balancing, &mut assignment, members)? {
                    Progress::Unfinished => Phase::BalancingAgain(balancing),
                    Progress::Done => break balancing.loads,
                }
            }
        };
        if worker.is_commit_due()? {
            snapshots.commit(&state, level.nodes, &[&assignment])?;
        }
    };
    let shortfalls = loads.shortfalls(settings, &level.heaviest);
    Ok(Partitioned { assignment, levels: state.levels, shortfalls })
}

/// A series of repairs, each under other limits.
#[derive(Serialize, Deserialize)]
struct Balancing {
    attempt: Attempt,
    repair: Repair,
    loads: Loads,
}

/// A node's edges move as one lump, so they may not fit where nodes do. The limits on edges then
/// give way until those on nodes hold. These are the attempts, in their order.
#[derive(Clone, Copy, Serialize, Deserialize)]
enum Attempt {
    /// The limits are the true ones.
    First,
    /// The partitions with room for edges may be full of nodes, so they take heavy nodes on loan.
    Borrowing,
    /// They give light nodes back.
    GivingBack,
    /// The limits on edges have been raised this often.
    Conceding(u32),
    /// The true limits are met as far as moves that fit can meet them.
    Last,
}

enum Progress {
    Unfinished,
    Done,
}

struct Finisher<'a> {
    worker: &'a Worker<'a>,
    lists: &'a Lists<'a>,
    settings: &'a Settings<'a>,
}

impl Finisher<'_> {
    fn measure(&self, assignment: &IdLookup) -> Result<Loads> {
        let level = self.lists.level;
        Loads::measure(self.worker, level, assignment, self.settings, &level.heaviest)
    }

    fn start_balancing(&self, assignment: &IdLookup) -> Result<Balancing> {
        let loads = self.measure(assignment)?;
        Ok(Balancing { attempt: Attempt::First, repair: Repair::default(), loads })
    }

    /// Makes a sweep of the current repair, or begins the next attempt.
    fn advance(
        &self,
        Balancing { attempt, repair, loads }: &mut Balancing,
        assignment: &mut IdLookup,
        members: &mut Members,
    ) -> Result<Progress> {
        if !repair.is_done(loads) {
            repair.sweep(self.worker, self.lists, assignment, loads, Some(members))?;
            return Ok(Progress::Unfinished);
        }
        let constraints = &self.settings.constraints;
        let is_on_edges = |at: usize| constraints[at].counts_edges();
        let limits_edges = constraints.iter().any(Constraint::counts_edges);
        *attempt = match *attempt {
            Attempt::First if loads.is_balanced() || !limits_edges => return Ok(Progress::Done),
            Attempt::First => {
                loads.raise_limits(|at| !is_on_edges(at), 2);
                Attempt::Borrowing
            }
            Attempt::Borrowing => {
                *loads = self.measure(assignment)?;
                Attempt::GivingBack
            }
            Attempt::GivingBack if loads.is_balanced() => return Ok(Progress::Done),
            Attempt::GivingBack => {
                loads.raise_limits(is_on_edges, 1);
                Attempt::Conceding(1)
            }
            Attempt::Conceding(times) if times < MOST_CONCESSIONS && !loads.is_balanced() => {
                loads.raise_limits(is_on_edges, 1 << times);
                Attempt::Conceding(times + 1)
            }
            Attempt::Conceding(_) => {
                *loads = self.measure(assignment)?;
                loads.may_overfill = false;
                Attempt::Last
            }
            Attempt::Last => return Ok(Progress::Done),
        };
        *repair = Repair::default();
        Ok(Progress::Unfinished)
    }
}
