"""The graphs on which partitions are judged, in DGL's chunked format."""

import argparse
import json
import re
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.csv
import pyarrow.parquet
from make_hard_graph import FAMILIES, write_chunked
from measure import graph, timed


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


def converted(args: argparse.Namespace, edge_list: Path) -> Path:
    """An undirected graph with each edge once in either direction, as a GNN gets it.

    The edges are the first two whole numbers of each line that starts with one.
    """
    found = re.findall(r"^(\d+)[^\d\n]+(\d+)", edge_list.read_text(), re.MULTILINE)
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


def add_choice(options: argparse.ArgumentParser) -> None:
    options.add_argument("--shapes", nargs="*", default=[], choices=[*FAMILIES, "mag", "products"])
    options.add_argument("--graphs", type=Path, nargs="*", default=[], help="chunked graphs")
    options.add_argument("--edge-lists", type=Path, nargs="*", default=[], help="as text")
    options.add_argument("--parts", type=int, nargs="*", default=[8, 64])


def chosen(args: argparse.Namespace) -> list[Path]:
    roots = [*(generated(args, shape) for shape in args.shapes), *args.graphs]
    roots += [converted(args, edge_list) for edge_list in args.edge_lists]
    return roots or sys.exit("name some graphs")
