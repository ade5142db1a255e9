//! A run exposes nothing, replaces no stranger's file, and leaves no doubt about what is meant.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::resume::shop;
use crate::support::Sandbox;

fn mode(sandbox: &Sandbox, name: &str) -> u32 {
    sandbox.path(name).metadata().unwrap().permissions().mode() & 0o777
}

const DISPATCH: &str = "dispatch --in-dir graph --partitions-dir assignment --out-dir out";

#[test]
fn a_work_directory_is_closed_to_other_users_and_to_git() {
    let (sandbox, _) = shop();
    sandbox.shuffle(DISPATCH).succeeds();
    sandbox.dispatch("").succeeds();
    assert_eq!([".out.shuffle", ".shuffle/dispatch"].map(|name| mode(&sandbox, name)), [0o700; 2]);

    // A folder with the user's own files stays as it is.
    sandbox.write("mine/notes.txt", "");
    let before = mode(&sandbox, "mine");
    sandbox.dispatch("--work-dir mine").succeeds();
    let modes =
        ["mine", "mine/shuffle-stages", "mine/shuffle-run.json"].map(|at| mode(&sandbox, at));
    assert_eq!(modes, [before, 0o700, 0o600]);

    let git = |arguments: &[&str]| {
        let output = Command::new("git").args(arguments).current_dir(sandbox.path("")).output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    git(&["init", "--quiet"]);
    let seen = git(&["ls-files", "--others", "--exclude-standard"]);
    assert!(seen.contains("mine/notes.txt"), "{seen}");
    for private in [".out.shuffle", "shuffle-stages", "\n.shuffle"] {
        assert!(!format!("\n{seen}").contains(private), "{seen}");
    }
}

#[test]
fn a_replaced_file_keeps_its_mode() {
    let sandbox = Sandbox::new();
    let files = ["one.csv", "many/part-000000.parquet", "many/_SUCCESS"];
    let run = sandbox.stages(
        "stages.rows = { op = 'read', path = 'in.csv' }
        stages.one = { op = 'write', inputs.rows = 'rows', out = 'one.csv' }
        stages.many = { op = 'write', inputs.rows = 'rows', out = 'many' }",
    );
    sandbox.write("in.csv", "word\nold\n");
    run.succeeds();
    for file in files {
        fs::set_permissions(sandbox.path(file), Permissions::from_mode(0o640)).unwrap();
    }
    sandbox.write("in.csv", "word\nnewer\n");
    run.succeeds();
    assert_eq!(sandbox.text("one.csv"), "word\nnewer\n");
    assert_eq!(files.map(|file| mode(&sandbox, file)), [0o640; 3]);
}

#[test]
fn no_token_reaches_a_report() {
    let sandbox = Sandbox::new();
    let run = |token: &str, status: u8| {
        let run = sandbox.stages(
            "params = { token = '', unused = '', status = 0, out = '' }
            stages.write = { op = 'write', inputs.rows = 'tasks', out = '${out}' }
            [stages.tasks]\nop = 'map'\nrange = [0, 1]
            command = ['sh', '-c', 'echo $1 >&2; exit ${status}', 'sh', 'Bearer ${token}']",
        );
        run.args(&format!("--set token={token} --set status={status}"))
            .args("--set unused=secret-3 --set out=shown.csv")
    };
    run("secret-1", 0).succeeds();
    run("secret-\"2", 1).fails(8, &["secret-\"2"]);
    sandbox.shuffle("report").succeeds();
    let page = sandbox.text("report.html");
    assert!(!page.contains("secret-"), "{page}");
    for shown in ["token=(hidden)", "out=shown.csv", "status=1", "exited with status 1"] {
        assert!(page.contains(shown), "{shown}");
    }
}

#[test]
fn a_file_is_replaced_only_if_it_was_named_or_is_the_plans_own() {
    let sandbox = Sandbox::new();
    sandbox.write("arguments.csv", "rate,seed\n1,2\n");
    sandbox.write("results.csv", "a year of results");
    let sweep = sandbox.shuffle("run sweep");
    sweep.fails(2, &["results.csv is there already", "`out`"]);
    assert_eq!(sandbox.text("results.csv"), "a year of results");

    sweep.clone().args("--set out=results.csv").succeeds();
    sandbox.write("arguments.csv", "rate,seed\n1,345\n");
    sweep.succeeds();
    assert!(sandbox.text("results.csv").contains("seed 345"));

    sandbox.write("results.csv", "with my notes");
    sweep.fails(2, &["results.csv is there already"]);
}

#[test]
fn a_shipped_plans_name_means_the_users_copy() {
    let sandbox = Sandbox::new();
    sandbox.write("rows.csv", "key\n1\n2\n");
    let settings = "--set input=rows.csv --set out=sorted.csv";
    sandbox.shuffle("run sort.toml").args(settings).fails(2, &["the shipped plan is `sort`"]);
    sandbox.shuffle("init sort").succeeds();
    let edited = sandbox.text("sort.toml").replace("descending = false", "descending = true");
    sandbox.write("sort.toml", edited);
    sandbox.shuffle("run sort").args(settings).succeeds();
    assert_eq!(sandbox.text("sorted.csv"), "key\n2\n1\n");
}

#[test]
fn commands_without_a_plan_take_the_latest_run_wherever_it_works() {
    let (sandbox, _) = shop();
    sandbox.shuffle("run demo --set nodes=40 --set edges=90 --set method=range").succeeds();
    sandbox.shuffle(DISPATCH).succeeds();
    sandbox.remove("out");
    let status = sandbox.shuffle("status").succeeds();
    assert!(status.stdout.contains(".out.shuffle holds"), "{}", status.stdout);
    sandbox.shuffle("resume").succeeds().says(&[".out.shuffle, the latest run"]);
    assert!(sandbox.exists("out/metadata.json"));
    sandbox.shuffle("report").succeeds().says(&[".out.shuffle"]);
}
