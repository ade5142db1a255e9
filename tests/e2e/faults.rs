//! Fails a run at one disk operation after another, and resumes it.
//!
//! Each run replaces one complete output with another, with other partitions in another format.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::graph::Graph;
use crate::support::power_cut::cut_power;
use crate::support::{Invocation, Outcome, Sandbox, Snapshot, assert_same};

/// So that features take several pieces.
const PIECE: u64 = 400;

/// Each sweep takes every eighth operation, from a start of its own; with `EVERY_FAULT=1`, all.
fn stride() -> u64 {
    if std::env::var_os("EVERY_FAULT").is_some() { 1 } else { 8 }
}

struct Sweep {
    sandbox: Sandbox,
    expected: [Snapshot; 2],
    /// The fewest bytes of a stage's files that are synced only before they are published.
    late_sync: Option<u64>,
    /// Whether manifests are saved as late as they may be.
    late_clerk: bool,
}

impl Sweep {
    fn new() -> Self {
        let sandbox = Graph::shop(3).saved();
        std::fs::rename(sandbox.path("assignment"), sandbox.path("thirds")).unwrap();
        Graph::shop(2).save(&sandbox, 0);
        sandbox.write("out/notes.txt", "not ours");
        let mut sweep =
            Self { sandbox, expected: Default::default(), late_sync: None, late_clerk: false };
        for target in [0, 1] {
            sweep.run(target).succeeds();
            sweep.expected[target] = sweep.sandbox.snapshot("out");
        }
        sweep
    }

    fn run(&self, target: usize) -> Invocation {
        self.sandbox
            .dispatch(["--set format=graphbolt", "--set assignment=thirds"][target])
            .hooks(json!({"piece": PIECE}))
    }

    /// None if the run was over before the operation came.
    fn fail(&self, target: usize, ranks: usize, at: u64, fault: &Value) -> Option<Outcome> {
        self.sandbox.remove("trace");
        std::fs::create_dir(self.sandbox.path("trace")).unwrap();
        let hooks = json!({
            "piece": PIECE,
            "late_sync": self.late_sync,
            "late_clerk": self.late_clerk,
            "fault": [at, fault],
            "trace": self.sandbox.path("trace"),
        });
        let outcome = self.run(target).threads(ranks).hooks(hooks).outcome();
        let fired = outcome.stderr.contains(&format!("injected fault {at}\n"));
        assert_eq!(fired, outcome.code != 0, "operation {at}\n{}", outcome.stderr);
        fired.then_some(outcome)
    }

    fn check_not_half_replaced(&self) {
        if self.sandbox.exists("out/metadata.json") {
            assert!(
                self.expected.contains(&self.sandbox.snapshot("out")),
                "a mixed output looks complete"
            );
        }
    }

    /// `after` deals with the failed run. Returns the number of faults that fired.
    fn all(
        &self,
        fault: &Value,
        ranks: usize,
        start: u64,
        mut after: impl FnMut(usize, u64, Outcome),
    ) -> u64 {
        let mut fired = 0;
        for at in (1 + start % stride()..).step_by(stride() as usize) {
            let before = fired;
            for target in [0, 1] {
                println!("operation {at} on the way to output {target}");
                if let Some(outcome) = self.fail(target, ranks, at, fault) {
                    fired += 1;
                    after(target, at, outcome);
                    self.check_not_half_replaced();
                    self.run(target).threads(ranks + 1 + fired as usize / 2 % 2).succeeds();
                }
                assert_same(&self.sandbox.snapshot("out"), &self.expected[target]);
            }
            if fired == before {
                break;
            }
        }
        fired
    }
}

#[test]
fn a_kill_at_any_operation_and_another_during_the_resume() {
    let sweep = Sweep::new();
    let kill = json!({"signal": 9});
    let mut rng = Rng::with_seed(1);
    let mut twice = 0;
    let fired = sweep.all(&kill, 1, 0, |target, _, outcome| {
        assert_eq!(outcome.code, 137);
        sweep.check_not_half_replaced();
        twice += u64::from(sweep.fail(target, 2, rng.u64(1..80), &kill).is_some());
    });
    assert!(fired > 400 / stride() && twice > fired / 2, "{fired}, {twice}");
}

#[test]
fn a_full_disk_or_an_error_at_any_operation() {
    for (fault, ranks, cause) in [("full", 2, "No space left"), ("error", 1, "Input/output error")]
    {
        let fired = Sweep::new().all(&json!(fault), ranks, 2 * ranks as u64, |_, _, outcome| {
            assert_eq!(outcome.code, 4, "{}", outcome.stderr);
            outcome.says(&["error: ", "cannot write /", cause]);
        });
        assert!(fired > 400 / stride(), "{fired}");
    }
}

fn cut_power_at_any_operation(sweep: &Sweep, start: u64) {
    let mut rng = Rng::with_seed(2);
    let mut lost = 0;
    let fired = sweep.all(&json!({"signal": 9}), 1, start, |_, _, _| {
        lost += cut_power(&sweep.sandbox.path("trace"), &mut rng)
    });
    assert!(fired > 400 / stride() && lost as u64 > fired, "{fired}, {lost}");
}

#[test]
fn a_power_cut_at_any_operation() {
    cut_power_at_any_operation(&Sweep::new(), 5);
}

#[test]
fn a_power_cut_at_any_operation_while_syncs_are_put_off() {
    cut_power_at_any_operation(&Sweep { late_sync: Some(0), ..Sweep::new() }, 3);
}

#[test]
fn a_power_cut_at_any_operation_while_manifests_are_put_off() {
    cut_power_at_any_operation(&Sweep { late_sync: Some(0), late_clerk: true, ..Sweep::new() }, 6);
}

#[test]
fn a_finished_output_survives_a_power_cut_unless_syncs_were_skipped() {
    for (arguments, late_sync, survives) in
        [("", None, true), ("", Some(0), true), ("--no-sync", None, false)]
    {
        let sandbox = Graph::shop(2).saved();
        std::fs::create_dir(sandbox.path("trace")).unwrap();
        let hooks = json!({"trace": sandbox.path("trace"), "late_sync": late_sync});
        sandbox.dispatch(arguments).hooks(hooks).succeeds();
        let expected = sandbox.snapshot("out");
        cut_power(&sandbox.path("trace"), &mut Rng::with_seed(3));
        assert_eq!(sandbox.snapshot("out") == expected, survives);
    }
}
