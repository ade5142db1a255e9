//! How much each partition has of all that is balanced.

use serde::{Deserialize, Serialize};

use super::committees::Committee;
use super::level::Level;
use super::settings::Settings;
use crate::dataflow::{IdLookup, Worker};
use crate::error::Result;
use crate::store::read_ids;

/// An excess of so few nodes or edges slows no training, and is not worth a warning.
const NEGLIGIBLE_EXCESS: u64 = 32;

/// How the moves that one rank has committed change the loads. The amounts wrap around.
pub struct Shifts(Vec<u64>);

impl Shifts {
    pub fn add(&mut self, weights: &[u64], from: u64, to: u64) {
        for (at, weight) in weights.iter().enumerate() {
            let [from, to] = [from, to].map(|part| part as usize * weights.len() + at);
            self.0[from] = self.0[from].wrapping_sub(*weight);
            self.0[to] = self.0[to].wrapping_add(*weight);
        }
    }
}

/// A *leeway* is the unit in which a load overshoots its limit.
fn leeway(limit: u64) -> f64 {
    (limit as f64 * 0.03).max(2.0)
}

/// Each partition's load under each constraint, and the limits on those. Every rank has the same.
#[derive(Serialize, Deserialize)]
pub struct Loads {
    /// The loads are ordered by partition, then by constraint. The other lists are by constraint.
    held: Vec<u64>,
    totals: Vec<u64>,
    limits: Vec<u64>,
    /// Moves may fill a partition up to these, which are above the limits while a level is hot.
    caps: Vec<u64>,
    pub parts: usize,
    /// Whether a repair may fill a partition beyond a limit, if that evens the loads out.
    pub may_overfill: bool,
}

/// The most that `tolerance` allows a partition of a total.
fn fair_limit(total: u64, settings: &Settings) -> u64 {
    let parts = settings.parts as u64;
    total.div_ceil(parts).max((total as f64 / parts as f64 * (1.0 + settings.tolerance)) as u64)
}

/// Some partition must hold the `heaviest` node of the finest level, so no limit is lower.
pub fn limit(total: u64, heaviest: u64, settings: &Settings) -> u64 {
    fair_limit(total, settings).max(heaviest)
}

impl Loads {
    /// `heaviest` is of the finest level.
    pub fn measure(
        worker: &Worker,
        level: &Level,
        assignment: &IdLookup,
        settings: &Settings,
        heaviest: &[u64],
    ) -> Result<Self> {
        let width = level.width();
        let parts = settings.parts;
        let mut held = vec![0; parts * width];
        let blocks = worker.in_step(worker.id_blocks(worker.share(level.nodes)))?;
        let found = assignment.get_each(worker, &blocks, |rows| Ok(rows.collect()))?;
        for (rows, parts) in blocks.iter().zip(found) {
            let parts = parts?;
            for (at, column) in level.weights.columns.iter().enumerate() {
                for (&part, weight) in parts.iter().zip(read_ids(column, rows.clone())?) {
                    held[part as usize * width + at] += weight;
                }
            }
        }
        let held = worker.comm.sum_each(held)?;
        let totals: Vec<u64> =
            (0..width).map(|at| held[at..].iter().step_by(width).sum()).collect();
        let limit = |(total, heaviest): (&u64, &u64)| limit(*total, *heaviest, settings);
        let limits = Vec::from_iter(totals.iter().zip(heaviest).map(limit));
        Ok(Self { held, caps: limits.clone(), limits, totals, parts, may_overfill: true })
    }

    /// Raises the limits of the `chosen` constraints by this many hundredths.
    pub fn raise_limits(&mut self, chosen: impl Fn(usize) -> bool, percent: u64) {
        for (_, limit) in self.limits.iter_mut().enumerate().filter(|(at, _)| chosen(*at)) {
            *limit += limit.div_ceil(100) * percent;
        }
        self.caps.clone_from(&self.limits);
    }

    /// Puts the caps this many leeways above the limits.
    pub fn allow_overshoot(&mut self, leeways: f64) {
        let cap = |limit: &u64| limit + (leeways * leeway(*limit)) as u64;
        self.caps = self.limits.iter().map(cap).collect();
    }

    /// How many leeways each load is above its limit, with the total of its constraint.
    pub fn excesses(&self) -> impl Iterator<Item = (f64, u64)> {
        let loads = self.held.iter().zip(self.limits.iter().zip(&self.totals).cycle());
        loads
            .map(|(held, (limit, total))| ((*held as f64 - *limit as f64) / leeway(*limit), *total))
    }

