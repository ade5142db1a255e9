//! Failures under a real launcher.

use serde_json::json;

use crate::resume::shop;
use crate::support::{Invocation, Running, Sandbox, assert_same, signal, wait_for};

/// Runs the binary through a shell script in which `$rank` is set.
fn wrapped(run: Invocation, ranks: &str, script: &str) -> Invocation {
    let script = format!("rank=${{OMPI_COMM_WORLD_RANK:-$PMI_RANK}}; {script}; exec \"$@\"");
    run.under(&["mpirun", "-n", ranks, "sh", "-c", &script, "sh"])
}

/// Starts three ranks, of which `rank` meets a fault at its tenth disk operation.
fn with_fault(
    sandbox: &Sandbox,
    arguments: &str,
    rank: usize,
    fault: serde_json::Value,
) -> Invocation {
    let script = format!(
        "echo $$ > pid$rank; if [ $rank = {rank} ]; then export SHUFFLE_TEST='{}'; fi",
        json!({"fault": [10, fault]})
    );
    wrapped(sandbox.dispatch(arguments), "3", &script)
}

fn stalled(run: &Invocation) -> Running {
    let running = run.start();
    wait_for("the rank to stall", || running.stderr().contains("injected fault"));
    running
}

fn process_of(sandbox: &Sandbox, rank: usize) -> i32 {
    sandbox.text(&format!("pid{rank}")).trim().parse().unwrap()
}

#[test]
fn a_killed_rank_or_launcher_ends_the_job_and_the_run_resumes() {
    let (sandbox, expected) = shop();
    for victim in [Some(0), Some(2), None] {
        sandbox.forget();
        let running = stalled(&with_fault(&sandbox, "", 2, json!({"slow": 1000})));
        signal(victim.map_or(running.id(), |rank| process_of(&sandbox, rank)), libc::SIGKILL);
        assert_ne!(running.finish().code, 0);
        wait_for("every process to be gone", || sandbox.processes().is_empty());
        assert!(!sandbox.exists("out/metadata.json"));
        assert!(!sandbox.dispatch("").mpi(2).succeeds().stages("reused").is_empty());
        assert_same(&sandbox.snapshot("out"), &expected);
    }
}

#[test]
fn one_ranks_error_or_panic_ends_all_with_one_message() {
    let (sandbox, _) = shop();
    for rank in [0, 1] {
        with_fault(&sandbox, "", rank, json!("panic")).fails(70, &[&format!("rank {rank}: panic")]);
        sandbox.forget();
    }
    sandbox.write("graph/buys-0.csv", sandbox.text("graph/buys-0.csv").replace('\n', "000\n"));
    let outcome = sandbox
        .dispatch("")
        .hooks(json!({"piece": 64}))
        .mpi(3)
        .fails(3, &["buys-0.csv, line", "000 is out of range"]);
    assert_eq!(outcome.stages("failed"), ["edges"]);
    sandbox.dispatch("--set part=3").mpi(3).fails(2, &["no parameter `part`"]);
}

#[test]
fn a_warning_to_the_launcher_stops_the_job_with_the_code_to_run_again() {
    let (sandbox, expected) = shop();
    let running = stalled(&with_fault(&sandbox, "", 1, json!({"slow": 3})));
    signal(running.id(), libc::SIGUSR1);
    assert_eq!(running.finish().code, 75);
    sandbox.dispatch("").succeeds();
    assert_same(&sandbox.snapshot("out"), &expected);
}

#[test]
fn a_silent_rank_is_named_and_a_slow_one_is_left_alone() {
    let (sandbox, expected) = shop();
    for rank in [0, 2] {
        sandbox.forget();
        let outcome =
            with_fault(&sandbox, "--rank-timeout 3", rank, json!({"signal": libc::SIGSTOP}))
                .outcome();
        assert_ne!(outcome.code, 0);
        outcome.says(&[
            &format!("warning: rank {rank} on "),
            &format!("error: rank {rank} on "),
            "has not answered",
        ]);
    }
    sandbox.forget();
    with_fault(&sandbox, "--rank-timeout 3", 2, json!({"slow": 7}))
        .succeeds()
        .says(&["injected fault"]);
    assert_same(&sandbox.snapshot("out"), &expected);
}

