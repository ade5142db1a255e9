"""Filters, joins and groupings beside DuckDB, from Parquet to Parquet, on 2 cores in 1 GiB.

The tables are a shop's, with string ids: `buys/` (user, item, rating), `users/` (id, age,
country) and `items/` (id, price). They are made if the scratch folder does not have them.
"""

import argparse
import json
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from measure import Cost, clear, medians, of_baseline, parser, run_plan, timed, with_baseline
from numpy.typing import NDArray

USERS, ITEMS, BUYS, FILES = 2_000_000, 500_000, 20_000_000, 8

DUCKDB = """import duckdb, os, sys
os.chdir(sys.argv[1])
db = duckdb.connect(config={"threads": 2, "memory_limit": "1GiB", "temp_directory": "run/tmp"})
for name in "buys", "users", "items":
    db.execute(f"CREATE VIEW {name} AS FROM '{name}/*.parquet'")
db.execute(f"COPY ({sys.argv[2]}) TO 'run/out.parquet'")"""

TOTALS = {"n": "count", "total": "sum(rating)", "mean": "mean(rating)", "best": "max(rating)"}
TOTALS_IN_SQL = "count(*), sum(rating), avg(rating), max(rating)"


def join(table: str, key: str, columns: list[str]) -> tuple[dict[str, object], str]:
    stage = {"op": "join", "inputs": {"left": "buys", "right": table}, "on": key, "right_on": "id"}
    query = f"SELECT b.*, {', '.join(columns)} FROM buys b JOIN {table} ON b.{key} = id"
    return {**stage, "columns": columns}, query


def group(key: str) -> tuple[dict[str, object], str]:
    stage = {"op": "reduce", "inputs": {"rows": "buys"}, "by": key, "compute": TOTALS}
    return {**stage}, f"SELECT b.{key}, {TOTALS_IN_SQL} FROM buys b GROUP BY 1"


JOBS: dict[str, tuple[dict[str, object], str]] = {
    "filter": (
        {"op": "select", "inputs": {"rows": "buys"}, "where": "rating >= 4"},
        "FROM buys WHERE rating >= 4",
    ),
    "join-items": join("items", "item", ["price"]),
    "join-users": join("users", "user", ["age", "country"]),
    "group-items": group("item"),
    "group-users": group("user"),
}


def make_tables(folder: Path) -> None:
    rng = np.random.default_rng(0)

    def names(prefix: str, numbers: NDArray[np.int64]) -> pa.Array:
        return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "-")

    users = names("user", rng.choice(10**11, USERS, replace=False) + 10**11)
    items = names("sku", rng.choice(10**10, ITEMS, replace=False) + 10**10)
    tables = {
        "users": {
            "id": users,
            "age": rng.integers(18, 90, USERS).astype(np.float32),
            "country": names("country", rng.integers(0, 20, USERS)),
        },
        "items": {"id": items, "price": rng.random(ITEMS, np.float32)},
        "buys": {
            "user": users.take(rng.integers(0, USERS, BUYS)),
            "item": items.take((rng.random(BUYS) ** 2 * ITEMS).astype(np.int64)),
            "rating": rng.integers(1, 6, BUYS).astype(np.float32),
        },
    }
    for name, columns in tables.items():
        clear(folder / name)
        table = pa.table(columns)
        rows = len(table) // FILES
        for at in range(FILES):
            pq.write_table(table.slice(at * rows, rows), folder / name / f"{at}.parquet")


def ours(args: argparse.Namespace, stage: dict[str, object]) -> Cost:
    tables = [name for name in ("buys", "users", "items") if name in json.dumps(stage["inputs"])]
    stages: dict[str, object] = {name: {"op": "read", "path": name} for name in tables}
    stages |= {"job": stage, "write": {"op": "write", "inputs": {"rows": "job"}, "out": "run/out"}}
    plan = args.data / "query.json"
    plan.write_text(json.dumps({"version": 1, "stages": stages}))
    return run_plan(args, plan, "--memory", "512MiB", "--no-sync")


def duckdb(args: argparse.Namespace, query: str) -> Cost:
    clear(args.data / "run")
    return timed([sys.executable, "-c", DUCKDB, args.data, query])


def main() -> None:
    options = with_baseline(parser(__doc__))
    options.add_argument("--only", nargs="*", choices=JOBS, default=list(JOBS))
    args = options.parse_args()
    if not (args.data / "buys").exists():
        make_tables(args.data)
    for name in args.only:
        print(name, flush=True)
        stage, query = JOBS[name]
        runs = {"DuckDB": partial(duckdb, args, query), "shuffle": partial(ours, args, stage)}
        if args.baseline:
            runs["baseline"] = partial(ours, of_baseline(args), stage)
        costs = medians(runs, args.repeat)
        print(f"  shuffle / DuckDB: {costs['shuffle'].seconds / costs['DuckDB'].seconds:.2f}")
    clear(args.data / "run")


if __name__ == "__main__":
    main()
