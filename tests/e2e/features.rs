//! Feature transforms as stages of their own.

use serde_json::json;

use crate::support::{Sandbox, assert_same};

fn plan(features: &str, more: &str) -> String {
    format!(
        "[stages]
         rows = {{ op = 'read', path = 'rows.csv' }}
         state = {{ op = 'fit', inputs.rows = 'rows', features = {{ {features} }} {more} }}
         made = {{ op = 'transform', inputs = {{ rows = 'rows', state = 'state' }} }}
         saved = {{ op = 'write_state', inputs.state = 'state', out = 'out/state.json' }}
         written = {{ op = 'write', inputs.rows = 'made', out = 'out/features.csv' }}"
    )
}

/// The rows that one feature of the column `x` gives, with blanks between them.
#[track_caller]
fn made(sandbox: &Sandbox, values: &str, options: &str) -> String {
    let rows = values.split(' ').map(|value| format!("1,\"{}\"\n", value.replace('_', "")));
    sandbox.write("rows.csv", format!("one,x\n{}", String::from_iter(rows)));
    sandbox.stages(&plan(&format!("x = {{ {options} }}"), "")).threads(2).succeeds();
    Vec::from_iter(sandbox.text("out/features.csv").lines().skip(1)).join(" ").replace(".0", "")
}

#[test]
fn imputers_fill_what_is_missing_before_any_statistic_is_taken() {
    let sandbox = Sandbox::new();
    for (options, expected) in [
        ("imputer = 'mean'", "1 4 9 2 4 2 6"),
        ("imputer = 'median'", "1 2 9 2 2 2 6"),
        ("imputer = 'most_frequent'", "1 2 9 2 2 2 6"),
        ("imputed = 17, transform = 'max_min_norm'", "0 1 0.5 625 1 625 0.3125"),
        ("imputed = -2, transform = 'standard'", "625 -0.125 0.5625 0.125 -0.125 0.125 0.375"),
        ("keep_nan = true, transform = 'max_min_norm'", "0 NaN 1 0.125 NaN 0.125 0.625"),
    ] {
        let found = made(&sandbox, "1 _ 9 2 nan 2 6", options).replace("0625", "625");
        assert_eq!(found, expected, "{options}");
    }
    let each = "separator = '|', imputer = 'median'";
    assert_eq!(made(&sandbox, "1|8 3|_ _ 4|6 2|7", each), "1,8 3,7 2,7 4,6 2,7");
    let each = "separator = '|', imputer = 'most_frequent'";
    assert_eq!(made(&sandbox, "5|8 3|_ _ 5|6 3|8", each), "5,8 3,8 3,8 5,6 3,8");
}

#[test]
fn words_become_marks_or_classes_and_lists_become_vectors() {
    let sandbox = Sandbox::new();
    for (values, options, expected) in [
        ("b;a _ c", "transform = 'to_categorical', separator = ';'", "1,1,0 0,0,0 0,0,1"),
        ("b _ z", "transform = 'to_categorical', mapping = { b = 1, a = 0 }", "0,1 0,0 0,0"),
        ("dog cat _ dog", "transform = 'classes'", "1 0 -2147483648 1"),
        ("b|a c", "transform = 'classes', separator = '|'", "1,1,0 0,0,1"),
        ("[1,2,3] [4,5,6]", "truncate_dim = 2, out_dtype = 'int8'", "1,2 4,5"),
        ("[1] [4,5,6]", "pad = true", "1,0,0 4,5,6"),
        ("7 7", "transform = 'rank_gauss', uniquify = true", "0 0"),
    ] {
        assert_eq!(made(&sandbox, values, options), expected, "{options}");
    }
}

#[test]
fn a_saved_state_is_applied_to_new_rows_as_it_was_fitted() {
    let sandbox = Sandbox::new();
    let features = "x = { transform = 'max_min_norm', imputer = 'mean' }, \
                    y = { transform = 'to_categorical' }";
    sandbox.write("rows.csv", "x,y\n10,b\n,a\n20,b\n");
    sandbox.stages(&plan(features, "")).succeeds();
    let saved = sandbox.json("out/state.json");
    let scaling = json!({
        "name": "max_min_norm", "imputer": "mean", "imputed": [15.0],
        "max_val": [20.0], "min_val": [10.0],
    });
    assert_eq!(saved["features"][0]["transform"], scaling);
    assert_eq!(saved["features"][1]["transform"]["mapping"], json!({"a": 0, "b": 1}));
    assert_eq!(saved["features"][1]["feature_dim"], json!([2]));

    sandbox.write("state.json", saved.to_string());
    sandbox.write("rows.csv", "x,y\n12.5,c\n99,b\n,a\n");
    let again = |features| sandbox.stages(&plan(features, ", saved = 'state.json'"));
    again(features).succeeds().says(&["1 values are not in its `mapping`"]);
    assert_eq!(sandbox.text("out/features.csv"), "x_0,y_0,y_1\n0.25,0,0\n1.0,0,1\n0.5,1,0\n");
    assert_eq!(sandbox.json("out/state.json"), saved);
    again("x = { transform = 'standard' }").fails(3, &["state.json", "fitted for `max_min_norm`"]);
    again("z = { columns = 'x' }").fails(3, &["state.json has no state for `z`"]);
}

