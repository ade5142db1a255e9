//! How an operator disowns the wrong results of its earlier versions.

use crate::store::Manifest;

/// A correction of an operator's results. Each one raises the operator's version by one.
pub struct Revision {
    /// What is now right. It is shown as the reason why a stored result is made again.
    pub why: &'static str,
    /// Whether the correction may change a result of an earlier version. It judges by that result's
    /// manifest and reads no file. The results that it cannot change are reused, and keep their keys.
    pub may_change: fn(&Manifest) -> bool,
}

impl Revision {
    /// A correction that may change any result of the operator.
    pub const fn of_all(why: &'static str) -> Self {
        Self { why, may_change: |_| true }
    }
}

/// The reasons of those `revisions` that came after the stored result and may change it.
pub fn reasons_against(revisions: &[Revision], stored: &Manifest) -> Vec<&'static str> {
    let known = stored.recipe.op_version.saturating_sub(1) as usize;
    let later = revisions.iter().skip(known);
    later.filter(|revision| (revision.may_change)(stored)).map(|revision| revision.why).collect()
}
