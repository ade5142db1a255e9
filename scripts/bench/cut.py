"""The partitioner's cut and balance, by default and for the nodes alone, beside three peers.

It needs the Python packages pymetis, kaminpar, mtkahypar, scipy and pyarrow, and METIS's command
gpmetis. The peers get the symmetrised simple graph and balance its nodes; gpmetis balances the
edges too. Their times leave out reading and symmetrising. Ours is that of the stage `assign`, which
includes the symmetrising. Every cut is the share of the input's edges that cross. `edges` and
`nodes` are those of the largest partition over the mean; a partition owns the edges that end in it.
"""

import argparse
import json
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import kaminpar
import mtkahypar
import numpy as np
import pymetis
import scipy.sparse
from graphs import add_choice, chosen, edges_of
from measure import clear, parser, run_plan

# Mt-KaHyPar takes its edges as a Python list.
MOST_LISTED_ENTRIES = 2_000_000


@dataclass
class Outcome:
    cut: float
    edges: float
    nodes: float
    seconds: float

    def __str__(self) -> str:
        balance = f"edges {self.edges:.2f}, nodes {self.nodes:.2f}"
        return f"cut {self.cut:.4g}, {balance}, {self.seconds:.2f} s"


def with_metis(matrix: Any, parts: int) -> tuple[Any, float]:
    start = time.perf_counter()
    adjacency = pymetis.CSRAdjacency(matrix.indptr, matrix.indices)
    return pymetis.part_graph(parts, adjacency, recursive=False)[1], time.perf_counter() - start


def with_two_constraints(matrix: Any, owned_edges: Any, parts: int) -> tuple[Any, float]:
    """pymetis takes only one weight for each node."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "graph")
        lines = [f"{matrix.shape[0]} {matrix.nnz // 2} 010 2"]
        lists = np.split(matrix.indices + 1, matrix.indptr[1:-1])
        for edges, neighbours in zip(owned_edges, lists, strict=True):
            lines.append(" ".join(map(str, [1, edges, *neighbours.tolist()])))
        path.write_text("\n".join(lines) + "\n")
        start = time.perf_counter()
        subprocess.run(["gpmetis", path, str(parts)], check=True, capture_output=True)
        seconds = time.perf_counter() - start
        return np.loadtxt(f"{path}.part.{parts}", np.int64), seconds


def with_kaminpar(matrix: Any, parts: int) -> tuple[Any, float]:
    nodes = matrix.shape[0]
    with tempfile.NamedTemporaryFile() as file:
        for values in (
            [3, nodes, matrix.nnz],
            8 * (matrix.indptr.astype(np.uint64) + nodes + 4),
            matrix.indices,
        ):
            file.write(np.array(values, np.uint64).data)
        file.flush()
        loaded = kaminpar.load_graph(file.name, kaminpar.GraphFileFormat.PARHIP)
    start = time.perf_counter()
    owners = kaminpar.KaMinPar(2, kaminpar.default_context()).compute_partition(
        loaded, k=parts, eps=0.03
    )
    return owners, time.perf_counter() - start


def with_mtkahypar(matrix: Any, parts: int) -> tuple[Any, float]:
    library = mtkahypar_library()
    context = library.context_from_preset(mtkahypar.PresetType.DEFAULT)
    context.set_partitioning_parameters(parts, 0.03, mtkahypar.Objective.CUT)
    context.logging = False
    pairs = np.column_stack(scipy.sparse.triu(matrix).nonzero()).tolist()
    loaded = library.create_graph(context, matrix.shape[0], len(pairs), pairs)
    start = time.perf_counter()
    return loaded.partition(context).get_partition(), time.perf_counter() - start


@cache
def mtkahypar_library() -> Any:
    return mtkahypar.initialize(2, False)


def judge(owners: Any, seconds: float, edges: Any, parts: int) -> Outcome:
    sources, destinations = owners[edges[:, 0]], owners[edges[:, 1]]
    most_edges, most_nodes = (
        np.bincount(of).max() * parts / len(of) for of in (destinations, owners)
    )
    return Outcome(np.mean(sources != destinations), most_edges, most_nodes, seconds)


def ours(args: argparse.Namespace, root: Path, **settings: object) -> tuple[Outcome, float]:
    """Also returns the peak memory of a rank, in MiB."""
    flags = "--until", "quality", "--memory", "448MiB", "--no-sync", "--json", "--log-level=error"
    paths = {"graph": root / "metadata.json", "out": args.data / "run/out"}
    whole = run_plan(args, "partition.toml", *flags, ranks=2, **settings, **paths)
    summary = json.loads((args.data / "last.log").read_text())
    stages = {stage["name"]: stage for stage in summary["stages"]}
    quality = stages["quality"]["facts"]["quality"]
    edges, nodes = (quality["balance"][name]["value"] for name in ("edges", "nodes"))
    seconds = stages["owners"]["seconds"]
    return Outcome(quality["edge_cut"]["value"], edges, nodes, seconds), whole.peak_mib


def compare(args: argparse.Namespace, root: Path) -> Iterator[dict[str, float]]:
    """Prints each partitioner's outcome for each count of partitions, and yields our ratios."""
    nodes, edges = edges_of(root)
    proper = edges[edges[:, 0] != edges[:, 1]]
    matrix = scipy.sparse.csr_matrix((np.ones(len(proper), bool), proper.T), shape=(nodes, nodes))
    matrix = matrix + matrix.T
    peers = {"METIS": with_metis, "KaMinPar": with_kaminpar}
    is_small = matrix.nnz <= MOST_LISTED_ENTRIES
    if is_small:
        peers["Mt-KaHyPar"] = with_mtkahypar
    for parts in args.parts:
        print(f"{root.parent.name}, {nodes} nodes, {len(edges)} edges, {parts} parts")
        theirs = {}
        for name, peer in peers.items():
            owners, seconds = peer(matrix, parts)
            theirs[name] = judge(np.array(owners), seconds, edges, parts)
            print(f"  {name}: {theirs[name]}")
        best_cut = min(outcome.cut for outcome in theirs.values())
        for seed in args.seeds:
            alone, peak_mib = ours(args, root, parts=parts, seed=seed, balance="nodes")
            ratios = {
                "cut over the best": alone.cut / best_cut,
                "time over KaMinPar's": alone.seconds / theirs["KaMinPar"].seconds,
            }
            print(f"  shuffle, nodes alone: {alone}, {peak_mib:.0f} MiB; {in_words(ratios)}")
            if is_small:
                owned = np.bincount(edges[:, 1], minlength=nodes)
                both = judge(*with_two_constraints(matrix, owned, parts), edges, parts)
                default, _ = ours(args, root, parts=parts, seed=seed)
                own = {"default cut over gpmetis's": default.cut / both.cut}
                print(f"  gpmetis: {both}\n  shuffle: {default}; {in_words(own)}", flush=True)
                ratios |= own
            yield ratios


def in_words(ratios: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {ratio:.3f}" for name, ratio in ratios.items())


def main() -> None:
    options = parser(__doc__)
    add_choice(options)
    options.add_argument("--seeds", type=int, nargs="+", default=[0])
    args = options.parse_args()
    by_name: dict[str, list[float]] = {}
    for root in chosen(args):
        for ratios in compare(args, root):
            for name, ratio in ratios.items():
                by_name.setdefault(name, []).append(ratio)
    means = {name: geometric_mean(ratios) for name, ratios in by_name.items()}
    print("geometric means:", in_words(means))
    print("worst:", in_words({name: max(ratios) for name, ratios in by_name.items()}))
    clear(args.data / "run")


if __name__ == "__main__":
    main()
