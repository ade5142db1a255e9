//! Coarsening: clustering and contracting one level after another, until the search can take the last.

use super::cluster::{self, Groups, Limits};
use super::contract::{self, Clustering};
use super::level::Level;
use super::lists::Lists;
use super::search;
use super::settings::Settings;
use crate::dataflow::Worker;
use crate::error::Result;
use crate::graph::snapshots::{Snapshots, replicated_step};
use crate::random::Draws;
use crate::table::Table;

/// The input graph, and the ever coarser levels above it.
pub struct Hierarchy<'a> {
    finest: &'a Level,
    coarser: Vec<Coarser>,
    /// Whether coarsening has ended with a level of which the search takes all edges.
    pub ends_whole: bool,
}

/// A level above the finest.
pub struct Coarser {
    pub level: Level,
    /// For each node of the level below, the node of this level that contains it.
    pub mapping: Table,
}

impl<'a> Hierarchy<'a> {
    /// Builds at most `most_depth` levels above the finest, or takes them from an earlier run.
    pub fn build(
        worker: &Worker,
        finest: &'a Level,
        settings: &Settings,
        draws: Draws,
        most_depth: usize,
    ) -> Result<Self> {
        let mut hierarchy = Self { finest, coarser: Vec::new(), ends_whole: false };
        let mut slack = 1u64;
        for depth in 0..most_depth {
            let fine = hierarchy.coarsest();
            if search::takes_whole(worker, fine, settings)? {
                hierarchy.ends_whole = true;
                break;
            }
            let Some(mut limits) = limits_for(fine, finest, settings) else { break };
            limits.most_size = limits.most_size.saturating_mul(slack).min(finest.nodes);
            let coarser = worker.within(&format!("level {}", depth + 1), || {
                coarsen(worker, fine, limits, None, draws.branch(depth as u64))
            })?;
            // A level that hardly shrinks needs larger clusters.
            if coarser.level.nodes > fine.nodes - fine.nodes / 16 - 1 {
                slack = slack.saturating_mul(2);
            }
            hierarchy.coarser.push(coarser);
        }
        Ok(hierarchy)
    }

    /// How many levels are above the finest.
    pub fn depth(&self) -> usize {
        self.coarser.len()
    }

    pub fn coarsest(&self) -> &Level {
        self.coarser.last().map_or(self.finest, |coarser| &coarser.level)
    }

    /// The nodes of each level, from the finest.
    pub fn sizes(&self) -> Vec<u64> {
        let coarser = self.coarser.iter().map(|coarser| coarser.level.nodes);
        std::iter::once(self.finest.nodes).chain(coarser).collect()
    }

    /// Removes the coarsest level, unless that is the finest.
    pub fn pop(&mut self) -> Option<Coarser> {
        self.coarser.pop()
    }
}

/// The limits on the clusters of a level; `None` if it has too few nodes to lose any.
fn limits_for(level: &Level, finest: &Level, settings: &Settings) -> Option<Limits> {
    const CLUSTERS_A_PART: u64 = 32;
    const CLUSTERS_A_SPARSE_PART: u64 = 200;
    /// For an input with up to so many edges, further levels cost little.
    const AFFORDABLE_EDGES: u64 = 4_000_000;
    let parts = settings.parts as u64;
    let few = CLUSTERS_A_PART * parts;
    // With few nodes left, too many edges are thinned out instead.
    let too_dense = level.edges() > settings.coarsest_edges && level.nodes > 4 * few;
    let wanted = if too_dense { few } else { CLUSTERS_A_SPARSE_PART * parts.max(5) };
    let wanted = wanted.min(settings.most_searched_nodes());
    if level.nodes <= wanted {
        return None;
    }
    // Small steps give better cuts, but a dense graph sheds edges only in large ones.
    let degree = 2 * level.edges() / level.nodes;
    let growth = match too_dense {
        false => 4,
        true if finest.edges() <= AFFORDABLE_EDGES => degree.max(8),
        true => degree.saturating_pow(3).max(8),
    };
    let mean_size = finest.nodes.div_ceil(level.nodes);
    let most_size = mean_size.saturating_mul(growth).min((2 * finest.nodes).div_ceil(wanted));
    Some(Limits { most_size, least_count: wanted / 2 })
}

/// Clusters a level, and contracts the clusters. All ranks call it.
pub fn coarsen(
    worker: &Worker,
    fine: &Level,
    limits: Limits,
    groups: Option<Groups>,
    draws: Draws,
) -> Result<Coarser> {
    let sized = fine.with_sizes_alone();
    let mut lists = Lists::on_disk(worker, &sized);
    let mut snapshots = Snapshots::new(worker, "labels");
    let bound = |clustering: &Clustering| clustering.count;
    let (clustering, mapping) = replicated_step(worker, "clusters", bound, || {
        let clusters = cluster::find(worker, &mut lists, &mut snapshots, limits, groups, draws)?;
        contract::number_clusters(worker, fine, clusters)
    })?;
    snapshots.discard()?;
    let level = worker.step("contraction", || {
        let level = contract::contract(worker, fine, lists, clustering, &mapping.columns[0])?;
        if worker.comm.is_root() {
            tracing::debug!(
                "{}: clusters of up to {} leave {} nodes and {} edges",
                worker.stage,
                limits.most_size,
                level.nodes,
                level.edges()
            );
        }
        Ok(level)
    })?;
    Ok(Coarser { level, mapping })
}
