//! `construct` as a command. `tests/dgl/test_construct.py` holds its results against gconstruct's.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, StringArray};
use serde_json::{Value, json};

use crate::support::files::parquet;
use crate::support::s3::S3;
use crate::support::{Invocation, Sandbox, assert_same};

const FLAGS: &str = "construct --conf-file config.json --graph-name g --num-parts 3 \
    --add-reverse-edges --output-format DistDGL DGL --use-graphbolt true";

fn construct(sandbox: &Sandbox) -> Invocation {
    sandbox.shuffle(FLAGS).args("--output-dir out --work-dir .shuffle/work --json")
}

fn shop() -> Sandbox {
    let sandbox = Sandbox::new();
    let mut rng = fastrand::Rng::with_seed(3);
    let user = |n: usize| {
        format!("u{n},{},{},{}\n", rng.f32(), ["${x}", "b"][n % 2], ["", "yes", "no"][n % 3])
    };
    sandbox.write(
        "in/users.csv",
        format!("id,spend,${{tag}},label\n{}", String::from_iter((0..60).map(user))),
    );
    let buy = |_| format!("u{},{},{}|{}\n", rng.u8(..60), rng.u8(..20), rng.u8(..25), rng.u8(..25));
    sandbox.write(
        "in/buys.csv",
        format!("user,item,others\n{}", String::from_iter((0..300).map(buy))),
    );
    sandbox.write("in/train.json", String::from_iter((0..40).rev().map(|n| format!("\"u{n}\"\n"))));
    let feature = |column, transform: Value| json!({"feature_col": column, "transform": transform});
    let config = json!({
        "nodes": [{
            "node_type": "user", "node_id_col": "id", "format": {"name": "csv"}, "files": "in/users.csv",
            "features": [
                feature("spend", json!({"name": "rank_gauss"})),
                feature("${tag}", json!({"name": "to_categorical"})),
            ],
            "labels": [{
                "label_col": "label", "task_type": "classification", "label_stats_type": "frequency_cnt",
                "custom_split_filenames": {"train": "in/train.json"},
            }],
        }],
        "edges": [{
            "relation": ["user", "buys", "item"], "source_id_col": "user", "dest_id_col": "item",
            "format": {"name": "csv"}, "files": ["in/buys.csv"],
            "features": [feature("others", json!({"name": "edge_dst_hard_negative", "separator": "|"}))],
            "labels": [{"task_type": "link_prediction"}],
        }],
    });
    sandbox.write("config.json", format!("{config:#}"));
    sandbox
}

#[test]
fn the_bytes_are_the_same_on_any_ranks_after_a_stop_and_from_the_printed_plan() {
    let sandbox = shop();
    construct(&sandbox).args("--dry-run").succeeds();
    assert!(!sandbox.exists("out") && !sandbox.exists(".shuffle"));
    construct(&sandbox).threads(1).succeeds().says(&["20 rows of `user` lack", "left out"]);
    let expected = sandbox.snapshot("out");
    assert!(sandbox.exists("out/part0/fused_csc_sampling_graph.pt"));
    assert!(!sandbox.exists("out/part0/graph.dgl"));
    let counts = &sandbox.json("out/node_label_stats.json")["user"]["label"]["info"];
    assert_eq!(*counts, json!({"0": 13, "1": 13}));
    let user = &sandbox.json("out/data_transform_new.json")["nodes"][0];
    assert_eq!(user["features"][1]["transform"]["mapping"], json!({"${x}": 0, "b": 1}));
    assert_eq!(user["labels"][0]["mapping"], json!({"no": 0, "yes": 1}));
    assert_eq!(construct(&sandbox).succeeds().stages("ran"), [""; 0]);

    sandbox.forget();
    construct(&sandbox).args("--until graph").threads(4).cramped().succeeds();
    let resumed =
        sandbox.shuffle("resume --work-dir .shuffle/work --json").threads(5).cramped().succeeds();
    assert!(resumed.stages("reused").contains(&"graph".to_owned()));
    assert_same(&sandbox.snapshot("out"), &expected);

    sandbox.forget();
    sandbox
        .write("elsewhere/plan.toml", construct(&sandbox).args("--print-plan").succeeds().stdout);
    assert!(!sandbox.exists("out"));
    sandbox.run("elsewhere/plan.toml", "").mpi(3).succeeds();
    assert_same(&sandbox.snapshot("out"), &expected);
}

#[test]
fn its_partitions_can_be_verified_through_the_mapping_files() {
    let sandbox = shop();
    let verify = r#"
        [stages.verify]
        op = "verify"
        after = "parts"
        partitions = "out/g.json"
        inputs = { edges = "graph.edges", owners = "parts.owners", node_features = "graph.node_features" }
    "#;
    sandbox.write("plan.toml", construct(&sandbox).args("--print-plan").succeeds().stdout + verify);
    sandbox.run("plan.toml", "").succeeds().says(&["80 nodes, 600 edges"]);
}