#[test]
fn ranks_that_disagree_are_refused() {
    let (sandbox, _) = shop();
    wrapped(sandbox.dispatch(""), "2", "set -- \"$@\" --work-dir work$rank")
        .fails(6, &["work1 is not on a file system that all ranks share"]);
    wrapped(sandbox.dispatch(""), "2", "set -- \"$@\" --set out=out$rank")
        .fails(6, &["rank 1 has another plan"]);
}

#[test]
fn the_launcher_of_another_mpi_is_refused() {
    let (sandbox, _) = shop();
    // Each MPI starts alone when it sees only the other's variables.
    let version = std::process::Command::new("mpirun").arg("--version").output().unwrap().stdout;
    let (library, foreign) = match String::from_utf8_lossy(&version).contains("HYDRA") {
        true => ("libmpi.so.12", "OMPI_COMM_WORLD_SIZE"),
        false => ("libmpi.so.40", "PMI_SIZE"),
    };
    let run = sandbox.dispatch("").env(foreign, "3").env("OMPI_MCA_ess_singleton_isolated", "1");
    let with = |library| {
        run.clone().env("TMPDIR", sandbox.path("").to_str().unwrap()).env("SHUFFLE_LIBMPI", library)
    };
    with(library).fails(6, &["started 3 processes", "another MPI", library]);
    with("libm.so.6").fails(6, &["libm.so.6 has neither Open MPI's interface nor MPICH's"]);
    with("/no/libmpi.so").fails(6, &["SHUFFLE_LIBMPI: /no/libmpi.so", "No such file"]);
    assert!(!sandbox.exists(".shuffle"));
}

#[test]
fn copies_that_mpi_cannot_join_are_refused_unless_the_first_is_said_to_be_alone() {
    let (sandbox, expected) = shop();
    for (variable, more) in [("PMIX_RANK", "UNUSED"), ("RANK", "WORLD_SIZE")] {
        let as_rank = |rank: &str| sandbox.dispatch("").env(variable, rank).env(more, "2");
        for run in [as_rank("0"), as_rank("1"), as_rank("1").threads(2)] {
            run.fails(6, &["each would run the whole plan", "--ranks"]);
        }
        assert!(!sandbox.exists(".shuffle"));
        as_rank("0").threads(2).succeeds();
        assert_same(&sandbox.snapshot("out"), &expected);
        sandbox.forget();
    }
    // Open MPI does not know this variable, and starts alone.
    let alone =
        sandbox.dispatch("").env("PMI_RANK", "1").env("OMPI_MCA_ess_singleton_isolated", "1");
    alone.env("TMPDIR", sandbox.path("").to_str().unwrap()).fails(6, &["sees no other rank"]);

    sandbox.dispatch("").env("RANK", "0").env("WORLD_SIZE", "1").succeeds();
    let joined = sandbox.dispatch("").env("RANK", "1").env("WORLD_SIZE", "2").mpi(2).succeeds();
    assert_eq!(joined.summary()["ranks"], 2);
}

#[test]
fn structured_logs_carry_the_rank() {
    let outcome = shop().0.dispatch("--log-format json --log-level debug").mpi(2).succeeds();
    let events = outcome
        .stderr
        .lines()
        .filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
    let finished = events.filter(|event| event["stage"] == "halo" && event["seconds"].is_number());
    assert_eq!(
        finished
            .map(|event| event["span"]["rank"].as_u64().unwrap())
            .collect::<std::collections::BTreeSet<_>>(),
        [0, 1].into()
    );
}

#[test]
fn a_dry_run_speaks_once_and_for_the_launchers_ranks() {
    let outcome = shop().0.dispatch("--dry-run").mpi(3).succeeds();
    assert_eq!((outcome.stdout.lines().count(), &outcome.summary()["ranks"]), (1, &json!(3)));
}
