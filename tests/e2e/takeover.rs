//! A run that has lost its lease, or its storage, changes nothing.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use serde_json::json;

use crate::buckets::{dispatch, shop_in_bucket};
use crate::resume::shop;
use crate::support::graph::Graph;
use crate::support::proxy::{Fate, Proxy};
use crate::support::s3::S3;
use crate::support::{Invocation, Outcome, Sandbox, Snapshot, assert_same, signal, wait_for};

fn takes_every_request() -> bool {
    std::env::var_os("EVERY_FAULT").is_some()
}

/// A run makes no progress while a renewal takes half a term, so many runs at once need a long one.
fn term() -> u64 {
    if takes_every_request() { 12 } else { 5 }
}

/// What befalls the first run at one of its requests.
#[derive(Clone, Copy, PartialEq, Debug)]
enum Mishap {
    /// The process is stopped until the second run has ended.
    Stopped,
    /// This request and all later ones wait in the network until then.
    HeldBack,
    /// Their connections are cut, so the run repeats them. Every copy arrives after the second run.
    CutOff,
    /// That happens to this request alone, so the first run ends before the second starts.
    Duplicated,
}

const MISHAPS: [Mishap; 4] =
    [Mishap::Stopped, Mishap::HeldBack, Mishap::CutOff, Mishap::Duplicated];

struct Takeover {
    first: Outcome,
    /// The first run's requests that were served before its mishap.
    served: Vec<String>,
    /// The objects as the second run left them, but for leases.
    left: Snapshot,
}

fn without_leases(mut objects: Snapshot) -> Snapshot {
    objects.retain(|name, _| !name.ends_with("shuffle.lock"));
    objects
}

/// Lets the mishap strike at the request that `is_it` picks, runs `second`, and lets the first run go
/// on. Returns `None` if there was no such request.
fn take_over(
    s3: &S3,
    prefix: &str,
    mishap: Mishap,
    mut is_it: impl FnMut(&str) -> bool + Send + 'static,
    first: impl Fn(u16) -> Invocation,
    second: Invocation,
) -> Option<Takeover> {
    const BEFORE: usize = 0;
    const DURING: usize = 1;
    const AFTER: usize = 2;
    let phase = Arc::new(AtomicUsize::new(BEFORE));
    let served = Arc::new(Mutex::new(Vec::new()));
    let (seen_phase, noted) = (phase.clone(), served.clone());
    let proxy = Proxy::start(s3.port, move |line| {
        let strikes = seen_phase.load(SeqCst) == BEFORE && is_it(line);
        if strikes {
            seen_phase.store(DURING, SeqCst);
        }
        match (seen_phase.load(SeqCst), mishap) {
            (BEFORE, _) => {
                noted.lock().unwrap().push(line.to_owned());
                Fate::Served
            }
            (DURING, Mishap::Stopped | Mishap::HeldBack) => Fate::Held,
            (DURING, Mishap::CutOff) => Fate::Late,
            (DURING, Mishap::Duplicated) if strikes => Fate::Late,
            _ => Fate::Served,
        }
    });
    let lease = json!({"lease": term()});
    let running = first(proxy.port).hooks(lease.clone()).start();
    let has_ended =
        || crate::support::pause::process_status(running.id(), "State").starts_with('Z');
    wait_for("the request", || phase.load(SeqCst) == DURING || has_ended());
    if phase.load(SeqCst) == BEFORE {
        let outcome = running.finish();
        assert_eq!(outcome.code, 0, "{}", outcome.stderr);
        return None;
    }
    if mishap == Mishap::Stopped {
        signal(running.id(), libc::SIGSTOP);
        phase.store(AFTER, SeqCst);
    } else if mishap == Mishap::Duplicated {
        wait_for("the first run to end", has_ended);
    }
    let second = second.hooks(lease);
    // The last renewal may arrive while the second run is watching the lease.
    wait_for("the takeover", || {
        let outcome = second.outcome();
        assert!([0, 5].contains(&outcome.code), "{}", outcome.stderr);
        outcome.code == 0
    });
    let left = without_leases(s3.all_below(prefix));
    proxy.deliver_late();
    phase.store(AFTER, SeqCst);
    signal(running.id(), libc::SIGCONT);
    let first = running.finish();
    let served = served.lock().unwrap().clone();
    Some(Takeover { first, served, left })
}

