"""`shuffle.Partitions`, against the input, real DGL and real PyG."""

import json
import subprocess
import sys
from pathlib import Path

import dgl
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from conftest import examples
from torch_geometric.nn import HeteroConv, SAGEConv

import shuffle


def files_of(mag):
    return {"graph": mag / "graph/metadata.json", "assignment": mag / "assignment", "out": "out"}


def dispatch(mag, **params):
    shuffle.run("dispatch", files_of(mag) | params, sync=False)
    return shuffle.Partitions("out")


def construct(*flags):
    words = "construct --conf-file config.json --output-dir out --graph-name g".split()
    subprocess.run([Path(sys.executable).with_name("shuffle"), *words, *flags], check=True)


def input_of(mag, *keys):
    group = json.loads((mag / "graph/metadata.json").read_text())
    for key in keys:
        group = group[key]
    load = np.load if group["format"]["name"] == "numpy" else np.loadtxt
    return np.concatenate([load(mag / "graph" / name) for name in group["data"]])


def input_ids(partitions):
    """By new id."""
    return np.concatenate([ids for part in partitions for ids in part.input_node_ids.values()])


@pytest.mark.parametrize("form", ["coo", "csc", "csr", "graphbolt", "numpy"])
def test_every_format_gives_the_inputs_edges_and_features(mag, form):
    partitions = dispatch(mag, format=form)
    original = input_ids(partitions)
    edges = 0
    for part in partitions:
        for type_id, name in enumerate(partitions.edge_types):
            ends = part.edge_index[:, part.edge_types == type_id]
            expected = input_of(mag, "edges", name)[part.input_edge_ids[name]]
            assert np.array_equal(original[part.node_ids[ends]].T, expected)
            for nodes, type_name in zip(ends, name.split(":")[::2], strict=True):
                assert set(part.node_types[nodes]) == {partitions.node_types.index(type_name)}
            edges += len(expected)
        assert part.edge_index[1].max() < part.own_nodes
        for name, rows in part.node_features["paper"].items():
            expected = input_of(mag, "node_data", "paper", name)[part.input_node_ids["paper"]]
            assert np.array_equal(rows, expected)
        assert len(part.node_features["paper"]) == 3 and part.node_features["author"] == {}
    assert edges == partitions.metadata["num_edges"]


def test_pyg_trains_on_a_partition_whose_halo_has_its_features(mag):
    partitions = dispatch(mag)
    original = input_ids(partitions)
    part = partitions[-1]
    data = part.to_pyg()
    assert data.validate()
    papers = data["paper"]
    features = input_of(mag, "node_data", "paper", "feat")
    assert np.array_equal(papers.feat, features[original[papers.global_id]])
    assert papers.inner_node.sum() == len(part.input_node_ids["paper"]) < papers.num_nodes

    writes = data["author", "writes", "paper"]
    rows = part.input_edge_ids["author:writes:paper"]
    ends = data["author"].global_id[writes.edge_index[0]], papers.global_id[writes.edge_index[1]]
    expected = input_of(mag, "edges", "author:writes:paper")[rows]
    assert np.array_equal(original[torch.stack(ends)].T, expected)
    weights = input_of(mag, "edge_data", "author:writes:paper", "weight")
    assert np.array_equal(writes.weight, weights[rows])

    torch.manual_seed(0)
    model = HeteroConv({("paper", "cites", "paper"): SAGEConv(128, 349)})
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    losses = []
    for _ in range(20):
        scores = model({"paper": papers.feat}, data.edge_index_dict)["paper"]
        loss = torch.nn.functional.cross_entropy(scores, papers.label, reduction="none")
        optimiser.zero_grad()
        loss[papers.inner_node].mean().backward()
        optimiser.step()
        losses.append(loss[papers.inner_node].mean().item())
    assert losses[-1] < 0.9 * losses[0]


def test_without_the_halos_features_no_other_partition_is_needed(mag):
    partitions = dispatch(mag, save_orig_eids=False)
    Path("out/part0/node_feat.dgl").unlink()
    papers = partitions[1].to_pyg(halo_features=False)["paper"]
    assert papers.feat[papers.inner_node].any(1).all() and not papers.feat[~papers.inner_node].any()
    with pytest.raises(shuffle.Error, match="part0/node_feat.dgl"):
        partitions[1].to_pyg()
    with pytest.raises(shuffle.Error, match="without `save_orig_eids`"):
        _ = partitions[1].input_edge_ids


@pytest.mark.parametrize("flags", [[], ["--use-graphbolt=true"]])
def test_the_output_of_construct_leads_back_to_the_users_ids(flags):
    ids = [f"u{at}" for at in range(40)]
    pq.write_table(pa.table({"id": ids, "n": np.arange(40.0)}), "users.parquet")
    pq.write_table(pa.table({"a": ids, "b": ids[1:] + ids[:1]}), "knows.parquet")
    parquet = {"format": {"name": "parquet"}}
    users = {"node_type": "user", "node_id_col": "id", "features": [{"feature_col": "n"}]}
    knows = {"relation": ["user", "knows", "user"], "source_id_col": "a", "dest_id_col": "b"}
    config = {
        "nodes": [users | parquet | {"files": "users.parquet"}],
        "edges": [knows | parquet | {"files": "knows.parquet"}],
    }
    Path("config.json").write_text(json.dumps(config))
    construct("--num-parts=2", *flags)
    partitions = shuffle.Partitions("out")
    [users] = partitions.node_types
    assert partitions.id_map(users)["orig"].to_pylist() == ids
    for part in partitions:
        numbers = part.node_features[users]["n"].ravel().astype(int)
        assert len(numbers) and part.raw_ids(users).to_pylist() == [ids[n] for n in numbers]


def test_verify_reads_a_graph_that_dgl_wrote_and_sees_what_is_wrong_in_it(mag):
    dispatch(mag)
    file = "out/part1/graph.dgl"
    [graph], _ = dgl.load_graphs(file)
    dgl.save_graphs(file, [graph])
    shuffle.run("verify", files_of(mag))
    dgl.save_graphs(file, [graph.reverse(copy_edata=True)])
    with pytest.raises(shuffle.Error, match="graph.dgl: entry 0 of the edges' sources"):
        shuffle.run("verify", files_of(mag))


def test_the_manuals_configuration_works():
    Path("config.json").write_text(examples("docs/construct.md", "json")[0])
    Path("users.csv").write_text(
        "id,age,plan\n" + "".join(f"u{n},{n},p{n % 2}\n" for n in range(9))
    )
    Path("follows.csv").write_text("src,dst\nu1,u2\n")
    construct("--num-parts=1")
    [features] = shuffle.Partitions("out")[0].node_features.values()
    assert features["age"].ravel().tolist() == [n / 8 for n in range(9)]


def test_mistakes_are_named_and_a_replaced_output_is_not_misread(mag):
    partitions = dispatch(mag)
    part = partitions[0]
    assert [part.number for part in partitions[1:]] == [1, 2]
    with pytest.raises(IndexError, match="3 partitions"):
        partitions[3]
    with pytest.raises(shuffle.Error, match="not built from tables"):
        part.raw_ids("paper")
    with pytest.raises(shuffle.Error, match="no node type `papers`"):
        part.raw_ids("papers")
    with pytest.raises(shuffle.Error, match="no index of partitions"):
        shuffle.Partitions("out/part0")
    dispatch(mag, format="csc")
    for read in lambda: part.edge_index, lambda: partitions[1]:
        with pytest.raises(shuffle.Error, match="has been replaced"):
            read()
