//! Who talks to whom, as plain data.

use std::ops::Range;

use crate::error::{Result, ensure};
use crate::table::share;

/// One rank's place in a tree over all ranks.
///
/// Every subtree covers consecutive ranks. That is what lets a reduction combine in rank order,
/// whichever rank is the root.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Schedule {
    /// The rank next towards the root.
    pub parent: Option<usize>,
    /// The ranks of each child's subtree, ascending. The first rank of each is the child.
    pub subtrees: Vec<Range<usize>>,
}

impl Schedule {
    /// The place of `rank` among `size` ranks, in the tree where none has more than `branching`
    /// children. A branching of `size - 1` or more gives a flat tree.
    pub fn tree(rank: usize, size: usize, root: usize, branching: usize) -> Result<Self> {
        ensure!(rank.max(root) < size, Other, "there is no rank {} among {size}", rank.max(root));
        ensure!(branching >= 2, Other, "a tree needs a branching of 2 or more, not {branching}");
        let mut parent = None;
        let mut head = root;
        let mut ranks = 0..size;
        loop {
            let subtrees = subtrees(&ranks, head, branching);
            let Some(below) = subtrees.iter().find(|subtree| subtree.contains(&rank)) else {
                return Ok(Self { parent, subtrees });
            };
            parent = Some(head);
            head = below.start;
            ranks = below.clone();
        }
    }

    /// The ranks next away from the root, ascending.
    pub fn children(&self) -> Vec<usize> {
        self.subtrees.iter().map(|subtree| subtree.start).collect()
    }
}

/// Splits `ranks` without `head` into at most `branching` runs of similar length.
fn subtrees(ranks: &Range<usize>, head: usize, branching: usize) -> Vec<Range<usize>> {
    let before = ranks.start..head;
    let after = head + 1..ranks.end;
    let others = before.len() + after.len();
    let count = branching.min(others);
    let count_before = match (before.len(), after.len()) {
        (0, _) => 0,
        (_, 0) => count,
        (length, _) => (count * length / others).clamp(1, count - 1),
    };
    let split = |run: Range<usize>, count: usize| {
        (0..count).map(move |index| {
            let share = share(run.len() as u64, index, count);
            run.start + share.start as usize..run.start + share.end as usize
        })
    };
    let runs = split(before, count_before).chain(split(after, count - count_before));
    runs.filter(|run| !run.is_empty()).collect()
}

/// The pairs (send to, hear from) of an all-to-all. In each step every rank has one partner of
/// each kind, so no rank is everyone's first.
pub fn pairwise(rank: usize, size: usize) -> impl Iterator<Item = (usize, usize)> {
    (1..size).map(move |step| ((rank + step) % size, (rank + size - step) % size))
}