#[test]
fn a_run_that_wakes_after_a_takeover_leaves_the_marker_alone_and_says_so() {
    let (sandbox, s3, expected) = shop_in_bucket();
    let halves = Graph::shop(2).saved().snapshot("assignment");
    s3.put_all(
        halves.into_iter().map(|(name, bytes)| (format!("halves/{}", name.display()), bytes)),
    );
    let cases = [("PUT", Mishap::HeldBack), ("PUT", Mishap::Stopped), ("DELETE", Mishap::CutOff)];
    std::thread::scope(|scope| {
        for (case, (method, mishap)) in cases.into_iter().enumerate() {
            let (sandbox, s3, expected) = (&sandbox, &s3, &expected);
            scope.spawn(move || {
                let out = format!("out{case}");
                let run = |port, work: &str, assignment: &str| {
                    let places = format!(
                        "--set graph=s3://data/graph/metadata.json --set out=s3://data/{out} \
                         --set assignment=s3://data/{assignment} --work-dir {work}{case}"
                    );
                    sandbox.run("dispatch.toml", &places).threads(1).s3(port)
                };
                let request = format!("{method} /data/{out}/metadata.json");
                let is_it = move |line: &str| line.starts_with(&request);
                let first = |port| run(port, "first", "halves");
                let second = run(s3.port, "second", "assignment");
                let Takeover { first, .. } =
                    take_over(s3, &out, mishap, is_it, first, second).unwrap();
                assert_eq!(first.code, 5, "{}", first.stderr);
                first.says(&["is lost", "another run has taken it over"]);
                assert_same(&s3.snapshot(&out), expected);
            });
        }
    });
}

/// Three tables, each of which replaces the one before. The first run has files to delete, which the
/// second writes anew.
struct Sweep {
    sandbox: Sandbox,
    s3: S3,
    /// With its ledger.
    earlier: Snapshot,
    of_first: Snapshot,
    of_second: Snapshot,
}

impl Sweep {
    fn new() -> Self {
        let sandbox = Sandbox::new();
        let plan = r#"version = 1
            [params]
            input = "rows.csv"
            out = "out"
            [stages.rows]
            op = "read"
            path = "${input}"
            [stages.save]
            op = "write"
            inputs = { rows = "rows" }
            format = "csv"
            rows_per_file = 1
            out = "${out}""#;
        sandbox.write("plan.toml", plan);
        for (name, rows) in [("earlier", "1\n2\n"), ("first", "3\n"), ("second", "4\n5\n")] {
            sandbox.write(&format!("{name}.csv"), format!("key\n{rows}"));
        }
        let s3 = S3::start();
        for name in ["earlier", "first", "second"] {
            let places = format!("--set input={name}.csv --set out=s3://data/{name}");
            sandbox.run("plan.toml", &places).threads(1).s3(s3.port).succeeds();
        }
        let earlier = s3.all_below("earlier");
        let (of_first, of_second) = (s3.snapshot("first"), s3.snapshot("second"));
        Self { sandbox, s3, earlier, of_first, of_second }
    }

