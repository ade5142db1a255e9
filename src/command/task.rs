//! One task: its attempts, and what is reported of them.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::outcomes::Outcome;
use super::process::Runner;
use super::promised::Promised;
use crate::error::Result;

/// The status of a command that has succeeded without making its files.
const FILES_NOT_MADE: i64 = 125;

/// A row, as it is sent to the rank that runs its command.
#[derive(Serialize, Deserialize)]
pub struct Task {
    pub row: u64,
    /// The cells of the columns that the command names.
    pub values: Vec<String>,
}

/// An outcome, and the message for it if the task failed.
pub type Report = (Outcome, Option<String>);

/// Runs a command until it succeeds and has made its files, or has no retries left.
pub fn run_task(
    runner: &mut Runner,
    row: u64,
    command: &[String],
    to_make: Vec<PathBuf>,
    retries: u32,
) -> Result<Report> {
    let promised = Promised::new(to_make);
    let mut attempts = 0;
    let attempt = loop {
        let mut attempt = runner.run(command)?;
        attempts += 1;
        if let (None, Some(breach)) = (&attempt.failure, promised.breach()?) {
            attempt.status = FILES_NOT_MADE;
            attempt.failure = Some(breach);
        }
        if attempt.failure.is_none() || attempts > retries.into() {
            break attempt;
        }
    };
    let made = if attempt.failure.is_none() { promised.files } else { Vec::new() };
    let tries = if attempts > 1 { format!(", on attempt {attempts},") } else { String::new() };
    let failure = attempt.failure.map(|cause| format!("row {row}: {command:?}{tries} {cause}"));
    Ok((Outcome { row, status: attempt.status, attempts, output: attempt.output, made }, failure))
}