#[test]
fn the_configuration_the_tables_and_the_output_may_be_in_a_bucket() {
    let sandbox = shop();
    let s3 = S3::start();
    construct(&sandbox).succeeds();
    let mut expected = sandbox.snapshot("out");
    let in_bucket = |text: String| text.replace("\"in/", "\"s3://data/in/");
    let state = in_bucket(sandbox.text("out/data_transform_new.json"));
    expected.insert("data_transform_new.json".into(), state.into_bytes());
    s3.upload(&sandbox, &["in"]);
    s3.put("config.json", in_bucket(sandbox.text("config.json")));
    let places = "--conf-file s3://data/config.json --output-dir s3://data/out";
    sandbox.shuffle(FLAGS).args(places).s3(s3.port).threads(3).succeeds();
    assert_same(&s3.snapshot("out"), &expected);
}

#[test]
fn a_fault_in_the_configuration_is_named_by_its_line() {
    let sandbox = shop();
    let config = sandbox.text("config.json");
    for (right, wrong, words) in [
        ("\"rank_gauss\"", "\"tabular\"", "`tabular` is not supported"),
        ("\"rank_gauss\"", "\"rankgauss\"", "did you mean `rank_gauss`"),
        ("\"rank_gauss\"", "\"rank_gauss\", \"epsilon\": 2", "transform.epsilon: expected"),
        ("\"rank_gauss\"", "\"rank_gauss\", \"uniquify\": \"yes\"", "transform.uniquify: invalid"),
        ("\"csv\"", "\"orc\"", "format.name: unknown value `orc`"),
        ("\"csv\"", "\"csv\", \"separator\": \"ab\"", "format.separator: \"ab\" cannot be"),
        ("\"link_prediction\"", "\"link_prediction\", \"split_pct\": [0.9, 0.1, 0.1]", "split_pct"),
        ("\"link_prediction\"", "\"regression\"", "needs a column of labels"),
        ("\"classification\"", "\"link_prediction\"", "links are predicted on edges"),
    ] {
        sandbox.write("config.json", config.replacen(right, wrong, 1));
        let line = 1 + config.lines().position(|line| line.contains(right)).unwrap();
        construct(&sandbox).fails(2, &[&format!("config.json:{line}: "), words]);
    }
    let with_key = |key: &str| {
        let task = "\"task_type\": \"link";
        sandbox.write("config.json", config.replace(task, &format!("\"{key}\": 1, {task}")));
        construct(&sandbox).args("--dry-run")
    };
    for (key, words) in [
        ("split_pc", "did you mean `split_pct`"),
        ("split", "did you mean `split_"),
        ("custom_split_filename", "did you mean `custom_split_filenames`"),
        ("add_reverse_edges", "does not belong here"),
    ] {
        with_key(key).fails(2, &["config.json:", &format!("labels.0.{key}: "), words]);
    }
    sandbox.write(
        "config.json",
        config.replacen('{', "{\"version\": \"gconstruct-runtime-v0.1\",", 1),
    );
    construct(&sandbox).fails(2, &["nodes.0.features.0: ", "no saved `quantiles`"]);
    with_key("comment").succeeds().says(&["config.json:", "comment: this key has no effect"]);
    construct(&sandbox).args("--graph-name a.b").fails(2, &["letters, digits"]);
}

#[test]
fn a_fault_in_a_table_is_named_by_file_line_and_column() {
    let sandbox = shop();
    for (file, more, words) in [
        (
            "in/users.csv",
            "u7,1,b,no\n",
            "users.csv, line 62: column `id`: the id \"u7\" stands twice",
        ),
        (
            "in/users.csv",
            "new,,b,no\n",
            "users.csv, line 62: column `spend`: a number is null or NaN",
        ),
        ("in/buys.csv", "who,1,2\n", "buys.csv, line 302: column `user`: the id \"who\" is not in"),
        ("in/train.json", "[\"u1\", \"u2\"]\n", "train.json, line 41: expected one id a line"),
    ] {
        let whole = sandbox.text(file);
        sandbox.write(file, whole.clone() + more);
        construct(&sandbox).fails(3, &[words]);
        if file != "in/train.json" && !more.starts_with("u7") {
            construct(&sandbox).args("--skip-nonexist-edges --no-feature-validate").succeeds();
        }
        sandbox.write(file, whole);
    }
}

