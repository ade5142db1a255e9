//! The `map` stage.

use crate::support::{Invocation, Sandbox, signal, wait_for};

/// Runs a script for each task, and writes `out.csv`.
fn map(sandbox: &Sandbox, script: &str, settings: &str) -> Invocation {
    sandbox.stages(&format!(
        "[stages.tasks]\nop = 'map'\ncommand = ['sh', '-c', '''{script}''', 'sh', '{{value}}']\n{settings}
        [stages.write]\nop = 'write'\ninputs.rows = 'tasks'\nout = 'out.csv'"
    ))
}

fn started(sandbox: &Sandbox) -> Vec<usize> {
    let mut rows: Vec<_> =
        sandbox.text("started").lines().map(|line| line.parse().unwrap()).collect();
    rows.sort();
    rows
}

#[test]
fn results_come_back_in_input_order_and_the_child_sees_no_mpi() {
    let sandbox = Sandbox::new();
    let script = "env | grep -E '^(OMPI|PMIX?|HYDRA)_' >&2 && exit 1; echo $(($1 * $1))";
    map(&sandbox, script, "range = [-3, 97]\nbranching = 2\nbatch_size = 3").mpi(5).succeeds();
    let lines: String = (-3..97).map(|value| format!("{value},0,1,{}\n", value * value)).collect();
    assert_eq!(sandbox.text("out.csv"), format!("value,status,attempts,output\n{lines}"));
}

