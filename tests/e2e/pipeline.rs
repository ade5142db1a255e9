//! `build_graph` as small stages: what a change costs, and tables that come from other stages.

use crate::support::files::{read_npy, read_parquet};
use crate::support::{Invocation, Sandbox, assert_same, files_below};

const PLAN: &str = r#"version = 1
params = { parts = 2, seed = 0, feature = "age", missing = "drop", split_seed = 0 }
[stages.graph]
op = "build_graph"
keep = true
missing = "${missing}"
fill_nulls = "nan"
split = [0.5, 0.25, 0.25]
seed = "${split_seed}"
nodes = [{ path = "people.csv", features = "${feature}" }, { path = "more.csv", features = "score" }]
edges = [{ path = "knows.csv", source = "a", destination = "b", features = "years" }]
[stages.parts]
plan = "partitions"
inputs = { edges = "graph.edges", node_features = "graph.node_features", edge_features = "graph.edge_features", ids = "graph.ids" }
params = { parts = "${parts}", seed = "${seed}", method = "random", out = "out", format = "numpy" }
"#;

fn people() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("plan.toml", PLAN);
    sandbox.write("people.csv", "id,age,height\nann,30,160\nbob,40,170\ncy,50,180\ndi,60,190\n");
    sandbox.write("more.csv", "id,score\ncy,0.5\nzed,1.5\nann,2.5\n");
    sandbox.write("knows.csv", "a,b,years\nann,bob,1\nbob,eve,2\ncy,di,3\ndi,ann,4\n");
    sandbox
}

/// The members that ran, and whether the partitioner did.
fn work(run: Invocation) -> (String, bool) {
    let ran = run.succeeds().stages("ran");
    let mut members = Vec::from_iter(ran.iter().filter_map(|name| name.strip_prefix("graph.")));
    let outputs = [
        "edges",
        "node_features",
        "edge_features",
        "ids",
        "negatives",
        "state",
        "masks",
        "edge_masks",
    ];
    members.retain(|name| !outputs.contains(name));
    (members.join(" "), ran.contains(&"parts.owners".to_owned()))
}

#[test]
fn a_change_runs_just_what_depends_on_it_and_gives_the_bytes_of_a_fresh_run() {
    let sandbox = people();
    sandbox.run("plan.toml", "").succeeds();
    let mut settings = String::new();
    for (setting, file, members, partitions) in [
        ("parts=3", None, "", true),
        ("seed=1", None, "", true),
        ("split_seed=1", None, "split0", false),
        (
            "feature=height",
            None,
            "nodes0_features nodes0_features_encode nodes0_features_fit",
            false,
        ),
        (
            "seed=1",
            Some(("more.csv", "id,score\ndi,9.5\n")),
            "nodes1_features nodes1_features_absent nodes1_features_arranged \
             nodes1_features_encode nodes1_features_fit nodes1_ids nodes1_numbers",
            false,
        ),
        (
            "seed=1",
            Some(("knows.csv", "a,b,years\nbob,cy,1\n")),
            "edges0_destinations edges0_features edges0_features_encode edges0_features_fit \
             edges0_ids edges0_sources edges_features_arranged link",
            true,
        ),
    ] {
        settings += &format!(" --set {setting}");
        file.inspect(|(name, text)| sandbox.write(name, text));
        assert_eq!(
            work(sandbox.run("plan.toml", &settings)),
            (members.to_owned(), partitions),
            "{settings}"
        );
    }
    let changed = sandbox.snapshot("out");
    sandbox.forget();
    sandbox.run("plan.toml", &settings).cramped().threads(3).succeeds();
    assert_same(&sandbox.snapshot("out"), &changed);
}

#[test]
fn missing_says_what_becomes_of_a_later_tables_unknown_ids() {
    let sandbox = people();
    sandbox.write("knows.csv", "a,b,years\nann,bob,1\n");
    let run =
        |missing: &str| sandbox.run("plan.toml", &format!("--set parts=1 --set missing={missing}"));
    run("error").fails(3, &["more.csv, line 3", "\"zed\"", "set `missing`"]);
    for (missing, fact, scores) in [
        ("drop", "dropped_node_rows", "[2.5, NaN, 0.5, NaN]"),
        ("add", "added_nodes", "[2.5, NaN, 0.5, NaN, 1.5]"),
    ] {
        assert_eq!(run(missing).succeeds().stage("graph")["facts"][fact], 1);
        let found = read_npy::<f64>(&sandbox.read("out/part0/node_feat-1.npy")).1;
        assert_eq!(format!("{found:?}"), scores);
        assert_eq!(read_parquet(&sandbox.snapshot("out/raw_id_mappings")).num_rows(), found.len());
    }
}

