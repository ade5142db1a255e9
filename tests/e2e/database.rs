//! `database` and its writers. tests/python/test_database.py holds them against their peers.

use serde_json::json;

use crate::support::files::{npy, read_npy};
use crate::support::s3::S3;
use crate::support::{Invocation, Sandbox, Snapshot, assert_same};

const USERS: &str =
    "id,joined,plan\nann,2024-03-01,free\nbob,2024-01-01,plus\ncy,,free\ndee,2024-01-01,free\n";
const ORDERS: &str = "user,placed,price,tags\nann,2024-04-05,4,a|b\nbob,2024-02-01,1,b\n,2024-01-09,2,\n\
    eve,2024-01-20,3,c\nann,2024-02-01,8,b | b\nbob,2024-06-01,16,d|b\nbob,2024-05-01,32,\n";

const DESCRIPTION: &str = "
    stages.pyg = { op = 'write_pyg', inputs.graph = 'db', out = 'out' }
    [stages.db]
    op = 'database'
    val_timestamp = 2024-04-01
    test_timestamp = 2024-05-01
    tables.users = { path = 'users.csv', key = 'id', time = 'joined' }
    [stages.db.tables.orders]
    path = 'orders.csv'
    time = 'placed'
    foreign_keys.buyer = { columns = 'user', table = 'users' }
    multicategorical = 'tags'
    separator = '|'
    [stages.db.tasks.spend]
    entity = 'users'
    events = 'orders'
    window = '30 days'
    label = 'sum(price)'";

fn tables() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("users.csv", USERS);
    sandbox.write("orders.csv", ORDERS);
    sandbox
}

fn integers(sandbox: &Sandbox, file: &str) -> Vec<i64> {
    read_npy(&sandbox.read(&format!("out/{file}.npy"))).1
}

/// The shipped plan with its tables, and what it writes.
fn shipped() -> (Sandbox, Invocation, Snapshot) {
    let sandbox = Sandbox::new();
    sandbox.shuffle("init database").succeeds();
    let run = sandbox.shuffle("run database");
    run.clone().threads(1).succeeds();
    let expected = sandbox.snapshot("out");
    sandbox.forget();
    (sandbox, run, expected)
}

#[test]
fn rows_are_numbered_by_time_and_only_known_rows_are_fitted() {
    let sandbox = tables();
    let outcome = sandbox.stages(DESCRIPTION).threads(3).cramped().succeeds();
    outcome.says(&[
        "orders.csv, line 5",
        "no row has the key \"eve\"",
        "1 rows are older",
        "1 rows have no time",
    ]);
    // The users are bob, dee, ann and cy. The orders have the prices 2, 3, 1, 8, 4, 32 and 16.
    assert_eq!(
        integers(&sandbox, "nodes/users/time"),
        [1704067200, 1704067200, 1709251200, i64::MAX]
    );
    assert_eq!(integers(&sandbox, "edges/orders__f2p_buyer__users/colptr"), [0, 3, 3, 5, 5]);
    assert_eq!(integers(&sandbox, "edges/orders__f2p_buyer__users/row"), [2, 5, 6, 3, 4]);
    assert_eq!(
        integers(&sandbox, "edges/users__rev_f2p_buyer__orders/colptr"),
        [0, 0, 0, 1, 2, 3, 4, 5]
    );
    assert_eq!(integers(&sandbox, "edges/users__rev_f2p_buyer__orders/row"), [0, 2, 2, 0, 0]);

    let index = sandbox.json("out/graph.json");
    assert_eq!(index["edges"][0]["irregular"], json!({"null": 1, "dangling": 1, "older": 1}));
    let columns = &index["nodes"]["orders"]["frame"]["columns"];
    assert_eq!(columns[0]["numbers"]["quantiles"], json!([1.0, 1.75, 2.5, 4.25, 8.0]));
    assert_eq!(
        columns[1]["categories"],
        json!({"kind": "string", "words": ["b", "c"], "counts": [2, 1]})
    );
    assert_eq!(
        integers(&sandbox, "nodes/orders/multicategorical0.offsets"),
        [0, 1, 2, 3, 4, 5, 6, 7]
    );
    let codes = read_npy::<i32>(&sandbox.read("out/nodes/orders/multicategorical0.values.npy")).1;
    assert_eq!(codes, [-1, 1, 0, 0, 0, -1, 0]);

    // A window holds its last moment, and not its seed time. Ann has not joined in February.
    let labels =
        |split| read_npy::<f64>(&sandbox.read(&format!("out/tasks/spend/{split}/label.npy"))).1;
    assert_eq!(integers(&sandbox, "tasks/spend/train/entity"), [0, 1, 0, 1, 0, 1, 2]);
    assert_eq!(labels("train"), [1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]);
    assert_eq!([labels("val"), labels("test")], [[32.0, 0.0, 4.0], [0.0; 3]]);
}

