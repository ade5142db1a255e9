"""Numbering the string ids of 20M purchases beside DuckDB, on 2 cores and without syncs.

Both go from Parquet to Parquet: the distinct users, the distinct items, and the edges as numbers.
"""

import argparse
import json
import sys
from functools import partial

from measure import Cost, clear, medians, of_baseline, parser, run_plan, shop, timed, with_baseline

DUCKDB = """import duckdb, os, sys
os.chdir(sys.argv[1])
db = duckdb.connect(config={"threads": 2, "memory_limit": sys.argv[3], "temp_directory": "tmp"})
db.execute(f"CREATE VIEW buys AS FROM '{sys.argv[2]}/*.parquet'")
for end in "user", "item":
    distinct = f"SELECT DISTINCT b.{end} AS orig FROM buys b"
    numbered = f"SELECT orig, row_number() OVER () - 1 new FROM ({distinct})"
    db.execute(f"CREATE TABLE {end}s AS {numbered}")
    db.execute(f"COPY {end}s TO '{end}s.parquet'")
db.execute('''COPY (SELECT u.new src, i.new dst FROM buys b JOIN users u ON b.user = u.orig
    JOIN items i ON b.item = i.orig) TO 'edges.parquet' ''')"""


def ours(args: argparse.Namespace, mib_a_core: int) -> Cost:
    edges = {
        "path": str(shop(args) / "buys"),
        "source": "user",
        "destination": "item",
        "source_type": "user",
        "destination_type": "item",
        "relation": "buys",
    }
    stages: dict[str, object] = {"graph": {"op": "build_graph", "edges": [edges]}}
    for name in "ids", "edges":
        stages[name] = {"op": "write", "inputs": {"rows": f"graph.{name}"}, "out": f"run/{name}"}
    plan = args.data / "query.json"
    plan.write_text(json.dumps({"version": 1, "stages": stages}))
    return run_plan(args, plan, "--memory", f"{mib_a_core}MiB", "--no-sync")


def duckdb(args: argparse.Namespace, mib_a_core: int) -> Cost:
    buys = shop(args) / "buys"
    clear(args.data / "run")
    return timed([sys.executable, "-c", DUCKDB, args.data / "run", buys, f"{2 * mib_a_core}MiB"])


def main() -> None:
    args = with_baseline(parser(__doc__)).parse_args()
    runs = {
        "DuckDB in 4 GiB a core": partial(duckdb, args, 4096),
        "shuffle in 4 GiB a core": partial(ours, args, 4096),
        "shuffle in 256 MiB a core": partial(ours, args, 256),
    }
    if args.baseline:
        runs["baseline in 256 MiB a core"] = partial(ours, of_baseline(args), 256)
    theirs, *costs = medians(runs, args.repeat).values()
    print("  shuffle / DuckDB:", *(f"{cost.seconds / theirs.seconds:.2f}" for cost in costs))
    clear(args.data / "run")


if __name__ == "__main__":
    main()
