"""Splits by a row's own values, and transforms that see only the training rows."""

import json
import os
from collections import Counter
from pathlib import Path

import dgl
import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import call, shuffle, snapshot

pytestmark = pytest.mark.usefixtures("here")

ROWS = 900
BY_DAY = {"train": "day < 60", "val": "day >= 60 AND day < 80", "test": "day >= 80"}


@pytest.fixture
def nodes(here):
    rng = np.random.default_rng(0)
    day = rng.integers(0, 100, ROWS)
    columns = {
        "id": np.array([f"u{n}" for n in range(ROWS)]),
        "day": day,
        "set": np.select([day < 60, day < 80], ["train", "val"], "test"),
        "x": 1e6 + rng.normal(size=ROWS) + day,
        "kind": np.where(day < 80, rng.choice(["a", "b"], ROWS), "late"),
        "y": rng.integers(0, 3, ROWS),
    }
    pq.write_table(pa.table(columns), "nodes.parquet", row_group_size=100)
    pq.write_table(pa.table({"src": columns["id"], "dst": columns["id"][::-1]}), "edges.parquet")
    return columns


def build(task, ranks=2, code=0, says=(), **keys):
    transforms = {"x": {"transform": "z_score"}, "kind": {"transform": "to_categorical"}}
    tasks = [{"task": "classification", "column": "y", **task}]
    table = {"path": "nodes.parquet", "id": "id", "transforms": transforms, "tasks": tasks, **keys}
    stages = {
        "graph": {"op": "build_graph", "nodes": [table], "edges": [{"path": "edges.parquet"}]},
        "write": {
            "op": "write",
            "inputs": {"rows": "graph.node_features"},
            "out": "out/rows.parquet",
        },
        "state": {"op": "write_state", "inputs": {"state": "graph.state"}, "out": "out/state.json"},
    }
    Path("plan.json").write_text(json.dumps({"version": 1, "stages": stages}))
    shuffle("run", "plan.json", "--work-dir", f"work{ranks}", ranks=ranks, code=code, says=says)
    if code == 0:
        found = pq.read_table("out/rows.parquet").to_pydict()
        return {name: np.array(values) for name, values in found.items()}


def z_scores(x, fitted):
    return ((x - x[fitted].mean()) / x[fitted].std())[:, None]


@pytest.mark.parametrize("task", [{"split_where": BY_DAY}, {"split_column": "set"}])
def test_a_split_by_values_fits_on_the_training_rows(nodes, task):
    found = build(task, ranks=1)
    for name in BY_DAY:
        assert (found[f"{name}_mask"] == (nodes["set"] == name)).all()
    np.testing.assert_allclose(found["x"], z_scores(nodes["x"], nodes["day"] < 60), atol=1e-5)
    assert (found["kind"] == (nodes["kind"][:, None] == ["a", "b"])).all()
    first = snapshot("out")
    build(task, ranks=3)
    assert snapshot("out") == first


def test_fit_on_names_the_rows(nodes):
    found = build({"split_where": BY_DAY}, fit_on="all")
    np.testing.assert_allclose(found["x"], z_scores(nodes["x"], slice(None)), atol=1e-5)
    found = build({"split": [0.5, 0.2, 0.3]}, fit_on="train_mask")
    np.testing.assert_allclose(
        found["x"], z_scores(nodes["x"], found["train_mask"] == 1), atol=1e-5
    )


def test_splits_that_would_leak_or_mislead_are_refused(nodes):
    build({"split_where": BY_DAY | {"val": "day >= 50"}}, code=3, says=["nodes.parquet", "row"])
    build({"split_column": "kind"}, code=3, says=["nodes.parquet", "`kind`", "train"])
    build({"split_where": {"train": "dey < 3"}}, code=3, says=["dey"])
    build({"split_where": BY_DAY, "split_column": "set"}, code=2, says=["expected one of"])
    build({"split_where": BY_DAY}, fit_on="test_mask", code=2, says=["train_mask"])


def test_the_recommender_holds_out_each_users_last_purchase():
    call(os.environ["SHUFFLE"], "init", "recommender")
    assert len(Path("recommender.toml").read_text().splitlines()) < 25
    shuffle("run", "recommender.toml", mpi=True)
    query = "SELECT user, item, min(day) FROM read_csv('sales/*', union_by_name = 1) GROUP BY ALL"
    days = {(user, item): day for user, item, day in duckdb.sql(query).fetchall()}
    for _ in days.copy():
        users, items = (Counter(ends) for ends in zip(*days, strict=True))
        days = {
            (user, item): day
            for (user, item), day in days.items()
            if min(users[user], items[item]) >= 5
        }

    names = {}
    for kind in "user", "item":
        names[kind] = (
            pq.read_table(f"partitions/raw_id_mappings/{kind}").sort_by("new")["orig"].to_pylist()
        )
    loaded = [dgl.distributed.load_partition("partitions/metadata.json", part) for part in range(2)]
    input_ids = [dgl.data.load_tensors(f"partitions/part{part}/orig_nids.dgl") for part in range(2)]
    raw_ids = [names[kind][n] for own in input_ids for kind in loaded[0][5] for n in own[kind]]
    found = {}
    for graph, _, features, *_, edge_types in loaded:
        is_buy = graph.edata[dgl.ETYPE] == edge_types.index(("user", "buys", "item"))
        ends = [graph.ndata[dgl.NID][end[is_buy]].tolist() for end in graph.edges()]
        masks = [features[f"user:buys:item/{name}_mask"].tolist() for name in ("train", "test")]
        for user, item, is_train, is_test in zip(*ends, *masks, strict=True):
            assert is_train != is_test
            found[raw_ids[user], raw_ids[item]] = is_test
    assert found.keys() == days.keys() and len(found) > 100
    held_out = [pair for pair, is_test in found.items() if is_test]
    assert sorted(user for user, _ in held_out) == sorted(users)
    for user, item in held_out:
        assert days[user, item] == max(day for pair, day in days.items() if pair[0] == user)
