use crate::dataflow::Worker;
use crate::dataset::Files;
use crate::disk::Durability;
use crate::store::watch::Watch;

/// What writing files needs to know of one rank's run of a stage.
#[derive(Clone, Copy)]
pub struct OutputContext<'a> {
    pub worker: &'a Worker<'a>,
    /// The stage's key.
    pub key: &'a str,
    /// What the stage wrote when it last ran with this key, of which some is lost.
    pub earlier_files: Option<&'a Files>,
    pub durability: Durability,
    /// The watch on the stage's source files, which is checked before each commit.
    pub watch: &'a Watch<'a>,
    /// A digest of the source files as this run found them. It changes if one is swapped and put back.
    pub sources_digest: u64,
}
