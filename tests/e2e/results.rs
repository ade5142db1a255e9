//! Results are found by key, and their packs are freed when nothing refers to them.

use crate::support::{Sandbox, assert_same, files_below};

fn pack_bytes(sandbox: &Sandbox) -> u64 {
    let mut files = files_below(&sandbox.path(".shuffle"));
    files.retain(|file| file.extension().is_some_and(|ending| ending == "pack"));
    files.iter().map(|file| file.metadata().unwrap().len()).sum()
}

#[test]
fn renaming_stages_reruns_nothing_and_their_later_results_replace_these() {
    let sandbox = Sandbox::new();
    sandbox.write("rows.csv", "key,word\n3,c\n1,a\n2,b\n");
    let plan = |[rows, sorted, tasks, out]: [&str; 4], retries: u32| {
        sandbox.stages(&format!(
            "[stages]
            {rows} = {{ op = 'read', path = 'rows.csv' }}
            {sorted} = {{ op = 'sort', inputs.rows = '{rows}', key = 'key', keep = true }}
            {out} = {{ op = 'write', inputs.rows = '{tasks}', out = 'out', format = 'csv' }}
            [stages.{tasks}]
            op = 'map'
            inputs.rows = '{sorted}'
            command = ['sh', '-c', 'echo \"$1\" | tee -a started', 'sh', '{{word}}']
            retries = {retries}"
        ))
    };
    assert_eq!(plan(["a", "b", "c", "d"], 0).succeeds().stages("ran").len(), 4);
    let expected = sandbox.snapshot("out");
    let folders =
        || std::fs::read_dir(sandbox.path(".shuffle/plan/shuffle-stages")).unwrap().count();
    let count = folders();
    for names in [["w", "x", "y", "z"], ["z", "y", "x", "w"]] {
        assert_eq!(plan(names, 0).succeeds().stages("ran"), [""; 0], "{names:?}");
    }
    // The journal of the commands is found under another name too.
    let tuned = plan(["z", "y", "other", "w"], 1).succeeds();
    assert_eq!(tuned.stage("other")["facts"]["tasks_reused"], 3);
    assert_eq!(sandbox.text("started").lines().count(), 3);
    assert_same(&sandbox.snapshot("out"), &expected);

    sandbox.write("rows.csv", "key,word\n4,d\n");
    let changed = plan(["z", "y", "other", "w"], 1).succeeds();
    assert_eq!(changed.stage("z")["reason"], "rows.csv changed");
    // Only the result of `x`, which was renamed and changed at once, has no stage to replace it.
    assert_eq!(folders(), count + 1);
}

#[test]
fn two_stages_with_the_same_commands_each_run_them_once() {
    let sandbox = Sandbox::new();
    let task = "{ op = 'map', values = [{ n = 1 }], command = ['sh', '-c', 'echo >> started'] }";
    let plan = format!("stages = {{ a = {task}, b = {task} }}");
    assert_eq!(sandbox.stages(&plan).succeeds().stages("ran"), ["a", "b"]);
    assert!(sandbox.stages(&plan).succeeds().stages("ran").is_empty());
    assert_eq!(sandbox.text("started").lines().count(), 2);
}

const PEOPLE: &str = "{ type = 'person', path = 'people.csv', features = 'age' }";
const KNOWS: &str = "{ path = 'knows.csv', relation = 'knows', source_type = 'person', \
                     destination_type = 'person', source = 'a', destination = 'b', features = 'years' }";

fn graph_plan(keep: bool, nodes: &str, edges: &str) -> String {
    format!(
        "[stages.graph]
        op = 'build_graph'
        keep = {keep}
        nodes = [{nodes}]
        edges = [{edges}]
        [stages.parts]
        plan = 'partitions'
        inputs.graph = 'graph'
        params = {{ parts = 2, method = 'random', out = 'out' }}"
    )
}