#[test]
fn a_rows_text_stays_one_argument() {
    let sandbox = Sandbox::new();
    sandbox.write("arguments.csv", "rate,seed\n1e-3,007\n$(touch pwned); *,{rate} 'x'\n");
    let sweep = sandbox.run("sweep.json", "--set table=arguments.csv --set out=out.csv --set");
    sweep.arg(r#"command=["printf", "<%s>", "{rate}", "s={seed}", "{{seed}} { }"]"#).succeeds();
    let outputs = ["<1e-3><s=007><{seed} { }>", "<$(touch pwned); *><s={rate} 'x'><{seed} { }>"];
    assert_eq!(
        sandbox
            .text("out.csv")
            .lines()
            .skip(1)
            .map(|line| line.rsplit(',').next().unwrap())
            .collect::<Vec<_>>(),
        outputs
    );
    assert!(!sandbox.exists("pwned"));
}

#[test]
fn files_reach_every_rank_and_later_stages_read_what_tasks_wrote() {
    let sandbox = Sandbox::new();
    let run = sandbox.stages(
        "[stages.make]\nop = 'map'\nvalues = [{ n = 1 }, { n = 2 }]\nfiles.seed = 'seed.csv'\ncommand = ['cp', '{seed}', 'made-{n}.csv']
        [stages.collect]\nop = 'read'\npath = 'made-*.csv'\nafter = 'make'
        [stages.write]\nop = 'write'\ninputs.rows = 'collect'\nout = 'out.csv'",
    );
    for word in ["old", "newer"] {
        sandbox.write("seed.csv", format!("word\n{word}\n"));
        run.clone().mpi(2).succeeds();
        assert_eq!(sandbox.text("out.csv"), format!("word\n{word}\n{word}\n"));
    }
    assert!(run.succeeds().stages("ran").is_empty());
}

#[test]
fn a_failure_names_the_row_and_costs_no_finished_task() {
    let sandbox = Sandbox::new();
    let script = "echo $1 >> started; [ $1 != 6 ] || [ -e mended ] || { seq 9999 >&2; echo the cause >&2; exit 3; }";
    let run = map(&sandbox, script, "range = [0, 9]\nretries = 2").threads(1);
    let failed =
        run.fails(8, &["row 6", "on attempt 3", "exited with status 3", "| 9999\n  | the cause"]);
    assert!(!failed.stderr.contains("| 1\n"));
    sandbox.write("mended", "");
    assert_eq!(run.succeeds().stage("tasks")["facts"]["tasks_reused"], 6);
    assert_eq!(started(&sandbox), [0, 1, 2, 3, 4, 5, 6, 6, 6, 6, 7, 8]);
}

#[test]
fn statuses_are_columns_where_failures_are_allowed() {
    let sandbox = Sandbox::new();
    let script = r"case $1 in slow) sleep 999 & wait;; flaky) mkdir tried && exit 1;; loud) yes;; binary) printf '\377';; killed) kill -9 $$;; esac; echo fine";
    let settings = "values = ['slow', 'flaky', 'loud', 'binary', 'killed']\ntimeout = 2\nretries = 1\nallow_failure = true";
    map(&sandbox, script, settings)
        .threads(2)
        .succeeds()
        .says(&["timed out after 2 s", "4 of 5 tasks failed"]);
    assert_eq!(
        sandbox.text("out.csv"),
        "value,status,attempts,output\nslow,124,2,\"\"\nflaky,0,2,fine\nloud,125,2,\"\"\nbinary,125,2,\"\"\nkilled,137,2,\"\"\n"
    );
    wait_for("the tasks to be gone", || sandbox.processes().is_empty());
    sandbox
        .stages("stages.t = { op = 'map', range = [0, 1], command = ['no-such-program'] }")
        .fails(8, &["no-such-program", "could not start"]);
    sandbox
        .stages("stages.t = { op = 'map', range = [0, 1], command = ['echo', '{vlaue}'] }")
        .fails(2, &["did you mean `value`"]);
}

#[test]
fn no_child_outlives_a_killed_job_and_finished_tasks_do_not_run_again() {
    for number in [libc::SIGKILL, libc::SIGTERM] {
        let sandbox = Sandbox::new();
        let run = map(
            &sandbox,
            "echo $1 >> started; [ $1 -lt 5 ] || [ -e resumed ] || { sleep 999 & touch stuck; wait; }",
            "range = [0, 8]",
        );
        let running = run.clone().threads(1).start();
        wait_for("a task to hang", || sandbox.exists("stuck"));
        signal(running.id(), number);
        assert_eq!(running.finish().code, 128 + number);
        wait_for("the tasks to be gone", || sandbox.processes().is_empty());
        sandbox.write("resumed", "");
        run.mpi(3).succeeds();
        assert_eq!(started(&sandbox), [0, 1, 2, 3, 4, 5, 5, 6, 7]);
    }
}

#[test]
fn a_schedulers_warning_lets_the_running_task_finish() {
    let sandbox = Sandbox::new();
    let run = map(
        &sandbox,
        "echo $1 >> started; [ $1 != 2 ] || { kill -USR1 $PPID; sleep 1; }",
        "range = [0, 6]",
    )
    .threads(1);
    assert_eq!((run.outcome().code, started(&sandbox)), (75, vec![0, 1, 2]));
    run.succeeds();
    assert_eq!(started(&sandbox), [0, 1, 2, 3, 4, 5]);
}

#[test]
fn more_retries_or_time_cost_no_finished_task() {
    let sandbox = Sandbox::new();
    let script = "echo $1 >> started; [ $1 != 2 ] || ! mkdir a || false";
    map(&sandbox, script, "range = [0, 4]").threads(1).fails(8, &["row 2"]);
    map(&sandbox, script, "range = [0, 4]\nretries = 1\ntimeout = 99").threads(1).succeeds();
    assert_eq!(started(&sandbox), [0, 1, 2, 2, 3]);
}

#[test]
fn a_deleted_file_is_made_again_by_its_task_alone() {
    let sandbox = Sandbox::new();
    let script = "echo $1 >> started; echo made > $1.txt; wc -l < started";
    let run = map(&sandbox, script, "range = [0, 3]\nmakes = ['{value}.txt']").threads(1);
    run.succeeds();
    sandbox.remove("1.txt");
    assert_eq!(run.clone().args("--dry-run").succeeds().stage("tasks")["status"], "pending");
    run.succeeds().says(&["1.txt is missing"]);
    assert_eq!((started(&sandbox), sandbox.text("1.txt")), (vec![0, 1, 1, 2], "made\n".to_owned()));
    assert!(sandbox.text("out.csv").contains("\n1,0,1,4\n"));
    assert!(run.succeeds().stages("ran").is_empty());
    map(&sandbox, "true", "range = [0, 1]\nmakes = ['{value}.txt']")
        .fails(8, &["0.txt as it was before"]);
    sandbox.remove("out.csv");
    for watch in [".", "*.txt"] {
        map(
            &sandbox,
            script,
            &format!("range = [0, 1]\nmakes = ['{{value}}.txt']\nwatch = '{watch}'"),
        )
        .fails(2, &["0.txt, which `watch` takes in"]);
    }
    map(&sandbox, "true", "range = [0, 1]\nmakes = ['{value}.bin']")
        .fails(8, &["did not make", "0.bin"]);
}

#[test]
fn a_change_to_a_watched_file_runs_all_tasks_again() {
    let sandbox = Sandbox::new();
    sandbox.write("code/deep/__init__.py", "one");
    sandbox.write("a.conf", "");
    let run = map(&sandbox, "echo $1 >> started", "range = [0, 2]\nwatch = ['code', '*.conf']");
    run.succeeds();
    sandbox.write("code/__pycache__/x.pyc", "");
    assert!(run.succeeds().stages("ran").is_empty());
    sandbox.write("code/deep/__init__.py", "three");
    run.succeeds().says(&["__init__.py changed"]);
    sandbox.write("b.conf", "");
    run.succeeds().says(&["b.conf is new"]);
    assert_eq!(started(&sandbox), [0, 0, 0, 1, 1, 1]);
    sandbox.remove("code");
    run.fails(3, &["code: there is no such file to watch"]);
}

#[test]
fn a_dry_run_does_not_know_what_lies_behind_a_map() {
    let sandbox = Sandbox::new();
    let later = "range = [0, 2]\n[stages.later]\nop = 'read'\npath = 'made.csv'\nafter = 'tasks'";
    let summary = map(&sandbox, "true", later).args("--dry-run").succeeds().summary();
    assert_eq!(summary["estimate"]["unknown"], true);
    let table = sandbox.shuffle("run plan.toml --dry-run").succeeds().stdout;
    for start in ["later", "write", "with --ranks"] {
        assert!(
            table.lines().any(|line| line.starts_with(start) && line.contains("unknown")),
            "{table}"
        );
    }
}

#[test]
fn no_result_is_kept_from_a_watched_file_that_was_swapped_and_put_back() {
    let sandbox = Sandbox::new();
    sandbox.write("data[1]/x.txt", "good");
    sandbox.write("bad", "bad");
    let script = "x='data[1]/x.txt'; if [ -e bad ]; then mv $x kept; mv bad $x; fi; cat $x
        if [ -e kept ]; then mv kept $x; fi";
    let run = map(&sandbox, script, "range = [0, 1]\nwatch = 'data[1]/*.txt'").threads(2);
    run.fails(3, &["x.txt changed during the run"]);
    run.succeeds();
    assert_eq!(sandbox.text("out.csv"), "value,status,attempts,output\n0,0,1,good\n");
}
