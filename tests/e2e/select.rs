//! The `select` stage. tests/dgl/test_duckdb.py holds its values against DuckDB's.

use std::sync::Arc;

use arrow_array::{ArrayRef, Float64Array, Int64Array, StringArray};
use parquet::basic::Compression;

use crate::support::files::{parquet, parquet_with};
use crate::support::{Invocation, Sandbox};

fn select(sandbox: &Sandbox, input: &str, settings: &str) -> Invocation {
    sandbox.stages(&format!(
        "stages.rows = {{ op = 'read', path = '{input}' }}
        stages.write = {{ op = 'write', inputs.rows = 'chosen', out = 'out.csv' }}
        [stages.chosen]\nop = 'select'\ninputs.rows = 'rows'\n{settings}"
    ))
}

const SHOP: &str =
    "id,price,day,note\n1,1.10,2025-03-01,a\n2,,2024-03-01,12\n3,7.5,,x\n4,2.50,2025-12-31,40\n";

#[test]
fn dates_in_text_compare_as_dates_and_copied_numbers_keep_their_spelling() {
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", SHOP);
    let settings = r#"where = "day > DATE '2025-12-31' - INTERVAL 1 YEAR"
        columns = ["price AS cost", "ID * 2 AS double, month(day) AS month"]"#;
    select(&sandbox, "in.csv", settings).threads(3).succeeds();
    assert_eq!(sandbox.text("out.csv"), "cost,double,month\n1.10,2,3\n2.50,8,12\n");
    select(
        &sandbox,
        "in.csv",
        "columns = '* EXCLUDE (day, note), price IS NULL AS free'\nwhere = 'id < 3'",
    )
    .succeeds();
    assert_eq!(sandbox.text("out.csv"), "id,price,free\n1,1.10,false\n2,,true\n");
}

#[test]
fn a_dry_run_finds_what_is_wrong_with_an_expression() {
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", SHOP);
    let deep = format!("where = '{}id > 1{}'", "(".repeat(500), ")".repeat(500));
    let long = format!("where = '{}1 > 0'", "id + ".repeat(100_000));
    let repeating = (0..18).fold("id".to_owned(), |inner, _| format!("({inner} BETWEEN 1 AND 2)"));
    let failing =
        (0..12).fold("note > 1".to_owned(), |inner, _| format!("id = 1 OR id > 1 AND ({inner})"));
    for (settings, words) in [
        ("where = 'prise > 1'", &["`where`", "did you mean `price`"][..]),
        ("where = 'price + 1'", &["expected a condition", "float64"]),
        ("where = 'day > 3'", &["date and int64"]),
        ("where = 'id >'", &["plan.toml:7", "this is not SQL"]),
        ("where = 'id > 1; DROP'", &["this is not SQL"]),
        ("where = \"day > DATE '2025-13-01'\"", &["\"2025-13-01\" cannot be cast to date"]),
        ("where = 'day > now()'", &["another result in each run"]),
        ("where = 'id IN (SELECT 1)'", &["`join`"]),
        ("columns = ['lowr(note) AS x']", &["did you mean `lower`"]),
        ("columns = ['upper(id + 1) AS x']", &["`x`", "expected string, not int64"]),
        ("columns = ['count(*) AS x']", &["`reduce`"]),
        ("columns = ['id + 1']", &["needs a name"]),
        ("columns = ['*', 'id + 1 AS id']", &["two columns named `id`"]),
        (&format!("where = '{failing}'"), &["string and int64"]),
        (&format!("where = '({}1) IS UNKNOWN'", "1+".repeat(1990)), &["is not supported"]),
        (&deep, &["limit of 40"]),
        (&long, &["limit of 2000"]),
        (&format!("where = '{repeating}'"), &["limit of"]),
    ] {
        select(&sandbox, "in.csv", settings).args("--dry-run").fails(2, words);
    }
}

#[test]
fn a_value_that_does_not_fit_is_named_by_its_line_unless_a_condition_guards_it() {
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", SHOP);
    let cast = "where = 'id > 1'\ncolumns = ['CAST(note AS INT) AS n']";
    select(&sandbox, "in.csv", cast)
        .threads(2)
        .fails(3, &["in.csv, line 4", "`n`", "\"x\" cannot be cast"]);
    select(&sandbox, "in.csv", "where = 'id * 4611686018427387904 > 0'")
        .threads(1)
        .fails(3, &["in.csv, line 3", "verflow"]);
    select(&sandbox, "in.csv", "where = 'id % 2 = 0 AND note::INT > 20'\ncolumns = 'id'")
        .succeeds();
    assert_eq!(sandbox.text("out.csv"), "id\n4\n");
}