fn people(count: u32) -> Sandbox {
    let sandbox = Sandbox::new();
    let people = String::from_iter((0..count).map(|at| format!("person{at},{}\n", at % 90)));
    sandbox.write("people.csv", format!("id,age\n{people}"));
    let knows =
        (0..4 * count).map(|at| format!("person{},person{},{}\n", at / 4, at * 7 % count, at % 9));
    sandbox.write("knows.csv", format!("a,b,years\n{}", String::from_iter(knows)));
    sandbox
}

#[test]
fn inserting_tables_reads_and_numbers_no_other_again() {
    let sandbox = people(50);
    sandbox.stages(&graph_plan(true, PEOPLE, KNOWS)).succeeds();
    sandbox.write("towns.csv", "id,size\nrome,3\noslo,1\n");
    sandbox.write("roads.csv", "from,to\nrome,oslo\n");
    let nodes = format!("{{ type = 'town', path = 'towns.csv', features = 'size' }}, {PEOPLE}");
    let roads = "{ path = 'roads.csv', relation = 'road', source_type = 'town', destination_type = 'town' }";
    let plan = graph_plan(true, &nodes, &format!("{roads}, {KNOWS}"));
    let ran = sandbox.stages(&plan).succeeds().stages("ran");
    let of_old_tables =
        |name: &&String| ["nodes1", "edges1", "number1"].iter().any(|table| name.contains(table));
    assert_eq!(Vec::from_iter(ran.iter().filter(of_old_tables)), [""; 0]);
    assert!(
        ran.contains(&"graph.nodes0_ids".to_owned())
            && ran.contains(&"graph.edges0_ids".to_owned())
    );
    let expected = sandbox.snapshot("out");
    sandbox.forget();
    sandbox.stages(&plan).succeeds();
    assert_same(&sandbox.snapshot("out"), &expected);
}

#[test]
fn a_graphs_checkpoints_go_once_it_is_partitioned_unless_it_is_kept() {
    let sandbox = people(5000);
    sandbox.stages(&graph_plan(true, PEOPLE, KNOWS)).succeeds();
    let kept = pack_bytes(&sandbox);
    assert!(kept > sandbox.read("knows.csv").len() as u64, "{kept}");
    let expected = sandbox.snapshot("out");
    let freed = sandbox.stages(&graph_plan(false, PEOPLE, KNOWS)).succeeds();
    assert!(freed.stages("ran").is_empty());
    // The assignment is left: a byte a node.
    assert!((1..=2 * 5000).contains(&pack_bytes(&sandbox)), "{}", pack_bytes(&sandbox));

    sandbox.forget();
    sandbox.stages(&graph_plan(false, PEOPLE, KNOWS)).threads(3).succeeds();
    assert!((1..=2 * 5000).contains(&pack_bytes(&sandbox)), "{}", pack_bytes(&sandbox));
    sandbox.remove("out");
    let again = sandbox.stages(&graph_plan(false, PEOPLE, KNOWS)).succeeds();
    assert_eq!(again.stage("parts.owners")["status"], "reused");
    assert_same(&sandbox.snapshot("out"), &expected);
}

#[test]
fn a_whole_graph_is_its_parts() {
    let sandbox = people(50);
    let plan = graph_plan(false, PEOPLE, KNOWS);
    sandbox.stages(&plan).succeeds();
    let whole = sandbox.snapshot("out");
    assert!(whole.keys().any(|file| file.starts_with("raw_id_mappings")));
    sandbox.forget();
    let parts = "inputs = { edges = 'graph', node_features = 'graph.node_features', \
                 edge_features = 'graph.edge_features', ids = 'graph.ids' }";
    sandbox.stages(&plan.replace("inputs.graph = 'graph'", parts)).succeeds();
    assert_same(&sandbox.snapshot("out"), &whole);
    let one_part = plan.replace("inputs.graph = 'graph'", "inputs.graph = 'graph.edges'");
    sandbox.stages(&one_part).fails(2, &["`graph.edges` is one output"]);
    let none = plan.replace("inputs.graph = 'graph'", "");
    sandbox.stages(&none).fails(2, &["needs the input `edges`, or `graph`"]);
}

