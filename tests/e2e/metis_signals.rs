//! Signals and failures while METIS runs.

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::support::pause::process_status;
use crate::support::{Invocation, Running, Sandbox, signal, wait_for};

fn partition(sandbox: &Sandbox) -> Invocation {
    sandbox.stages(
        "[stages]
        graph = { op = 'generate', nodes = 60000, edges = 300000 }
        owners = { op = 'assign', inputs.edges = 'graph.edges', method = 'mincut', parts = 600 }",
    )
}

/// Starts a run, and stops METIS once it has put in its handlers. Returns its process too.
pub fn held_in_metis(sandbox: &Sandbox, run: &Invocation) -> (Running, i32) {
    let is_at_work = |process: &i32| {
        let caught = u64::from_str_radix(&process_status(*process, "SigCgt"), 16).unwrap_or(0);
        let command = std::fs::read(format!("/proc/{process}/cmdline")).unwrap_or_default();
        command.starts_with(b"shuffle-metis") && caught & 1 << (libc::SIGTERM - 1) != 0
    };
    let running = run.start();
    let mut metis = None;
    wait_for("METIS to start", || {
        metis = sandbox.processes().into_iter().find(is_at_work);
        metis.is_some()
    });
    let metis = metis.unwrap();
    signal(metis, libc::SIGSTOP);
    (running, metis)
}

#[test]
fn a_signal_ends_the_run_without_waiting_for_metis() {
    let sandbox = Sandbox::new();
    for run in [partition(&sandbox).threads(2), partition(&sandbox).mpi(2)] {
        for (number, code) in [(libc::SIGTERM, 143), (libc::SIGINT, 130)] {
            let (running, metis) = held_in_metis(&sandbox, &run);
            signal(process_status(metis, "PPid").parse().unwrap(), number);
            let outcome = running.finish();
            assert_eq!(outcome.code, code, "{}", outcome.stderr);
            assert_eq!(outcome.summary()["exit_code"], code);
            wait_for("every process to be gone", || sandbox.processes().is_empty());
        }
    }
    partition(&sandbox).succeeds();
}

#[test]
fn a_scheduler_may_signal_metis_too() {
    let sandbox = Sandbox::new();
    let (running, metis) = held_in_metis(&sandbox, &partition(&sandbox));
    signal(metis, libc::SIGTERM);
    signal(running.id(), libc::SIGTERM);
    // The run may have ended it already.
    let _ =
        rustix::process::kill_process(Pid::from_raw(metis).unwrap(), rustix::process::Signal::CONT);
    assert_eq!(running.finish().code, 143);
}

#[test]
fn metis_running_out_of_memory_gives_one_message() {
    let sandbox = Sandbox::new();
    let (running, metis) = held_in_metis(&sandbox, &partition(&sandbox));
    let limit = Rlimit { current: Some(4096), maximum: Some(4096) };
    prlimit(Pid::from_raw(metis), Resource::Data, limit).unwrap();
    signal(metis, libc::SIGCONT);
    let outcome = running.finish();
    assert_eq!(outcome.code, 1, "{}", outcome.stderr);
    outcome.says(&["error: stage `owners`: METIS ran out of memory"]);
}
