"""The partitioner's cut, time and memory beside those of METIS and KaMinPar.

It needs the Python packages pymetis, kaminpar, scipy and pyarrow. Both peers get the symmetrised
simple graph, and their times leave out reading and symmetrising. Ours is that of the stage
`assign`, which includes the symmetrising. Every cut is the share of the input's edges that cross.
"""

import argparse
import json
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import kaminpar
import pyarrow.csv
import pyarrow.parquet
import pymetis
import scipy.sparse
from make_hard_graph import FAMILIES
from measure import Cost, clear, graph, parser, run_plan, timed
from numpy import array, column_stack, concatenate, cumsum, int32, mean, ones, uint64


def edges_of(root: Path) -> tuple[int, Any]:
    meta = json.loads((root / "metadata.json").read_text())
    first = dict(zip(meta["node_type"], cumsum([0, *meta["num_nodes_per_type"]]), strict=False))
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
            blocks.append(column_stack(ends).astype(int32))
    return sum(meta["num_nodes_per_type"]), concatenate(blocks)


def with_metis(matrix: Any, parts: int) -> tuple[Any, float]:
    start = time.perf_counter()
    adjacency = pymetis.CSRAdjacency(matrix.indptr, matrix.indices)
    return pymetis.part_graph(parts, adjacency, recursive=False)[1], time.perf_counter() - start


def with_kaminpar(matrix: Any, parts: int) -> tuple[Any, float]:
    nodes = matrix.shape[0]
    with tempfile.NamedTemporaryFile() as file:
        for values in (
            [3, nodes, matrix.nnz],
            8 * (matrix.indptr.astype(uint64) + nodes + 4),
            matrix.indices,
        ):
            file.write(array(values, uint64).data)
        file.flush()
        loaded = kaminpar.load_graph(file.name, kaminpar.GraphFileFormat.PARHIP)
    start = time.perf_counter()
    owners = kaminpar.KaMinPar(2, kaminpar.default_context()).compute_partition(
        loaded, k=parts, eps=0.03
    )
    return owners, time.perf_counter() - start


def ours(args: argparse.Namespace, root: Path, parts: int) -> tuple[float, Cost]:
    flags = "--until", "quality", "--memory", "448MiB", "--no-sync", "--json", "--log-level=error"
    paths = {"graph": root / "metadata.json", "out": args.data / "run/out"}
    whole = run_plan(args, "partition.toml", *flags, ranks=2, parts=parts, **paths)
    summary = json.loads((args.data / "last.log").read_text())
    stages = {stage["name"]: stage for stage in summary["stages"]}
    cut = stages["quality"]["facts"]["quality"]["edge_cut"]["value"]
    return cut, Cost(stages["owners"]["seconds"], whole.peak_mib)


def generated(args: argparse.Namespace, shape: str) -> Path:
    if shape not in FAMILIES:
        return graph(args, shape) / "graph"
    folder: Path = args.data / shape
    if not (folder / "graph/metadata.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        timed([sys.executable, Path(__file__).with_name("make_hard_graph.py"), shape, folder])
    return folder / "graph"


def compare(args: argparse.Namespace, root: Path) -> Iterator[dict[str, float]]:
    """Prints a line for each count of partitions, and yields its ratios."""
    nodes, edges = edges_of(root)
    proper = edges[edges[:, 0] != edges[:, 1]]
    matrix = scipy.sparse.csr_matrix((ones(len(proper), bool), proper.T), shape=(nodes, nodes))
    matrix = matrix + matrix.T
    for parts in args.parts:
        line = f"{root.parent.name}, {parts} parts:"
        cuts = {}
        seconds = {}
        for name, peer in ("METIS", with_metis), ("KaMinPar", with_kaminpar):
            assigned, seconds[name] = peer(matrix, parts)
            cuts[name] = mean(array(assigned)[edges[:, 0]] != array(assigned)[edges[:, 1]])
            line += f" {name} {cuts[name]:.4g} in {seconds[name]:.2f} s;"
        cut, cost = ours(args, root, parts)
        ratios = {
            "cut over the better": cut / min(cuts.values()),
            "cut over KaMinPar's": cut / cuts["KaMinPar"],
            "time over KaMinPar's": cost.seconds / seconds["KaMinPar"],
        }
        print(f"{line} shuffle {cut:.4g} in {cost}; {in_words(ratios)}", flush=True)
        yield ratios


def in_words(ratios: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {ratio:.3f}" for name, ratio in ratios.items())


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--shapes", nargs="*", default=[*FAMILIES], help="or mag, or products")
    options.add_argument("--graphs", type=Path, nargs="*", default=[], help="chunked graphs")
    options.add_argument("--parts", type=int, nargs="*", default=[8, 64])
    args = options.parse_args()
    roots = [*(generated(args, shape) for shape in args.shapes), *args.graphs]
    rows = [ratios for root in roots for ratios in compare(args, root)]
    means = {name: geometric_mean(row[name] for row in rows) for name in rows[0]}
    print("geometric means:", in_words(means))
    clear(args.data / "run")


if __name__ == "__main__":
    main()
