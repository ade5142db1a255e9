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
        ("1\n2\n?", "transform = 'classes'", &["rows.csv", "among its numbers"]),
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
