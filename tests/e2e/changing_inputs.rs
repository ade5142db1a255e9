//! An input that changes, during a run or between two, leaves no stale result.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use crate::resume::{flip_last_byte, shop};
use crate::support::{Outcome, Sandbox, assert_same};

#[track_caller]
fn assert_refused(outcome: &Outcome, stage: &str, file: &str) {
    assert_eq!(outcome.code, 3, "{}", outcome.stderr);
    outcome.says(&[&format!("stage `{stage}`"), &format!("{file} changed during the run")]);
}

#[test]
fn features_that_are_read_in_place_are_checked_before_each_commit() {
    let (sandbox, expected) = shop();
    let run = sandbox.dispatch("--ranks 1");
    let hooks = json!({"piece": 96});
    let feature = sandbox.path("graph/feat-0.npy");
    // Long before the file is read, and after the journal's first commit.
    for words in [["Create", "/owners/"], ["Write", "journal.jsonl"]] {
        sandbox.forget();
        let at = sandbox.operation(&run, hooks.clone(), &words, 0);
        let outcome = run.paused(hooks.clone(), &at, || flip_last_byte(&feature));
        assert_refused(&outcome, "write_node_features", "feat-0.npy");
        assert!(!sandbox.exists("out/metadata.json"));
        flip_last_byte(&feature);
        sandbox.dispatch("").mpi(2).hooks(hooks.clone()).succeeds();
        assert_same(&sandbox.snapshot("out"), &expected);
    }
}

#[test]
fn a_swap_is_noticed_even_if_it_is_undone_within_the_stage() {
    let sandbox = Sandbox::new();
    sandbox.write("v1/a.csv", "key\n2\n1\n");
    sandbox.write("v1/b.csv", "key\n3\n");
    let rename = |from: &str, to: &str| fs::rename(sandbox.path(from), sandbox.path(to)).unwrap();
    let link = || symlink("v1", sandbox.path("current")).unwrap();
    link();
    let away_and_back = |name: &str| {
        rename(name, "aside");
        rename("aside", name);
    };
    let swaps: [(&str, &dyn Fn(), &str); 5] = [
        ("v1", &|| away_and_back("v1/a.csv"), "v1/a.csv"),
        ("v1", &|| away_and_back("v1/b.csv"), "v1/b.csv"),
        ("v1", &|| away_and_back("v1"), "v1"),
        ("current", &|| away_and_back("current"), "current"),
        ("v1", &|| sandbox.write("v1/c.csv", "key\n4\n"), "v1/c.csv"),
    ];
    for (input, swap, culprit) in swaps {
        let run =
            sandbox.run("sort.toml", &format!("--set input={input} --set out=out/sorted.csv"));
        let run = run.threads(2);
        let at = sandbox.operation(&run, json!({}), &["Create", "/rows.", "/rows/"], 0);
        assert_refused(&run.paused(json!({}), &at, swap), "rows", culprit);
        assert!(!sandbox.exists("out/sorted.csv"));
    }
}

#[test]
fn write_checks_its_input_before_it_replaces_an_output() {
    let sandbox = Sandbox::new();
    sandbox.write("in.npy", crate::support::files::npy("<i8", &[3], &[1i64, 2, 3]));
    for (out, draft) in [("out/copy.csv", "copy.csv"), ("out", "part-000000")] {
        let run = sandbox.stages(&format!(
            "stages.rows = {{ op = 'read', path = 'in.npy' }}
            stages.write = {{ op = 'write', inputs.rows = 'rows', out = '{out}' }}"
        ));
        let run = run.threads(1);
        let at = sandbox.operation(&run, json!({}), &["Create", draft], 0);
        let outcome = run.paused(json!({}), &at, || flip_last_byte(&sandbox.path("in.npy")));
        assert_refused(&outcome, "write", "in.npy");
        assert!(sandbox.snapshot("out").is_empty());
        sandbox.forget();
    }
}

#[test]
fn the_files_of_a_map_may_change_once_its_tasks_have_their_copies() {
    let sandbox = Sandbox::new();
    sandbox.write("seed.txt", "old");
    let run = sandbox.stages(
        "stages.tasks = { op = 'map', range = [0, 2], files.seed = 'seed.txt', command = ['cp', '{seed}', 'seed.txt'] }",
    );
    let stamp = || sandbox.path("seed.txt").metadata().unwrap().modified().unwrap();
    let before = stamp();
    assert_eq!(run.succeeds().stages("ran"), ["tasks"]);
    assert_ne!(stamp(), before);
}

/// Writes a column of ones with `middle` among them, and gives the file a fixed time, as an archive would.
fn unpack(sandbox: &Sandbox, name: &str, rows: usize, middle: i64) {
    let mut values = vec![1i64; rows];
    values[rows / 2] = middle;
    sandbox.write(name, crate::support::files::npy("<i8", &[rows], &values));
    let file = fs::File::options().write(true).open(sandbox.path(name)).unwrap();
    file.set_modified(std::time::UNIX_EPOCH).unwrap();
}

#[test]
fn another_file_of_the_same_size_and_time_gives_its_own_result() {
    // No sample of the larger file holds the row that differs.
    for rows in [10, 1_000_000] {
        let sandbox = Sandbox::new();
        let run = sandbox.run("sum.toml", "--set input=current/rows.npy --set out=total.npy");
        let total = || {
            let outcome = run.succeeds();
            let bytes = sandbox.read("total.npy");
            (i64::from_le_bytes(*bytes.last_chunk().unwrap()) - rows as i64, outcome)
        };
        unpack(&sandbox, "v1/rows.npy", rows, 2);
        unpack(&sandbox, "v2/rows.npy", rows, 3);
        symlink("v1", sandbox.path("current")).unwrap();
        assert_eq!(total().0, 1);
        assert!(total().1.stages("ran").is_empty());

        fs::remove_file(sandbox.path("current")).unwrap();
        symlink("v2", sandbox.path("current")).unwrap();
        let (sum, outcome) = total();
        assert_eq!(sum, 2);
        outcome.says(&["rows.npy is another file of the same size and time"]);

        unpack(&sandbox, "v2/rows.npy", rows, 4);
        assert_eq!(total().0, 3);
    }
}

#[test]
fn a_small_file_that_is_unpacked_again_costs_nothing() {
    let sandbox = Sandbox::new();
    let run = sandbox.run("sum.toml", "--set input=rows.npy --set out=total.npy");
    unpack(&sandbox, "rows.npy", 10, 2);
    run.succeeds();
    sandbox.remove("rows.npy");
    unpack(&sandbox, "rows.npy", 10, 2);
    assert!(run.succeeds().stages("ran").is_empty());
}
