//! Reading and checking plans.

use serde_json::json;

use crate::support::{Sandbox, assert_same, shipped};

fn invalid(name: &str, plan: &str, words: &[&str]) {
    let sandbox = Sandbox::new();
    sandbox.write(name, plan);
    sandbox.shuffle("validate").arg(name).fails(2, words);
    assert!(!sandbox.exists(".shuffle"));
}

#[test]
fn all_faults_are_reported_at_once_with_lines_and_suggestions() {
    let plan = r#"version = 1
[params]
parts = 4
[stages.graph]
op = "generate"
nodse = 5
[stages.owners]
op = "assing"
inputs = { edges = "grahp.edges" }
[stages.typed]
op = "generate"
nodes = "many"
[stages.missing]
op = "assign"
inputs = { edges = "graph.egdes" }
parts = "${part}"
[stages.vague]
op = "renumber"
inputs = { owner = "graph" }
[stages.a]
op = "renumber"
inputs = { owners = "b.ids" }
[stages.b]
op = "renumber"
inputs = { owners = "missing" }
after = ["a"]
[stages.one]
op = "publish"
out = "out"
[stages.two]
op = "publish"
out = "./out/"
[stages."../up"]
op = "generate"
"#;
    let faults = [
        "p.toml:6: stages.graph.nodse: unknown key `nodse`; did you mean `nodes`?",
        "p.toml:8: stages.owners.op: unknown operator `assing`; did you mean `assign`?",
        "p.toml:9: stages.owners.inputs.edges: unknown stage `grahp`; did you mean `graph`?",
        "p.toml:12: stages.typed.nodes: invalid type: string \"many\", expected a whole number",
        "p.toml:15: stages.missing.inputs.edges: `graph` has no output `egdes`; did you mean `edges`?",
        "p.toml:16: stages.missing.parts: unknown parameter `part`; did you mean `parts`?",
        "p.toml:19: stages.vague.inputs.owner: `renumber` has no input `owner`; did you mean `owners`?",
        "`graph` has several outputs; choose from `graph.edges`, `graph.features`",
        "p.toml:20: stages.a: a cycle, in which each stage needs the next: a -> b -> a",
        "p.toml:30: stages.two: stage `one` also writes",
        "p.toml:33: stages.../up: a stage's name is",
    ];
    invalid("p.toml", plan, &faults);
}

#[test]
fn faults_of_the_whole_file() {
    invalid("p.toml", "version = 1\n[stages\n", &["p.toml:2"]);
    invalid("p.toml", "```toml\nversion = 1\n```", &["p.toml:1", "Markdown fence"]);
    invalid("p.toml", "version = 1\n[stages.a]\nop\u{a0}= 'read'", &["p.toml:3", "no-break space"]);
    invalid(
        "p.toml",
        "version = 1\n[stages.a]\nop = 'generate'\nwants = 'b'",
        &["p.toml:4", "`b`"],
    );
    invalid("p.toml", "version = 2\nnews = 1", &["p.toml:1", "version 1, not 2"]);
    invalid("p.toml", "version = 1\n[stage.a]", &["p.toml:2", "did you mean `stages`"]);
    invalid(
        "p.json",
        "{\"version\": 1,\n\"stages\": {\"a\": {},\n\"a\": {}}}",
        &["p.json:3", "`a` stands twice"],
    );
    invalid(
        "p.json",
        "{\"version\": 1, \"stages\": {\n\"a\": {\n\"op\": \"generate\",\n\"seed\": -1}}}",
        &["p.json:4: stages.a.seed"],
    );
    let unpublished = std::fs::read_to_string(shipped("demo.toml"))
        .unwrap()
        .replace("skip = [", "skip = ['publish', ");
    invalid("p.toml", &unpublished, &["stages.write_graph", "would never appear"]);
}