/// Users who follow users, with the edges in `follows.FORMAT`.
fn write_follows(sandbox: &Sandbox, format: &str, edges: &[[Option<String>; 2]]) {
    let user = |n| format!("u{n}\n");
    sandbox.write("users.csv", format!("id\n{}", String::from_iter((0..900).map(user))));
    let column = |end: usize| -> ArrayRef {
        Arc::new(StringArray::from_iter(edges.iter().map(|edge| edge[end].as_ref())))
    };
    sandbox.write("follows.parquet", parquet(vec![("a", column(0)), ("b", column(1))]));
    let line =
        |edge: &[_; 2]| edge.clone().map(Option::<String>::unwrap_or_default).join(",") + "\n";
    sandbox.write("follows.csv", format!("a,b\n{}", String::from_iter(edges.iter().map(line))));
    let config = json!({
        "nodes": [{"node_type": "user", "node_id_col": "id", "format": {"name": "csv"}, "files": "users.csv"}],
        "edges": [{
            "relation": ["user", "follows", "user"], "source_id_col": "a", "dest_id_col": "b",
            "format": {"name": format}, "files": format!("follows.{format}"),
            "labels": [{"task_type": "link_prediction"}],
        }],
    });
    sandbox.write("config.json", config.to_string());
}

fn random_follows() -> Vec<[Option<String>; 2]> {
    let mut rng = fastrand::Rng::with_seed(8);
    (0..5000).map(|_| [(); 2].map(|()| Some(format!("u{}", rng.u16(..900))))).collect()
}

#[test]
fn ids_in_parquet_that_are_only_looked_up_are_not_copied_and_give_the_same_graph() {
    let sandbox = Sandbox::new();
    let edges = random_follows();
    let built = |run: Invocation| {
        let run = run.args("--num-parts 1");
        let copied = run.succeeds().stage("graph.edges0_ids")["bytes_written"].as_u64().unwrap();
        let mut files = sandbox.snapshot("out");
        files.retain(|name, _| !name.ends_with("data_transform_new.json"));
        (copied > 0, files)
    };
    write_follows(&sandbox, "csv", &edges);
    let (is_copied, expected) = built(construct(&sandbox));
    assert!(is_copied);
    write_follows(&sandbox, "parquet", &edges);
    for run in [construct(&sandbox).threads(1), construct(&sandbox).threads(3).cramped()] {
        sandbox.forget();
        let (is_copied, files) = built(run);
        assert!(!is_copied);
        assert_same(&files, &expected);
    }
    // Split files are joined with the ids, so now those are needed as a checkpoint.
    sandbox.write("test.json", json!(edges[0]).to_string() + "\n");
    sandbox.edit_json("config.json", |config| {
        config["edges"][0]["labels"][0]["custom_split_filenames"] = json!({"test": "test.json"});
    });
    assert!(built(construct(&sandbox)).0);
}

#[test]
fn a_fault_in_ids_that_stay_in_parquet_is_named_by_file_row_and_column() {
    for (id, cause) in [
        (None, "column `b` is empty"),
        (Some(""), "column `b` is empty"),
        (Some("who"), "column `b`: the id \"who\" is not in"),
    ] {
        let sandbox = Sandbox::new();
        let mut edges = random_follows();
        edges[1500][1] = id.map(str::to_owned);
        write_follows(&sandbox, "parquet", &edges);
        for run in [construct(&sandbox).threads(1), construct(&sandbox).threads(3).cramped()] {
            run.fails(3, &["follows.parquet, row 1500", cause]);
        }
        construct(&sandbox).args("--skip-nonexist-edges").succeeds().says(&["dropped 1 edges"]);
    }
}

