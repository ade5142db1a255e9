"""The partitioner's cut and balance, by default and for the nodes alone, beside three peers.

It needs the Python packages pymetis, kaminpar, mtkahypar, scipy and pyarrow. The peers get the
symmetrised simple graph and balance its nodes. Their times leave out reading and symmetrising. Ours
is that of the stage `assign`, which includes the symmetrising. Every cut is the share of the
input's edges that cross. `edges` and `nodes` are those of the largest partition over the mean; a
partition owns the edges that end in it.
"""

import argparse
import json
import re
import shutil
import sys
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
import pyarrow.csv
import pyarrow.parquet
import pymetis
import scipy.sparse
from make_hard_graph import FAMILIES, write_chunked
from measure import clear, graph, parser, run_plan, timed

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


def edges_of(root: Path) -> tuple[int, Any]:
    meta = json.loads((root / "metadata.json").read_text())
    first = dict(zip(meta["node_type"], np.cumsum([0, *meta["num_nodes_per_type"]]), strict=False))
    bare = (
        pyarrow.csv.ReadOptions(autogenerate_column_names=True),
        pyarrow.csv.ParseOptions(delimiter=" "),
    )
    blocks = []
    for edge_type, group in meta["edges"].items():
        source, _, destination = edge_type.split(":")
        for name in group["data"]:
            text = group["format"]["name"] == "csv"
            table = (
                pyarrow.csv.read_csv(root / name, *bare)
                if text
                else pyarrow.parquet.read_table(root / name)
            )
            ends = table[0].to_numpy() + first[source], table[1].to_numpy() + first[destination]
            blocks.append(np.column_stack(ends).astype(np.int32))
    return sum(meta["num_nodes_per_type"]), np.concatenate(blocks)


def with_metis(matrix: Any, parts: int) -> tuple[Any, float]:
    start = time.perf_counter()
    adjacency = pymetis.CSRAdjacency(matrix.indptr, matrix.indices)
    return pymetis.part_graph(parts, adjacency, recursive=False)[1], time.perf_counter() - start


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


def ours(args: argparse.Namespace, root: Path, parts: int, balance: str) -> tuple[Outcome, float]:
    """Also returns the peak memory of a rank, in MiB."""
    flags = "--until", "quality", "--memory", "448MiB", "--no-sync", "--json", "--log-level=error"
    paths = {"graph": root / "metadata.json", "out": args.data / "run/out"}
    whole = run_plan(args, "partition.toml", *flags, ranks=2, parts=parts, balance=balance, **paths)
    summary = json.loads((args.data / "last.log").read_text())
    stages = {stage["name"]: stage for stage in summary["stages"]}
    quality = stages["quality"]["facts"]["quality"]
    edges, nodes = (quality["balance"][name]["value"] for name in ("edges", "nodes"))
    seconds = stages["owners"]["seconds"]
    return Outcome(quality["edge_cut"]["value"], edges, nodes, seconds), whole.peak_mib


def converted(args: argparse.Namespace, edge_list: Path) -> Path:
    """An undirected graph with each edge once in either direction, as a GNN gets it.

    The edges are the lines that start with two whole numbers.
    """
    found = re.findall(r"^(\d+)[ \t,|]+(\d+)", edge_list.read_text(), re.MULTILINE)
    ids, pairs = np.unique(np.array(found, np.int64), return_inverse=True)
    pairs = pairs.reshape(-1, 2)
    both_ways = np.unique(np.concatenate([pairs, pairs[:, ::-1]]), axis=0)
    folder: Path = args.data / edge_list.stem / "graph"
    shutil.rmtree(folder, ignore_errors=True)
    write_chunked(folder, "listed", len(ids), both_ways.T)
    return folder


def generated(args: argparse.Namespace, shape: str) -> Path:
    if shape not in FAMILIES:
        return graph(args, shape) / "graph"
    folder: Path = args.data / shape
    if not (folder / "graph/metadata.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        timed([sys.executable, Path(__file__).with_name("make_hard_graph.py"), shape, folder])
    return folder / "graph"


def compare(args: argparse.Namespace, root: Path) -> Iterator[dict[str, float]]:
    """Prints each partitioner's outcome for each count of partitions, and yields our ratios."""
    nodes, edges = edges_of(root)
    proper = edges[edges[:, 0] != edges[:, 1]]
    matrix = scipy.sparse.csr_matrix((np.ones(len(proper), bool), proper.T), shape=(nodes, nodes))
    matrix = matrix + matrix.T
    peers = {"METIS": with_metis, "KaMinPar": with_kaminpar}
    if matrix.nnz <= MOST_LISTED_ENTRIES:
        peers["Mt-KaHyPar"] = with_mtkahypar
    for parts in args.parts:
        print(f"{root.parent.name}, {nodes} nodes, {len(edges)} edges, {parts} parts")
        theirs = {}
        for name, peer in peers.items():
            owners, seconds = peer(matrix, parts)
            theirs[name] = judge(np.array(owners), seconds, edges, parts)
            print(f"  {name}: {theirs[name]}")
        best_cut = min(outcome.cut for outcome in theirs.values())
        ratios: dict[str, float] = {}
        for name, balance in ("default", ""), ("nodes alone", "nodes"):
            outcome, peak_mib = ours(args, root, parts, balance)
            own = {
                "cut over the best": outcome.cut / best_cut,
                "cut over KaMinPar's": outcome.cut / theirs["KaMinPar"].cut,
                "time over KaMinPar's": outcome.seconds / theirs["KaMinPar"].seconds,
            }
            print(f"  shuffle, {name}: {outcome}, {peak_mib:.0f} MiB; {in_words(own)}", flush=True)
            ratios |= {f"{name}: {what}": ratio for what, ratio in own.items()}
        yield ratios


def in_words(ratios: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {ratio:.3f}" for name, ratio in ratios.items())


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--shapes", nargs="*", default=[*FAMILIES], help="or mag, or products")
    options.add_argument("--graphs", type=Path, nargs="*", default=[], help="chunked graphs")
    options.add_argument("--edge-lists", type=Path, nargs="*", default=[], help="as text")
    options.add_argument("--parts", type=int, nargs="*", default=[8, 64])
    args = options.parse_args()
    roots = [*(generated(args, shape) for shape in args.shapes), *args.graphs]
    roots += [converted(args, edge_list) for edge_list in args.edge_lists]
    rows = [ratios for root in roots for ratios in compare(args, root)]
    means = {name: geometric_mean(row[name] for row in rows) for name in rows[0]}
    print("geometric means:", in_words(means))
    clear(args.data / "run")


if __name__ == "__main__":
    main()