#[test]
fn plans_past_the_limits_are_refused() {
    let nested = |depth: usize| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
    invalid("p.json", &nested(40), &["limit of 32 levels"]);
    invalid("p.json", &nested(1_000_000), &["p.json:1"]);
    invalid("p.toml", &format!("a = {}", nested(1_000_000)), &["p.toml:1"]);
    invalid("p.toml", &format!("{} = 1", ["a"; 100_000].join(".")), &["p.toml:1"]);
    invalid("p.toml", &"#".repeat(17 << 20), &["limit of 16 MiB"]);
    let chain = |count: usize| {
        (1..count).fold("version = 1\n[stages.s0]\nop = 'generate'\n".to_owned(), |plan, at| {
            plan + &format!("[stages.s{at}]\nop = 'generate'\nafter = 's{}'\n", at - 1)
        })
    };
    invalid("p.toml", &chain(10_001), &["limits of 1 to 10000"]);
    let swelling = format!(
        "version = 1\n[params]\na = '{}'\n[stages.s]\nop = 'publish'\nout = '{}'",
        "x".repeat(1 << 20),
        "${a}".repeat(1000)
    );
    invalid("p.toml", &swelling, &["limit of 64 MiB"]);

    let sandbox = Sandbox::new();
    sandbox.write("p.toml", chain(10_000));
    assert!(sandbox.shuffle("validate p.toml").succeeds().stdout.contains("10000 stages"));
}

#[test]
fn settings_keep_the_type_of_their_default() {
    let sandbox = Sandbox::new();
    let validate =
        |settings: &str| sandbox.shuffle("validate").arg(&shipped("demo.toml")).args(settings);
    validate("--set parts=16 --set out=007").succeeds();
    validate("--set parts=many").fails(2, &["--set parts=many", "a whole number"]);
    validate("--set part=2").fails(2, &["did you mean `parts`"]);
    validate("--set parts").fails(2, &["KEY=VALUE"]);
    validate("--set parts=0").fails(2, &["limits of 1 to 65536"]);
    validate("--set format=coo,graphbolt").fails(2, &["mixes formats"]);
}

#[test]
fn json_is_the_same_tree_and_paths_start_from_the_plan_or_the_working_directory() {
    let sandbox = Sandbox::new();
    let text = std::fs::read_to_string(shipped("demo.toml")).unwrap();
    sandbox.write("plans/as-toml.toml", format!("\u{feff}{}", text.replace('\n', "\r\n")));
    sandbox.write(
        "plans/as-json.json",
        json!(toml::from_str::<serde_json::Value>(&text).unwrap()).to_string(),
    );
    sandbox.run("plans/as-toml.toml", "--set nodes=500 --set edges=2000").mpi(2).succeeds();
    sandbox
        .run("plans/as-json.json", "--set nodes=500 --set edges=2000 --set out=${here}")
        .succeeds();
    assert_same(&sandbox.snapshot("${here}"), &sandbox.snapshot("plans/demo-partitions"));
}

#[test]
fn the_schema_and_the_stage_reference_are_current() {
    for (arguments, file) in
        [("schema", "schemas/plan.schema.json"), ("schema --markdown", "docs/stages.md")]
    {
        let stored =
            std::fs::read_to_string(format!("{}/{file}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        assert!(
            Sandbox::new().shuffle(arguments).succeeds().stdout == stored,
            "run: cargo run -- {arguments} > {file}"
        );
    }
}

#[test]
fn a_shipped_plan_runs_by_its_name_unless_a_file_has_that_name() {
    let sandbox = Sandbox::new();
    let run = sandbox.shuffle("run demo --set nodes=50 --set edges=200 --json");
    assert_eq!(run.succeeds().stage("publish")["status"], "ran");
    assert!(sandbox.exists("demo-partitions/metadata.json"));
    assert!(sandbox.shuffle("resume demo --json").succeeds().stages("ran").is_empty());
    sandbox.shuffle("status demo").succeeds();
    sandbox.shuffle("run edgelist").fails(2, &["did you mean `edge-list`"]);
    sandbox.write("demo", "version = 1\nstages.rows = { op = 'read', path = 'a.csv' }");
    run.fails(2, &["no parameter `nodes`"]);
}
