//! Runs in the surroundings that Slurm 22.05 gives a process. `scripts/test-slurm` uses a real one.

use crate::resume::shop;
use crate::support::{Invocation, Sandbox, assert_same};

/// Sets variables that are given as `NAME=VALUE` between spaces.
fn with(run: Invocation, variables: &str) -> Invocation {
    let pairs = variables.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    pairs.fold(run, |run, (name, value)| run.env(name, value))
}

const STEP: &str = "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=16 SLURM_PROCID=0";
const PTY: &str = "SLURM_PTY_PORT=33171";

/// What Slurm's task does with the command.
const IS_IT: &str = "exec \"$@\"";
const RUNS_IT: &str = "\"$@\"; exit";
const RUNS_IT_AS_TYPED: &str = "set -m; \"$@\"; exit";

/// As a task of `srun -n 16`. The one that has a terminal leads a session.
fn in_task(run: Invocation, terminal: bool, script: &str, variables: &str) -> Invocation {
    let script = format!("export SLURM_TASK_PID=$$; {script}");
    let start = if terminal { "setsid" } else { "env" };
    with(with(run, STEP), variables).under(&[start, "bash", "-c", &script, "bash"])
}

#[track_caller]
fn assert_refused(sandbox: &Sandbox, run: Invocation) {
    run.fails(6, &["16", "SLURM_STEP_NUM_TASKS", "srun --mpi=pmix"]);
    assert!(!sandbox.exists(".shuffle"));
}

#[test]
fn an_interactive_shell_runs_on_threads_one_for_each_cpu_of_the_job() {
    let (sandbox, expected) = shop();
    // A site's default type of MPI gives the shell its variables too.
    for site in ["", "PMIX_RANK=0 PMIX_NAMESPACE=slurm.pmix.7.0", "PMI_SIZE=16 PMI_RANK=0"] {
        sandbox.forget();
        let variables = format!("{PTY} SLURM_CPUS_ON_NODE=1 {site}");
        let outcome = in_task(sandbox.dispatch(""), true, RUNS_IT_AS_TYPED, &variables).succeeds();
        assert_eq!(outcome.summary()["ranks"], 1);
        assert_same(&sandbox.snapshot("out"), &expected);
    }
}

#[test]
fn mpirun_in_an_interactive_shell_makes_one_job() {
    let (sandbox, _) = shop();
    let run = with(sandbox.dispatch(""), "SLURM_STEP_NUM_TASKS=16 SLURM_PROCID=0");
    assert_eq!(with(run, PTY).mpi(3).succeeds().summary()["ranks"], 3);
}

#[test]
fn copies_under_a_plain_srun_are_refused_with_the_flag_that_joins_them() {
    let (sandbox, _) = shop();
    let refused = |arguments, terminal, script, variables| {
        assert_refused(&sandbox, in_task(sandbox.dispatch(arguments), terminal, script, variables));
    };
    refused("", false, IS_IT, "");
    refused("--ranks 2", false, IS_IT, "");
    refused("", false, RUNS_IT, "");
    refused("--ranks 2", false, RUNS_IT, "SLURM_PROCID=5");
    // `srun --pty` starts every task, whatever the command.
    refused("", true, IS_IT, PTY);
    refused("", true, RUNS_IT, PTY);
    // An `srun` from an interactive shell.
    refused("", false, RUNS_IT_AS_TYPED, PTY);
}

#[test]
fn a_task_in_a_container_whose_session_began_outside_is_refused_alike() {
    assert!(rustix::process::geteuid().is_root(), "this test needs root, for a PID namespace");
    let (sandbox, _) = shop();
    let script = format!("export SLURM_TASK_PID=$$; {RUNS_IT}");
    let run = with(with(sandbox.dispatch(""), STEP), PTY);
    let container = ["unshare", "--pid", "--fork", "bash", "-c", &script, "bash"];
    assert_refused(&sandbox, run.under(&container));
}

#[test]
fn the_script_of_the_first_task_may_ask_for_threads() {
    let (sandbox, expected) = shop();
    let outcome = in_task(sandbox.dispatch("--ranks 3"), false, RUNS_IT, "").succeeds();
    assert_eq!(outcome.summary()["ranks"], 3);
    assert_same(&sandbox.snapshot("out"), &expected);
}

#[test]
fn the_default_budget_is_a_share_of_the_jobs_memory() {
    let (sandbox, _) = shop();
    let budget = |run: Invocation| {
        sandbox.forget();
        let log = run.succeeds().stderr;
        let words: Vec<_> = log.split_whitespace().collect();
        let unit = words.iter().position(|word| word.ends_with("iB")).unwrap();
        words[unit - 1..=unit].join(" ")
    };
    let two = || sandbox.dispatch("--ranks 2");
    for (variables, expected) in [
        ("SLURM_MEM_PER_NODE=400", "100.0 MiB"),
        ("SLURM_MEM_PER_CPU=100 SLURM_CPUS_ON_NODE=6", "150.0 MiB"),
        ("SLURM_MEM_PER_CPU=100 SLURM_CPUS_PER_TASK=4", "200.0 MiB"),
        ("SLURM_MEM_PER_GPU=160 SLURM_GPUS_ON_NODE=3", "120.0 MiB"),
    ] {
        assert_eq!(budget(with(two(), variables)), expected, "{variables}");
    }
    let limited = two().under(&["bash", "-c", "ulimit -m 327680; exec \"$@\"", "bash"]);
    assert_eq!(budget(with(limited, "SLURM_JOB_ID=7")), "80.0 MiB");
    assert_eq!(budget(with(sandbox.dispatch("").mpi(3), "SLURM_MEM_PER_NODE=420")), "70.0 MiB");
    assert_eq!(budget(with(two().args("--memory 90MiB"), "SLURM_MEM_PER_NODE=100")), "90.0 MiB");

    let unlimited = budget(two());
    for all in ["0", "18446744073709551615", "much"] {
        assert_eq!(budget(two().env("SLURM_MEM_PER_NODE", all)), unlimited, "{all}");
    }
}
