"""Writes a graph that has no planted communities to OUT/graph, in DGL's chunked format.

mesh       the cells of a cube, each joined to the next along every axis
geometric  random points in a square, each joined to the 6 closest
copying    every node cites an earlier one, and takes most of its 10 links from that one's
rmat       Graph500's recursive matrix, with 12 edges a node
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from scipy.spatial import KDTree

Pairs = NDArray[np.int64]
"""Sources in the first row, and destinations in the second."""


def from_lists(neighbours: NDArray[np.int64]) -> Pairs:
    return np.stack([np.indices(neighbours.shape)[0].ravel(), neighbours.ravel()])


def mesh(_: np.random.Generator, log_nodes: int) -> Pairs:
    side = int(2 ** (log_nodes / 3))
    cells = np.arange(side**3)
    inner = {stride: cells[cells // stride % side < side - 1] for stride in (1, side, side**2)}
    return np.hstack([[starts, starts + stride] for stride, starts in inner.items()])


def geometric(rng: np.random.Generator, log_nodes: int) -> Pairs:
    places = rng.uniform(size=(2**log_nodes, 2))
    # The closest point is the point itself.
    _, closest = KDTree(places).query(places, k=range(2, 8))
    return from_lists(closest)


def copying(rng: np.random.Generator, log_nodes: int) -> Pairs:
    founders = 128
    cited = rng.integers(founders, size=(2**log_nodes, 10))
    generations = np.unique(np.geomspace(founders, len(cited), 500).round().astype(int))
    for start, end in zip(generations, generations[1:], strict=False):
        prototypes = rng.integers(start // 2, start, size=end - start)
        inherited = cited[prototypes]
        second_hand = cited[inherited, rng.integers(10, size=inherited.shape)]
        strangers = rng.integers(start, size=inherited.shape)
        origins = rng.choice(3, size=inherited.shape, p=[0.82, 0.15, 0.03])
        links = np.choose(origins, [inherited, second_hand, strangers])
        links[:, 0] = prototypes
        cited[start:end] = rng.permuted(links, axis=1)
    return from_lists(cited)


def rmat(rng: np.random.Generator, log_nodes: int) -> Pairs:
    pairs = np.zeros((2, 12 << log_nodes), np.int64)
    hundredths = np.repeat(np.arange(4), [57, 19, 19, 5])
    for bit in range(log_nodes):
        quadrants = hundredths[rng.integers(100, size=pairs.shape[1], dtype=np.uint8)]
        pairs[0] |= (quadrants >> 1) << bit
        pairs[1] |= (quadrants & 1) << bit
    return pairs


FAMILIES: dict[str, Callable[[np.random.Generator, int], Pairs]] = {
    "mesh": mesh,
    "geometric": geometric,
    "copying": copying,
    "rmat": rmat,
}


def write_chunked(folder: Path, name: str, nodes: int, pairs: Pairs) -> None:
    folder.mkdir(parents=True)
    pq.write_table(pa.table(list(pairs), names=["src", "dst"]), folder / "links.parquet")
    links = {"format": {"name": "parquet"}, "data": ["links.parquet"]}
    metadata = {
        "graph_name": name,
        "node_type": ["_N"],
        "num_nodes_per_type": [nodes],
        "edge_type": ["_N:_E:_N"],
        "num_edges_per_type": [pairs.shape[1]],
        "edges": {"_N:_E:_N": links},
    }
    (folder / "metadata.json").write_text(json.dumps(metadata, indent=2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("family", choices=FAMILIES)
    parser.add_argument("out", type=Path)
    parser.add_argument("--log-nodes", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    rng = np.random.default_rng(args.seed)
    pairs = FAMILIES[args.family](rng, args.log_nodes)
    # Nodes without edges are left out, and the others' ids say nothing about their places.
    has_edges = np.bincount(pairs.ravel()) > 0
    nodes = int(has_edges.sum())
    new_ids = np.zeros(len(has_edges), np.int64)
    new_ids[has_edges] = rng.permutation(nodes)

    write_chunked(args.out / "graph", args.family, nodes, new_ids[pairs])


if __name__ == "__main__":
    main()
