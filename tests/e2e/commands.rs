//! What the commands of `map` are given, and when their results are stale.

use serde_json::json;

use crate::support::{Invocation, Sandbox};

/// Runs `command` for a harmless row and then for `cell`, and writes the outputs to `out.csv`.
fn for_cell(sandbox: &Sandbox, command: &[&str], cell: &str, more: &str) -> Invocation {
    sandbox.write("cells.jsonl", format!("{{\"x\": \"plain\"}}\n{{\"x\": {cell}}}\n"));
    sandbox.stages(&format!(
        "stages.rows = {{ op = 'read', path = 'cells.jsonl' }}
        stages.write = {{ op = 'write', inputs.rows = 'tasks', columns = 'output', out = 'out.csv' }}
        [stages.tasks]\nop = 'map'\ninputs.rows = 'rows'\ncommand = {}\n{more}",
        json!(command)
    ))
}

#[test]
fn a_cell_that_would_be_more_than_a_value_is_refused_before_any_task() {
    let cases: [(&[&str], &str, &str); 9] = [
        (&["touch", "plain", "{x}"], r#""--reference=notes.txt""#, "would be an option"),
        (&["touch", "plain", "{x}.txt"], r#""-inf""#, "\"./{x}\""),
        (&["sh", "-c", "touch {x}"], r#""$(touch pwned)""#, "\"sh\", \"{x}\"]"),
        (&["sh", "-c", "touch {x}"], r#""two words""#, "would be code"),
        (&["sh", "-c", "touch {x}"], r#""-rnotes.txt""#, "would be an option"),
        (&["env", "bash", "-ec", "touch '{x}'"], r#""'; touch 'pwned""#, "would be code"),
        (&["awk", "BEGIN { print 1 > \"{x}\" }"], r#""\" system(\"""#, "would be code"),
        (&["touch", "./{x}"], "null", "would leave a gap"),
        (&["touch", "./{x}"], r#""../pwned""#, "out of the folder"),
    ];
    for (command, cell, cause) in cases {
        let sandbox = Sandbox::new();
        let run = for_cell(&sandbox, command, cell, "").threads(2);
        run.fails(3, &["row 1, column `x`", cause, "`trusted`"]);
        assert!(!sandbox.exists("plain") && !sandbox.exists("pwned"), "{command:?}");
    }
}

#[test]
fn numbers_safe_forms_and_trusted_columns_pass() {
    let cases: [(&[&str], &str, &str, &str); 7] = [
        (&["printf", "<%s>", "{x}"], "-0.5", "", "<-0.5>"),
        (&["printf", "<%s>", "--key={x}"], "-x", "", "<--key=-x>"),
        (&["printf", "--", "<%s>", "{x}"], "-x", "", "<-x>"),
        (&["sh", "-c", "printf '<%s>' \"$1\"", "sh", "{x}"], "-$(id)", "", "<-$(id)>"),
        (&["sh", "-c", "printf '<%s>' '{x}'"], "Zoë Lee", "", "<Zoë Lee>"),
        (&["printf", "<%s>", "{x}"], "--fast", "trusted = 'x'", "<--fast>"),
        (&["sh", "-c", "printf '<%s>' {x}"], "a b", "trusted = 'x'", "<a><b>"),
    ];
    for (command, cell, more, printed) in cases {
        let sandbox = Sandbox::new();
        for_cell(&sandbox, command, &json!(cell).to_string(), more).succeeds();
        assert_eq!(sandbox.text("out.csv").lines().last(), Some(printed));
    }
}

#[test]
fn the_text_of_a_setting_is_no_template_and_no_code() {
    let sandbox = Sandbox::new();
    let run = |command: &str, setting: &str| {
        let run = sandbox.stages(&format!(
            "params = {{ note = '', file = '${{note}}/{{value}}' }}
            stages.tasks = {{ op = 'map', values = ['a'], command = {command} }}
            stages.write = {{ op = 'write', inputs.rows = 'tasks', columns = 'output', out = 'out.csv' }}"
        ));
        run.arg("--set").arg(setting)
    };
    run("['echo', '${note}', '<${note}>', '<${file}>']", "note={value} {{x}}").succeeds();
    assert_eq!(
        sandbox.text("out.csv"),
        "output\n{value} {{x}} <{value} {{x}}> <{value} {{x}}/a>\n"
    );

    run("['sh', '-c', 'echo ${note}']", "note=$(touch pwned)")
        .fails(2, &["plan.toml:", "`note`", "would be code"]);
    assert!(!sandbox.exists("pwned"));
    run("['sh', '-c', 'echo ${note}']", "note=rate 0.1 --fast").succeeds();
    run("['sh', '-c', '${note}']", "note=echo $((6 * 7))").succeeds();
    assert_eq!(sandbox.text("out.csv"), "output\n42\n");
}

#[test]
fn an_edit_to_a_script_that_the_command_names_runs_all_tasks_again() {
    for (command, script) in [
        ("['sh', 'say.sh']", "say.sh"),
        ("['sh', '-c', 'cd . && sh \"tools/say\" {value} >&1']", "tools/say"),
        ("['sh', 'say.sh'], dir = 'tools'", "tools/say.sh"),
    ] {
        let sandbox = Sandbox::new();
        let run = sandbox.stages(&format!(
            "stages.tasks = {{ op = 'map', range = [0, 2], command = {command} }}
            stages.write = {{ op = 'write', inputs.rows = 'tasks', columns = 'output', out = 'out.csv' }}"
        ));
        for word in ["old", "new"] {
            sandbox.write(script, format!("#!/bin/sh\necho {word}\n"));
            run.succeeds();
            assert_eq!(sandbox.text("out.csv"), format!("output\n{word}\n{word}\n"));
        }
        // A checkout gives a script another time, and no other meaning.
        sandbox.write(script, sandbox.read(script));
        assert!(run.succeeds().stages("ran").is_empty());
    }
}

#[test]
fn tasks_that_were_done_before_an_edit_are_not_mixed_with_later_ones() {
    let sandbox = Sandbox::new();
    let run = sandbox.stages(
        "stages.tasks = { op = 'map', range = [0, 2], command = ['sh', 'say.sh', '{value}'] }
        stages.write = { op = 'write', inputs.rows = 'tasks', columns = 'output', out = 'out.csv' }",
    );
    sandbox.write("say.sh", "echo old; exit $1");
    run.clone().threads(1).fails(8, &["row 1"]);
    sandbox.write("say.sh", "echo new");
    run.succeeds();
    assert_eq!(sandbox.text("out.csv"), "output\nnew\nnew\n");
}

#[test]
fn a_file_that_the_command_writes_is_no_reason_to_run_it_again() {
    let sandbox = Sandbox::new();
    let run = sandbox.stages(
        "stages.t = { op = 'map', range = [0, 1], command = ['sh', '-c', 'echo $$ | tee -a log.txt made.py'] }",
    );
    run.succeeds();
    assert!(run.succeeds().stages("ran").is_empty());
}

#[test]
fn tasks_run_again_when_a_stage_before_them_rewrites_its_files() {
    let sandbox = Sandbox::new();
    let run = sandbox.stages(
        "[stages]
        rows = { op = 'read', path = 'in.csv' }
        copy = { op = 'write', inputs.rows = 'rows', out = 'copy.csv' }
        count = { op = 'map', range = [0, 1], after = 'copy', command = ['sh', '-c', 'echo 1 >> runs'] }
        show = { op = 'map', range = [0, 1], after = 'count', command = ['sh', '-c', 'echo $(cat copy.csv runs)'] }
        write = { op = 'write', inputs.rows = 'show', columns = 'output', out = 'out.csv' }",
    );
    sandbox.write("in.csv", "word\nold\n");
    run.succeeds();
    assert!(run.succeeds().stages("ran").is_empty());
    sandbox.write("in.csv", "word\nnewer\n");
    run.succeeds().says(&["a stage before it writes other files"]);
    assert_eq!(sandbox.text("out.csv"), "output\nword newer 1 1\n");
    run.clone().args("--force count").succeeds();
    assert_eq!(sandbox.text("out.csv"), "output\nword newer 1 1 1\n");
}
