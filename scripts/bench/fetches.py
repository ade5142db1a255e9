"""The remote rows of a batch as `assess` estimates them, beside the counts of DGL's own sampler.

Run it with the Python of scripts/python-env. It fails if an estimate is more than a tenth off.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

import dgl
import numpy as np
import torch
from graphs import add_choice, chosen, edges_of
from measure import clear, parser

LEAST_BATCHES = 32
MOST_ERROR = 0.1


def load(root: Path) -> tuple[Any, dict[str, Any]]:
    """The graph, and for each node type whether each node may be a seed."""
    meta = json.loads((root / "metadata.json").read_text())
    counts = dict(zip(meta["node_type"], meta["num_nodes_per_type"], strict=True))
    first = dict(zip(counts, np.cumsum([0, *counts.values()]), strict=False))
    by_type = np.split(edges_of(root)[1].astype(np.int64), np.cumsum(meta["num_edges_per_type"]))
    relations = {}
    for name, pairs in zip(meta["edge_type"], by_type, strict=False):
        source, relation, destination = name.split(":")
        ends = pairs[:, 0] - first[source], pairs[:, 1] - first[destination]
        relations[source, relation, destination] = ends
    masks = {
        name: np.concatenate([np.load(root / file) for file in features["train_mask"]["data"]]) != 0
        for name, features in meta.get("node_data", {}).items()
        if "train_mask" in features
    }
    may_seed = {name: masks.get(name, np.full(count, not masks)) for name, count in counts.items()}
    return dgl.heterograph(relations, counts), may_seed


def remote_rows(
    args: argparse.Namespace, graph: Any, may_seed: dict[str, Any], owners: dict[str, Any]
) -> float:
    """The mean over batches from every partition."""
    # DGL's servers do not use the fused sampler, which takes fewer rows from several edge types.
    sampler = dgl.dataloading.NeighborSampler(args.fanout, fused=False)
    draws, names = np.random.default_rng(0), list(owners)
    parts = 1 + max(int(of_type.max()) for of_type in owners.values())
    counts = []
    for part in range(parts):
        own = [np.flatnonzero(may_seed[name] & (owners[name] == part)) for name in names]
        types, ids = np.repeat(names, [len(some) for some in own]), np.concatenate(own)
        for _ in range(-(-LEAST_BATCHES // parts) if len(ids) else 0):
            drawn = draws.permutation(len(ids))[: args.batch_size]
            seeds = {name: torch.from_numpy(ids[drawn][types[drawn] == name]) for name in names}
            rows = sampler.sample(graph, seeds)[0]
            rows = rows if isinstance(rows, dict) else {names[0]: rows}
            counts.append(
                sum(int((owners[of][at.numpy()] != part).sum()) for of, at in rows.items())
            )
    return float(statistics.mean(counts))


def compare(args: argparse.Namespace, root: Path, parts: int) -> float:
    """Returns the larger error of the two estimates."""
    run = args.data / "run"
    clear(run)
    settings = {"graph": root.absolute() / "metadata.json", "out": run / "out", "parts": parts}
    settings |= {"batch_size": args.batch_size, "fanout": args.fanout}
    command = [args.shuffle, "run", "partition", "--until", "quality", "--no-sync", "--json"]
    command += ["--log-level=error", *(f"--set={key}={value}" for key, value in settings.items())]
    stages = json.loads(subprocess.check_output(command, cwd=run))["stages"]
    batch = next(one for one in stages if one["name"] == "quality")["facts"]["quality"]["batch"]

    graph, may_seed = load(root)
    folder, draws = run / "out/assignment", np.random.default_rng(1)
    ours = {name: np.loadtxt(folder / f"{name}.txt", np.int64, ndmin=1) for name in may_seed}
    random = {name: draws.permutation(of_type) for name, of_type in ours.items()}
    words, errors = [], []
    for key, owners in ("remote_rows", ours), ("random_remote_rows", random):
        real = remote_rows(args, graph, may_seed, owners)
        errors.append(abs(batch[key] / real - 1))
        words.append(f"{key} {batch[key]:.0f} for {real:.0f}, {batch[key] / real:.3f}")
    print(f"{root.parent.name}, {parts} parts: {'; '.join(words)}", flush=True)
    return float(max(errors))


def main() -> None:
    options = parser(__doc__)
    add_choice(options)
    options.add_argument("--batch-size", type=int, default=1024)
    options.add_argument("--fanout", type=int, nargs="+", default=[10, 10])
    args = options.parse_args()
    dgl.seed(0)
    worst = max(compare(args, root, parts) for root in chosen(args) for parts in args.parts)
    print(f"the worst estimate is {worst:.1%} off")
    clear(args.data / "run")
    sys.exit(worst > MOST_ERROR)


if __name__ == "__main__":
    main()
