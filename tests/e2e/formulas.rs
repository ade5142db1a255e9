//! Text that a spreadsheet would run.

use crate::support::{Outcome, Sandbox};

const PLAIN: [&str; 7] = ["-5", "+1.5e-3", "-.5", "-", "a=b", "'=1", "x"];
const FORMULAS: [&str; 7] = ["=1+1", "+A1", "-1+2", "@SUM(A1)", "\t=1", "\"\r=1\"", "-inf"];

fn table(header: &str, cells: &[&str]) -> String {
    let rows = cells.iter().zip(-20..).map(|(cell, key)| format!("{key},{cell}\n"));
    format!("key,{header}\n{}", rows.collect::<String>())
}

fn sort(sandbox: &Sandbox, text: &str, arguments: &str) -> Outcome {
    sandbox.forget();
    sandbox.write("in.csv", text);
    sandbox.run("sort.toml", "--set input=in.csv --set out=out/rows.csv").args(arguments).succeeds()
}

fn warnings(outcome: &Outcome) -> usize {
    outcome.stderr.matches("as a formula").count()
}

#[test]
fn a_formula_is_written_as_it_is_with_a_warning() {
    let sandbox = Sandbox::new();
    assert_eq!(warnings(&sort(&sandbox, &table("text", &PLAIN), "")), 0);
    for formula in FORMULAS {
        let text = table("text", &["x", formula, formula]);
        let outcome = sort(&sandbox, &text, "");
        outcome.says(&["column `text` of rows.csv", "escape_formulas"]);
        assert_eq!((warnings(&outcome), sandbox.text("out/rows.csv")), (1, text));
    }
    sort(&sandbox, &table("=A1", &PLAIN), "").says(&["\"=A1\" in the header"]);
}

#[test]
fn the_setting_keeps_formulas_text_and_changes_nothing_else() {
    let sandbox = Sandbox::new();
    let text = table("=A1", &[PLAIN, FORMULAS].concat());
    assert_eq!(warnings(&sort(&sandbox, &text, "--set escape_formulas=true")), 0);
    let escaped = ["'=1+1", "'+A1", "'-1+2", "'@SUM(A1)", "'\t=1", "\"'\r=1\"", "'-inf"];
    assert_eq!(sandbox.text("out/rows.csv"), table("'=A1", &[PLAIN, escaped].concat()));
}

#[test]
fn many_files_on_many_ranks_give_one_warning_about_the_first() {
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", table("text", &["x", "=1", "=2", "=3"]));
    let run = sandbox.stages(
        "[stages]
        rows = { op = 'read', path = 'in.csv' }
        write = { op = 'write', inputs.rows = 'rows', out = 'out', format = 'tsv', rows_per_file = 1 }",
    );
    let outcome = run.threads(3).succeeds();
    outcome.says(&["\"=1\" in column `text` of part-000001.tsv"]);
    assert_eq!(warnings(&outcome), 1);
}
