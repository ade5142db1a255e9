"""Runs gconstruct and `shuffle construct`, and reads what they write."""

import json
import os
import runpy
import sys
from contextlib import chdir
from dataclasses import dataclass, field
from unittest.mock import patch

import dgl
import numpy as np
import pyarrow.parquet as pq
import torch
from conftest import call

# What shuffle saves of a transform beyond gconstruct's state.
OUR_STATE = {"quantiles", "revision", "digest", "pooled", "pad"}


def flags(config, out, more):
    return ["--conf-file", config, "--output-dir", out, "--graph-name", "g", *more.split()]


def ours(folder, more="", config="config.json", out="ours"):
    call(
        "mpirun", "-n", 3, os.environ["SHUFFLE"], "construct", *flags(config, out, more), cwd=folder
    )
    return folder / out


def deal(parts, nodes):
    """Seeded, and in whole rounds: DGL fails if chance leaves a partition without a node type."""
    rounds = np.tile(np.arange(parts), (nodes // parts + 1, 1))
    return torch.from_numpy(np.random.default_rng(0).permuted(rounds, axis=1).ravel()[:nodes])


def theirs(folder, more="", config="config.json", out="theirs"):
    # In this process, since importing it takes longer than running it. This DGL has no METIS.
    words = ["gconstruct", *map(str, flags(config, out, more)), "--part-method", "random"]
    np.random.seed(0)
    torch.manual_seed(0)
    dealing = patch("dgl.distributed.partition.random_choice", deal)
    with chdir(folder), patch.object(sys, "argv", words), dealing:
        runpy.run_module("graphstorm.gconstruct.construct_graph", run_name="__main__")
    return folder / out


@dataclass
class Graph:
    """An output with the partitioning undone: all is in the order of the ids before it."""

    index: dict
    raw_ids: dict = field(default_factory=dict)
    ends: dict = field(default_factory=dict)
    data: dict = field(default_factory=dict)


def undone(rows, mapping):
    assert sorted(mapping) == list(range(len(rows)))
    return rows[np.argsort(mapping)]


def load(out, negatives=()):
    index = json.loads((out / "g.json").read_text())
    graph, mappings = Graph(index), {}
    for kind, types in ("node", index["ntypes"]), ("edge", index["etypes"]):
        saved = torch.load(out / f"{kind}_mapping.pt")
        assert isinstance(saved, dict) == (len(index["ntypes"]) + len(index["etypes"]) > 2)
        for key, ids in saved.items() if isinstance(saved, dict) else [(*types, saved)]:
            mappings[key if isinstance(key, str) else ":".join(key)] = ids.numpy()
    for name in index["ntypes"]:
        table = pq.read_table(out / "raw_id_mappings" / name).sort_by("new")
        assert table["new"].to_pylist() == list(range(len(mappings[name])))
        graph.raw_ids[name] = table["orig"].to_pylist()

    earlier_id = np.zeros(index["num_nodes"], np.int64)
    for name, ranges in index["node_map"].items():
        earlier_id[np.concatenate([np.arange(*own) for own in ranges])] = mappings[name]
    ends, pieces = np.zeros((index["num_edges"], 2), np.int64), {}
    for part in range(index["num_parts"]):
        local, nodes, edges, *_ = dgl.distributed.load_partition(str(out / "g.json"), part)
        pairs = earlier_id[local.ndata[dgl.NID][torch.stack(local.edges(), 1)]]
        owned = local.edata["inner_edge"].bool().numpy()
        ends[local.edata[dgl.EID].numpy()[owned]] = pairs[owned]
        for key, rows in (nodes | edges).items():
            pieces.setdefault(key, []).append(rows.numpy())
    for name, ranges in index["edge_map"].items():
        graph.ends[name] = undone(np.concatenate([ends[a:b] for a, b in ranges]), mappings[name])
    for key, rows in pieces.items():
        subject, name = key.split("/")
        rows = undone(np.concatenate(rows), mappings[subject])
        if name in negatives:
            rows = np.where(rows < 0, rows, mappings[subject.split(":")[2]][rows])
        graph.data[key] = rows
    return graph


def assert_alike(found, expected, drawn=()):
    """Masks whose names end as one of the `drawn` are random, so their counts are only close."""
    for key in "graph_name", "num_nodes", "num_edges", "num_parts", "ntypes", "etypes":
        assert found.index[key] == expected.index[key], key
    assert found.index["part-0"] == expected.index["part-0"]
    assert found.raw_ids == expected.raw_ids
    for name, ends in expected.ends.items():
        np.testing.assert_array_equal(found.ends[name], ends, name)
    # gconstruct gives reverse edges no masks.
    assert sorted(key for key in found.data if "-rev:" not in key) == sorted(expected.data)
    for key, rows in expected.data.items():
        own = found.data[key]
        assert (own.dtype, own.shape) == (rows.dtype, rows.shape), key
        if key.endswith(tuple(drawn)):
            assert abs(int(own.sum()) - int(rows.sum())) <= 4 * rows.sum() ** 0.5, key
        else:
            tolerance = {np.float16: 2e-3, np.float32: 2e-5}.get(rows.dtype.type, 1e-7)
            np.testing.assert_allclose(own, rows, tolerance, tolerance / 100, err_msg=key)


def assert_same_json(found, expected, place=""):
    if isinstance(expected, dict):
        keys = set(expected) - OUR_STATE
        assert set(found) - OUR_STATE == keys, place
        for key in keys:
            assert_same_json(found[key], expected[key], f"{place}.{key}")
    elif isinstance(expected, list):
        for at, pair in enumerate(zip(found, expected, strict=True)):
            assert_same_json(*pair, f"{place}.{at}")
    elif isinstance(expected, float):
        assert abs(found - expected) <= 1e-5 * abs(expected), place
    else:
        assert found == expected, place


def assert_same_files(found, expected, *names):
    """The same files are there, and the named ones hold the same JSON."""

    def listing(out):
        paths = (path.relative_to(out) for path in out.rglob("*"))
        return sorted(str(p) for p in paths if p.suffix != ".parquet" and p.parts[0] != ".shuffle")

    assert listing(found) == listing(expected)
    for name in names:
        assert_same_json(*(json.loads((out / name).read_text()) for out in (found, expected)), name)