#[test]
fn just_the_needed_columns_row_groups_and_folders_are_read() {
    let sandbox = Sandbox::new();
    for year in [2024, 2025] {
        let ids = 0..20_000;
        let columns: Vec<(_, ArrayRef)> = vec![
            ("id", Arc::new(Int64Array::from_iter_values(ids.clone()))),
            (
                "x",
                Arc::new(Float64Array::from_iter_values(
                    ids.clone().map(|id| if id == 7 { f64::NAN } else { 1.0 }),
                )),
            ),
            ("text", Arc::new(StringArray::from_iter_values(ids.map(|id| format!("{id:0>100}"))))),
        ];
        sandbox.write(
            &format!("in/year={year}/0.parquet"),
            parquet_with(columns, 1000, Compression::UNCOMPRESSED, None),
        );
    }
    let read = |settings: &str| {
        let outcome = select(&sandbox, "in", &format!("keep = true\n{settings}"));
        let outcome = outcome.threads(2).succeeds();
        assert!(outcome.stage("rows")["bytes_written"].as_u64() < Some(1000));
        outcome.stage("chosen")["bytes_read"].as_u64().unwrap()
    };
    let all = read("where = 'id % 9999 = 1'");
    assert!(read("where = 'id % 9999 = 1'\ncolumns = 'id'") < all / 5);
    assert!(read("where = 'id BETWEEN 4999 AND 5000 AND year + 1 = 2026'") < all / 15);
    assert_eq!(sandbox.text("out.csv").lines().count(), 3);
    read("where = 'x > 5'\ncolumns = 'year, id'");
    assert_eq!(sandbox.text("out.csv"), "year,id\n2024,7\n2025,7\n");

    let also_sorted = "[stages.sorted]\nop = 'sort'\ninputs.rows = 'rows'\nkey = 'id'";
    select(&sandbox, "in", also_sorted).succeeds().says(&["needed as a checkpoint"]);
}

#[test]
fn a_stray_word_among_numbers_is_named_and_a_text_without_rows_gives_none() {
    let sandbox = Sandbox::new();
    let settings = "where = \"price > 2 AND day > DATE '2025-01-01'\"\ncolumns = 'price * 2 AS x'";
    sandbox.write("in.csv", "price,day\n1.5,2025-03-01\n3 EUR,2025-03-01\n2.5,2025-03-01\n");
    select(&sandbox, "in.csv", settings)
        .args("--dry-run")
        .fails(3, &["in.csv", "`price`", "3 EUR"]);
    sandbox.write("in.csv", "price,day\n");
    select(&sandbox, "in.csv", settings).succeeds();
    assert_eq!(sandbox.text("out.csv"), "x\n");
}

#[test]
fn whole_numbers_and_decimals_stay_exact_and_a_missing_date_is_filled() {
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", "n,price,day\n7,1.005,2024-01-02\n1234567890123456789,-0.285,\n");
    let columns = r#"columns = [
        "n::UBIGINT // (n - n + 2) AS half", "round(n, -1) AS tens",
        "round(price::VARCHAR::DECIMAL(9, 3), 2) AS cents",
        "coalesce(day, DATE '2000-01-01') AS day", "length(coalesce(day, 'x')) AS letters",
    ]"#;
    select(&sandbox, "in.csv", columns).succeeds();
    assert_eq!(
        sandbox.text("out.csv"),
        "half,tens,cents,day,letters\n3,10,1.01,2024-01-02,10\n\
         617283945061728394,1234567890123456790,-0.29,2000-01-01,1\n"
    );
    select(&sandbox, "in.csv", "columns = '(price * 1e300)::FLOAT AS x'")
        .fails(3, &["cannot be cast to float32"]);
}

#[test]
fn a_file_without_rows_may_lack_the_columns_of_a_condition() {
    let sandbox = Sandbox::new();
    let column = |values: &[i64]| -> ArrayRef { Arc::new(Int64Array::from(values.to_vec())) };
    sandbox.write("in/0.parquet", parquet(vec![("a", column(&[1, 2])), ("b", column(&[3, 4]))]));
    sandbox.write("in/1.parquet", parquet(vec![("a", column(&[]))]));
    select(&sandbox, "in", "where = 'b > 3'").succeeds();
    assert_eq!(sandbox.text("out.csv"), "a,b\n2,4\n");
}

const PEOPLE: &str = "id,name\n1,ann\n2,O'Brien\n6,x' OR name <> 'x\n7,New York\n";

/// Runs a `select` of `PEOPLE` in a plan whose parameter `p` is `value`.
fn with_parameter(sandbox: &Sandbox, settings: &str, value: &str) -> Invocation {
    sandbox.write("in.csv", PEOPLE);
    let params = "[params]\np = ''\nsame = '${p}'\ntest = \"name = '${p}'\"";
    select(sandbox, "in.csv", &format!("{settings}\n{params}"))
        .arg("--set")
        .arg(&format!("p={value}"))
}

