//! Nothing of the validation and test sets reaches training.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::files::parquet;
use crate::support::reference::tensor_file;
use crate::support::{Invocation, Sandbox};

const WRITERS: &str = "
[stages.nodes]\nop = 'write'\ninputs.rows = 'graph.node_features'\nout = 'out/nodes'\nformat = 'csv'
[stages.edges]\nop = 'write'\ninputs.rows = 'graph.edge_features'\nout = 'out/edges'\nformat = 'csv'
";

fn build(sandbox: &Sandbox, keys: &str) -> Invocation {
    sandbox.stages(&format!("{WRITERS}[stages.graph]\nop = 'build_graph'\n{keys}"))
}

fn table(sandbox: &Sandbox, name: &str) -> String {
    sandbox.text(&format!("out/{name}/part-000000.csv"))
}

/// The set of each row of a table that has just its three masks. Each must be in exactly one.
fn sets(sandbox: &Sandbox, name: &str) -> Vec<usize> {
    let set = |line: &str| {
        let marks = Vec::from_iter(line.split(',').map(|mark| mark == "1" || mark == "true"));
        let marks = &marks[marks.len() - 3..];
        assert_eq!(marks.iter().filter(|is_marked| **is_marked).count(), 1, "{line}");
        marks.iter().position(|is_marked| *is_marked).unwrap()
    };
    table(sandbox, name).lines().skip(1).map(set).collect()
}

/// Writes two columns of integers, as Parquet or as text.
fn write_pairs(sandbox: &Sandbox, file: &str, names: [&str; 2], rows: &[[i64; 2]], as_text: bool) {
    if as_text {
        let lines = rows.iter().map(|[a, b]| format!("{a},{b}\n"));
        return sandbox.write(file, format!("{}\n{}", names.join(","), String::from_iter(lines)));
    }
    let column = |at: usize| -> ArrayRef {
        Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row[at])))
    };
    sandbox.write(file, parquet(vec![(names[0], column(0)), (names[1], column(1))]));
}

#[test]
fn no_row_changes_its_set_when_others_come_go_or_move_on_any_ranks() {
    const SHARES: &str = "split = [0.7, 0.2, 0.1]";
    let tasks = format!(
        "nodes = [{{ path = 'n', tasks = [{{ task = 'classification', column = 'y', {SHARES} }}] }}]
         edges = [{{ path = 'e', tasks = [{{ task = 'link_prediction', {SHARES} }}] }}]"
    );
    let plain = format!("nodes = [{{ path = 'n' }}]\nedges = [{{ path = 'e' }}]\n{SHARES}");
    let of_edges = format!("edges = [{{ path = 'e' }}]\nsplit_on = 'edges'\n{SHARES}");
    let mut rng = Rng::with_seed(21);
    let pairs = Vec::from_iter((0..900).map(|_| [rng.i64(0..400), rng.i64(0..400)]));
    let mut first_sets = HashMap::new();
    let mut repeats = 0;
    for month in 0..4 {
        let sandbox = Sandbox::new();
        let mut nodes = Vec::from_iter((0..400).filter(|_| rng.f32() < 0.8).map(|id| [id, id % 3]));
        let is_kept = |pair: &&[i64; 2]| pair.iter().all(|id| nodes.iter().any(|n| n[0] == *id));
        let mut edges = Vec::from_iter(pairs.iter().filter(is_kept).copied());
        edges.iter_mut().filter(|_| rng.bool()).for_each(|pair| pair.reverse());
        rng.shuffle(&mut nodes);
        rng.shuffle(&mut edges);
        write_pairs(&sandbox, "n", ["id", "y"], &nodes, month % 2 == 0);
        write_pairs(&sandbox, "e", ["src", "dst"], &edges, month % 2 == 0);

        let node_keys = Vec::from_iter(nodes.iter().map(|[id, _]| [-1, *id]));
        let edge_keys = Vec::from_iter(edges.iter().map(|[a, b]| [*a.min(b), *a.max(b)]));
        let of_nodes = ("nodes/_N", &node_keys);
        let of_pairs = ("edges/_N:_E:_N", &edge_keys);
        for (keys, outputs) in
            [(&tasks, &[of_nodes, of_pairs][..]), (&plain, &[of_nodes]), (&of_edges, &[of_pairs])]
        {
            sandbox.forget();
            let run = build(&sandbox, keys).threads(1 + month);
            if month < 2 { run } else { run.cramped() }.succeeds();
            for (name, keys) in outputs {
                let found = sets(&sandbox, name);
                assert_eq!(found.len(), keys.len());
                for (key, set) in keys.iter().zip(found) {
                    if let Some(first) = first_sets.insert(*key, set) {
                        assert_eq!(set, first, "{key:?} of {name} in month {month}");
                        repeats += 1;
                    }
                }
            }
        }
    }
    assert!(repeats > 4000);
    for (set, share) in [0.7, 0.2, 0.1].into_iter().enumerate() {
        let count = first_sets.values().filter(|own| **own == set).count();
        assert!((count as f64 / first_sets.len() as f64 - share).abs() < 0.04, "{set}: {count}");
    }
}

