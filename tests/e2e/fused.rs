//! Row-wise stages run fused, and work only on the files that are new.

use std::sync::Arc;

use arrow_array::{Float64Array, Int64Array, StringArray};
use parquet::basic::Compression;
use serde_json::json;

use crate::support::files::parquet_with;
use crate::support::{Outcome, Sandbox, assert_same, files_below};

const ROWS: i64 = 2000;

fn word(id: i64) -> Option<String> {
    (id % 11 != 0).then(|| format!("word {}", id * id % 977))
}

/// The file of one day, as CSV or as Parquet.
fn write_day(sandbox: &Sandbox, ending: &str, day: i64) -> u64 {
    let ids = day * ROWS..(day + 1) * ROWS;
    let bytes = if ending == "csv" {
        let line = |id| format!("{id},{},{}.50\n", word(id).unwrap_or_default(), id % 7);
        format!("id,word,price\n{}", String::from_iter(ids.map(line))).into_bytes()
    } else {
        let prices = Float64Array::from_iter_values(ids.clone().map(|id| (id % 7) as f64 + 0.5));
        let columns = vec![
            ("id", Arc::new(Int64Array::from_iter_values(ids.clone())) as _),
            ("word", Arc::new(StringArray::from_iter(ids.map(word))) as _),
            ("price", Arc::new(prices) as _),
        ];
        parquet_with(columns, 300, Compression::UNCOMPRESSED, None)
    };
    sandbox.write(&format!("days/{day}.{ending}"), &bytes);
    bytes.len() as u64
}

/// `keeps` says which of the three stages before `write` are kept.
fn plan([rows, some, more]: [bool; 3], condition: &str, out: &str) -> String {
    format!(
        "[stages]
        rows = {{ op = 'read', path = 'days', keep = {rows} }}
        some = {{ op = 'select', inputs.rows = 'rows', where = '{condition}', keep = {some} }}
        more = {{ op = 'select', inputs.rows = 'some', columns = 'price, word, 2 * id AS twice', keep = {more} }}
        write = {{ op = 'write', inputs.rows = 'more', {out} }}"
    )
}

fn bytes(outcome: &Outcome, stage: &str, what: &str) -> u64 {
    outcome.stage(stage)[what].as_u64().unwrap()
}

#[test]
fn fused_stages_write_no_checkpoint_and_the_bytes_of_stored_ones() {
    let mut rng = fastrand::Rng::with_seed(1);
    for ending in ["csv", "parquet"] {
        let sandbox = Sandbox::new();
        let size: u64 = (0..3).map(|day| write_day(&sandbox, ending, day)).sum();
        for (condition, out) in [
            ("", "out = 'out/all.csv'"),
            ("id % 3 = 1 AND id > 700", "out = 'out/all.csv', columns = 'twice,price'"),
            ("id < 2500 OR word IS NULL", "out = 'out', rows_per_file = 1500"),
            ("id % 2 = 0", "out = 'out', rows_per_file = 70, format = 'csv'"),
            ("id < 0", "out = 'out'"),
        ] {
            sandbox.forget();
            sandbox.stages(&plan([true; 3], condition, out)).succeeds();
            let expected = sandbox.snapshot("out");
            for is_cramped in [false, true] {
                sandbox.forget();
                let run =
                    sandbox.stages(&plan([false; 3], condition, out)).threads(rng.usize(1..5));
                let outcome = if is_cramped { run.cramped() } else { run }.succeeds();
                assert_same(&sandbox.snapshot("out"), &expected);
                let between =
                    ["rows", "some", "more"].map(|name| bytes(&outcome, name, "bytes_written"));
                // Small pieces make a long journal.
                assert!(
                    is_cramped || between.iter().sum::<u64>() < size / 4,
                    "{ending} {condition}: {between:?}"
                );
            }
        }
    }
}

#[test]
fn a_row_that_fails_in_a_fused_stage_is_named_with_its_stage_its_file_and_its_line() {
    let sandbox = Sandbox::new();
    sandbox.write("rows.csv", "n,word\n1,5\n2,x\n3,6\n4,y\n");
    let run = sandbox.stages(
        "[stages]
        rows = { op = 'read', path = 'rows.csv' }
        late = { op = 'select', inputs.rows = 'rows', where = 'n > 2' }
        cast = { op = 'select', inputs.rows = 'late', columns = 'CAST(word AS BIGINT) AS number' }
        write = { op = 'write', inputs.rows = 'cast', out = 'out.csv' }",
    );
    run.fails(3, &["stage `cast`", "rows.csv, line 5"]);
    assert!(!sandbox.exists("out.csv"));
}

