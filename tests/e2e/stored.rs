//! What every release has stored opens whole, and today's outputs keep their bytes.
//!
//! `tests/stored/store.py` made the archives. After a deliberate change, `PIN=1` rewrites the two
//! kinds of list beside them.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{Invocation, Outcome, Sandbox, assert_same, files_below, snapshot};

const CORRECTED: &str = "an earlier release's result is corrected";

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored").join(name)
}

/// A release's archive, unpacked where it was made.
struct Release {
    root: PathBuf,
    /// By case.
    commands: BTreeMap<String, Vec<String>>,
    sandbox: Sandbox,
    /// The place is fixed, so tests take turns.
    _lock: File,
}

impl Release {
    fn unpack(version: impl std::fmt::Display) -> Self {
        let root = PathBuf::from(format!("/tmp/shuffle-stored-{version}"));
        fs::create_dir_all(&root).unwrap();
        let lock = File::open(&root).unwrap();
        lock.lock().unwrap();
        empty(&root);
        let mut tar = Command::new("tar");
        tar.arg("-xzf").arg(fixture(&format!("{version}.tar.gz"))).arg("-C").arg(&root);
        assert!(tar.status().unwrap().success());
        let commands = serde_json::from_slice(&fs::read(root.join("commands.json")).unwrap());
        Self { root, commands: commands.unwrap(), sandbox: Sandbox::new(), _lock: lock }
    }

    fn shuffle(&self, folder: &str, arguments: &str) -> Invocation {
        self.sandbox.shuffle(arguments).in_folder(&self.root.join(folder))
    }

    /// A case's own command, which runs the release's copy of a shipped plan.
    fn again(&self, folder: &str, case: &str) -> Invocation {
        let words = self.commands[case].iter();
        words.fold(self.shuffle(folder, ""), |run, word| run.arg(word)).args("--json --no-sync")
    }

    fn out(&self, folder: &str) -> crate::support::Snapshot {
        snapshot(&self.root.join(folder).join("out"))
    }

    fn tasks_started(&self, folder: &str) -> usize {
        fs::read_to_string(self.root.join(folder).join("started")).unwrap().lines().count()
    }
}

impl Drop for Release {
    fn drop(&mut self) {
        empty(&self.root);
    }
}

fn empty(folder: &Path) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)).unwrap();
    }
}

#[track_caller]
fn assert_pinned(name: &str, found: &str) {
    if std::env::var_os("PIN").is_some() {
        fs::write(fixture(name), found).unwrap();
    }
    let pinned = fs::read_to_string(fixture(name)).unwrap();
    let lacks = |text: &str, line: &str| !text.lines().any(|other| other == line);
    let new = Vec::from_iter(found.lines().filter(|line| lacks(&pinned, line)));
    let gone = Vec::from_iter(pinned.lines().filter(|line| lacks(found, line)));
    assert!(pinned == found, "{name} lacks {new:#?}, and has {gone:#?}");
}

/// The stages that say that they ran because of a correction.
fn corrected(outcome: &Outcome) -> Vec<String> {
    let mut stages = outcome.stages("ran");
    stages.retain(|name| outcome.stage(name)["reason"].as_str().unwrap().starts_with(CORRECTED));
    stages
}

/// Runs a finished case again, and returns the stages that were corrected.
fn reopen(release: &Release, case: &str) -> Vec<String> {
    let folder = &format!("{case}-finished");
    let stored = release.out(folder);
    release.shuffle(folder, "status --work-dir work").succeeds();
    release.shuffle(folder, "report --work-dir work").succeeds();
    let outcome = release.again(folder, case).succeeds();
    let corrected = corrected(&outcome);
    let checks = if case == "verify" { vec!["verify"] } else { Vec::new() };
    let is_plan_of_today = !release.commands[case].iter().any(|word| word == "run");
    if corrected.is_empty() && checks.is_empty() && !is_plan_of_today {
        assert_eq!(outcome.stages("ran"), checks, "{case}\n{}", outcome.stderr);
        assert_same(&release.out(folder), &stored);
    }
    if case == "sweep" {
        assert_same(&release.out(folder), &stored);
        assert_eq!(release.tasks_started(folder), 8);
    } else if case != "verify" {
        assert!(release.again(folder, case).succeeds().stages("ran").is_empty(), "{case}");
    }
    corrected
}

/// Finishes a case that was killed, and compares it with the finished one and with a fresh run.
fn resume(release: &Release, case: &str) {
    let folder = &format!("{case}-half");
    let resumed = release.shuffle(folder, "resume --work-dir work --json --no-sync").succeeds();
    if case == "sweep" {
        // The kill fell on the writing of one task's result.
        let reused = resumed.stage("runs")["facts"]["tasks_reused"].as_u64().unwrap();
        assert!((2..8).contains(&reused) && release.tasks_started(folder) <= 9, "{reused}");
        return;
    }
    if case == "verify" {
        return assert_eq!(resumed.stage("verify")["status"], "ran");
    }
    release.again(folder, case).succeeds();
    let finished = release.out(folder);
    assert_same(&release.out(&format!("{case}-finished")), &finished);
    for made in ["work", "out"] {
        fs::remove_dir_all(release.root.join(folder).join(made)).unwrap();
    }
    release.again(folder, case).succeeds();
    assert_same(&release.out(folder), &finished);
}