/// Runs the plan of `construct` as far as its graph, and writes the features.
fn construct(sandbox: &Sandbox, config: &Value, flags: &str) -> Invocation {
    sandbox.write("config.json", config.to_string());
    let words = "construct --conf-file config.json --output-dir parts --graph-name g --print-plan";
    sandbox.write("plan.toml", sandbox.shuffle(words).args(flags).succeeds().stdout + WRITERS);
    sandbox.run("plan.toml", "")
}

fn follows(label: &Value) -> Value {
    json!({
        "relation": ["user", "follows", "user"], "source_id_col": "src", "dest_id_col": "dst",
        "format": {"name": "csv"}, "files": "e.csv", "labels": [label],
    })
}

#[test]
fn construct_gives_both_directions_of_an_edge_one_set_unless_the_graph_is_said_to_be_directed() {
    let sandbox = Sandbox::new();
    let edges = Vec::from_iter((0..300).flat_map(|n| [[n, n + 300], [n + 300, n]]));
    write_pairs(&sandbox, "e.csv", ["src", "dst"], &edges, true);
    let apart = |label: Value| {
        construct(&sandbox, &json!({"edges": [follows(&label)]}), "").succeeds();
        let sets = sets(&sandbox, "edges/user:follows:user");
        assert!((30..100).contains(&sets.iter().filter(|set| **set == 2).count()));
        sets.chunks(2).filter(|both_ways| both_ways[0] != both_ways[1]).count()
    };
    assert_eq!(apart(json!({"task_type": "link_prediction"})), 0);
    // Plans that format 2 has recorded say this.
    assert_eq!(apart(json!({"task_type": "link_prediction", "split_by": "rows"})), 0);
    assert!(apart(json!({"task_type": "link_prediction", "split_by": "directions"})) > 50);
}

#[test]
fn reverse_edges_share_masks_of_any_name_and_the_saved_configuration_adds_them_again() {
    let sandbox = Sandbox::new();
    let line = |n: usize| format!("{n},{},{n},{}\n", n + 1, ["", "1"][n % 2]);
    sandbox.write("e.csv", format!("src,dst,w,held\n{}", String::from_iter((0..4).map(line))));
    let unsplit = json!({
        "task_type": "link_prediction", "split_pct": [0, 0, 0], "mask_field_names": ["held", "x", "y"],
    });
    let mut block = follows(&unsplit);
    block["features"] = json!([{"feature_col": "w"}, {"feature_col": "held"}]);
    let drawn = json!({
        "task_type": "link_prediction", "split_pct": [0, 1, 0], "mask_field_names": ["a", "b", "c"],
    });
    block["labels"] = json!([unsplit, drawn]);
    let expected = "held,a,b,c\n0,0,1,0\n1,0,1,0\n0,0,1,0\n1,0,1,0\n";
    construct(&sandbox, &json!({"edges": [block]}), "--add-reverse-edges").succeeds();
    assert_eq!(table(&sandbox, "edges/user:follows-rev:user"), expected);
    assert!(table(&sandbox, "edges/user:follows:user").starts_with("w_0,held,a,b,c\n"));

    let saved = sandbox.json("parts/data_transform_new.json");
    sandbox.forget();
    construct(&sandbox, &saved, "").succeeds();
    assert_eq!(table(&sandbox, "edges/user:follows-rev:user"), expected);
}

#[test]
fn reverse_edges_get_no_hard_negatives_and_those_of_no_node_at_all_are_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("e.csv", "src,dst,others\nann,pen,ink|cap\nbob,ink,pen|ink\n");
    let run = |separator: &str| {
        sandbox.stages(&format!(
            "stages.out = {{ op = 'write', inputs.rows = 'graph.negatives', out = 'out/hard', format = 'csv' }}
            [stages.graph]\nop = 'build_graph'\nreverse = true
            [[stages.graph.edges]]
            path = 'e.csv'\nsource_type = 'user'\nrelation = 'buys'\ndestination_type = 'item'
            transforms.others = {{ transform = 'edge_dst_hard_negative', separator = '{separator}' }}"
        ))
    };
    run(";")
        .fails(3, &["e.csv", "column `others`", "none is a node of type `item`", "`separator`"]);
    run("|").succeeds();
    assert_eq!(
        sandbox
            .snapshot("out/hard")
            .keys()
            .filter(|name| name.to_string_lossy().contains("-rev"))
            .count(),
        0
    );
    assert!(
        sandbox.snapshot("out/hard").values().any(|rows| rows == b"others_0,others_1\n1,-1\n0,1\n")
    );
}

