//! Inputs with huge pages, footers or results fit their budget, or are refused.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use crate::support::files::{parquet, parquet_with};
use crate::support::{Invocation, Outcome, Sandbox};

/// Runs on one rank, and checks the peak of every stage.
#[track_caller]
fn within(run: Invocation, budget_mib: u64) -> Outcome {
    let outcome = run.args(&format!("--ranks 1 --memory {budget_mib}MiB")).succeeds();
    for stage in outcome.stages("ran") {
        outcome.stays_within(&stage, budget_mib);
    }
    outcome
}

/// The refusal of a small budget, and the budget that it names.
#[track_caller]
fn refused(run: Invocation) -> (Outcome, u64) {
    let outcome = run.args("--ranks 1 --memory 16MiB").fails(7, &["--memory "]);
    let (_, advice) = outcome.stderr.rsplit_once("--memory ").unwrap();
    let budget = advice.split_once("MiB").unwrap().0.parse().unwrap();
    (outcome, budget)
}

/// Writes the sum of an expression over the rows for which `condition` holds to `out.csv`.
fn sum(sandbox: &Sandbox, path: &str, expression: &str, condition: &str) -> Invocation {
    sandbox.stages(&format!(
        "[stages]
        rows = {{ op = 'read', path = '{path}' }}
        chosen = {{ op = 'select', inputs.rows = 'rows', columns = \"{expression} AS n\", where = '{condition}' }}
        sum = {{ op = 'reduce', inputs.rows = 'chosen', compute = {{ n = 'sum(n)' }} }}
        write = {{ op = 'write', inputs.rows = 'sum', out = 'out.csv' }}"
    ))
}

#[test]
fn a_huge_page_of_numbers_is_refused_before_data_moves_with_a_budget_that_does() {
    const ROWS: usize = 12_000_000;
    let sandbox = Sandbox::new();
    let values: ArrayRef = Arc::new(Int64Array::from(vec![3; ROWS]));
    let batch = RecordBatch::try_from_iter([("v", values)]).unwrap();
    let properties = WriterProperties::builder()
        .set_dictionary_enabled(false)
        .set_statistics_enabled(parquet::file::properties::EnabledStatistics::None)
        .set_max_row_group_row_count(Some(ROWS))
        .set_data_page_row_count_limit(ROWS)
        .set_data_page_size_limit(1 << 30)
        .set_compression(Compression::ZSTD(Default::default()));
    let writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build()));
    let mut writer = writer.unwrap();
    writer.write(&batch).unwrap();
    sandbox.write("in.parquet", writer.into_inner().unwrap());
    let run = sum(&sandbox, "in.parquet", "v", "");
    let (outcome, budget) = refused(run.clone());
    assert!(outcome.stages("ran").is_empty() && budget < 160, "{budget}");
    within(run, budget);
    assert_eq!(sandbox.text("out.csv"), format!("n\n{}\n", 3 * ROWS));
}

/// Column `c` of row `r` holds `r + c`.
fn counting(names: &[String], rows: i64) -> Vec<(&str, ArrayRef)> {
    let column = |first: i64| Arc::new(Int64Array::from_iter_values(first..first + rows)) as _;
    names.iter().zip(0..).map(|(name, at)| (name.as_str(), column(at))).collect()
}

fn names(count: usize) -> Vec<String> {
    (0..count).map(|at| format!("column_{at}")).collect()
}

#[test]
fn a_huge_footer_fits_and_its_statistics_still_skip_row_groups() {
    let sandbox = Sandbox::new();
    let file = parquet_with(counting(&names(50), 2500), 1, Compression::UNCOMPRESSED, None);
    sandbox.write("in.parquet", file);
    let all = within(sum(&sandbox, "in.parquet", "column_7", ""), 4);
    assert_eq!(sandbox.text("out.csv"), format!("n\n{}\n", (7..2507).sum::<u64>()));
    let some = within(sum(&sandbox, "in.parquet", "column_7", "column_0 IN (3, 1200, 2499)"), 4);
    assert_eq!(sandbox.text("out.csv"), "n\n3723\n");
    let read = |outcome: &Outcome| outcome.stage("chosen")["bytes_read"].as_u64().unwrap();
    assert!(read(&some) * 100 < read(&all));
}

