//! Transforms, labels and splits in the tables of `build_graph`.

use std::collections::HashMap;

use serde_json::json;

use crate::support::{Invocation, Sandbox};

const WRITERS: &str = "
[stages]
nodes = { op = 'write', inputs.rows = 'graph.node_features', out = 'out/nodes', format = 'csv' }
edges = { op = 'write', inputs.rows = 'graph.edge_features', out = 'out/edges', format = 'csv' }
state = { op = 'write_state', inputs.state = 'graph.state', out = 'out/state.json' }
";

fn build(sandbox: &Sandbox, keys: &str) -> Invocation {
    sandbox.stages(&format!("{WRITERS}[stages.graph]\nop = 'build_graph'\n{keys}"))
}

fn lines(sandbox: &Sandbox, table: &str) -> Vec<String> {
    sandbox.text(&format!("out/{table}/part-000000.csv")).lines().map(str::to_owned).collect()
}

#[test]
fn one_type_and_one_relation_are_split_at_once_and_labels_may_be_words() {
    let sandbox = Sandbox::new();
    let person = |n: usize| format!("p{n},{}\n", ["cat", "dog", "", "ant", "dog"][n % 5]);
    sandbox.write("people.csv", format!("id,pet\n{}", String::from_iter((0..100).map(person))));
    let pair = |n: usize| format!("p{0},p{1}\np{1},p{0}\n", n % 100, n / 4);
    sandbox.write("knows.csv", format!("src,dst\n{}", String::from_iter((0..400).map(pair))));
    sandbox.write("visits.csv", "src,dst\np1,rome\n");
    let keys = "
        nodes = [{ type = 'person', path = 'people.csv', tasks = [
            { task = 'classification', column = 'pet', split = [0.5, 0.25, 0.125] }] }]
        edges = [
            { source_type = 'person', relation = 'knows', destination_type = 'person', path = 'knows.csv', tasks = [{ task = 'link_prediction' }] },
            { source_type = 'person', relation = 'visits', destination_type = 'city', path = 'visits.csv' }]";
    build(&sandbox, keys).succeeds().says(&["20 rows of `person` lack `pet`"]);
    assert!(!sandbox.exists("out/nodes/city") && !sandbox.exists("out/edges/person:visits:city"));
    let classes = &sandbox.json("out/state.json")["nodes"][0]["labels"][0]["mapping"];
    assert_eq!(*classes, json!({"ant": 0, "cat": 1, "dog": 2}));

    let people = lines(&sandbox, "nodes/person");
    assert_eq!(people[0], "pet,train_mask,val_mask,test_mask");
    let mut counts = HashMap::<_, usize>::new();
    for (n, row) in people[1..].iter().enumerate() {
        let (class, masks) = row.split_once(',').unwrap();
        assert_eq!(class, ["1", "2", "-2147483648", "0", "2"][n % 5]);
        assert!(n % 5 != 2 || masks == "0,0,0");
        *counts.entry(masks).or_default() += 1;
    }
    for (masks, expected) in [("1,0,0", 40), ("0,1,0", 20), ("0,0,1", 10), ("0,0,0", 30)] {
        assert!(counts[masks].abs_diff(expected) < 10, "{counts:?}");
    }

    let knows = lines(&sandbox, "edges/person:knows:person");
    assert!(knows[1..].chunks(2).all(|both_ways| both_ways[0] == both_ways[1]));
    assert!((580..700).contains(&knows.iter().filter(|masks| *masks == "1,0,0").count()));
}

