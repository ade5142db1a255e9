//! No plan writes where it reads.

use std::os::unix::fs::symlink;

use crate::support::{Invocation, Sandbox, assert_same};

fn with_table() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("d/a.csv", "key\n3\n1\n");
    sandbox.write("d/b.csv", "key\n2\n");
    sandbox
}

fn sort(sandbox: &Sandbox, input: &str, out: &str) -> Invocation {
    sandbox.run("sort.toml", &format!("--set input={input} --set out={out}"))
}

#[test]
fn an_output_that_the_next_run_would_read_is_refused_before_any_stage() {
    let sandbox = with_table();
    sandbox.write("hive/day=1/a.csv", "key\n1\n");
    std::fs::create_dir(sandbox.path("empty")).unwrap();
    for (target, link) in [("d", "link"), ("d/later", "dangling"), ("../empty", "hive/day=2")] {
        symlink(target, sandbox.path(link)).unwrap();
    }
    let before = sandbox.snapshot("d");
    let cases = [
        ("d", "d"),
        ("d", "d/sorted"),
        ("d", "d/all.csv"),
        ("d", "d/new/../deep/sorted"),
        ("d", "link/sorted"),
        ("link", "d"),
        ("d", "dangling"),
        ("d/*", "d/sorted"),
        ("d/*.csv", "link/all.csv"),
        ("d/**/*.csv", "d/x/y/all.csv"),
        ("d/[abp]*", "d"),
        ("hive", "hive/day=3"),
        ("hive", "empty"),
        ("hive/*/*.csv", "empty/all.csv"),
    ];
    for (input, out) in cases {
        let words = ["stage `write` would write", "where stage `rows` reads", "become input"];
        assert!(sort(&sandbox, input, out).fails(2, &words).stages("ran").is_empty());
        sort(&sandbox, input, out).arg("--dry-run").fails(2, &words);
    }
    sort(&sandbox, "d", "out").args("--work-dir d/work").mpi(2).fails(2, &["another --work-dir"]);
    assert!(!sandbox.exists("d/sorted") && !sandbox.exists("d/work"));
    assert_same(&sandbox.snapshot("d"), &before);
}

#[test]
fn an_output_that_no_run_reads_may_lie_beside_the_input() {
    for (input, out) in [
        ("d/*.csv", "d"),
        ("d/*.csv", "d/sorted"),
        ("d", "d/_sorted"),
        ("d/a.csv", "d"),
        ("d", "."),
    ] {
        let sandbox = with_table();
        sort(&sandbox, input, out).succeeds();
        assert!(sandbox.exists(&format!("{out}/part-000000.parquet")));
        assert!(sort(&sandbox, input, out).succeeds().stages("ran").is_empty());
    }
    let sandbox = crate::support::graph::Graph::shop(2).saved();
    sandbox.dispatch("--set out=graph/parts").succeeds();
    assert!(sandbox.dispatch("--set out=graph/parts").succeeds().stages("ran").is_empty());
}

#[test]
fn an_earlier_output_is_not_replaced_by_a_plan_that_reads_it() {
    let sandbox = with_table();
    sort(&sandbox, "d", "out").succeeds();
    let before = sandbox.snapshot("out");
    symlink("out/part-000000.parquet", sandbox.path("link.parquet")).unwrap();
    for input in ["out", "out/*.parquet", "out/part-000000.parquet", "link.parquet"] {
        sort(&sandbox, input, "out").fails(2, &["stage `write` would write"]);
    }
    assert_same(&sandbox.snapshot("out"), &before);
}

#[test]
fn after_excuses_only_a_reader_that_waits_for_the_files() {
    let sandbox = with_table();
    let plan = |after: &str| {
        sandbox.stages(&format!(
            "[stages]
            rows = {{ op = 'read', path = 'd' }}
            save = {{ op = 'write', inputs.rows = 'rows', out = 'out', subfolder = 'rows' }}
            publish = {{ op = 'publish', inputs.files = ['save'], out = 'out' }}
            load = {{ op = 'read', path = 'out/rows/*.parquet', after = '{after}' }}
            copy = {{ op = 'write', inputs.rows = 'load', out = 'copy.csv' }}"
        ))
    };
    for too_early in ["rows", "save"] {
        plan(too_early).fails(2, &["stage `save` would write", "stage `load` reads"]);
    }
    plan("publish").succeeds();
    assert_eq!(sandbox.text("copy.csv"), "key\n3\n1\n2\n");
    assert!(plan("publish").succeeds().stages("ran").is_empty());
}