#[test]
fn a_wrong_wire_is_the_plans_error_before_any_file_is_looked_at() {
    let sandbox = Sandbox::new();
    for (stage, words) in [
        (
            "op = 'assign', inputs.edges = 'some', parts = 2",
            "expected a graph, but `some` gives tables",
        ),
        (
            "op = 'renumber', inputs.owners = 'rows'",
            "expected an assignment, but `rows` gives tables",
        ),
        ("op = 'distinct', inputs.rows = 'written'", "expected tables, but `written` gives files"),
        (
            "op = 'publish', inputs.files = 'rows', out = 'o'",
            "expected files, but `rows` gives tables",
        ),
    ] {
        sandbox.stages(&format!(
            "[stages]
            rows = {{ op = 'read', path = 'absent.csv' }}
            some = {{ op = 'select', inputs.rows = 'rows' }}
            written = {{ op = 'write', inputs.rows = 'rows', out = 'out.csv' }}
            wrong = {{ {stage} }}"
        ));
        sandbox
            .shuffle("validate plan.toml")
            .fails(2, &["plan.toml:6", "stages.wrong.inputs", words]);
    }
}

#[test]
fn a_hook_that_changes_results_changes_their_keys() {
    let sandbox = Sandbox::new();
    let run = || sandbox.run("demo.toml", "--set nodes=300 --set edges=900 --until owners");
    run().hooks(serde_json::json!({"hot_sweeps": 1})).succeeds();
    assert_eq!(run().succeeds().stage("owners")["status"], "ran");
}

#[test]
fn a_twin_that_comes_earlier_leaves_a_stage_its_result() {
    let sandbox = Sandbox::new();
    sandbox.write("rows.csv", "n\n1\n");
    let plan = "[stages]
        b = { op = 'read', path = 'rows.csv' }
        tasks = { op = 'map', inputs.rows = 'b', command = ['sh', '-c', 'echo >> started'] }";
    sandbox.stages(plan).succeeds();
    let with_twin = format!("{plan}\na = {{ op = 'read', path = 'rows.csv' }}");
    assert_eq!(sandbox.stages(&with_twin).succeeds().stages("ran"), ["a"]);
    sandbox.forget();
    sandbox.stages(&with_twin).args("--until tasks").succeeds();
    assert_eq!(sandbox.stages(&with_twin).succeeds().stages("ran"), ["a"]);
    assert_eq!(sandbox.text("started").lines().count(), 2);
}

#[test]
fn commands_run_again_if_others_of_their_stage_have_run_since() {
    let sandbox = Sandbox::new();
    for (name, word) in [("old", "first"), ("new", "second"), ("new", "first")] {
        let command = format!("['sh', '-c', 'echo {word} > said']");
        sandbox
            .stages(&format!(
                "stages.{name} = {{ op = 'map', range = [0, 1], command = {command} }}"
            ))
            .succeeds();
        assert_eq!(sandbox.text("said").trim(), word);
    }
}

#[test]
fn a_result_that_is_made_again_keeps_its_key_through_a_kill() {
    let sandbox = Sandbox::new();
    sandbox.write("rows.csv", "n\n1\n");
    let plan = "[stages]
        b = { op = 'read', path = 'rows.csv' }
        tasks = { op = 'map', inputs.rows = 'b', command = ['sh', '-c', 'echo >> started'] }";
    // As the second of two twins, `b` gets a key that it would not get alone.
    sandbox.stages(&format!("{plan}\na = {{ op = 'read', path = 'rows.csv' }}")).succeeds();
    sandbox.shuffle("clean").succeeds();
    let wider = format!("{plan}\nsorted = {{ op = 'sort', inputs.rows = 'b', key = 'n' }}");
    for operation in 1.. {
        let hooks = serde_json::json!({"fault": [operation, {"signal": 9}]});
        if sandbox.stages(&wider).threads(1).hooks(hooks).outcome().code == 0 {
            break;
        }
    }
    assert_eq!(sandbox.text("started").lines().count(), 1);
}