#[test]
fn what_cannot_be_transformed_is_named_by_file_line_and_column() {
    let sandbox = Sandbox::new();
    for (values, options, words) in [
        ("1\n\"\"\n3", "", &["rows.csv, line 3", "null or NaN", "`imputer`"][..]),
        ("1\n2\n-inf", "imputer = 'mean'", &["rows.csv, line 4", "infinite"]),
        ("1\nfew\n3", "", &["rows.csv, line 3", "\"few\" is not a number"]),
        ("1|2\n3|x", "separator = '|'", &["rows.csv, line 3", "\"x\" is not a number"]),
        ("1|2\n3", "separator = '|'", &["rows.csv, line 3", "has 1 values, but others have 2"]),
        ("1\n70000", "out_dtype = 'float16'", &["rows.csv, line 3", "too large for float16"]),
        ("1\n2.5", "out_dtype = 'int8'", &["rows.csv, line 3", "2.5 is not a value of int8"]),
        ("1\n300", "out_dtype = 'int8'", &["rows.csv, line 3", "does not fit int8"]),
        ("1\n2.5", "transform = 'classes'", &["rows.csv, line 3", "2.5 is not a value of int32"]),
        ("1\n2\n?", "transform = 'classes'", &["rows.csv, line 4", "`nulls`"]),
        (
            "a\nb",
            "transform = 'classes', mapping = { a = 0 }",
            &["rows.csv, line 3", "class \"b\""],
        ),
        ("4\n4", "transform = 'max_min_norm'", &["rows.csv", "from 4 to 4", "constant"]),
        ("4\n-4", "transform = 'standard'", &["rows.csv", "has the sum 0"]),
        ("4\n5", "transform = 'standard', sum = [1, 2]", &["`sum` has 2"]),
        ("4\n5", "feature_dim = [2]", &["rows of [1], but `feature_dim` is [2]"]),
    ] {
        let rows = String::from_iter(values.lines().map(|value| format!("1,{value}\n")));
        sandbox.write("rows.csv", format!("one,x\n{rows}"));
        let run = sandbox.stages(&plan(&format!("x = {{ {options} }}"), ""));
        run.fails(3, words).says(&["column `x`"]);
    }
    for (options, words) in [
        ("transform = 'minmax'", "unknown value `minmax`"),
        ("transform = 'standard', epsilon = 0.1", "`standard` has no such option"),
        ("transform = 'bucket_numerical', range = [0, 1]", "needs the key `bucket_cnt`"),
        ("transform = 'to_categorical', mapping = { a = 1 }", "0, 1, 2 and so on"),
        ("transform = 'edge_dst_hard_negative'", "an edge table of `build_graph`"),
    ] {
        sandbox
            .stages(&plan(&format!("x = {{ {options} }}"), ""))
            .fails(2, &["plan.toml:4", words]);
    }
    let many = String::from_iter((0..70_000).map(|number| format!("word{number}\n")));
    sandbox.write("rows.csv", format!("x\n{many}"));
    let run = sandbox.stages(&plan("x = { transform = 'to_categorical' }", ""));
    run.fails(3, &["more than 65536 distinct values"]);
}