fn open_whole(version: u32) {
    let release = Release::unpack(version);
    for case in ["dispatch", "partition"] {
        let assignment = if case == "dispatch" { "../data/A" } else { "out/assignment" };
        let verify = "run verify --set graph=../data/G/metadata.json --set out=out --set";
        let verify = release.shuffle(&format!("{case}-finished"), verify);
        verify.arg(&format!("assignment={assignment}")).succeeds();
    }
    let mut reruns = String::new();
    for case in release.commands.keys() {
        for stage in reopen(&release, case) {
            reruns += &format!("{case}: {stage}\n");
        }
        resume(&release, case);
    }
    assert_pinned(&format!("corrected-{version}.txt"), &reruns);
}

#[test]
fn every_plan_of_format_1_opens_resumes_and_verifies() {
    open_whole(1);
}

#[test]
fn every_plan_of_format_2_opens_resumes_and_verifies() {
    open_whole(2);
}

#[test]
fn the_shipped_plans_write_the_pinned_bytes() {
    let release = Release::unpack(2);
    let mut digests = String::new();
    for (case, words) in &release.commands {
        fs::create_dir(release.root.join(case)).unwrap();
        let mut run = release.shuffle(case, "");
        for word in words {
            let shipped = word.split_once('.').filter(|_| *word == words[1] && !word.contains('/'));
            // A task's output differs from run to run, and that of the plan's own command does not.
            let word =
                if word.starts_with("command=") { r#"command=["echo","{rate}"]"# } else { word };
            run = run.arg(shipped.map_or(word, |(name, _)| name));
        }
        run.args("--no-sync").threads(3).succeeds();
        for (file, bytes) in release.out(case) {
            let digest = xxhash_rust::xxh3::xxh3_64(&bytes);
            digests += &format!("{case}/{} {digest:016x}\n", file.display());
        }
    }
    assert_pinned("digests.txt", &digests);
}

#[test]
fn tasks_of_a_release_run_again_if_their_table_has_changed_since() {
    let release = Release::unpack(2);
    fs::write(release.root.join("data/arguments.csv"), "rate\na\nb\nc\nd\ne\nf\ng\nh\n").unwrap();
    for folder in ["sweep-finished", "sweep-half"] {
        let outcome = release.again(folder, "sweep").succeeds();
        assert_eq!(outcome.stage("runs")["facts"]["tasks_reused"], 0);
    }
}

const READERS: &str = "
[stages]
a = { op = 'write', inputs.rows = 'graph.edges', out = 'out/edges.csv' }
b = { op = 'write', inputs.rows = 'graph.features', out = 'out/features.csv' }
c = { op = 'write', inputs.rows = 'owners', out = 'out/owners.csv' }
d = { op = 'write', inputs.rows = 'tasks', out = 'out/tasks.csv' }
";

#[test]
fn the_checkpoints_of_each_version_are_reused_and_read_as_fresh_ones_are() {
    let sandbox = Sandbox::new();
    let stored = fixture("");
    let plan = std::fs::read_to_string(stored.join("plan.toml")).unwrap();
    sandbox.write("plan.toml", format!("{plan}{READERS}"));
    sandbox.run("plan.toml", "").succeeds();
    let expected = sandbox.snapshot("out");

    for version in ["1", "2"] {
        sandbox.forget();
        for file in files_below(&stored.join(version)) {
            let name = file.strip_prefix(&stored).unwrap().to_str().unwrap();
            sandbox.write(name, std::fs::read(&file).unwrap());
        }
        let outcome = sandbox.run("plan.toml", &format!("--work-dir {version}")).succeeds();
        assert_eq!(outcome.stages("reused"), ["graph", "tasks"]);
        assert_eq!(corrected(&outcome), ["owners"]);
        assert_same(&sandbox.snapshot("out"), &expected);
    }
}

/// No correction touches integers from NumPy, so the assignment and the partitions are reused.
#[test]
fn graphs_from_arrays_are_reused_although_their_members_have_changed() {
    let release = Release::unpack("2-graphs");
    for case in release.commands.keys() {
        let stored = release.out(case);
        let outcome = release.again(case, case).succeeds();
        // The outputs `masks` and `edge_masks` are new, and need today's members for `features`.
        let mut ran = outcome.stages("ran");
        ran.retain(|name| {
            let is_new = name.ends_with("masks") || name.contains("_features");
            name != "graph" && !(name.starts_with("graph.") && is_new)
        });
        assert_eq!(ran, [""; 0], "{case}\n{}", outcome.stderr);
        assert_eq!(outcome.stage("parts.publish")["status"], "reused");
        assert!(release.again(case, case).succeeds().stages("ran").is_empty(), "{case}");
        fs::remove_dir_all(release.root.join(case).join("out")).unwrap();
        release.again(case, case).succeeds();
        assert_same(&release.out(case), &stored);
    }
}