#[test]
fn gsprocessings_settings_all_count_and_its_faults_are_named_in_its_own_words() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", "id;x;v;y\np;1;1|4;b|c\nq;;3|8;c\nr;3;2|6;a\n");
    sandbox.write("b.csv", "id,z\nr,7\np,9\nq,8\n");
    sandbox.write("e.csv", "id,to\np,q\n");
    let data = |file| json!({"format": "csv", "files": [file]});
    let feature = |column, name, kwargs: Value| json!({"column": column, "transformation": {"name": name, "kwargs": kwargs}});
    let config = json!({"version": "gsprocessing-v1.0", "graph": {
        "nodes": [{
            "column": "id",
            "data": {"format": "csv", "files": ["a.csv"], "separator": ";"},
            "features": [
                feature("x", "numerical", json!({"imputer": "mean", "out_dtype": "float64"})),
                feature("v", "multi-numerical", json!({"normalizer": "min-max", "separator": "|"})),
                {"column": "z", "data": data("b.csv")},
            ],
            "labels": [{"column": "y", "type": "classification", "separator": "|",
                        "split_rate": {"train": 1, "val": 0, "test": 0}}],
        }],
        "edges": [{
            "data": data("e.csv"), "source": {"column": "id"}, "relation": {"type": "likes"},
            "dest": {"column": "to", "type": "id"},
            "labels": [{"column": "", "type": "link_prediction"}],
        }],
    }});
    let config = format!("{config:#}");
    sandbox.write("config.json", &config);
    let plan = construct(&sandbox).args("--print-plan --num-parts 1").succeeds().stdout;
    let writer =
        "[stages.rows]\nop = 'write'\ninputs.rows = 'graph.node_features'\nout = 'rows.csv'";
    sandbox.write("plan.toml", plan + writer);
    sandbox.run("plan.toml", "").succeeds();
    let rows = "x_0,v_0,v_1,y_0,y_1,y_2,train_mask,val_mask,test_mask,z_0\n\
                1.0,0.0,0.0,0,1,1,1,0,0,9.0\n2.0,1.0,1.0,0,0,1,1,0,0,8.0\n3.0,0.5,0.5,1,0,0,1,0,0,7.0\n";
    assert_eq!(sandbox.text("rows.csv"), rows);

    for (right, wrong, place) in [
        ("\"mean\"", "\"average\"", "graph.nodes.0.features.0.transformation.kwargs.imputer"),
        ("\"min-max\"", "\"z-score\"", "graph.nodes.0.features.1.transformation.kwargs.normalizer"),
    ] {
        sandbox.write("config.json", config.replace(right, wrong));
        let line = 1 + config.lines().position(|line| line.contains(right)).unwrap();
        construct(&sandbox).fails(2, &[&format!("config.json:{line}: {place}: unknown value")]);
    }
    sandbox.write("config.json", config.replace("\"likes\"", "\"likes\", \"column\": \"kind\""));
    construct(&sandbox).fails(2, &["graph.edges.0.relation.column: ", "`relation_column`"]);
}

#[test]
fn a_format_takes_the_settings_that_the_readers_messages_name() {
    let sandbox = Sandbox::new();
    let configure = |format: serde_json::Value| {
        let ends = json!({
            "relation": ["a", "to", "b"], "source_id_col": "src", "dest_id_col": "dst",
            "format": format, "files": "e.csv",
        });
        sandbox.write("config.json", json!({"edges": [ends]}).to_string());
        sandbox.shuffle("construct --conf-file config.json --output-dir out --graph-name g")
    };
    sandbox.write("e.csv", b"src,dst\nZo\xeb,tea\nAnn\n");
    configure(json!({"name": "csv", "short_rows": "skip"})).fails(3, &["line 2", "`encoding`"]);
    configure(json!({"name": "csv", "encoding": "latin"})).fails(2, &["edges.0.format.encoding"]);
    configure(json!({"name": "csv", "encoding": "latin1", "short_rows": "skip"})).succeeds();
    assert_eq!(sandbox.json("out/g.json")["num_edges"], 1);
}

/// A table of users with this many features, in a configuration.
fn wide_users(features: usize) -> Sandbox {
    let sandbox = Sandbox::new();
    let names = Vec::from_iter((0..features).map(|at| format!("f{at:03}")));
    let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(0..8));
    let columns = names.iter().map(String::as_str).chain(["id"]);
    sandbox.write("users.parquet", parquet(columns.map(|name| (name, numbers.clone())).collect()));
    sandbox.write("follows.csv", "a,b\n0,1\n");
    let feature = |name| json!({"feature_col": name, "transform": {"name": "max_min_norm"}});
    let config = json!({
        "nodes": [{
            "node_type": "user", "node_id_col": "id", "format": {"name": "parquet"},
            "files": "users.parquet", "features": Vec::from_iter(names.iter().map(feature)),
        }],
        "edges": [{
            "relation": ["user", "follows", "user"], "source_id_col": "a", "dest_id_col": "b",
            "format": {"name": "csv"}, "files": "follows.csv",
        }],
    });
    sandbox.write("config.json", config.to_string());
    sandbox
}

#[test]
fn twice_the_features_read_twice_the_bytes_and_so_they_do_from_a_saved_state() {
    let bytes_read = |run: Invocation| {
        let summary = run.args("--no-sync").threads(1).succeeds().summary();
        summary["bytes_read_by_rank"][0].as_u64().unwrap() as f64
    };
    let [small, large] = [70, 140].map(|features| {
        let sandbox = wide_users(features);
        let fitting = bytes_read(construct(&sandbox));
        sandbox.write("state.json", sandbox.read("out/data_transform_new.json"));
        let plan = construct(&sandbox).args("--print-plan").succeeds().stdout;
        let op = "op = \"build_graph\"\n";
        assert!(plan.contains(op));
        sandbox.write("plan.toml", plan.replace(op, &format!("{op}saved = 'state.json'\n")));
        sandbox.forget();
        [fitting, bytes_read(sandbox.run("plan.toml", ""))]
    });
    for (small, large) in small.into_iter().zip(large) {
        assert!(large > small && large < 2.1 * small, "{small} and {large} bytes");
    }
}
