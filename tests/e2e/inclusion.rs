//! Plans that include plans.

use crate::support::{Sandbox, assert_same, shipped};

const LARGE: &str = r#"version = 1
inputs = { rows = "required", allowed = "optional" }
outputs = { rows = "kept", known = "known" }
params = { least = 0, copy = "copy.csv" }
[stages]
kept = { op = "select", inputs.rows = "rows", where = "n >= ${least}" }
known = { op = "join", inputs = { left = "kept", right = "allowed" }, on = "n", how = "semi" }
copy = { op = "write", inputs.rows = "kept", out = "${copy}" }
"#;

fn with_library() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", "n\n1\n2\n3\n");
    sandbox.write("lib/large.toml", LARGE);
    sandbox
}

const ROWS: &str = "[stages]\nrows = { op = 'read', path = 'in.csv' }\n";

#[test]
fn inputs_params_and_outputs_pass_and_paths_start_where_they_are_spelt() {
    let sandbox = with_library();
    let run = sandbox.stages(&format!(
        "{ROWS}two = {{ plan = 'lib/large.toml', inputs.rows = 'rows', params.least = 2 }}
        three = {{ plan = 'lib/large', inputs = {{ rows = 'two.rows', allowed = 'rows' }}, params = {{ least = 3, copy = 'three.csv' }} }}
        write = {{ op = 'write', inputs.rows = 'three.known', out = 'out.csv' }}"
    ));
    assert_eq!(
        run.clone().args("--until two").succeeds().stages("ran"),
        ["rows", "two.copy", "two.kept"]
    );
    run.clone().args("--until kept").fails(2, &["several stages", "`three.kept`, `two.kept`"]);
    assert!(
        run.clone().args("--until known").succeeds().stages("ran").contains(&"three.known".into())
    );
    run.clone().mpi(2).succeeds();
    assert_eq!(sandbox.text("lib/copy.csv"), "n\n2\n3\n");
    assert_eq!(sandbox.text("three.csv"), "n\n3\n");
    assert_eq!(sandbox.text("out.csv"), "n\n3\n");

    let dot = sandbox.shuffle("graph").succeeds().stdout;
    assert!(
        dot.contains("label=\"two\"") && dot.contains("\"two.kept\" -> \"three.kept\""),
        "{dot}"
    );
    assert!(
        sandbox
            .shuffle("graph --format mermaid")
            .succeeds()
            .stdout
            .contains("subgraph g1 [\"three\"]")
    );
    sandbox.shuffle("report").succeeds();
    assert!(sandbox.text("report.html").contains("two (lib"));
}

#[test]
fn resume_takes_the_included_text_that_was_recorded_and_run_the_new_one() {
    let sandbox = with_library();
    let run =
        sandbox.stages(&format!("{ROWS}a = {{ plan = 'lib/large.toml', inputs.rows = 'rows' }}"));
    run.clone().args("--until rows").succeeds();
    sandbox.write("lib/large.toml", LARGE.replace("least = 0", "least = 3"));
    sandbox.shuffle("resume").succeeds();
    assert_eq!(sandbox.text("lib/copy.csv"), "n\n1\n2\n3\n");
    run.succeeds();
    assert_eq!(sandbox.text("lib/copy.csv"), "n\n3\n");
}

#[test]
fn a_key_does_not_depend_on_where_its_plan_was_included() {
    let sandbox = with_library();
    let recipe = |name: &str| {
        sandbox
            .stages(&format!("{ROWS}{name} = {{ plan = 'lib/large.toml', inputs.rows = 'rows' }}"))
            .succeeds();
        let folder = sandbox.result(".shuffle/plan", &format!("{name}.copy"));
        let recipe = sandbox.json(&format!("{folder}/manifest.json"))["body"]["recipe"].take();
        sandbox.forget();
        recipe
    };
    let first = recipe("a");
    assert_eq!(first["op"], "write");
    assert_eq!(first, recipe("b"));
}

#[test]
fn a_fault_names_its_file_and_line_and_the_chain_that_led_there() {
    let sandbox = with_library();
    sandbox.write("lib/large.toml", LARGE.replace("where =", "were ="));
    sandbox.write("lib/middle.toml", "version = 1\ninputs.x = 'required'\n\n[stages.inner]\nplan = 'large.toml'\ninputs.rows = 'x'");
    let chain = "lib/large.toml:6: stages.kept.were: unknown key `were`; did you mean `where`?
  included by stage `inner` at lib/middle.toml:4
  included by stage `outer` at plan.toml:4";
    sandbox
        .stages(&format!("{ROWS}outer = {{ plan = 'lib/middle.toml', inputs.x = 'rows' }}"))
        .fails(2, &[chain]);
}

