//! The multilevel scheme: coarsen, partition the coarsest level, and then refine the assignment on
//! each level on the way back.

use serde::{Deserialize, Serialize};

use super::coarsen::{Coarser, Hierarchy};
use super::finish::Draft;
use super::level::Level;
use super::lists::Lists;
use super::loads::Loads;
use super::margins::Margins;
use super::prices::Prices;
use super::refine::Refiner;
use super::repair::Repair;
use super::schedule::Schedule;
use super::settings::Settings;
use super::{assignment, committees, search, sweep};
use crate::dataflow::{IdLookup, Worker};
use crate::error::Result;
use crate::graph::snapshots::{Snapshot, Snapshots};
use crate::random::Draws;
use crate::store::read_ids;

/// Everything beside the assignment that the way back depends on. Every rank has the same.
#[derive(Serialize, Deserialize)]
struct Uncoarsening {
    /// The nodes of each level, from the finest.
    sizes: Vec<u64>,
    /// The level that is being refined, where the finest is 0.
    depth: usize,
    /// The cut of the initial partition.
    first_cut: u64,
    loads: Loads,
    prices: Prices,
    schedule: Schedule,
    repair: Repair,
}

/// An assignment of the finest level with a low cut. It may still be a little out of balance.
pub fn partition(worker: &Worker, finest: &Level, settings: &Settings) -> Result<Draft> {
    let draws = Draws::new(settings.seed, "mincut");
    let mut snapshots = Snapshots::new(worker, "uncoarsening");
    let earlier = snapshots.resume::<Uncoarsening>()?;
    // The levels that an earlier run has left behind are not needed again.
    let most_depth = earlier.as_ref().map_or(usize::MAX, |earlier| earlier.state.depth);
    let mut hierarchy = Hierarchy::build(worker, finest, settings, draws, most_depth)?;
    let (mut state, mut assignment) = match earlier {
        Some(Snapshot { state, columns }) => {
            let parts_of = |rows| read_ids(&columns[0], rows);
            (state, assignment::load(worker, hierarchy.coarsest(), settings.parts, parts_of)?)
        }
        None => Uncoarsening::start(worker, &hierarchy, finest, settings, draws)?,
    };
    loop {
        let level_draws = draws.branch(!(state.depth as u64));
        state.improve(
            worker,
            hierarchy.coarsest(),
            &mut assignment,
            &mut snapshots,
            level_draws,
        )?;
        let Some(Coarser { level: coarse, mapping }) = hierarchy.pop() else {
            return Ok(Draft { assignment, levels: state.sizes });
        };
        let fine = hierarchy.coarsest();
        assignment = assignment::project(worker, assignment, &mapping, fine)?;
        snapshots.discard_later(coarse.into_tables().into_iter().chain([mapping]));
        state.depth -= 1;
        state.schedule = Schedule::new(fine, finest.entries.rows, state.first_cut);
        state.repair = Repair::default();
    }
}

impl Uncoarsening {
    /// Partitions the coarsest level.
    fn start(
        worker: &Worker,
        hierarchy: &Hierarchy,
        finest: &Level,
        settings: &Settings,
        draws: Draws,
    ) -> Result<(Self, IdLookup)> {
        let level = hierarchy.coarsest();
        let parts = search::partition(worker, level, settings, &finest.heaviest, draws)?;
        let assignment = assignment::load(worker, level, settings.parts, |rows| {
            Ok(rows.map(|node| parts[node as usize].into()).collect())
        })?;
        let loads = Loads::measure(worker, level, &assignment, settings, &finest.heaviest)?;
        let first_cut = sweep::measure_cut(worker, &Lists::on_disk(worker, level), &assignment)?;
        let state = Self {
            sizes: hierarchy.sizes(),
            depth: hierarchy.depth(),
            first_cut,
            loads,
            prices: Prices::new(settings.parts, level.width(), first_cut),
            schedule: match hierarchy.ends_whole {
                true => Schedule::none(),
                false => Schedule::new(level, finest.entries.rows, first_cut),
            },
            repair: Repair::default(),
        };
        Ok((state, assignment))
    }

    /// Does what is left of refining a level, and of repairing the balance of a coarse one.
    fn improve(
        &mut self,
        worker: &Worker,
        level: &Level,
        assignment: &mut IdLookup,
        snapshots: &mut Snapshots,
        draws: Draws,
    ) -> Result<()> {
        let mut lists = Lists::on_disk(worker, level);
        if !self.schedule.is_done() {
            let bytes = committees::round_bytes(level.nodes, level.width(), worker.comm.size());
            let _round = worker.budget.reserve(bytes, "a round of refinement")?;
            let margins = Margins::new(worker, &lists)?;
            lists.hold(worker, 0)?;
            worker.begin("refining", 4 * level.entries.rows / worker.comm.size() as u64, "edges");
            while !self.schedule.is_done() {
                let mut refiner = Refiner {
                    worker,
                    lists: &lists,
                    margins: margins.as_ref(),
                    homes: None,
                    assignment,
                    loads: &mut self.loads,
                    prices: &mut self.prices,
                };
                let progress = refiner.sweep(&mut self.schedule, draws)?;
                if progress.has_ended {
                    self.schedule.end_sweep(self.loads.is_balanced(), false);
                    if self.schedule.has_many_sweeps_left() {
                        lists.hold_entries(worker, 0)?;
                    }
                }
                if progress.is_commit_due {
                    snapshots.commit(self, level.nodes, &[assignment])?;
                }
            }
        }
        while self.depth > 0 && !self.repair.is_done(&self.loads) {
            self.repair.sweep(worker, &lists, assignment, &mut self.loads, None)?;
            if worker.is_commit_due()? {
                snapshots.commit(self, level.nodes, &[assignment])?;
            }
        }
        Ok(())
    }
}