    /// The loads as a committee sees them: with its quota of each one's room, or of its excess.
    pub fn quota(&self, committee: Committee) -> Self {
        let seen = |(&held, &limit): (&u64, &u64)| match held.checked_sub(limit) {
            Some(excess) => limit + committee.quota(excess),
            None => limit - committee.quota(limit - held),
        };
        let held = self.held.iter().zip(self.caps.iter().cycle()).map(seen).collect();
        Self {
            held,
            totals: self.totals.clone(),
            limits: self.limits.clone(),
            caps: self.caps.clone(),
            parts: self.parts,
            may_overfill: self.may_overfill,
        }
    }

    pub fn no_shifts(&self) -> Shifts {
        Shifts(vec![0; self.held.len()])
    }

    /// Applies the shifts of all ranks. All ranks call it.
    pub fn apply(&mut self, worker: &Worker, own: Shifts) -> Result<()> {
        for (held, shift) in self.held.iter_mut().zip(worker.comm.sum_each(own.0)?) {
            *held = held.wrapping_add(shift);
        }
        Ok(())
    }

    fn of(&self, part: u64) -> &[u64] {
        &self.held[part as usize * self.limits.len()..][..self.limits.len()]
    }

    pub fn nodes(&self, part: u64) -> u64 {
        self.of(part)[0]
    }

    #[inline]
    pub fn has_room(&self, part: u64, weights: &[u64]) -> bool {
        self.of(part)
            .iter()
            .zip(weights)
            .zip(&self.caps)
            .all(|((held, weight), limit)| *weight == 0 || held + weight <= *limit)
    }

    pub fn shift(&mut self, weights: &[u64], from: u64, to: u64) {
        for (at, weight) in weights.iter().enumerate() {
            // A quota may show less than a committee's nodes weigh.
            let source = &mut self.held[from as usize * weights.len() + at];
            *source = source.saturating_sub(*weight);
            self.held[to as usize * weights.len() + at] += weight;
        }
    }

    /// How much of a partition's excess would go with a node, in units of the limits.
    pub fn relief(&self, part: u64, weights: &[u64]) -> f64 {
        let each = self.of(part).iter().zip(weights).zip(&self.limits);
        each.map(|((held, weight), limit)| {
            held.saturating_sub(*limit).min(*weight) as f64 / *limit.max(&1) as f64
        })
        .sum()
    }

    /// How a move changes the sum of the squared loads, each in units of its mean. It is negative
    /// where the move evens them out.
    pub fn strain(&self, weights: &[u64], from: u64, to: u64) -> f64 {
        let change = |at: usize| {
            let weight = weights[at] as f64;
            let mean = self.totals[at].max(1) as f64 / self.parts as f64;
            weight * (self.of(to)[at] as f64 + weight - self.of(from)[at] as f64) / (mean * mean)
        };
        (0..weights.len()).map(change).sum()
    }

    /// The sum of all excesses, each in units of its limit.
    pub fn overload(&self) -> f64 {
        let loads = self.held.iter().zip(self.limits.iter().cycle());
        loads.map(|(held, limit)| held.saturating_sub(*limit) as f64 / *limit.max(&1) as f64).sum()
    }

    pub fn is_balanced(&self) -> bool {
        self.held.iter().zip(self.limits.iter().cycle()).all(|(held, limit)| held <= limit)
    }

    /// The constraints that are not met, each with its worst partition.
    pub fn shortfalls(&self, settings: &Settings, heaviest: &[u64]) -> Vec<String> {
        let mut shortfalls = Vec::new();
        for (at, constraint) in settings.constraints.iter().enumerate() {
            let loads = (0..self.parts as u64).map(|part| (self.of(part)[at], part));
            let (held, part) = loads.max().unwrap_or_default();
            let limit = fair_limit(self.totals[at], settings);
            if held <= limit + NEGLIGIBLE_EXCESS {
                continue;
            }
            let above = 100.0 * (held as f64 * self.parts as f64 / self.totals[at] as f64 - 1.0);
            shortfalls.push(format!(
                "the {} could not be balanced: partition {part} has {held}, {above:.1}% above the \
                 mean, where the limit is {limit} and one node alone has {}",
                constraint.name(),
                heaviest[at]
            ));
        }
        shortfalls
    }
}