#[test]
fn faults_of_the_including_stage() {
    let sandbox = with_library();
    let large = "plan = 'lib/large.toml', inputs.rows = 'rows'";
    for (stages, words) in [
        ("a = { plan = 'partitons' }".to_owned(), "did you mean `partitions`"),
        ("a = { plan = 'gone.toml' }".to_owned(), "gone.toml"),
        ("a = { plan = 'lib/large.toml' }".to_owned(), "needs the input `rows`"),
        (format!("a = {{ {large}, inputs.alowed = 'rows' }}"), "did you mean `allowed`"),
        (
            format!("a = {{ {large}, inputs.allowed = 'row' }}"),
            "a.inputs.allowed: unknown stage `row`",
        ),
        (format!("a = {{ {large}, params.lest = 1 }}"), "did you mean `least`"),
        (format!("a = {{ {large}, least = 1 }}"), "unknown key `least`"),
        (format!("a = {{ {large}, skip = 'cpy' }}"), "did you mean `copy`"),
        (
            format!("a = {{ {large} }}\nb = {{ op = 'distinct', inputs.rows = 'a.kept' }}"),
            "`a` has no output `kept`",
        ),
        (
            format!("a = {{ {large}, prefix = false }}\nkept = {{ op = 'generate' }}"),
            "two stages would be named `kept`",
        ),
        (
            "a = { plan = 'lib/large.toml', inputs.rows = ['rows', 'rows'] }".to_owned(),
            "expected one stage",
        ),
        ("a = { plan = 'lib/large.toml', inputs.rows = 'a.rows' }".to_owned(), "a.kept -> a.kept"),
        ("a = { plan = 'plan.toml' }".to_owned(), "plan.toml -> plan.toml"),
    ] {
        sandbox.stages(&format!("{ROWS}{stages}")).fails(2, &[words, "plan.toml:"]);
    }
}

#[test]
fn inclusions_past_the_limits_are_refused_quickly() {
    let sandbox = Sandbox::new();
    let tower = |levels: usize, width: usize| {
        for level in 0..levels {
            let stages =
                (0..width).map(|at| format!("stages.s{at}.plan = 'p{}.toml'\n", level + 1));
            sandbox.write(
                &format!("p{level}.toml"),
                format!("version = 1\n{}", String::from_iter(stages)),
            );
        }
        sandbox.write(&format!("p{levels}.toml"), "version = 1\nstages.last.op = 'generate'");
        sandbox.shuffle("validate p0.toml")
    };
    tower(16, 1).succeeds();
    tower(17, 1).fails(2, &["limit of 16 levels"]);
    tower(15, 10).fails(2, &["limit of"]);
    sandbox.write(
        "loop.toml",
        "version = 1\ninputs.x = 'required'\noutputs.y = 'x'\nstages.g.op = 'generate'",
    );
    sandbox.stages("stages.a = { plan = 'loop.toml', inputs.x = 'a.y' }").fails(2, &["a cycle"]);
}

#[test]
fn the_shipped_partitions_plan_is_valid_alone_but_runs_only_inside_another() {
    let sandbox = Sandbox::new();
    sandbox.shuffle("init partitions").succeeds();
    sandbox.shuffle("validate partitions.toml").succeeds();
    sandbox.run("partitions.toml", "").fails(2, &["needs the input `edges`"]);

    sandbox
        .shuffle("run --set nodes=300 --set edges=900 --set out=demo")
        .arg(&shipped("demo.toml"))
        .succeeds();
    let own = "[stages]\ngraph = { op = 'generate', nodes = 300, edges = 900 }
        [stages.parts]\nplan = 'partitions'\nskip = ['write_node_ids', 'write_edge_ids']
        inputs = { edges = 'graph.edges', node_features = 'graph.features', masks = 'graph.features' }
        params = { parts = 4, out = 'out' }";
    sandbox.stages(own).succeeds();
    assert_same(&sandbox.snapshot("out"), &sandbox.snapshot("demo"));
}

#[test]
fn paths_in_a_default_list_start_where_the_parameter_before_them_does() {
    let sandbox = with_library();
    sandbox.write("lib/in.csv", "n\n9\n");
    sandbox.write(
        "lib/copy.toml",
        "version = 1\nparams = { folder = '.', files = ['${folder}/in.csv'] }\n[stages]
        rows = { op = 'read', path = '${files}' }
        copy = { op = 'write', inputs.rows = 'rows', out = '${folder}/out.csv' }",
    );
    sandbox.stages("stages.a = { plan = 'lib/copy.toml', params.folder = '.' }").succeeds();
    assert_eq!(sandbox.text("out.csv"), sandbox.text("in.csv"));
}

#[test]
fn a_fault_that_only_the_data_shows_has_its_line_and_chain_too() {
    let sandbox = with_library();
    sandbox.write("in.csv", "m\n1\n");
    sandbox
        .stages(&format!("{ROWS}two = {{ plan = 'lib/large.toml', inputs.rows = 'rows' }}"))
        .args("--dry-run")
        .fails(2, &["no column `n`", "at lib/large.toml:6", "by stage `two` at plan.toml:4"]);
}

#[test]
fn a_name_that_may_mean_a_shipped_plan_or_a_file_is_refused() {
    let sandbox = with_library();
    sandbox.write("sort.toml", LARGE);
    sandbox
        .stages(&format!("{ROWS}own = {{ plan = 'sort', inputs.rows = 'rows' }}"))
        .fails(2, &["plan.toml:4", "may mean the shipped plan", "write \"sort.toml\""]);
}
