//! Text that a spreadsheet would run.

use crate::support::{Invocation, Sandbox};

const PLAIN: [&str; 7] = ["-5", "+1.5e-3", "-.5", "-", "a=b", "'=1", "x"];
/// These start like formulas, but compute nothing.
const HARMLESS: [&str; 10] = [
    "@alice",
    "+49 30 1234",
    "+1 (555) 123-4567",
    "+1-555-1234",
    "-inf",
    "-O2",
    "--lr=0.1",
    "- milk (fresh)",
    "@bob see you!",
    "=)",
];
const FORMULAS: [&str; 9] = [
    "=1+1",
    "+A1",
    "-1+2",
    "@SUM(A1)",
    "\"\t=1\"",
    "-2+3+cmd|' /C calc'!A0",
    "@cmd|'/c calc'!'x'",
    "+'[b.xls]Sheet'!$A$1",
    "- 1 + WEBSERVICE(A1)",
];

fn table(header: &str, cells: &[&str]) -> String {
    let rows = cells.iter().zip(-20..).map(|(cell, key)| format!("{key},{cell}\n"));
    format!("key,{header}\n{}", rows.collect::<String>())
}

fn sort(sandbox: &Sandbox, text: &str, arguments: &str) -> Invocation {
    sandbox.forget();
    sandbox.write("in.csv", text);
    sandbox.run("sort.toml", "--set input=in.csv --set out=out/rows.csv").args(arguments)
}

#[test]
fn a_formula_is_refused_and_text_that_only_starts_like_one_is_written() {
    let sandbox = Sandbox::new();
    let text = table("text", &[&PLAIN[..], &HARMLESS].concat());
    assert!(!sort(&sandbox, &text, "").succeeds().stderr.contains("formula"));
    assert_eq!(sandbox.text("out/rows.csv"), text);
    for formula in FORMULAS {
        sort(&sandbox, &table("text", &["x", formula]), "")
            .fails(3, &["column `text` of rows.csv", "escape_formulas"]);
        assert!(!sandbox.exists("out/rows.csv"));
    }
    sort(&sandbox, &table("=A1", &PLAIN), "").fails(3, &["\"=A1\" in the header"]);
}

#[test]
fn the_setting_escapes_formulas_or_writes_them_as_they_are() {
    let sandbox = Sandbox::new();
    let text = table("=A1", &[&PLAIN[..], &FORMULAS].concat());
    sort(&sandbox, &text, "--set escape_formulas=false").succeeds();
    assert_eq!(sandbox.text("out/rows.csv"), text);
    sort(&sandbox, &text, "--set escape_formulas=true").succeeds();
    let escaped = FORMULAS.map(|formula| format!("'{}", formula.trim_matches('"')));
    let cells = Vec::from_iter(PLAIN.into_iter().chain(escaped.iter().map(String::as_str)));
    assert_eq!(sandbox.text("out/rows.csv"), table("'=A1", &cells));
}

#[test]
fn a_formula_on_one_of_many_ranks_leaves_no_output() {
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", table("text", &["x", "=1", "y", "z"]));
    let run = sandbox.stages(
        "[stages]
        rows = { op = 'read', path = 'in.csv' }
        write = { op = 'write', inputs.rows = 'rows', out = 'out', format = 'tsv', rows_per_file = 1 }",
    );
    run.threads(3).fails(3, &["\"=1\" in column `text` of part-000001.tsv"]);
    assert!(!sandbox.exists("out/_SUCCESS"));
}
