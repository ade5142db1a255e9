//! Text gets the types that Parquet would have given it, or a message that names the cell.

use super::with_files;
use crate::support::{Invocation, Sandbox};

/// Reads `rows` with further `settings`, and writes what a stage with these parameters makes of it.
pub fn through(sandbox: &Sandbox, settings: &str, stage: &str) -> Invocation {
    let plan = format!(
        "stages.made = {{ inputs.rows = 'rows', {stage} }}
        stages.write = {{ op = 'write', inputs.rows = 'made', out = 'out.csv' }}
        [stages.rows]
        op = 'read'
        path = 'rows'
        {settings}"
    );
    sandbox.stages(&plan).threads(2).hooks(serde_json::json!({"piece": 9, "batch": 64}))
}

/// An expression's value for each of the `cells` of a column `x`, with blanks between them.
#[track_caller]
fn values(cells: &[&str], settings: &str, expression: &str) -> String {
    let sandbox = column(cells);
    let select =
        format!(r#"op = 'select', columns = ["coalesce(({expression})::VARCHAR, '-') AS y"]"#);
    through(&sandbox, settings, &select).succeeds();
    Vec::from_iter(sandbox.text("out.csv").lines().skip(1)).join(" ")
}

fn column(cells: &[&str]) -> Sandbox {
    let rows = String::from_iter(cells.iter().map(|cell| format!("row\t{cell}\n")));
    with_files(&[("rows", format!("name\tx\n{rows}").as_bytes())])
}

#[test]
fn a_spelling_is_taken_where_one_reading_fits_the_whole_column() {
    for (cells, expression, expected) in [
        (&["03/04/2024", "25/12/2024"][..], "x + 1", "2024-04-04 2024-12-26"),
        (&["03/04/2024", "12/25/2024"], "x + 1", "2024-03-05 2024-12-26"),
        (&["2024-1-5", "2024/11/05", "NULL"], "x > '2024-02-01'", "false true -"),
        (&["5 Mar 2024", "March 6, 2024", "07-MAR-2024"], "day(x)", "5 6 7"),
        (
            &["2024-01-15 23:30:00-05:00", "2024-01-15T10:00:00Z"],
            "epoch(x)::BIGINT",
            "1705379400 1705312800",
        ),
        (&["1/15/2024 1:05 PM", "1/16/2024 12:05 AM"], "hour(x)", "13 0"),
        (&["20240115", "20241231"], "x::DATE + 1", "2024-01-16 2025-01-01"),
        (&["1,5", "1.200,25", "7"], "x * 2", "3.0 2400.5 14.0"),
        (&["1,200.5", "12,34,567", "1 000"], "x * 2", "2401.0 2469134.0 2000.0"),
        (&["1,200", "1,200,000"], "x + 1", "1201 1200001"),
        (&["  7 ", "", "NA", "\\N"], "x + 1", "8 - - -"),
        (&["t", "F", ""], "NOT x", "false true -"),
        (&["Yes", "no"], "x AND true", "true false"),
        (&["ann ", "", "\\N", "NULL", "NA"], "length(x)", "3 - - - 2"),
        (&["\"\"", "\"NULL\"", "\" a\"", ""], "length(x)", "0 4 2 -"),
        (&["Y", "T", "N", "F"], "x = 'T'", "false true false false"),
        (&["Nan", "Inf"], "lower(x)", "nan inf"),
        (&["007", "12"], "x || '!'", "007! 12!"),
    ] {
        assert_eq!(values(cells, "", expression), expected, "{cells:?}");
    }
}

#[test]
fn two_readings_are_refused_until_a_setting_chooses() {
    let dates = ["01/01/2024", "03/04/2024"];
    let numbers = ["7", "1,200"];
    for (cells, setting) in [(dates, "`dates`"), (numbers, "`decimal`")] {
        let words = ["rows, line 3", "column `x`", cells[1], setting];
        through(&column(&cells), "", "op = 'select'").fails(3, &words);
        assert_eq!(values(&cells, "types.x = 'string'", "length(x) > 0"), "true true");
    }
    assert_eq!(values(&dates, "dates = 'day-first'", "month(x)"), "1 4");
    assert_eq!(values(&dates, "dates = 'month-first'", "month(x)"), "1 3");
    assert_eq!(values(&numbers, "decimal = '.'", "x"), "7 1200");
    assert_eq!(values(&numbers, "decimal = ','", "x + 0"), "7.0 1.2");
    assert_eq!(values(&["?", "NULL"], "nulls = ['?']", "length(x)"), "- 4");
}

#[test]
fn the_cell_that_makes_a_column_text_is_named_where_numbers_are_needed() {
    for (cells, line) in [(["1.5", "2.5", "about 3"], "line 4"), (["$1.50", "$2", "$3"], "line 2")]
    {
        let sum = "op = 'reduce', compute.total = 'sum(x)'";
        through(&column(&cells), "", sum).fails(3, &[line, "column `x`"]);
    }
}

#[test]
fn a_guessed_type_gives_way_to_its_use() {
    assert_eq!(values(&["250.10", "250.1"], "", "x LIKE '%10'"), "true false");
    assert_eq!(values(&["007", "012"], "", "x + 1"), "8 13");
    for expression in ["x + 1", "upper(x)", "x > DATE '2024-01-01'"] {
        assert_eq!(values(&["", "\\N"], "", expression), "- -");
    }
}

#[test]
fn padded_digits_are_sorted_and_summed_as_numbers() {
    let sandbox = column(&["010", "100", "9"]);
    through(&sandbox, "", "op = 'sort', key = 'x'").succeeds();
    assert_eq!(sandbox.text("out.csv"), "name,x\nrow,9\nrow,010\nrow,100\n");
    through(&sandbox, "", "op = 'scan', function = 'sum', column = 'x', into = 'y'").succeeds();
    assert_eq!(sandbox.text("out.csv"), "name,x,y\nrow,010,10\nrow,100,110\nrow,9,119\n");
    let wide = column(&["9", "18446744073709551615"]);
    through(&wide, "", "op = 'sort', key = 'x'").fails(3, &["line 3", "int64"]);
}

#[test]
fn a_command_gets_each_cell_as_it_was_written() {
    for cells in [["1.10", "1.1"], ["7", "2.5"], ["15.01.2024", "31.12.2024"], ["yes", "no"]] {
        let sandbox = column(&cells);
        through(&sandbox, "", "op = 'map', command = ['echo', '{x}']").succeeds();
        let written = sandbox.text("out.csv");
        let outputs = written.lines().skip(1).map(|line| line.rsplit(',').next().unwrap());
        assert_eq!(Vec::from_iter(outputs), cells);
    }
}

#[test]
fn what_csv_holds_is_read_back_as_it_was_written() {
    let sandbox = column(&["\"\"", "", "\"NULL\"", "\" a \"", "b"]);
    through(&sandbox, "", "op = 'select'").succeeds();
    let written = sandbox.text("out.csv");
    assert_eq!(written, "name,x\nrow,\"\"\nrow,\nrow,\"NULL\"\nrow,\" a \"\nrow,b\n");
    sandbox.write("rows", &written);
    through(&sandbox, "", "op = 'select'").succeeds();
    assert_eq!(sandbox.text("out.csv"), written);
}

#[test]
fn a_whole_division_by_zero_is_an_error_for_floats_too() {
    let select = "op = 'select', columns = ['7.5 // x AS y']";
    through(&column(&["2.5", "0.0"]), "", select).fails(3, &["line 3", "zero"]);
}
