"""The recommender's steps on the shop's purchases, beside DuckDB, NumPy and SciPy.

Each goes from Parquet to Parquet. The purchases get a `day`, and are dealt to two sources.
"""

import argparse
import json
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from measure import Cost, Watched, clear, medians, run_chosen, run_plan, shop, timed

DUCKDB = """import duckdb, os, sys
os.chdir(sys.argv[1])
db = duckdb.connect(config={"threads": 2, "memory_limit": "1GiB", "temp_directory": "run/tmp"})
db.execute(f"COPY ({sys.argv[2]}) TO 'run/out.parquet'")"""

NUMBERING = """import os, sys, time, numpy as np, pyarrow as pa, pyarrow.parquet as pq
os.chdir(sys.argv[1])
rows = pq.read_table("sales", partitioning=None)
start = time.perf_counter()
ends = [rows[name].dictionary_encode().combine_chunks() for name in ("user", "item")]
users, items = (end.indices.to_numpy() for end in ends)
"""

PEELING = """kept = np.arange(len(users))
while True:
    stays = (np.bincount(users)[users] >= 5) & (np.bincount(items)[items] >= 5)
    if stays.all():
        break
    kept, users, items = kept[stays], users[stays], items[stays]
result = rows.take(kept)
"""

COMPONENTS = """from scipy.sparse import coo_array, csgraph
first, nodes = len(ends[0].dictionary), sum(len(end.dictionary) for end in ends)
graph = coo_array((np.ones(len(users), bool), (users, first + items)), shape=(nodes, nodes))
_, labels = csgraph.connected_components(graph, directed=False)
ids = pa.concat_arrays([end.dictionary for end in ends])
result = pa.table({"id": ids, "component": labels, "size": np.bincount(labels)[labels]})
"""

WRITING = """print(f"  in memory: {time.perf_counter() - start:.2f} s", file=sys.stderr)
pq.write_table(result, "run/out.parquet")"""

ALL = "'sales/*/*.parquet'"
ENDS = {"source": "user", "destination": "item", "source_type": "u", "destination_type": "i"}
SOURCES = {"rows": "sales/*/*.parquet", "web": "sales/web", "store": "sales/store", "hot": "hot"}


def make_sales(args: argparse.Namespace) -> None:
    rng = np.random.default_rng(0)
    for at, file in enumerate(sorted(shop(args).glob("buys/*"))):
        copy = args.data / "sales" / ("web", "store")[at % 2] / file.name
        if not copy.exists():
            rows = pq.read_table(file)
            days = pa.array(rng.integers(20_000, 20_365, len(rows), np.int32), pa.date32())
            copy.parent.mkdir(parents=True, exist_ok=True)
            pq.write_table(rows.append_column("day", days), copy)
    timed(["cat", *args.data.glob("sales/*/*")])


def ours(args: argparse.Namespace, stage: dict[str, Any]) -> Cost:
    stage = {"inputs": {"rows": "rows"}, **stage}
    read = np.atleast_1d(stage["inputs"]["rows"])
    stages: dict[str, object] = {name: {"op": "read", "path": SOURCES[name]} for name in read}
    stages |= {"job": stage, "write": {"op": "write", "inputs": {"rows": "job"}, "out": "run/out"}}
    plan: Path = args.data / "query.json"
    plan.write_text(json.dumps({"version": 1, "stages": stages}))
    return run_plan(args, plan, "--memory", "512MiB", "--no-sync", "--json", "--log-level=error")


def compare(args: argparse.Namespace, stage: dict[str, Any], script: str, query: str = "") -> None:
    def peer() -> Cost:
        clear(args.data / "run")
        return timed([sys.executable, "-c", script, args.data, query])

    make_sales(args)
    theirs, own = medians(
        {"peer": peer, "shuffle": partial(ours, args, stage)}, args.repeat
    ).values()
    print(f"  shuffle takes {own.seconds / theirs.seconds:.2f} times the peer's time", flush=True)


def union(args: argparse.Namespace) -> None:
    query = "FROM 'sales/web/*.parquet' UNION ALL BY NAME FROM 'sales/store/*.parquet'"
    compare(args, {"op": "union", "inputs": {"rows": ["web", "store"]}}, DUCKDB, query)


def repeats(args: argparse.Namespace) -> None:
    query = f"FROM {ALL} QUALIFY row_number() OVER (PARTITION BY user, item ORDER BY day) = 1"
    compare(args, {"op": "limit", "by": "user, item", "order": "day", "first": 1}, DUCKDB, query)


def last_purchase(args: argparse.Namespace) -> None:
    stage = {"op": "window", "by": "user", "order": "day DESC", "compute": {"age": "row_number"}}
    query = f"SELECT *, row_number() OVER (PARTITION BY user ORDER BY day DESC) AS age FROM {ALL}"
    compare(args, stage, DUCKDB, query)


def k_core(args: argparse.Namespace) -> None:
    compare(args, {"op": "k_core", "k": 5, **ENDS}, NUMBERING + PEELING + WRITING)


def components(args: argparse.Namespace) -> None:
    compare(args, {"op": "components", **ENDS}, NUMBERING + COMPONENTS + WRITING)


def hot_key(args: argparse.Namespace) -> None:
    """Groups the purchases by user, where nine in ten are one user's, and where none is hot."""
    make_sales(args)
    for share in 0.9, 0:
        clear(args.data / "hot")
        in_memory = 0
        for at, file in enumerate(args.data.glob("sales/*/*")):
            rows = pq.read_table(file, columns=["user", "rating"], partitioning=None)
            is_hot = np.random.default_rng(at).random(len(rows)) < share
            rows = rows.set_column(0, "user", pc.if_else(is_hot, "user-hot", rows["user"]))
            pq.write_table(rows, args.data / f"hot/{at}.parquet")
            in_memory += rows.nbytes
        compute = {"n": "count", "total": "sum(rating)", "spread": "stddev(rating)"}
        with Watched(args.data / "run/work") as work:
            cost = ours(
                args, {"op": "reduce", "inputs": {"rows": "hot"}, "by": "user", "compute": compute}
            )
        stages = json.loads((args.data / "last.log").read_text())["stages"]
        busy = next(stage["busy_seconds"] for stage in stages if stage["name"] == "job")
        print(
            f"  {share:.0%} hot: {cost}; busiest rank {max(busy) / np.mean(busy):.2f} of the mean; "
            f"scratch and result {work.peak / in_memory:.2f} of the data in memory"
        )
    clear(args.data / "hot")


if __name__ == "__main__":
    run_chosen(__doc__, union, repeats, last_purchase, k_core, components, hot_key)