#[test]
fn with_one_more_file_read_and_select_work_on_that_file_alone() {
    let out = "out = 'out/all.csv'";
    for (ending, keeps) in
        [("csv", [false, false, true]), ("parquet", [false, false, true]), ("csv", [true; 3])]
    {
        let sandbox = Sandbox::new();
        let plan = plan(keeps, "id % 3 > 0", out);
        for day in (2..30).filter(|day| *day != 5) {
            write_day(&sandbox, ending, day);
        }
        let first = sandbox.stages(&plan).threads(2).succeeds();
        // The new file comes last, among the others, and first.
        for (day, ranks) in [(30, 1), (5, 3), (1, 2)] {
            write_day(&sandbox, ending, day);
            let next = sandbox.stages(&plan).threads(ranks).succeeds();
            for what in ["bytes_read", "bytes_written"] {
                let of = |outcome| ["rows", "some", "more"].map(|name| bytes(outcome, name, what));
                let [all, new] = [&first, &next].map(|outcome| of(outcome).iter().sum::<u64>());
                assert!(new < all / 4, "{ending} {keeps:?} {day} {what}: {new} of {all}");
            }
        }
        // A file goes, and another changes.
        sandbox.remove(&format!("days/7.{ending}"));
        write_day(&sandbox, ending, 40);
        let [from, to] = [40, 3].map(|day| sandbox.path(&format!("days/{day}.{ending}")));
        std::fs::rename(from, to).unwrap();
        sandbox.stages(&plan).cramped().threads(2).succeeds();
        let grown = sandbox.snapshot("out");
        sandbox.forget();
        sandbox.stages(&plan).succeeds();
        assert_same(&grown, &sandbox.snapshot("out"));
    }
}

#[test]
fn a_new_file_that_changes_a_type_or_damaged_rows_have_all_files_read_again() {
    let sandbox = Sandbox::new();
    let plan = "stages.rows = { op = 'read', path = 'days', keep = true }
                stages.write = { op = 'write', inputs.rows = 'rows', out = 'out/all.parquet' }";
    let matches_a_fresh_run = || {
        sandbox.stages(plan).succeeds();
        let grown = sandbox.snapshot("out");
        sandbox.stages(plan).args("--work-dir fresh --force rows").succeeds();
        assert_same(&grown, &sandbox.snapshot("out"));
    };
    sandbox.write("days/1.csv", "id,code\n1,7\n2,8\n");
    matches_a_fresh_run();
    sandbox.write("days/2.csv", "id,code\n3,x\n");
    matches_a_fresh_run();
    for file in files_below(&sandbox.path(".shuffle/plan/shuffle-stages")) {
        if file.extension().is_some_and(|ending| ending == "pack") {
            std::fs::write(&file, vec![1; file.metadata().unwrap().len() as usize]).unwrap();
        }
    }
    sandbox.write("days/3.csv", "id,code\n4,y\n");
    matches_a_fresh_run();
}

#[test]
fn reading_goes_on_from_its_units_on_other_ranks() {
    let sandbox = Sandbox::new();
    for day in 0..3 {
        write_day(&sandbox, "csv", day);
    }
    let plan = plan([true, true, false], "id % 3 > 0", "out = 'out/all.csv'");
    let hooks = json!({"commit_interval": 0, "piece": 4000});
    let whole = sandbox.stages(&plan).threads(1).hooks(hooks.clone()).succeeds();
    let expected = sandbox.snapshot("out");
    let mut has_saved = [false; 2];
    for operation in (20..).step_by(23) {
        sandbox.forget();
        let mut dying = hooks.clone();
        dying["fault"] = json!([operation, {"signal": 9}]);
        if sandbox.stages(&plan).threads(1).hooks(dying).outcome().code == 0 {
            break;
        }
        let resumed = sandbox.stages(&plan).threads(3).hooks(hooks.clone()).succeeds();
        assert_same(&sandbox.snapshot("out"), &expected);
        for (saved, name) in has_saved.iter_mut().zip(["rows", "some"]) {
            let [now, all] =
                [&resumed, &whole].map(|outcome| bytes(outcome, name, "bytes_written"));
            *saved |= resumed.stage(name)["status"] == "ran" && now < all / 2;
        }
    }
    assert_eq!(has_saved, [true; 2]);
}

#[test]
fn a_select_does_not_take_units_of_its_fused_input_for_those_of_a_stored_one() {
    let sandbox = Sandbox::new();
    write_day(&sandbox, "csv", 0);
    let plan = plan([true, false, true], "id % 3 > 0", "out = 'out/all.csv'");
    let hooks = json!({"commit_interval": 0, "batch": 2000});
    let run = sandbox.stages(&plan).threads(1);
    run.succeeds();
    let expected = sandbox.snapshot("out");
    sandbox.forget();
    let at = sandbox.operation(&run, hooks.clone(), &["Write", "/more.", "/units-"], 6);
    let mut dying = hooks;
    dying["fault"] = json!([at, {"signal": 9}]);
    assert_eq!(run.clone().hooks(dying).outcome().code, 137);
    run.clone().args("--until some").succeeds();
    run.succeeds();
    assert_same(&sandbox.snapshot("out"), &expected);
}

#[test]
fn a_command_that_comes_after_a_read_may_remove_its_file() {
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", "n\n1\n");
    let run = sandbox.stages(
        "[stages]
        rows = { op = 'read', path = 'in.csv' }
        write = { op = 'write', inputs.rows = 'rows', out = 'out', format = 'csv' }
        archive = { op = 'map', after = 'rows', range = [0, 1], command = ['mv', 'in.csv', 'old.csv'] }",
    );
    run.succeeds();
    assert_eq!(sandbox.text("out/part-000000.csv"), "n\n1\n");
}