#[test]
fn an_event_in_the_second_of_its_seed_is_known_and_so_no_label() {
    let sandbox = tables();
    let orders = "user,placed,price,tags\nbob,2024-04-01 00:00:00.5,1,\nbob,2024-04-01 00:00:01,2,\nbob,2024-07-01 00:00:00,4,a\n";
    sandbox.write("orders.csv", orders);
    sandbox.stages(DESCRIPTION).succeeds();
    assert_eq!(
        integers(&sandbox, "nodes/orders/time")[0],
        sandbox.json("out/graph.json")["val_timestamp"]
    );
    assert_eq!(read_npy::<f64>(&sandbox.read("out/tasks/spend/val/label.npy")).1, [2.0, 0.0, 0.0]);
}

#[test]
fn keys_meet_however_they_were_saved() {
    let sandbox = Sandbox::new();
    let plan = "
        stages.pyg = { op = 'write_pyg', inputs.graph = 'db', out = 'out' }
        stages.rows = { op = 'read', path = 'b.csv' }
        [stages.db]
        op = 'database'
        tables.a = { path = 'a.csv', key = 'id' }
        tables.b = { rows = 'rows', foreign_keys.a = { columns = 'to', table = 'a' } }";
    for (keys, foreign) in [
        ("5\n7", "7,x\n,x\n5,x"),
        ("5\n7", "7.0,x\n,x\n5.0,x"),
        ("k\n7", "7,x\n8,x\nk,x"),
        ("007\n7", "7,x\n07,x\n007,x"),
        ("+7\n7", "7,x\n,x\n+7,x"),
        ("2024-01-01\n2024-01-02", "2024-01-02,x\n,x\n2024-01-01,x"),
    ] {
        sandbox.write("a.csv", format!("id\n{keys}\n"));
        sandbox.write("b.csv", format!("to,word\n{foreign}\n"));
        sandbox.stages(plan).threads(2).cramped().succeeds();
        assert_eq!(integers(&sandbox, "edges/b__f2p_a__a/row"), [2, 0], "{keys:?}");
        assert_eq!(integers(&sandbox, "edges/b__f2p_a__a/colptr"), [0, 1, 2], "{keys:?}");
    }
    for (keys, foreign, colptr) in [("", "7,x\n", &[0][..]), ("5\n", "", &[0, 0])] {
        sandbox.write("a.csv", format!("id\n{keys}"));
        sandbox.write("b.csv", format!("to,word\n{foreign}"));
        sandbox.stages(&plan.replace(".csv'", ".csv', header = true")).threads(2).succeeds();
        assert_eq!(integers(&sandbox, "edges/b__f2p_a__a/colptr"), colptr);
    }
}

#[test]
fn bad_rows_are_refused_with_their_place() {
    let sandbox = tables();
    let run = sandbox.stages(DESCRIPTION).threads(2);
    for (users, words) in [
        (
            "ann,2024-03-01,a\nbob,2024-01-01,b\nann,2024-01-02,c",
            &["users.csv, line 4", "\"ann\" again", "users.csv, line 2"][..],
        ),
        ("ann,2024-03-01,a\n,2024-01-01,b", &["users.csv, line 3", "`id` is null"]),
        ("1.5,2024-03-01,a\n2,2024-01-01,b", &["users.csv, line 2", "so it is no key"]),
        ("ann,20240301,a\nbob,20240101,b", &["`time` is", "to_timestamp()"]),
    ] {
        sandbox.write("users.csv", format!("id,joined,plan\n{users}\n"));
        run.fails(3, words);
        assert!(!sandbox.exists("out/graph.json"));
    }
    sandbox.write("users.csv", USERS);
    sandbox.write("orders.csv", ORDERS.replace("2024-06-01", "2024-05-30"));
    run.fails(3, &["the test window ends at 2024-05-31", "incomplete"]);
}

#[test]
fn a_wrong_description_is_refused_with_its_cause() {
    let sandbox = tables();
    for (right, wrong, words) in [
        ("table = 'users'", "table = 'user'", "no table `user`; did you mean `users`"),
        ("key = 'id', ", "", "`users` has no `key`"),
        ("columns = 'user'", "columns = ['user', 'price']", "one for each of `users`'s key"),
        ("val_timestamp = 2024-04-01", "", "must both be set"),
        ("2024-05-01", "2024-03-01", "before `val_timestamp`"),
        ("2024-05-01", "'May'", "expected a date"),
        ("30 days", "1 month", "no fixed length"),
        ("30 days", "31 days", "validation window would end after"),
        ("sum(price)", "sum(DISTINCT price)", "expected count(*)"),
        ("sum(price)", "list(item)", "no foreign key `item`"),
        ("sum(price)", "sum(cost)", "no column `cost`"),
        ("separator = '|'", "", "`separator` must say"),
        ("separator = '|'", "drop = 'tags'", "`tags` is in `multicategorical` too"),
        ("separator = '|'", "foreign_key = 'x'", "foreign_keys"),
        ("foreign_keys.buyer", "foreign_keys.a__b", "single `_`"),
        ("time = 'placed'", "", "`orders` has no `time`"),
    ] {
        assert!(DESCRIPTION.contains(right), "{right}");
        sandbox.stages(&DESCRIPTION.replace(right, wrong)).fails(2, &[words]);
    }
}

