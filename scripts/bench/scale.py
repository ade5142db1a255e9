"""How the dispatch's time and memory follow ranks, partitions and size.

Run it with the Python of scripts/python-env.
"""

import argparse
import json
import shutil
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from measure import clear, dispatch, graph, medians, run_chosen, run_plan, size

TIGHT = "--memory", "256MiB"


def ranks(args: argparse.Namespace) -> None:
    data = graph(args, "products")
    costs = medians(
        {f"{n} ranks": partial(dispatch, args, data, "--no-sync", ranks=n) for n in (1, 2)},
        args.repeat,
    )
    print(f"  speed-up: {costs['1 ranks'].seconds / costs['2 ranks'].seconds:.2f}")


def parts(args: argparse.Namespace) -> None:
    data, many = graph(args, "products"), args.data / "many-parts"
    assign = {
        "graph": data / "graph/metadata.json",
        "assignment": many,
        "out": args.data / "run/out",
    }
    spread = {"parts": 1024, "method": "random", "balance": "nodes"}
    run_plan(args, "partition.toml", "--until", "assignment", ranks=2, **spread, **assign)
    per_byte = []
    for count, assignment in (4, data / "assignment"), (1024, many):
        costs = medians(
            {f"{count} parts": partial(dispatch, args, data, assignment=assignment)}, args.repeat
        )
        per_byte.append(costs[f"{count} parts"].seconds / size(args.data / "run/out"))
    print(f"  cost of a byte, 1024 / 4: {per_byte[1] / per_byte[0]:.2f}")
    shutil.rmtree(many)


def describe(folder: Path, nodes: int, features: Sequence[str] = ()) -> Path:
    """Writes the metadata of a graph of one type, whose files are `edges.npy` and its features'."""

    def files(name: str) -> dict[str, object]:
        return {"format": {"name": "numpy"}, "data": [f"{name}.npy"]}

    metadata = {
        "graph_name": folder.name,
        "node_type": ["_N"],
        "num_nodes_per_type": [nodes],
        "edge_type": ["_N:_E:_N"],
        "edges": {"_N:_E:_N": files("edges")},
        "node_data": {"_N": {name: files(name) for name in features}},
    }
    (folder / "metadata.json").write_text(json.dumps(metadata))
    return folder / "metadata.json"


def sharded(args: argparse.Namespace) -> None:
    """200M nodes, of which the first is an end of half of all edges, on 8 ranks and 64 parts."""
    folder, nodes, edges = args.data / "wide", 200_000_000, 200_000_000
    clear(folder)
    pairs = np.random.default_rng(0).integers(0, nodes, (edges, 2), dtype=np.int32)
    pairs[::2, 1] = 0
    np.save(folder / "edges.npy", pairs)
    del pairs
    settings = {
        "graph": describe(folder, nodes),
        "out": args.data / "run/out",
        "parts": 64,
        "method": "random",
        "balance": "nodes",
    }
    medians(
        {"200M nodes": partial(run_plan, args, "partition.toml", *TIGHT, ranks=8, **settings)}, 1
    )
    print(*(f"  {line}" for line in (args.data / "last.log").open() if "sharded" in line), end="")
    shutil.rmtree(folder)


def growth(args: argparse.Namespace) -> None:
    costs = medians(
        {f"mag x{n}": partial(dispatch, args, graph(args, "mag", n), *TIGHT) for n in (1, 10)},
        args.repeat,
    )
    print(f"  x10 / x1: {costs['mag x10'].seconds / costs['mag x1'].seconds:.1f}")


def large_tensor(args: argparse.Namespace) -> None:
    """DGL loads a tensor above 4 GiB, in which every row holds its node's input id."""
    from dgl.data.utils import load_tensors

    folder, nodes, width = args.data / "large", 1_100_000, 1024
    clear(folder)
    np.save(folder / "edges.npy", np.array([[0, nodes - 1]]))
    np.save(folder / "feat.npy", np.arange(nodes, dtype=np.int32)[:, None].repeat(width, axis=1))
    metadata = describe(folder, nodes, features=["feat"])
    out = args.data / "run/out"
    cost = run_plan(
        args, "partition.toml", *TIGHT, graph=metadata, out=out, parts=1, method="range"
    )
    loaded = load_tensors(str(out / "part0/node_feat.dgl"))["_N/feat"].numpy()
    if loaded.shape != (nodes, width) or any(
        (extreme(axis=1) != np.arange(nodes)).any() for extreme in (loaded.min, loaded.max)
    ):
        sys.exit("DGL read other rows than were written")
    print(f"  DGL loads {loaded.nbytes / 2**30:.2f} GiB, every row right; written in {cost}")
    shutil.rmtree(folder)


if __name__ == "__main__":
    run_chosen(__doc__, ranks, parts, sharded, growth, large_tensor)
