use crate::dataflow::Worker;
use crate::dataset::{Dataset, Files};
use crate::disk::{self, Durability};
use crate::store::watch::Watch;
use crate::store::{is_remote, prefetch};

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
    /// Whether an earlier run may have left files that wait to be published in the stage's folder.
    pub may_find_files: bool,
    /// Those inputs of the next stage that are finished.
    pub next_inputs: &'a [&'a Dataset],
}

impl OutputContext<'_> {
    /// Requests the start of this rank's share of the next stage's inputs, as far as they are remote. It
    /// is for a stage that only waits for its uploads.
    pub fn begin_next_reads(&self) {
        const MOST_COLUMNS: usize = 4;
        let tables = self.next_inputs.iter().flat_map(|input| input.tables.values());
        let columns = tables.flat_map(|table| &table.columns).filter(|column| is_remote(column));
        disk::read_for_next_stage(|| {
            for column in columns.take(MOST_COLUMNS) {
                prefetch(column, self.worker.share(column.rows()), &mut disk::prefetch_room());
            }
        });
    }
}