#[test]
fn only_what_a_writer_reads_is_made_and_a_feature_leaves_the_graph_alone() {
    let sandbox = tables();
    let kept = DESCRIPTION.replace("op = 'database'", "op = 'database'\nkeep = true");
    let ran = sandbox.stages(&kept).succeeds().stages("ran");
    assert!(
        ran.iter().all(|stage| !stage.ends_with("_values") && !stage.contains("_mask_")),
        "{ran:?}"
    );
    let other = kept.replace("separator = '|'", "separator = '|'\ncategorical = 'price'");
    let ran = sandbox.stages(&other).succeeds().stages("ran").join(" ");
    assert_eq!(ran, "db db.frames db.orders_encode db.orders_fit db.orders_frame db.state pyg");
}

#[test]
fn the_bytes_are_the_same_under_mpi_and_after_any_kill() {
    let (sandbox, run, expected) = shipped();
    run.clone().mpi(3).cramped().succeeds();
    assert_same(&sandbox.snapshot("out"), &expected);
    sandbox.forget();
    let eager = json!({"commit_interval": 0, "batch": 2048, "sharded": true});
    let operations = sandbox.traced(&run.clone().threads(2), eager.clone()).len();
    let mut rng = fastrand::Rng::with_seed(1);
    for turn in 0..24 {
        sandbox.forget();
        let mut hooks = eager.clone();
        hooks["fault"] = json!([(operations * turn + rng.usize(..operations)) / 25, {"signal": 9}]);
        assert_eq!(run.clone().threads(2).hooks(hooks).outcome().code, 128 + 9);
        run.clone().threads(1 + turn % 3).hooks(eager.clone()).succeeds();
        assert_same(&sandbox.snapshot("out"), &expected);
    }
}

#[test]
fn tables_work_and_outputs_may_lie_in_a_bucket() {
    let (sandbox, run, expected) = shipped();
    let s3 = S3::start();
    s3.upload(&sandbox, &["tables"]);
    let places = "--set tables=s3://data/tables --set out=s3://data/out --work-dir s3://data/work";
    run.args(places).s3(s3.port).threads(3).succeeds();
    let mut found = s3.snapshot("out");
    found.retain(|name, _| !name.iter().any(|part| part == ".shuffle"));
    assert_same(&found, &expected);
}

#[test]
fn edge_list_writes_the_whole_graph_in_place_of_partitions() {
    let sandbox = Sandbox::new();
    sandbox.write("edges.csv", "src,kind,dst\na,/to/../x,b\nc,/to/../x,a\nb,/to/../x,a\n");
    let settings =
        "--set edges=edges.csv --set relation_column=kind --set out=out --set format=pyg";
    sandbox.run("edge-list.toml", settings).threads(2).succeeds();
    assert!(!sandbox.exists("out/metadata.json"));
    let edges = &sandbox.json("out/graph.json")["edges"][0];
    let array = |key: &str| {
        read_npy::<i64>(&sandbox.read(&format!("out/{}", edges[key].as_str().unwrap()))).1
    };
    assert_eq!([array("colptr"), array("row")], [vec![0, 2, 2, 3], vec![1, 2, 0]]);
}

#[test]
fn a_condition_must_name_a_parameter() {
    let sandbox = Sandbox::new();
    let stage = "params.kind = 'a'\nstages.made = { op = 'generate', unless = { kinds = 'a' } }";
    sandbox.stages(stage).fails(2, &["unless.kinds", "did you mean `kind`"]);
}

#[test]
fn a_table_may_grow_into_a_folder_of_parts_and_shrink_again() {
    let sandbox = Sandbox::new();
    let run = sandbox.stages(
        "stages.db = { op = 'database', tables.t = { path = 't.npy', key = 'values' } }
        stages.pyg = { op = 'write_pyg', inputs.graph = 'db', out = 'out' }",
    );
    for (rows, file) in [(3, ""), ((1 << 20) + 1, "/part-000001.parquet"), (4, "")] {
        sandbox.write("t.npy", npy("<i8", &[rows], &Vec::from_iter(0..rows as i64)));
        run.succeeds();
        assert!(sandbox.path(&format!("out/nodes/t/ids.parquet{file}")).is_file());
    }
}
