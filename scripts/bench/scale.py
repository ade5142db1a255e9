"""How the dispatch's time and memory follow ranks, partitions, budget and size."""

import argparse
import shutil
from functools import partial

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
    run_plan(args, "partition.toml", "--until", "assignment", parts=1024, method="random", **assign)
    per_byte = []
    for count, assignment in (4, data / "assignment"), (1024, many):
        costs = medians(
            {f"{count} parts": partial(dispatch, args, data, assignment=assignment)}, args.repeat
        )
        per_byte.append(costs[f"{count} parts"].seconds / size(args.data / "run/out"))
    print(f"  cost of a byte, 1024 / 4: {per_byte[1] / per_byte[0]:.2f}")
    shutil.rmtree(many)


def budget(args: argparse.Namespace) -> None:
    data = graph(args, "products")
    medians(
        {form: partial(dispatch, args, data, *TIGHT, format=form) for form in ("coo", "graphbolt")},
        1,
    )


def sharded(args: argparse.Namespace) -> None:
    """200M nodes, of which the first is an end of half of all edges, on 8 ranks and 64 parts."""
    folder, nodes, edges, rng = (
        args.data / "wide",
        200_000_000,
        40_000_000,
        np.random.default_rng(0),
    )
    clear(folder)
    pairs = rng.integers(0, nodes, (edges, 2), dtype=np.int32)
    pairs[::2, 1] = 0
    np.save(folder / "edges.npy", pairs)
    del pairs
    (folder / "metadata.json").write_text(
        f'{{"graph_name": "wide", "node_type": ["_N"], "num_nodes_per_type": [{nodes}], '
        '"edge_type": ["_N:_E:_N"], '
        '"edges": {"_N:_E:_N": {"format": {"name": "numpy"}, "data": ["edges.npy"]}}}'
    )
    settings = {
        "graph": folder / "metadata.json",
        "out": args.data / "run/out",
        "parts": 64,
        "method": "random",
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


if __name__ == "__main__":
    run_chosen(__doc__, ranks, parts, budget, sharded, growth)