#[test]
fn the_bytes_are_the_same_on_any_ranks_in_any_batches() {
    const FEATURES: &str = "
        a = { columns = 'x', transform = 'standard', imputer = 'mean', out_dtype = 'float64' },
        b = { columns = ['x', 'y'], transform = 'rank_gauss', imputer = 'median' },
        c = { columns = ['y', 'z'], transform = 'rank_gauss', uniquify = true, keep_nan = true },
        d = { columns = 'x', transform = 'rank_gauss', keep_nan = true },
        e = { columns = 'y', transform = 'max_min_norm', imputer = 'most_frequent' },
        f = { columns = 'y', transform = 'to_categorical' }";
    for seed in 0..2 {
        let sandbox = Sandbox::new();
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut row = |_| {
            let x = (rng.f64() - 0.4) * 10f64.powi(rng.i32(-8..8));
            let fields = [format!("{x:e}"), rng.i32(-3..9).to_string(), rng.u8(..3).to_string()];
            fields.map(|field| if rng.u8(..10) == 0 { String::new() } else { field }).join(",")
                + ",1\n"
        };
        sandbox
            .write("rows.csv", format!("x,y,z,one\n{}", String::from_iter((0..300).map(&mut row))));
        let run = || sandbox.stages(&plan(FEATURES, ""));
        run().threads(1).succeeds();
        let expected = sandbox.snapshot("out");
        for run in [run().threads(3).cramped(), run().mpi(4)] {
            sandbox.forget();
            run.succeeds();
            assert_same(&sandbox.snapshot("out"), &expected);
        }
    }
}

#[test]
fn a_negative_class_is_no_label_unless_it_looks_like_a_class() {
    let sandbox = Sandbox::new();
    let classes = "transform = 'classes'";
    assert_eq!(made(&sandbox, "0 -1 2 _ -1", classes), "0 -2147483648 2 -2147483648 -2147483648");
    for (values, words) in [("1\n-1\n1", "classes -1 and 1"), ("0\n-1\n-2\n5\n7", "-2 and -1")] {
        sandbox.write("rows.csv", format!("x\n{values}\n"));
        let run = sandbox.stages(&plan(&format!("x = {{ {classes} }}"), ""));
        run.threads(2).fails(3, &["rows.csv", words, "`mapping`"]);
    }
    let mapped = format!("{classes}, mapping = {{ '-1' = 0, '1' = 1 }}");
    assert_eq!(made(&sandbox, "1 -1 1", &mapped), "1 0 1");
}

#[test]
fn a_feature_of_which_no_category_is_known_is_refused() {
    let sandbox = Sandbox::new();
    let options = "transform = 'to_categorical', null_category = '?', mapping = { a = 0, '?' = 1 }";
    assert_eq!(made(&sandbox, "_ _", options), "0,1 0,1");
    assert_eq!(made(&sandbox, "B a", options), "0,0 1,0");
    sandbox.write("rows.csv", "one,x\n1,\n1,A\n1,B\n");
    let run = sandbox.stages(&plan(&format!("x = {{ {options} }}"), ""));
    run.threads(2).fails(3, &["rows.csv", "column `x`", "\"A\"", "none of them"]);
}

/// The `rank_gauss` of these values, turned back into ranks from -1 to 1.
fn ranks(sandbox: &Sandbox, values: &[f64], options: &str, more: &str, ranks: usize) -> Vec<f64> {
    let lines = String::from_iter(values.iter().map(|value| format!("{value:?}\n")));
    sandbox.write("rows.csv", format!("x\n{lines}"));
    let feature = format!("x = {{ transform = 'rank_gauss', out_dtype = 'float64' {options} }}");
    let run = sandbox.stages(&plan(&feature, more)).threads(ranks);
    if values.len() < 1000 { run.cramped() } else { run }.succeeds();
    let text = sandbox.text("out/features.csv");
    text.lines().skip(1).map(|line| special::Error::error(line.parse::<f64>().unwrap())).collect()
}

#[track_caller]
fn assert_near(found: &[f64], expected: &[f64], tolerance: f64) {
    assert_eq!(found.len(), expected.len());
    for (row, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!((found - expected).abs() <= tolerance, "row {row}: {found} for {expected}");
    }
}

/// The mean rank of each of the `values` among `all`.
fn mean_ranks(values: &[f64], all: &[f64]) -> Vec<f64> {
    let mut sorted = all.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = |value: &f64| {
        let ends = sorted.partition_point(|v| v < value) + sorted.partition_point(|v| v <= value);
        (ends - 1) as f64 / (all.len() - 1) as f64 - 1.0
    };
    values.iter().map(rank).collect()
}

#[test]
fn equal_values_get_their_mean_rank() {
    for seed in 0..4 {
        let sandbox = Sandbox::new();
        let mut rng = fastrand::Rng::with_seed(seed);
        let most = [1, 4, 30, 300][seed as usize];
        let values = Vec::from_iter((0..150).map(|_| f64::from(rng.i32(-1..most))));
        let found = ranks(&sandbox, &values, "", "", 1 + seed as usize);
        assert_near(&found, &mean_ranks(&values, &values), 2e-6);
        let mut distinct = values.clone();
        distinct.sort_by(f64::total_cmp);
        distinct.dedup();
        let found = ranks(&sandbox, &values, ", uniquify = true", "", 3);
        assert_near(&found, &mean_ranks(&values, &distinct), 2e-6);
    }
}