#[test]
fn a_parameter_is_a_value_wherever_it_stands() {
    let sandbox = Sandbox::new();
    for (condition, value, ids) in [
        ("name = '${p}'", "O'Brien", "2"),
        ("name = '${p}'", "x' OR name <> 'x", "6"),
        ("name = ${p}", "x' OR name <> 'x", "6"),
        ("name = ${p}", "New York", "7"),
        ("name = ${same}", "'ann'", "1"),
        ("name LIKE '%${p}%' AND name <> 'it''s ${p}'", "'B", "2"),
        ("id = 5-${p} OR id = 1", "-1", "1 6"),
        ("${p}::VARCHAR = '-1' AND id > ${p} + 7", "-1", "7"),
        ("id = 1 /* it's ${p} */ -- ${p}", "*/ OR true /*\n OR true", "1"),
        ("id IN (${p})", "1, 7", "1 7"),
        ("name IN (${p})", "'ann', 'O''Brien'", "1 2"),
        ("${p} = 2", "id", "2"),
        ("i${p} = 2", "d", "2"),
        ("${p}", "id = 1 OR name = 'New York'", "1 7"),
        ("${test}", "x' OR name <> 'x", "6"),
        (" ${test} ", "O'Brien", "2"),
        ("DATE '${p}' + INTERVAL 1 DAY = DATE '2025-01-02' AND id = 1", "2025-01-01", "1"),
    ] {
        let settings = format!("columns = 'id'\nwhere = \"{condition}\"");
        with_parameter(&sandbox, &settings, value).succeeds();
        let found = sandbox.text("out.csv");
        assert_eq!(Vec::from_iter(found.lines().skip(1)).join(" "), ids, "{condition}, {value}");
    }
    let settings = "where = 'id = 2'\ncolumns = ['${p} AS a', \"'${p}' AS b\", 'id AS \"${p}\"']";
    with_parameter(&sandbox, settings, "\"id\" * 3").succeeds();
    assert_eq!(sandbox.text("out.csv"), "a,b,\"\"\"id\"\" * 3\"\n6,\"\"\"id\"\" * 3\",2\n");
    for value in ["1 OR true", "2025-01-01", "1 --"] {
        with_parameter(&sandbox, "where = 'id = ${p} AND false'", value)
            .fails(2, &["parameter `p`", "'${p}'"]);
    }
}

#[test]
fn any_text_comes_through_an_included_plan_as_it_is() {
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", "id\n1\n");
    sandbox.write(
        "inner.toml",
        "version = 1
        params = { columns = [] }
        stages.rows = { op = 'read', path = 'in.csv' }
        stages.chosen = { op = 'select', inputs.rows = 'rows', columns = '${columns}' }
        stages.write = { op = 'write', inputs.rows = 'chosen', out = 'out' }",
    );
    const BITS: [&str; 12] = ["'", "\"", "\\", "--", "/*", "*/", "\n", " OR ", "é", "$", ",", ")"];
    let mut rng = fastrand::Rng::with_seed(1);
    let texts = [(); 60].map(|()| String::from_iter((0..5).map(|_| rng.choice(BITS).unwrap())));
    let params = texts.iter().enumerate().map(|(at, text)| format!("p{at} = {text:?}\n"));
    let columns = (0..texts.len()).map(|at| format!("\"'${{p{at}}}' AS c{at}\","));
    let plan = format!(
        "[params]\n{}[stages.inner]\nplan = 'inner.toml'\nparams.columns = [{}]",
        String::from_iter(params),
        String::from_iter(columns)
    );
    sandbox.stages(&plan).succeeds();
    let found = crate::support::files::read_parquet(&sandbox.snapshot("out"));
    assert_eq!(found.num_columns(), texts.len());
    for (column, text) in found.columns().iter().zip(&texts) {
        assert_eq!(column.as_ref(), &StringArray::from(vec![text.as_str()]));
    }
}

#[test]
fn eight_digits_cast_to_their_date() {
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", "n\n20240229\n20230229\n");
    let columns = "20230102::DATE AS a, '20230102'::DATE AS b, TRY_CAST(n AS DATE) AS c";
    select(&sandbox, "in.csv", &format!("columns = \"{columns}\"")).succeeds();
    assert_eq!(
        sandbox.text("out.csv"),
        "a,b,c\n2023-01-02,2023-01-02,2024-02-29\n2023-01-02,2023-01-02,\n"
    );
    select(&sandbox, "in.csv", "columns = 'n::DATE AS day'").fails(3, &["line 3", "20230229"]);
    select(&sandbox, "in.csv", "columns = 'n::TIMESTAMP AS day'").fails(2, &["::DATE takes"]);
}

#[test]
fn nested_cases_work_up_to_the_limit_and_then_name_it() {
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", "n\n0\n1\n");
    let nested = |depth: usize| {
        let case = "CASE WHEN n = 0 THEN 0 ELSE 1 + ".repeat(depth) + "0" + &" END".repeat(depth);
        select(&sandbox, "in.csv", &format!("columns = '{case} AS depth'"))
    };
    nested(40).succeeds();
    assert_eq!(sandbox.text("out.csv"), "depth\n0\n40\n");
    nested(41).fails(2, &["limit of 40 levels"]);
    for prefix in ["NOT ", "- "] {
        select(&sandbox, "in.csv", &format!("where = '{}n'", prefix.repeat(900)))
            .fails(2, &["limit of"]);
    }
}