#[test]
fn many_wide_files_fit() {
    let sandbox = Sandbox::new();
    let file = parquet(counting(&names(200), 2));
    sandbox.write("in/0.parquet", file);
    for copy in 1..2000 {
        let link = sandbox.path(&format!("in/{copy}.parquet"));
        std::fs::hard_link(sandbox.path("in/0.parquet"), link).unwrap();
    }
    within(sum(&sandbox, "in", "column_7", ""), 4);
    assert_eq!(sandbox.text("out.csv"), "n\n30000\n");
}

fn nested_replace(depth: usize, factor: usize) -> String {
    let longer = "a".repeat(factor);
    let nested =
        (0..depth).fold("s".to_owned(), |inner, _| format!("replace({inner}, 'a', '{longer}')"));
    format!("length({nested})")
}

#[test]
fn strings_that_replace_grows_fit_or_are_refused() {
    let sandbox = Sandbox::new();
    let rows = |text: String, count: usize| format!("s\n{}", (text + "\n").repeat(count));
    sandbox.write("in.csv", rows("a".repeat(250), 1500));
    within(sum(&sandbox, "in.csv", &nested_replace(1, 400), ""), 32);
    assert_eq!(sandbox.text("out.csv"), "n\n150000000\n");
    sum(&sandbox, "in.csv", &nested_replace(10, 400), "")
        .threads(1)
        .fails(3, &["line 2", "limit of 16 MiB"]);
    // The budget that is named must also do for the longer row, which comes later.
    sandbox.write("in.csv", rows("a".repeat(20), 1) + &"a".repeat(60));
    let run = sum(&sandbox, "in.csv", &nested_replace(2, 400), "");
    within(run.clone(), refused(run).1);
    assert_eq!(sandbox.text("out.csv"), "n\n12800000\n");
}

#[test]
fn deep_structs_are_read_up_to_the_limit_and_then_refused() {
    let sandbox = Sandbox::new();
    let copy = |depth: usize| {
        let groups = "required group f { ".repeat(depth - 1);
        let schema =
            format!("message m {{ {groups} required int64 v; {} }}", "}".repeat(depth - 1));
        let write = move || {
            let schema = Arc::new(parse_message_type(&schema).unwrap());
            let mut file =
                SerializedFileWriter::new(Vec::new(), schema, Default::default()).unwrap();
            let mut group = file.next_row_group().unwrap();
            let mut column = group.next_column().unwrap().unwrap();
            column.typed::<parquet::data_type::Int64Type>().write_batch(&[7], None, None).unwrap();
            column.close().unwrap();
            group.close().unwrap();
            file.into_inner().unwrap()
        };
        let writer = std::thread::Builder::new().stack_size(256 << 20).spawn(write);
        sandbox.write("in.parquet", writer.unwrap().join().unwrap());
        sandbox.stages(
            "stages.rows = { op = 'read', path = 'in.parquet', keep = true }
            stages.write = { op = 'write', inputs.rows = 'rows', out = 'out/rows.parquet' }",
        )
    };
    let run = copy(32).threads(2);
    run.succeeds();
    assert!(run.succeeds().stages("ran").is_empty());
    let copied = crate::support::files::read_parquet(&sandbox.snapshot("out"));
    let text = arrow_cast::display::array_value_to_string(copied.column(0), 0).unwrap();
    assert_eq!(text, format!("{}{{v: 7{}", "{f: ".repeat(30), "}".repeat(31)));
    for depth in [33, 400, 5000] {
        copy(depth).fails(3, &["in.parquet", "limit of 32 levels"]);
    }
}
