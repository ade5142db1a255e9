//! Peaks of memory are held against that of a tiny job, since builds differ in size.

use std::sync::{Arc, LazyLock};

use arrow_array::Int64Array;

use super::files::parquet;
use super::{Outcome, Sandbox};

/// What is left of the 64 MiB beyond the budget once the program itself is loaded.
const BEYOND_THE_BUDGET_MIB: u64 = 36;

static IDLE_MIB: LazyLock<u64> = LazyLock::new(|| {
    let sandbox = Sandbox::new();
    sandbox.write("in.parquet", parquet(vec![("n", Arc::new(Int64Array::from(vec![1, 2])))]));
    let run = sandbox.stages(
        "[stages]
        rows = { op = 'read', path = 'in.parquet' }
        sum = { op = 'reduce', inputs.rows = 'rows', compute.n = 'sum(n)' }
        write = { op = 'write', inputs.rows = 'sum', out = 'out.csv' }",
    );
    run.threads(1).succeeds().peak_mib("write")
});

impl Outcome {
    fn peak_mib(&self, stage: &str) -> u64 {
        self.stage(stage)["peak_memory"].as_u64().unwrap() >> 20
    }

    /// Checks the peak of a stage that ran, where the budgets of the process's ranks add up to this.
    #[track_caller]
    pub fn stays_within(&self, stage: &str, budget_mib: u64) {
        let (peak, idle) = (self.peak_mib(stage), *IDLE_MIB);
        let most = idle + budget_mib + BEYOND_THE_BUDGET_MIB;
        assert!(peak <= most, "`{stage}` took {peak} MiB, and a tiny job {idle}");
    }
}
