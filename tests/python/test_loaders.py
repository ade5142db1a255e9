"""Partitions through PyG's own loaders, with the sampler of `scripts/pyg-env`."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from torch_geometric.loader import LinkNeighborLoader, NeighborLoader

import shuffle

USERS = 300
KNOWS = "user", "knows", "user"
PLAN = """
version = 1

[stages.graph]
op = "build_graph"

[[stages.graph.nodes]]
type = "user"
path = "users.parquet"
id = "id"
features = {{ number = "number", member = "member", fold_test_mask = "fold" }}
tasks = [
    {{ task = "classification", column = "segment" }},
    {{ task = "regression", column = "spend", masks = ["fit", "tune", "score"] }},
]

[[stages.graph.edges]]
path = "knows.parquet"
source_type = "user"
relation = "knows"
destination_type = "user"
tasks = [{{ task = "link_prediction" }}]

[stages.parts]
plan = "partitions"
params = {{ parts = 2, method = "random", format = "{form}", out = "out" }}

[stages.parts.inputs]
edges = "graph.edges"
node_features = "graph.node_features"
edge_features = "graph.edge_features"
ids = "graph.ids"
"""


@pytest.fixture(autouse=True)
def tables(in_own_folder):
    number = np.arange(USERS)
    users = {
        "id": [f"u{n}" for n in number],
        "number": number,
        "member": number % 2 == 0,
        "fold": (number % 5 == 0).astype(np.int64),
        "segment": number % 3,
        "spend": number / 7,
    }
    pq.write_table(pa.table(users), "users.parquet")
    ends = np.random.default_rng(0).choice(users["id"], (2, 1500))
    pq.write_table(pa.table({"src": ends[0], "dst": ends[1]}), "knows.parquet")


def from_plan(form="coo"):
    Path("plan.toml").write_text(PLAN.format(form=form))
    shuffle.run("plan.toml", sync=False)
    return shuffle.Partitions("out")


def seeds(data, node_type, mask):
    """The `number` of each node that a loader trains on."""
    loader = NeighborLoader(data, [3], input_nodes=(node_type, mask), batch_size=32)
    batches = (batch[node_type] for batch in loader)
    return [int(n) for nodes in batches for n in nodes.number[: nodes.batch_size]]


@pytest.mark.parametrize("form", ["coo", "numpy"])
def test_a_loader_trains_on_each_node_of_a_mask_once(form):
    partitions = from_plan(form)
    graphs = [part.to_pyg() for part in partitions]
    for names in ("train_mask", "val_mask", "test_mask"), ("fit", "tune", "score"):
        found = [[n for g in graphs for n in seeds(g, "user", g["user"][name])] for name in names]
        assert sorted(sum(found, [])) == list(range(USERS))
        assert len(found[0]) > 0.7 * USERS
        own = [part.node_features["user"] for part in partitions]
        assert found[0] == [n for rows in own for n in rows["number"][rows[names[0]]]]
    fold = [n for g in graphs for n in seeds(g, "user", g["user"].fold_test_mask)]
    assert sorted(fold) == list(range(0, USERS, 5))

    users = graphs[0]["user"]
    assert not users.inner_node.all()
    assert users.member.dtype == torch.bool and torch.equal(users.member, users.number % 2 == 0)
    scores = torch.nn.functional.one_hot(users.number % 3) * 100.0
    assert torch.nn.functional.cross_entropy(scores, users.segment) < 1e-6


def test_the_masks_of_construct_serve_a_loader_whatever_their_names():
    label = {"label_col": "segment", "task_type": "classification", "split_pct": [0.5, 0.5, 0]}
    users = {"node_type": "user", "node_id_col": "id", "files": "users.parquet"}
    users["features"] = [{"feature_col": "number"}]
    users["labels"] = [label | {"mask_field_names": ["a", "b", "c"]}]
    knows = {"relation": KNOWS, "source_id_col": "src", "dest_id_col": "dst"}
    parquet = {"format": {"name": "parquet"}}
    config = {"nodes": [users | parquet], "edges": [knows | parquet | {"files": "knows.parquet"}]}
    Path("config.json").write_text(json.dumps(config))
    words = "construct --conf-file config.json --output-dir out --graph-name g --num-parts 2"
    subprocess.run([Path(sys.executable).with_name("shuffle"), *words.split()], check=True)
    graphs = [part.to_pyg() for part in shuffle.Partitions("out")]
    found = [n for g in graphs for name in "ab" for n in seeds(g, "_N", g["_N"][name])]
    assert sorted(found) == list(range(USERS))


def test_a_link_loader_trains_on_the_training_edges():
    part = from_plan()[0]
    data = part.to_pyg()
    edges = data[KNOWS].edge_index[:, data[KNOWS].train_mask]
    loader = LinkNeighborLoader(data, [2], edge_label_index=(KNOWS, edges), batch_size=64)
    found = torch.cat([b["user"].global_id[b[KNOWS].edge_label_index] for b in loader], 1)
    mask = part.edge_features[":".join(KNOWS)]["train_mask"]
    assert np.array_equal(found, part.node_ids[part.edge_index[:, mask]])
    assert found.shape[1] == np.count_nonzero(mask) > len(mask) / 2


def test_n_id_is_the_loaders_and_global_id_leads_back_to_the_users_ids():
    for part in from_plan():
        data = part.to_pyg()
        users = data["user"]
        [batch] = NeighborLoader(data, [3], input_nodes=("user", users.test_mask), batch_size=USERS)
        nodes = batch["user"]
        assert torch.equal(users.number[nodes.n_id], nodes.number)
        assert torch.equal(data[KNOWS].global_id[batch[KNOWS].e_id], batch[KNOWS].global_id)
        rows = {key: nodes[key][: nodes.batch_size].numpy() for key in ("global_id", "number")}
        pq.write_table(pa.table(rows), f"rows{part.number}.parquet")
    params = {"partitions": "out", "rows": "rows*.parquet", "keyed": True, "out": "back.parquet"}
    shuffle.run("restore-order", params, sync=False)
    back = pq.read_table("back.parquet").to_pydict()
    assert len(back["id"]) > 10 and back["id"] == [f"u{n}" for n in sorted(back["number"])]
