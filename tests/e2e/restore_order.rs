//! Rows that were saved by partition go back into the order of the input.

use serde_json::json;

use crate::support::files::{npy, read_npy};
use crate::support::graph::Graph;
use crate::support::reference::tensor_file;
use crate::support::{Invocation, Sandbox};

const PARTS: usize = 3;
const USERS: usize = 41;

/// By partition: each user's new id and input id.
fn users(sandbox: &Sandbox) -> Vec<Vec<(usize, usize)>> {
    let of_part = |part: usize| {
        let first = &sandbox.json("out/metadata.json")["node_map"]["user"][part][0];
        let ids = tensor_file(sandbox, &format!("out/part{part}/orig_nids.dgl"))["user"].integers();
        (first.as_u64().unwrap() as usize..).zip(ids).collect()
    };
    (0..PARTS).map(of_part).collect()
}

fn partitioned() -> Sandbox {
    let sandbox = Graph::shop(PARTS).saved();
    sandbox.dispatch("").succeeds();
    sandbox
}

fn restore(sandbox: &Sandbox, arguments: &str) -> Invocation {
    sandbox.run("restore-order.toml", "--set partitions=out --set type=user").args(arguments)
}

#[test]
fn several_files_must_end_where_the_partitions_do() {
    let sandbox = partitioned();
    let users = users(&sandbox);
    let ids = Vec::from_iter(users.iter().flatten().map(|(_, id)| *id));
    let [first, second] = [users[0].len(), users[0].len() + users[1].len()];
    for (cuts, fits) in [
        (&[0, USERS][..], true),
        (&[0, 2, first, first, second, USERS], true),
        (&[0, first + 1, second, USERS], false),
        (&[0, first, USERS], false),
    ] {
        for form in ["npy", "csv"] {
            sandbox.remove("emb");
            for (file, ends) in cuts.windows(2).enumerate() {
                let rows = &ids[ends[0]..ends[1]];
                let lines = String::from_iter(rows.iter().map(|id| format!("{id}\n")));
                let bytes = match form {
                    "npy" => npy("<i8", &[rows.len()], rows),
                    _ => format!("value\n{lines}").into_bytes(),
                };
                sandbox.write(&format!("emb/{file}.{form}"), bytes);
            }
            let run = restore(&sandbox, &format!("--set rows=emb/*.{form} --set out=back.npy"));
            if fits {
                run.succeeds();
                assert_eq!(
                    read_npy::<usize>(&sandbox.read("back.npy")).1,
                    Vec::from_iter(0..USERS)
                );
            } else {
                run.fails(3, &[&format!(".{form}: partition"), "other partitions", "`global_id`"]);
            }
        }
    }
}

#[test]
fn rows_with_their_new_ids_may_come_in_any_order_and_be_any_subset() {
    let sandbox = partitioned();
    let mut users = users(&sandbox).concat();
    let save = |rows: &[(usize, usize)]| {
        let lines = rows.iter().map(|(new, id)| format!("{id}.50,{new}\n"));
        sandbox.write("rows.csv", format!("score,global_id\n{}", String::from_iter(lines)));
        restore(&sandbox, "--set rows=rows.csv --set out=back.csv")
    };
    let mut rng = fastrand::Rng::with_seed(1);
    for (count, ranks) in [(USERS, 1), (17, 3), (1, 2)] {
        rng.shuffle(&mut users);
        save(&users[..count]).args("--set keyed=true").threads(ranks).cramped().succeeds();
        let mut ids = Vec::from_iter(users[..count].iter().map(|(_, id)| *id));
        ids.sort_unstable();
        let lines = String::from_iter(ids.iter().map(|id| format!("{id},{id}.50\n")));
        assert_eq!(sandbox.text("back.csv"), format!("id,score\n{lines}"));
    }
    save(&users).succeeds();
    let lines = String::from_iter((0..USERS).map(|id| format!("{id}.50\n")));
    assert_eq!(sandbox.text("back.csv"), format!("score\n{lines}"));

    save(&users[..5]).fails(3, &["5 rows", "`keyed`"]);
    let twice = format!("the `global_id` {} stands twice", users[3].0);
    save(&[&users[..], &users[3..4]].concat()).threads(2).fails(3, &["rows.csv", &twice]);
    let item = sandbox.json("out/metadata.json")["node_map"]["item"][1][0].as_u64().unwrap();
    for stranger in [item as usize, 1 << 40] {
        let run = save(&[users[0], (stranger, 0)]).args("--set keyed=true");
        run.fails(3, &["rows.csv, line 3", "is not a new id of type `user`"]);
    }
}

#[test]
fn the_folder_of_construct_serves_as_it_is() {
    let sandbox = Sandbox::new();
    sandbox.write("knows.csv", "a,b\nx,y\ny,z\nz,w\n");
    let knows = json!({
        "relation": ["user", "knows", "user"], "source_id_col": "a", "dest_id_col": "b",
        "format": {"name": "csv"}, "files": "knows.csv",
    });
    sandbox.write("config.json", json!({"nodes": [], "edges": [knows]}).to_string());
    sandbox.shuffle("construct --conf-file config.json --output-dir out --graph-name g").succeeds();
    sandbox.write("rows.csv", "global_id,score\n3,30\n1,10\n");
    let run = restore(&sandbox, "--set rows=rows.csv --set keyed=true --set out=back.csv");
    run.succeeds();
    assert_eq!(sandbox.text("back.csv"), "id,score\nx,10\nz,30\n");
    sandbox.write("out/h.json", sandbox.read("out/g.json"));
    run.fails(3, &["g.json", "h.json", "name one"]);
}
