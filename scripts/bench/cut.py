"""The partitioner's cut, time and memory beside those of METIS and KaMinPar.

It needs the Python packages pymetis, kaminpar, scipy and pyarrow. Both peers get the symmetrised
simple graph, and their times leave out reading and symmetrising. Ours is that of the stage
`assign`, which includes the symmetrising. Every cut is the share of the input's edges that cross.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import kaminpar
import pyarrow.csv
import pyarrow.parquet
import pymetis
import scipy.sparse
from measure import clear, graph, parser, run_plan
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


def ours(args: argparse.Namespace, root: Path, parts: int, **settings: Any) -> tuple[float, str]:
    flags = "--until", "quality", "--memory", "448MiB", "--json", "--log-level", "error"
    run_plan(
        args,
        "partition.toml",
        *flags,
        graph=root / "metadata.json",
        out=args.data / "run/out",
        parts=parts,
        **settings,
    )
    stages = {
        stage["name"]: stage for stage in json.loads((args.data / "last.log").read_text())["stages"]
    }
    cut, assign = stages["quality"]["facts"]["quality"]["edge_cut"]["value"], stages["owners"]
    return cut, f"{cut:.4f} in {assign['seconds']:.1f} s and {assign['peak_memory'] >> 20} MiB"


def main() -> None:
    options = parser(__doc__)
    options.add_argument(
        "--real", type=Path, nargs="*", default=[], help="folders of chunked graphs"
    )
    options.add_argument("--shapes", nargs="*", default=["mag", "products"])
    args = options.parse_args()
    ratios: dict[str, list[float]] = {"whole": [], "coarsened": []}
    for root in [*args.real, *(graph(args, shape) / "graph" for shape in args.shapes)]:
        nodes, edges = edges_of(root)
        proper = edges[edges[:, 0] != edges[:, 1]]
        matrix = scipy.sparse.csr_matrix((ones(len(proper), bool), proper.T), shape=(nodes, nodes))
        matrix = matrix + matrix.T
        for parts in 7, 8, 64:
            line, cuts = f"{root.parent.name}, {parts} parts:", {}
            for name, peer in ("METIS", with_metis), ("KaMinPar", with_kaminpar):
                owners, seconds = peer(matrix, parts)
                cuts[name] = mean(array(owners)[edges[:, 0]] != array(owners)[edges[:, 1]])
                line += f" {name} {cuts[name]:.4f} in {seconds:.1f} s;"
            variants = {"whole": {}, "coarsened": {"coarsest_nodes": nodes // 20}}
            for name, settings in variants.items() if root in args.real else [("shuffle", {})]:
                cut, text = ours(args, root, parts, **settings)
                ratios.setdefault(name, []).append(cut / cuts["METIS"])
                line += f" {name} {text} ({cut / cuts['METIS']:.3f});"
            print(line, flush=True)
    for name in ("whole", "coarsened") if args.real else ():
        print(f"real graphs, {name}: {geometric_mean(ratios[name]):.3f} of METIS")
    clear(args.data / "run")


if __name__ == "__main__":
    main()
