"""Samples by time with PyG from a graph's stores, and fails if a row is later than its seed."""

import argparse
import re
import sys
import time
from pathlib import Path

import numpy as np
import torch
from torch_geometric.data import HeteroData
from torch_geometric.loader import NeighborLoader

sys.path.append(str(Path(__file__).parents[2] / "python"))
import shuffle  # noqa: E402


def future_rows(batch: HeteroData, table: str) -> int:
    """How many sampled rows, other than the seeds, are later than their seed."""
    seed_times, total = batch[table].seed_time, 0
    for name, times in batch.time_dict.items():
        is_later = times > seed_times[batch[name].batch]
        total += int(is_later[len(seed_times) if name == table else 0 :].sum())
    return total


def heap_mib() -> float:
    [kib] = re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kib) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("table")
    parser.add_argument("day", type=np.datetime64)
    parser.add_argument("--rows", type=int, default=10**7)
    args = parser.parse_args()
    torch.manual_seed(0)
    # Its import is no part of the time, as PyG's is not.
    import torch_frame  # noqa: F401

    start = time.perf_counter()
    graph = shuffle.Graph(args.folder)
    seeds = torch.randint(graph.num_nodes(args.table), (args.rows // 8,))
    times = torch.full_like(seeds, int(args.day.astype("datetime64[s]").astype(np.int64)))
    stores, nodes = graph.to_pyg_stores(), (args.table, seeds)
    rows = future = 0
    for batch in NeighborLoader(stores, [128, 64], nodes, times, time_attr="time", batch_size=512):
        if not rows:
            print(f"  first batch: {time.perf_counter() - start:.2f} s, heap {heap_mib():.0f} MiB")
        rows, future = rows + batch.num_nodes, future + future_rows(batch, args.table)
        if rows >= args.rows:
            break
    print(f"  {rows} rows in {time.perf_counter() - start:.1f} s, of which {future} are too late")
    sys.exit(future > 0)


if __name__ == "__main__":
    main()