#[test]
fn saved_quantiles_rank_new_rows_among_the_fitted_ones() {
    let sandbox = Sandbox::new();
    let mut rng = fastrand::Rng::with_seed(5);
    let mut draw = |_| if rng.bool() { 1.0 } else { (12.0 * rng.f64() - 4.0).exp() };
    let values = Vec::from_iter((0..8000).map(&mut draw));
    let exact = mean_ranks(&values, &values);
    assert_near(&ranks(&sandbox, &values, "", "", 3), &exact, 2e-6);
    let saved = sandbox.json("out/state.json");
    let kept = saved["features"][0]["transform"]["quantiles"][0]["values"].as_array().unwrap();
    assert!((100..=1024).contains(&kept.len()), "{}", kept.len());
    sandbox.forget();
    ranks(&sandbox, &values, "", "", 1);
    assert_eq!(sandbox.json("out/state.json"), saved);

    sandbox.write("state.json", saved.to_string());
    let again = |values: &[f64]| ranks(&sandbox, values, "", ", saved = 'state.json'", 2);
    assert_near(&again(&values[..2000]), &exact[..2000], 0.003);
    let frequent = mean_ranks(&[1.0], &values)[0];
    assert_near(&again(&[1e9, 1e10, 1.0, -5.0]), &[1.0, 1.0, frequent, -1.0], 2e-6);

    sandbox.edit_json("state.json", |state| {
        state["features"][0]["transform"] = json!({"name": "rank_gauss"});
    });
    let run = sandbox.stages(&plan("x = { transform = 'rank_gauss' }", ", saved = 'state.json'"));
    run.fails(3, &["state.json", "no `quantiles`"]);
}

#[test]
fn other_rows_than_the_fitted_ones_go_by_the_quantiles() {
    let sandbox = Sandbox::new();
    sandbox.write("rows.csv", "x\n10\n20\n30\n");
    sandbox.write("later.csv", "x\n30\n20\n20\n");
    let stages = plan("x = { transform = 'rank_gauss', out_dtype = 'float16' }", "");
    let stages = stages.replace("{ rows = 'rows', state", "{ rows = 'later', state");
    sandbox.stages(&format!("{stages}\nlater = {{ op = 'read', path = 'later.csv' }}")).succeeds();
    let text = sandbox.text("out/features.csv");
    let found = Vec::from_iter(text.lines().skip(1).map(|line| line.parse().unwrap()));
    assert_near(&found, &[3.46, 0.0, 0.0], 0.01);
}

#[test]
fn many_large_mappings_fit_the_budget_or_are_refused_with_one_that_does() {
    const COLUMNS: usize = 6;
    const WORDS: usize = 60_000;
    let sandbox = Sandbox::new();
    let names = Vec::from_iter((0..COLUMNS).map(|column| format!("c{column}")));
    // Few rows keep the marks small.
    let row = |row: usize| {
        let words = Vec::from_iter((row..WORDS).step_by(100).map(|word| format!("word{word}")));
        vec![words.join(";"); COLUMNS].join(",") + "\n"
    };
    sandbox.write("rows.csv", names.join(",") + "\n" + &String::from_iter((0..100).map(row)));
    sandbox.write("few.csv", names.join(",") + "\n" + &row(0));
    let feature = |name| format!("{name} = {{ transform = 'to_categorical', separator = ';' }}");
    let features = Vec::from_iter(names.iter().map(feature)).join(", ");
    let stages = format!(
        "[stages]
         rows = {{ op = 'read', path = 'rows.csv' }}
         few = {{ op = 'read', path = 'few.csv' }}
         state = {{ op = 'fit', inputs.rows = 'rows', features = {{ {features} }} }}
         made = {{ op = 'transform', inputs = {{ rows = 'few', state = 'state' }} }}
         saved = {{ op = 'write_state', inputs.state = 'state', out = 'state.json' }}"
    );
    let run = |mib: u64| sandbox.stages(&stages).threads(1).args(&format!("--memory {mib}MiB"));
    let refused = run(24).fails(7, &["the state of the features", "use --memory "]);
    let advice = refused.stderr.split("use --memory ").nth(1).unwrap();
    let enough = advice.split("MiB").next().unwrap().parse().unwrap();
    assert!(enough <= 40, "{enough}");
    let outcome = run(enough).succeeds();
    for stage in ["state", "made", "saved"] {
        outcome.stays_within(stage, enough);
    }
    assert_eq!(sandbox.text("state.json").matches("\"word9999\": 59999").count(), COLUMNS);
}
