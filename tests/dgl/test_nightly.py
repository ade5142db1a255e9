"""A build on the last output: numbers, partitions, fitted state, and learned rows."""

import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from conftest import ROOT, script, shuffle, snapshot
from constructed import load

CRAMPED = {"batch": 256, "piece": 200, "extent": 64, "hosts": 2, "wide_ids": True, "sharded": True}
pytestmark = pytest.mark.usefixtures("here")


def save(path, **columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def save_edges(path, edges):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("src,dst\n" + "".join(f"{a},{b}\n" for a, b in edges))


def raw_ids(out, node_type="_N"):
    whole = Path(out, "nodes", node_type, "ids.parquet")
    path = whole if whole.exists() else Path(out, "raw_id_mappings", node_type)
    return pq.read_table(path)["orig"].to_pylist()


def communities(rng, nodes, count):
    """Most edges stay within one of four groups of names."""
    sources = rng.integers(0, nodes, count)
    near = rng.integers(0, nodes // 4, count) * 4 + sources % 4
    destinations = np.where(rng.random(count) < 0.9, near, rng.integers(0, nodes, count))
    return [(f"n{a}", f"n{b}") for a, b in zip(sources, destinations, strict=True)]


def in_partition_order(out):
    """The raw ids of each partition of the format `numpy`."""
    index, ids = json.loads(Path(out, "metadata.json").read_text()), raw_ids(out)
    files = (index[f"part-{part}"]["orig_nids"]["_N"] for part in range(index["num_parts"]))
    return [[ids[node] for node in np.load(Path(out, file))] for file in files]


def owners(out):
    return {id: part for part, ids in enumerate(in_partition_order(out)) for id in ids}


@pytest.mark.parametrize("seed, format", enumerate("coo csc csr graphbolt numpy pyg".split()))
def test_survivors_keep_their_order_and_the_changes_are_counted(seed, format):
    rng = np.random.default_rng(seed)
    old = communities(rng, 80, 300)
    gone = {f"n{node}" for node in rng.choice(80, seed, replace=False)}
    new = [edge for edge in old if gone.isdisjoint(edge) and rng.random() > 0.03 * seed]
    new += [edge for edge in communities(rng, 100, 40) if gone.isdisjoint(edge)]
    if seed % 2:
        new = [new[at] for at in rng.permutation(len(new))]
    save_edges("old.csv", old)
    save_edges("new.csv", new)
    settings = {"parts": 3, "format": format, "split": "[0.8,0.1,0.1]", "split_on": "edges"}
    shuffle("run", "edge-list", edges="old.csv", out="old", **settings)
    settings |= {"edges": "new.csv", "previous": "old"}
    facts = shuffle("run", "edge-list", out="new", **settings).facts("graph")

    before = raw_ids("old")
    mentioned = dict.fromkeys([a for a, _ in new] + [b for _, b in new])
    survivors = [id for id in before if id in mentioned]
    after = raw_ids("new")
    assert after[: len(survivors)] == survivors and sorted(after) == sorted(mentioned)
    assert facts["nodes_added"] == len(after) - len(survivors)
    assert facts["nodes_removed"] == len(before) - len(survivors)
    assert facts["edges_added"] == (Counter(new) - Counter(old)).total()
    assert facts["edges_removed"] == (Counter(old) - Counter(new)).total()

    options = {"ranks": 3, "mpi": seed % 2 == 0, "hooks": CRAMPED}
    again = shuffle("run", "edge-list", "--work-dir", "other", out="again", **settings, **options)
    assert snapshot("again") == snapshot("new") and again.facts("graph") == facts


@pytest.mark.parametrize("method", ["mincut", "random"])
def test_old_nodes_stay_and_new_ones_join_their_neighbours(method):
    rng = np.random.default_rng(0)
    edges = communities(rng, 2000, 12000)
    save_edges("edges/0.csv", edges)
    settings = {"edges": "edges", "parts": 4, "format": "numpy", "method": method}
    shuffle("run", "edge-list", out="old", **settings)
    more = [(f"new{node}", f"n{4 * rng.integers(500) + node % 4}") for node in list(range(40)) * 3]
    save_edges("edges/1.csv", more)
    run = shuffle(
        "run", "edge-list", out="new", previous="old", **settings, says=["old nodes moved"]
    )

    before, after = owners("old"), owners("new")
    moved = sum(after[id] != part for id, part in before.items())
    assert run.facts("owners")["nodes_moved"] == moved <= 20
    assert max(Counter(after.values()).values()) <= 1.03 * len(after) / 4
    if method == "mincut":
        assert np.mean([after[a] != after[b] for a, b in more]) < 0.1

    other = settings | {"parts": 2}
    shuffle("run", "edge-list", out="two", previous="old", **other, says=["are assigned anew"])
    assert raw_ids("two") == raw_ids("new")


def test_no_more_nodes_move_than_is_allowed():
    save_edges("edges.csv", communities(np.random.default_rng(1), 2000, 12000))
    settings = {"edges": "edges.csv", "parts": 4, "format": "numpy"}
    shuffle("run", "edge-list", out="old", method="random", **settings)
    run = shuffle("run", "edge-list", out="new", previous="old", **settings)
    assert run.facts("owners")["nodes_moved"] <= 20


def small_shop(night, users, rng):
    """Adds a file of users and one of their purchases."""
    countries = rng.choice(["de", "fr"] + ["new"] * night, len(users)).tolist()
    spend = rng.random(len(users)) * (1 + night)
    save(f"users/{night}.parquet", id=users, spend=spend, country=countries)
    bought = [f"i{item}" for item in rng.integers(0, 30, 50 * len(users))]
    save(f"buys/{night}.parquet", user=users * 50, item=bought, other=bought[::-1])


def block(name, **more):
    return {"format": {"name": "parquet"}, "files": f"{name}/*.parquet", **more}


def construct(out, *flags, **options):
    features = [
        {"feature_col": "spend", "transform": {"name": "max_min_norm"}},
        {"feature_col": "country", "transform": {"name": "to_categorical"}},
    ]
    negatives = [{"feature_col": "other", "transform": {"name": "edge_dst_hard_negative"}}]
    ends = {"source_id_col": "user", "dest_id_col": "item", "features": negatives}
    config = {
        "nodes": [
            block("users", node_type="user", node_id_col="id", features=features),
            block("goods", node_type="item", node_id_col="id"),
        ],
        "edges": [block("buys", relation=["user", "buys", "item"], **ends)],
    }
    Path("config.json").write_text(json.dumps(config))
    words = "--conf-file config.json --graph-name g --num-parts 2 --add-reverse-edges".split()
    return shuffle("construct", *words, "--output-dir", out, *flags, **options)


@pytest.fixture
def first_night():
    rng = np.random.default_rng(0)
    small_shop(0, [f"u{user}" for user in range(200)], rng)
    save("goods/0.parquet", id=[f"i{item}" for item in range(30)])
    construct("old", "--keep-graph", "--work-dir", "work")
    small_shop(1, [f"late{user}" for user in range(10)], rng)


def test_features_follow_their_nodes_and_keep_their_fit(first_night):
    for table in "users/0.parquet", "goods/0.parquet":
        rows = pq.read_table(table)
        pq.write_table(rows.take(np.random.default_rng(0).permutation(len(rows))), table)
    run = construct("new", "--previous", "old", says=["outside the range", "not in its `mapping`"])

    old, new = (load(Path(out), negatives=["other"]) for out in ("old", "new"))
    assert new.raw_ids["user"][:200] == old.raw_ids["user"]
    assert new.raw_ids["item"] == old.raw_ids["item"]
    for key, rows in old.data.items():
        np.testing.assert_array_equal(new.data[key][: len(rows)], rows, key)
    np.testing.assert_array_equal(new.ends["user:buys:item"][:10000], old.ends["user:buys:item"])
    spend = pq.read_table("users/1.parquet")["spend"].to_numpy()
    seen = pq.read_table("users/0.parquet")["spend"].to_numpy()
    outside = (spend > seen.max()) | (spend < seen.min())
    assert run.facts("graph")["values_outside"] == outside.sum() > 0

    construct("refitted", "--previous", "old", "--refit")
    refitted = load(Path("refitted"))
    assert refitted.raw_ids == new.raw_ids and refitted.data["user/country"].shape[1] == 3


@pytest.mark.parametrize("removes", [False, True])
def test_only_new_files_are_looked_up_and_the_bytes_are_the_same(first_night, removes):
    flags = "--previous", "old", "--keep-graph"
    if removes:
        users = pq.read_table("users/0.parquet")
        pq.write_table(users.slice(1), "users/0.parquet")
        says = ["buys/0.parquet", '"u0" is not in the first node table']
        construct("new", *flags, "--work-dir", "work", code=3, says=says)
        pq.write_table(users.take(np.arange(200)[::-1]), "users/0.parquet")
    warm = construct("new", *flags, "--work-dir", "work")
    cold = construct("cold", *flags, ranks=3, mpi=True)
    assert snapshot("new") == snapshot("cold")
    looked_up = [run.facts("graph.edges0_sources")["rows_looked_up"] for run in (warm, cold)]
    assert looked_up == [500, 10500]


def test_an_unusable_last_output_is_refused(first_night):
    construct("new", "--previous", "nowhere", code=3, says=["nowhere", "no such output"])
    before = snapshot("old")
    construct("old", "--previous", "old", code=2, says=["would write over"])
    assert snapshot("old") == before
    Path("old/data_transform_new.json").unlink()
    construct("new", "--previous", "old", code=3, says=["data_transform_new.json", "`refit`"])


DATABASE = """version = 1
params = { out = "", previous = "", val = "2024-03-01" }
stages.pyg = { op = "write_pyg", inputs.graph = "db", out = "${out}" }
stages.relbench = { op = "write_relbench", inputs.graph = "db", out = "${out}-relbench" }
[stages.db]
op = "database"
previous = "${previous}"
val_timestamp = "${val}"
test_timestamp = 2024-04-01
tables.users = { path = "users", key = ["shop", "id"], time = "joined" }
tables.orders = { path = "orders", time = "placed", foreign_keys.by = { columns = ["shop", "user"], table = "users" } }
tasks.spend = { entity = "users", events = "orders", window = "20 days", label = "sum(price)" }
"""  # noqa: E501


def test_a_databases_rows_keep_their_numbers_and_late_ones_stay_in_time_order():
    rng = np.random.default_rng(0)

    def add(night, users, orders):
        days = lambda count, span: np.datetime64("2024-01-01") + rng.integers(0, span, count)  # noqa: E731
        plans = rng.choice(["free", "plus"] + ["gold"] * 2 * night, len(users)).tolist()
        columns = {"id": users, "joined": days(len(users), 30), "plan": plans}
        save(f"users/{night}.parquet", shop=["a"] * len(users), **columns)
        price = rng.random(orders) + night
        columns = {"user": rng.integers(0, users.max(), orders), "placed": days(orders, 130)}
        save(f"orders/{night}.parquet", shop=["a"] * orders, price=price, **columns)

    Path("db.toml").write_text(DATABASE)
    add(0, np.arange(50), 400)
    shuffle("run", "db.toml", out="old")
    add(1, np.arange(50, 60), 60)
    run = shuffle("run", "db.toml", out="new", previous="old", says=["of new categories"])
    shuffle("run", "db.toml", out="fresh")
    facts = run.facts("db")
    changes = [
        facts[f"{what}_{how}"] for what in ("nodes", "edges") for how in ("added", "removed")
    ]
    assert changes == [70, 0, 120, 0]

    assert raw_ids("new", "users")[:50] == raw_ids("old", "users")
    for file in "users/time", "users/categorical", "orders/time", "orders/numerical":
        old, new = (np.load(f"{out}/nodes/{file}.npy") for out in ("old", "new"))
        np.testing.assert_array_equal(new[: len(old)], old, file)
    old, new = (json.loads(Path(out, "graph.json").read_text())["nodes"] for out in ("old", "new"))
    assert new["users"]["frame"]["columns"] == old["users"]["frame"]["columns"]
    assert new["orders"]["frame"]["columns"] == old["orders"]["frame"]["columns"]

    def by_user(out):
        users = [key["id"] for key in raw_ids(out, "users")]
        colptr, row = (
            np.load(f"{out}/edges/orders__f2p_by__users/{of}.npy") for of in ("colptr", "row")
        )
        times, prices = (np.load(f"{out}/nodes/orders/{of}.npy") for of in ("time", "numerical"))
        lists = [row[start:end] for start, end in zip(colptr, colptr[1:], strict=False)]
        assert all((np.diff(times[own]) >= 0).all() for own in lists)
        labels = (
            np.load(f"{out}/tasks/spend/train/{of}.npy") for of in ("time", "entity", "label")
        )
        labelled = {(time, users[node]): label for time, node, label in zip(*labels, strict=True)}
        return {
            user: sorted(prices[own, 0]) for user, own in zip(users, lists, strict=True)
        }, labelled

    assert by_user("new") == by_user("fresh")
    assert snapshot("new-relbench") == snapshot("fresh-relbench")
    options = {"ranks": 3, "hooks": CRAMPED}
    shuffle("run", "db.toml", "--work-dir", "other", out="again", previous="old", **options)
    assert snapshot("again") == snapshot("new")
    says = ["after `val_timestamp`", "`refit`"]
    shuffle("run", "db.toml", out="leak", previous="old", val="2024-02-01", code=3, says=says)


@pytest.mark.parametrize(
    "fill, format", [("zeros", "numpy"), ("neighbours", "numpy"), ("neighbours", "pyg")]
)
def test_learned_rows_follow_their_raw_ids(fill, format):
    rng = np.random.default_rng(2)
    old = communities(rng, 80, 300)
    new = [edge for edge in old if "n7" not in edge] + [("x", "n1"), ("n2", "x"), ("y", "z")]
    save_edges("old.csv", old)
    save_edges("new.csv", new[::-1])
    shuffle("run", "edge-list", edges="old.csv", out="old", parts=3, format=format)
    shuffle("run", "edge-list", edges="new.csv", out="new", parts=2, format=format)
    order = raw_ids if format == "pyg" else lambda out: sum(in_partition_order(out), [])
    rows = rng.random((80, 5), np.float32)
    np.save("rows.npy", rows)
    learned = dict(zip(order("old"), rows, strict=True))
    if fill == "neighbours":
        learned["x"] = (learned["n1"] + learned["n2"]) / 2

    settings = {"previous": "old", "partitions": "new", "rows": "rows.npy", "fill": fill}
    shuffle("run", "carry-over", out="carried.npy", **settings)
    expected = [learned.get(id, np.zeros(5, np.float32)) for id in order("new")]
    np.testing.assert_allclose(np.load("carried.npy"), expected, 1e-6)
    shuffle("run", "carry-over", out="again.npy", **settings, ranks=3, hooks=CRAMPED)
    assert Path("again.npy").read_bytes() == Path("carried.npy").read_bytes()

    np.save("rows.npy", rows[1:])
    shuffle("run", "carry-over", **settings, code=3, says=["rows.npy", "79 rows", "80 nodes"])


def test_graphstorm_predicts_as_well_with_carried_embeddings():
    """The nodes have no features, so all that the model knows of them is in their embeddings."""
    script("scripts/bench/make_tables.py", "shop", "--scale", 0.001)
    config = json.loads(Path("shop/config.json").read_text())
    for table in config["nodes"] + config["edges"]:
        table |= {"features": [], "files": [f"shop/{file}" for file in table["files"]]}
    # The segments take turns in the tables, where a shift by whole turns would do no harm.
    for file in Path("shop").glob("[ui]*/*.parquet"):
        rows = pq.read_table(file)
        pq.write_table(rows.take(np.random.default_rng(0).permutation(len(rows))), file)
    flags = "--conf-file config.json --graph-name g --num-parts 2 --add-reverse-edges".split()
    Path("config.json").write_text(json.dumps(config))
    shuffle("construct", *flags, "--output-dir", "old")

    # The new nodes have no labels, so the test set stays. They shift the other nodes' positions.
    items = pq.read_table("shop/items")["id"].to_pylist()
    users, goods = [f"late{user}" for user in range(21)], [f"fresh{item}" for item in range(7)]
    save("late/users.parquet", id=users, segment=pa.nulls(21, pa.int64()))
    save("late/items.parquet", id=goods)
    save("late/buys.parquet", user=users * 10, item=(items[:203] + goods))
    for table, name in zip(
        config["nodes"] + config["edges"], ["users", "items", "buys"], strict=True
    ):
        like = pq.read_table(table["files"][0])
        late = pq.read_table(f"late/{name}.parquet")
        pq.write_table(
            pa.concat_tables([like[:0], late], promote_options="default"), f"late/{name}.parquet"
        )
        table["files"].insert(0, f"late/{name}.parquet")
    Path("config.json").write_text(json.dumps(config))
    shuffle("construct", *flags, "--output-dir", "new", "--previous", "old")

    lines = (ROOT / "docs/graphstorm/classify.yaml").read_text().splitlines(keepends=True)
    Path("learned.yaml").write_text("".join(line for line in lines if "node_feat_name" not in line))

    def score(out, *flags):
        last = script("tests/dgl/train_graphstorm.py", f"{out}/g.json", "learned.yaml", *flags)
        return float(last.split()[-1])

    score("old", "--num-epochs", 5, "--sparse-optimizer-lr", 0.1, "--save-model-path", "model")
    settings = {"previous": "old", "partitions": "new", "model": "model/epoch-4"}
    shuffle("run", "carry-over", out="carried", fill="neighbours", **settings)

    # Without it, the rows keep their positions, and the new nodes get the last ones.
    shutil.copytree("carried", "naive")
    for name, count in ("user", 21), ("item", 7):
        files = sorted(Path("model/epoch-4", name).iterdir())
        rows = torch.cat([torch.load(file) for file in files])
        torch.save(torch.cat([rows, rows[:count]]), f"naive/{name}/sparse_emb_00000.pt")

    def accuracy(out, model):
        folder = Path(f"{model}-predictions")
        score(out, "--inference", "--restore-model-path", model, "--save-prediction-path", folder)
        nodes, predictions = (
            torch.cat([torch.load(file) for file in sorted(folder.glob(f"user/{stem}-*.pt"))])
            for stem in ("predict_nids", "predict")
        )
        labels = load(Path(out)).data["user/segment"][nodes]
        return (predictions.argmax(1).numpy() == labels).mean()

    before, carried, naive = map(
        accuracy, ["old", "new", "new"], ["model/epoch-4", "carried", "naive"]
    )
    print(f"accuracy {before:.3f} before, {carried:.3f} carried over, {naive:.3f} by position")
    assert before > 0.7 and carried > before - 0.03 and naive < before - 0.1