#[test]
fn tables_from_stages_give_what_their_files_do() {
    let sandbox = people();
    sandbox.run("plan.toml", "").succeeds();
    let expected = sandbox.snapshot("out");
    sandbox.forget();
    let mut plan = PLAN.to_owned();
    for name in ["people", "more", "knows"] {
        plan = plan.replace(&format!("path = \"{name}.csv\""), &format!("rows = \"{name}\""));
        plan += &format!("[stages.{name}]\nop = 'read'\npath = '{name}.csv'\n");
    }
    sandbox.write("plan.toml", &plan);
    sandbox.run("plan.toml", "").mpi(3).succeeds();
    assert_same(&sandbox.snapshot("out"), &expected);
    sandbox.run("plan.toml", "--set missing=error").fails(3, &["knows.csv, line 3", "\"eve\""]);
    sandbox.run("plan.toml", "--set feature=aeg --dry-run").fails(3, &["did you mean `age`"]);
    sandbox.write("plan.toml", plan.replace("rows = \"more\"", "rows = \"mor\""));
    sandbox
        .run("plan.toml", "")
        .fails(2, &["plan.toml:10: stages.graph.nodes.1.rows", "did you mean `more`"]);
}

#[test]
fn a_moved_work_directory_and_a_damaged_member_cost_no_more_than_they_must() {
    let sandbox = people();
    sandbox.run("plan.toml", "--work-dir first").succeeds();
    std::fs::rename(sandbox.path("first"), sandbox.path("second")).unwrap();
    assert_eq!(
        work(sandbox.run("plan.toml", "--work-dir second --set parts=3")),
        (String::new(), true)
    );
    let expected = sandbox.snapshot("out");
    std::fs::write(&sandbox.stored_files("second", "graph.link", "edges")[0], "torn").unwrap();
    sandbox.remove("out");
    assert_eq!(
        work(sandbox.run("plan.toml", "--work-dir second --set parts=3").threads(3)),
        ("link".to_owned(), false)
    );
    assert_same(&sandbox.snapshot("out"), &expected);
}

#[test]
fn the_partitioners_seed_in_the_edge_list_plan_leaves_the_split_alone() {
    let sandbox = people();
    let settings = "--set edges=knows.csv --set source=a --set destination=b --set parts=2 --set keep=true --set out=out --set split=[0.5,0.5,0]";
    sandbox.run("edge-list.toml", settings).succeeds();
    let ran = sandbox.run("edge-list.toml", settings).args("--set seed=1").succeeds().stages("ran");
    assert!(
        ran.contains(&"owners".to_owned()) && !ran.iter().any(|name| name.starts_with("graph"))
    );
}

#[test]
fn files_that_waited_for_an_included_plan_go_when_they_are_outdated() {
    let sandbox = people();
    sandbox.run("plan.toml", "--until write_graph --set parts=3").succeeds();
    sandbox.run("plan.toml", "").succeeds();
    let waiting = files_below(&sandbox.path("out/.shuffle"));
    assert!(!waiting.iter().any(|file| file.to_string_lossy().contains("write_graph")));
}

#[test]
fn ids_from_another_stage_are_right_or_refused() {
    let sandbox = Sandbox::new();
    let graph = |file: &str, text: &str, tables: &str| {
        sandbox.write(file, text);
        sandbox.stages(&format!(
            "stages.rows = {{ op = 'read', path = '{file}' }}
            stages.ids = {{ op = 'write', inputs.rows = 'graph.ids', out = 'ids', format = 'csv' }}
            [stages.graph]\nop = 'build_graph'\n{tables}"
        ))
    };
    let edges = "edges = [{ rows = 'rows' }]";
    let padded = "src,dst\na,\" b\"\nb,c\n";
    graph("e.csv", padded, edges).fails(3, &["e.csv, line 2", "\" b\", with blanks"]);
    graph("e.csv", padded, "edges = [{ rows = 'rows', text_ids = true }]").succeeds();
    graph("e.csv", "src,dst\n1,2\n1.23457E+11,2\n", edges).fails(3, &["line 3", "has lost digits"]);
    sandbox.write("e.csv", "src,dst\n1,2\n");
    let nodes = "nodes = [{ rows = 'rows' }]\nedges = [{ path = 'e.csv' }]";
    graph("n.csv", "age,user\n1,2\n", nodes).fails(2, &["`age`; set `id`"]);

    let matrix = "%%MatrixMarket matrix coordinate pattern general\n5 3 1\n1 2\n";
    for table in ["rows = 'rows'", "path = 'm.mtx'"] {
        let ends =
            "source = '1', source_type = 'column', destination = '0', destination_type = 'row'";
        graph("m.mtx", matrix, &format!("edges = [{{ {table}, {ends} }}]")).succeeds();
        let count = |kind: &str| {
            let files = sandbox.snapshot(&format!("ids/{kind}"));
            files.values().map(|text| text.iter().filter(|byte| **byte == b'\n').count() - 1).sum()
        };
        assert_eq!((count("column"), count("row")), (3usize, 5usize));
    }

    sandbox.write(
        "graph.toml",
        "version = 1\ninputs.rows = 'optional'\n[stages.graph]\nop = 'build_graph'\nedges = [{ rows = 'rows' }]",
    );
    sandbox
        .stages("stages.graph.plan = 'graph.toml'")
        .fails(2, &["graph.toml:3", "`rows` names an input that is not given"]);
}