    /// Returns false if the first run makes fewer than `nth` requests.
    fn strike(&self, mishap: Mishap, shares_work: bool, nth: usize) -> bool {
        let Self { sandbox, s3, .. } = self;
        let case = format!("{mishap:?}-{shares_work}-{nth}");
        let out = format!("{case}/out");
        let earlier = self.earlier.clone().into_iter();
        s3.put_all(earlier.map(|(name, bytes)| (format!("{out}/{}", name.display()), bytes)));
        let run = |name: &str, port| {
            let work = if shares_work {
                format!("s3://data/{case}/work")
            } else {
                format!("{case}-{name}")
            };
            let places = format!("--set input={name}.csv --set out=s3://data/{out}");
            sandbox.run("plan.toml", &places).arg("--work-dir").arg(&work).threads(1).s3(port)
        };
        let mut leases = Vec::new();
        let mut seen = 0;
        // Renewals come by the clock, so they are not counted. They share the fate of what follows.
        let is_it = move |line: &str| {
            if line.starts_with("PUT") && line.contains("shuffle.lock") {
                if leases.iter().any(|claim| claim == line) {
                    return false;
                }
                leases.push(line.to_owned());
            }
            // A read that arrives late changes nothing.
            seen += usize::from(mishap != Mishap::Duplicated || !line.starts_with("GET"));
            seen == nth
        };
        let first = |port| run("first", port);
        let Some(Takeover { first, served, left }) =
            take_over(s3, &case, mishap, is_it, first, run("second", s3.port))
        else {
            return false;
        };
        let has_put = |name| served.iter().any(|at| at.starts_with("PUT") && at.contains(name));
        let output = s3.snapshot(&out);
        let said = format!("{case}: {}", first.stderr);
        if mishap != Mishap::Duplicated && !has_put("shuffle.lock") {
            // It held no lease yet, so it may simply come second.
            assert!(
                output == self.of_second || first.code == 0 && output == self.of_first,
                "{said}"
            );
            return true;
        }
        assert!(output == self.of_second, "{said}");
        assert!(without_leases(s3.all_below(&case)) == left, "{said}");
        let was_done = mishap == Mishap::Duplicated || has_put("/_SUCCESS");
        let says_so = first.code == 5 && first.stderr.contains("another run has taken it over");
        assert!(says_so || was_done && first.code == 0, "{said}");
        true
    }
}

/// It takes every 16th request, from a start of its own for each mishap; with `EVERY_FAULT=1`, all.
#[test]
fn a_run_that_is_stopped_or_cut_off_at_any_request_leaves_its_successors_output_whole() {
    // Most of a case is spent waiting for a lease to expire, so several lanes run side by side.
    let (stride, lanes) = if takes_every_request() { (1, 3) } else { (16, 1) };
    let sweep = Sweep::new();
    std::thread::scope(|scope| {
        for (kind, mishap) in MISHAPS.into_iter().enumerate() {
            for (shares_work, lane) in [false, true]
                .into_iter()
                .flat_map(|shares_work| (0..lanes).map(move |lane| (shares_work, lane)))
            {
                let sweep = &sweep;
                scope.spawn(move || {
                    let start = 1 + lane + (14 - 4 * kind) % stride;
                    let requests = (start..).step_by(stride * lanes);
                    let struck = requests.take_while(|&nth| sweep.strike(mishap, shares_work, nth));
                    let struck = struck.count();
                    println!(
                        "{mishap:?}, sharing the work directory {shares_work}: {struck} cases"
                    );
                    assert!(struck > 0);
                });
            }
        }
    });
}

/// The outages last 20 s, or `OUTAGE_SECONDS`.
#[test]
fn an_outage_is_waited_out_at_the_start_while_writing_and_while_publishing() {
    let seconds = std::env::var("OUTAGE_SECONDS").map_or(20, |text| text.parse().unwrap());
    let outage = Duration::from_secs(seconds);
    let (sandbox, s3, expected) = shop_in_bucket();
    let cases = [
        ("GET", Fate::Dropped, 1),
        ("?partNumber", Fate::Refused(503, "SlowDown"), 2),
        ("DELETE /data/out2/metadata.json", Fate::Dropped, 1),
    ];
    let mut runs = Vec::new();
    for (case, (request, fate, ranks)) in cases.into_iter().enumerate() {
        let start = OnceLock::new();
        let proxy = Proxy::start(s3.port, move |line| {
            if line.contains(request) {
                start.get_or_init(Instant::now);
            }
            if start.get().is_some_and(|start| start.elapsed() < outage) {
                fate
            } else {
                Fate::Served
            }
        });
        let places = format!(
            "--set graph=s3://data/graph/metadata.json --set assignment=s3://data/assignment \
             --set out=s3://data/out{case} --work-dir s3://data/work{case}"
        );
        runs.push((sandbox.run("dispatch.toml", &places).mpi(ranks).s3(proxy.port).start(), proxy));
    }
    std::thread::sleep(outage);
    for (case, (running, _proxy)) in runs.into_iter().enumerate() {
        let outcome = running.finish();
        assert_eq!(outcome.code, 0, "{}", outcome.stderr);
        outcome.says(&["trying again for up to 600 s"]);
        assert_same(&s3.snapshot(&format!("out{case}")), &expected);
    }
    assert_eq!(s3.open_uploads(), 0);
}

