//! A request to stop soon and lose nothing, which SIGUSR1 makes.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use crate::error::{Error, error};

/// A rank that has committed waits this long before it ends the job.
pub const TIME_FOR_OTHERS: Duration = Duration::from_millis(300);

/// A stage gets this long to reach a commit. Then the job ends without one.
pub const TIME_TO_COMMIT: Duration = Duration::from_secs(4);

/// The signal's handler sets this flag.
pub static FLAG: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Whether this process has been asked to stop.
pub fn is_requested() -> bool {
    FLAG.load(Ordering::Relaxed)
}

/// The error with which such a run ends.
pub fn stopped() -> Error {
    error!(Stopped, "stopped on request; run the same command again to go on")
}