#[test]
fn split_files_may_have_no_unknown_id_and_none_in_two_sets() {
    let sandbox = Sandbox::new();
    sandbox.write("n.csv", "id,y\nann,0\nbob,1\ncy,0\n");
    sandbox.write("e.csv", "src,dst\nann,bob\nbob,cy\n");
    let files = "split_files = { train = 'train.json', test = 'test.json' }";
    let of_nodes = format!(
        "nodes = [{{ path = 'n.csv', tasks = [{{ task = 'classification', column = 'y', {files} }}] }}]
         edges = [{{ path = 'e.csv' }}]"
    );
    let of_edges = format!(
        "edges = [{{ path = 'e.csv', tasks = [{{ task = 'link_prediction', {files} }}] }}]"
    );
    let run = |keys: &str, missing: &str, train: &str, test: &str| {
        sandbox.forget();
        sandbox.write("train.json", train.replace('\'', "\""));
        sandbox.write("test.json", test.replace('\'', "\""));
        build(&sandbox, &format!("missing = '{missing}'\n{keys}")).threads(2).cramped()
    };
    run(&of_nodes, "error", "'ann'\n", "'cy'\n'zed'\n")
        .fails(3, &["test.json, line 2", "the id \"zed\" is not in", "`missing`"]);
    run(&of_nodes, "drop", "'ann'\n", "'cy'\n'zed'\n").succeeds();
    let rows = "y,train_mask,val_mask,test_mask\n0,1,0,0\n1,0,0,0\n0,0,0,1\n";
    assert_eq!(table(&sandbox, "nodes/_N"), rows);
    run(&of_nodes, "drop", "'ann'\n", "'zed'\n").fails(3, &["test.json", "neither is any other"]);
    run(&of_nodes, "drop", "'ann'\n'bob'\n", "'cy'\n'bob'\n")
        .fails(3, &["test.json, line 2", "\"bob\" is in both `train` and `test`"]);
    run(&of_edges, "error", "['ann', 'bob']\n", "['bob', 'cy']\n['cy', 'ann']\n")
        .fails(3, &["test.json, line 2", "the pair \"cy\", \"ann\" is not in"]);
    run(&of_edges, "error", "['ann', 'bob']\n", "['ann', 'bob']\n").fails(3, &["is in both"]);
}

#[test]
fn the_training_masks_of_edge_list_and_construct_are_balanced() {
    let sandbox = Sandbox::new();
    // A ring whose first quarter is for training.
    let line = |n: usize| format!("{n},{},{}\n", (n + 1) % 200, u8::from(n < 50));
    let lines = String::from_iter((0..200).map(line));
    sandbox.write("e.csv", format!("src,dst,train_mask\n{lines}"));
    let mut block = follows(&json!({"task_type": "link_prediction", "split_pct": [0, 0, 0]}));
    block["features"] = json!([{"feature_col": "train_mask"}]);
    construct(&sandbox, &json!({"edges": [block]}), "--num-parts 2").succeeds();
    let most = |folder: &str, file: &str, key: &str| {
        let count = |part| {
            let tensors = tensor_file(&sandbox, &format!("{folder}/part{part}/{file}_feat.dgl"));
            tensors[key].integers().iter().sum::<usize>()
        };
        let counts = [0, 1].map(count);
        counts[0].max(counts[1]) as f64 / (counts[0] + counts[1]) as f64 * 2.0
    };
    assert!(most("parts", "edge", "user:follows:user/train_mask") <= 1.05);

    let settings = "--set edges=e.csv --set parts=2 --set out=listed --set method=range \
                    --set split=[0.1,0,0] --set split_seed=1";
    for (kind, key) in [("node", "_N/train_mask"), ("edge", "_N:_E:_N/train_mask")] {
        let run = sandbox.run("edge-list.toml", &format!("{settings} --set split_on={kind}s"));
        run.clone().args("--set balance=nodes").succeeds();
        let unbalanced = most("listed", kind, key);
        run.succeeds();
        let balanced = most("listed", kind, key);
        assert!(balanced < 1.1 && balanced < unbalanced, "{kind}: {balanced}, {unbalanced}");
    }
}