#[test]
fn storage_that_stays_away_has_a_code_of_its_own_and_the_run_resumes() {
    let (sandbox, s3, expected) = shop_in_bucket();
    let hooks = json!({"lease": term(), "outage": 8});
    for (request, fate, ranks, words) in [
        ("GET /data/graph/buys", Fate::Dropped, 1, "does not answer"),
        ("?partNumber", Fate::Refused(503, "SlowDown"), 2, "answers SlowDown"),
    ] {
        let mut is_away = false;
        let proxy = Proxy::start(s3.port, move |line| {
            is_away |= line.contains(request);
            if is_away { fate } else { Fate::Served }
        });
        let run = dispatch(&sandbox, proxy.port).hooks(hooks.clone());
        run.mpi(ranks).fails(69, &[words, "run the same command again"]);
    }
    let resumed = dispatch(&sandbox, s3.port).hooks(json!({"lease": term()})).succeeds();
    assert!(!resumed.stages("reused").is_empty());
    assert_same(&s3.snapshot("out"), &expected);
}

#[test]
fn a_conflict_on_the_lease_is_no_other_run() {
    let (sandbox, s3, expected) = shop_in_bucket();
    let mut puts = 0;
    let proxy = Proxy::start(s3.port, move |line| {
        let is_lease = line.starts_with("PUT") && line.contains("shuffle.lock");
        puts += usize::from(is_lease);
        let conflict = Fate::Refused(409, "ConditionalRequestConflict");
        if is_lease && puts % 2 == 1 { conflict } else { Fate::Served }
    });
    dispatch(&sandbox, proxy.port).succeeds();
    assert_same(&s3.snapshot("out"), &expected);
}

/// A process that locks new files meets nobody, as one does on another host under `nolock`.
fn forget_locks(sandbox: &Sandbox, folder: &str) {
    for name in ["shuffle.lock", "shuffle-ranks.lock"] {
        let path = sandbox.path(&format!("{folder}/{name}"));
        // The old file stays, so that the new one gets another inode.
        std::fs::rename(&path, path.with_extension("of-the-first-host")).unwrap();
    }
}

#[test]
fn where_locks_hold_on_one_host_a_lease_keeps_a_second_run_out() {
    let sandbox = Sandbox::new();
    let task = "touch started; while [ ! -e go ]; do sleep 0.05; done";
    let stages =
        format!("[stages.wait]\nop = 'map'\nrange = [0, 1]\ncommand = ['sh', '-c', '{task}']");
    let run = sandbox.stages(&stages).args("--work-dir work").threads(1);
    let first = run.start();
    wait_for("the task", || sandbox.exists("started"));
    forget_locks(&sandbox, "work");
    run.fails(5, &["the work directory", &format!("process {}", first.id())]);
    let status = sandbox.shuffle("status --work-dir work").succeeds();
    assert!(status.stdout.contains("a run is going on"), "{}", status.stdout);
    sandbox.write("go", "");
    assert_eq!(first.finish().code, 0);
}

#[test]
fn a_stopped_run_whose_folder_another_host_has_taken_over_changes_nothing() {
    let (sandbox, expected) = shop();
    let halves = Graph::shop(2).saved().snapshot("assignment");
    halves
        .iter()
        .for_each(|(name, bytes)| sandbox.write(&format!("halves/{}", name.display()), bytes));
    let first = sandbox.dispatch("--set assignment=halves --ranks 1");
    let lease = json!({"lease": 1});
    let at = sandbox.operation(&first, json!({}), &["Rename", "out/part0/graph.dgl"], 0);
    let outcome = first.paused(lease.clone(), &at, || {
        forget_locks(&sandbox, "out/.shuffle");
        sandbox.dispatch("--work-dir second").hooks(lease).succeeds();
    });
    assert_eq!(outcome.code, 5, "{}", outcome.stderr);
    outcome.says(&["another run has taken it over"]);
    assert_same(&sandbox.snapshot("out"), &expected);
}