#[test]
fn several_tables_of_a_type_share_their_state_or_are_matched_by_id_or_position() {
    let sandbox = Sandbox::new();
    sandbox.write("people.csv", "id,age\nann,10\nbob,30\ncy,20\n");
    sandbox.write("beside.csv", "size\n1\n2\n3\n");
    sandbox.write("later.csv", "id,score,pet\ncy,5,dog\nzed,6,emu\nann,7,cat\n");
    sandbox.write("old.csv", "src,dst,kind,years\nann,bob,work,0\nbob,eve,golf,8\n");
    sandbox.write("new.csv", "src,dst,kind,years\ncy,ann,club,2\n");
    let edges = ["old.csv", "new.csv"].map(|file| {
        let split = if file == "old.csv" { "[1, 0, 0]" } else { "[0, 0, 1]" };
        format!(
            "{{ path = '{file}', source_type = 'p', relation = 'r', destination_type = 'p', \
               transforms = {{ years.transform = 'max_min_norm', kind.transform = 'to_categorical' }}, \
               tasks = [{{ task = 'link_prediction', split = {split} }}] }}"
        )
    });
    let keys = format!(
        "homogeneous = true\nmissing = 'drop'\nreverse = true\nreverse_data = 'masks'\nkeep = true
         nodes = [
            {{ type = 'p', path = 'beside.csv', by_position = true, transforms.size = {{}} }},
            {{ type = 'p', path = 'people.csv', transforms.age.transform = 'max_min_norm' }},
            {{ type = 'p', path = 'later.csv', transforms.score.imputer = 'mean', tasks = [
                {{ task = 'classification', column = 'pet', split = [1, 0, 0] }}] }}]
         edges = [{}]",
        edges.join(", ")
    );
    build(&sandbox, &keys)
        .threads(3)
        .cramped()
        .succeeds()
        .says(&["1 nodes of type `_N` have no row"]);
    let nodes = [
        "size_0,age_0,score_0,pet,train_mask,val_mask,test_mask",
        "1.0,0.0,7.0,0,1,0,0",
        "2.0,1.0,6.0,-2147483648,0,0,0",
        "3.0,0.5,5.0,1,1,0,0",
    ];
    assert_eq!(lines(&sandbox, "nodes/_N"), nodes);
    let edges = [
        "kind_0,kind_1,kind_2,test_mask,train_mask,val_mask,years_0",
        "0,0,1,0,1,0,0.0",
        "1,0,0,1,0,0,0.25",
        "0,0,1,0,1,0,0.0",
        "1,0,0,1,0,0,0.25",
    ];
    assert_eq!(lines(&sandbox, "edges/_N:_E:_N"), edges);

    let ran = |keys: &str| build(&sandbox, keys).succeeds().stages("ran").join(" ");
    let other = ran(&keys.replace("age.transform = 'max_min_norm'", "age.transform = 'standard'"));
    let of_age = "graph.nodes1_encode_age graph.nodes1_fit_age";
    assert_eq!(
        other,
        format!("graph graph.masks graph.node_features {of_age} graph.state nodes state")
    );
    sandbox.write("beside.csv", "size\n1\n2\n");
    build(&sandbox, &keys).fails(3, &["beside.csv: the table has 2 rows", "one of 3"]);
}

#[test]
fn the_marked_edges_are_balanced_over_the_partitions() {
    let sandbox = Sandbox::new();
    let edge =
        |n: usize| format!("{},{},{}\n", n / 2, (n / 2 + 1 + n % 2) % 400, u8::from(n < 100));
    sandbox.write("ring.csv", format!("src,dst,mark\n{}", String::from_iter((0..800).map(edge))));
    let most_marked = |inputs: &str, params: &str| {
        let stages = format!(
            "[stages]
             graph = {{ op = 'build_graph', edges = [{{ path = 'ring.csv', features = 'mark' }}] }}
             [stages.parts]
             plan = 'partitions'
             inputs = {{ edges = 'graph.edges', edge_features = 'graph.edge_features' {inputs} }}
             params = {{ parts = 4, out = 'out', format = 'numpy' {params} }}"
        );
        sandbox.stages(&stages).succeeds();
        let marks = sandbox
            .snapshot("out")
            .into_iter()
            .filter(|(name, _)| name.to_str().unwrap().contains("edge_feat"));
        let count =
            |(_, file): (_, Vec<u8>)| crate::support::files::read_npy::<i64>(&file).1.iter().sum();
        marks.map(count).max().unwrap_or(0i64)
    };
    assert!(most_marked("", "") >= 50);
    // All but two nodes have an even number of marked edges, so four times 25 cannot be.
    assert_eq!(most_marked(", edge_masks = 'graph.edge_features'", ", mask_names = 'mark'"), 26);
}
