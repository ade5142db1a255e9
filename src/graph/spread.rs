//! Assignments that ignore the edges. Both give every partition the same number of nodes, of each
//! type and in all, to within one.

use std::ops::Range;

use crate::random::Draws;

/// The assignment of one node type.
pub struct Spread {
    /// Where its nodes are when all types stand end to end.
    pub nodes: Range<u64>,
    pub parts: u64,
}

impl Spread {
    /// The partitions that get one node more take turns across the types.
    fn has_extra(&self, part: u64) -> bool {
        (part + self.parts - self.nodes.start % self.parts) % self.parts
            < (self.nodes.end - self.nodes.start) % self.parts
    }

    /// Consecutive ids stay together.
    pub fn ranges(&self, rows: Range<u64>) -> Vec<u64> {
        let each = (self.nodes.end - self.nodes.start) / self.parts;
        let mut assignment = Vec::new();
        let mut end = 0;
        for part in 0..self.parts {
            end += each + u64::from(self.has_extra(part));
            assignment.resize((end.clamp(rows.start, rows.end) - rows.start) as usize, part);
        }
        assignment
    }

    /// Each run of `parts` consecutive nodes is dealt out in an order of its own.
    pub fn random(&self, rows: Range<u64>, seed: u64) -> Vec<u64> {
        let draws = Draws::new(seed, "assign");
        let count = self.nodes.end - self.nodes.start;
        let first = rows.start / self.parts * self.parts;
        let mut assignment = Vec::new();
        for start in (first..rows.end).step_by(self.parts as usize) {
            let dealt = assignment.len();
            assignment.extend(
                (0..self.parts).filter(|&part| start + self.parts <= count || self.has_extra(part)),
            );
            let run = &mut assignment[dealt..];
            for at in 1..run.len() {
                run.swap(
                    at,
                    draws.below(self.nodes.start + start + at as u64, at as u64 + 1) as usize,
                );
            }
        }
        assignment[(rows.start - first) as usize..(rows.end - first) as usize].to_vec()
    }
}
