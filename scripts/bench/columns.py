"""`map` beside xargs, `sort` beside DuckDB, and an edge list with string ids.

It needs the Python packages duckdb, numpy and pyarrow.
"""

import argparse
import sys
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
from measure import Cost, clear, medians, run_chosen, run_plan, timed

STEP = 1_000_000


def tasks(args: argparse.Namespace) -> None:
    plan, values = args.data / "tasks.toml", args.data / "tasks.txt"
    plan.write_text(
        'version = 1\n[stages.tasks]\nop = "map"\nrange = [0, 10000]\ncommand = ["true", "{value}"]'
    )
    values.write_text("".join(f"{value}\n" for value in range(10_000)))
    xargs = partial(timed, ["xargs", "-a", values, "-n", 1, "-P", 2, "true"])
    costs = medians({"xargs": xargs, "map": partial(run_plan, args, plan)}, args.repeat)
    print(f"  map / xargs: {costs['map'].seconds / costs['xargs'].seconds:.2f}")


def sort(args: argparse.Namespace) -> None:
    """100M rows of a random 64-bit key and a float, in 1 GiB in all."""
    rows, out, rng = args.data / "rows.parquet", args.data / "run/out", np.random.default_rng(0)
    schema = pa.schema({"key": pa.int64(), "value": pa.float64()})
    with pa.parquet.ParquetWriter(rows, schema, use_dictionary=False) as writer:
        for _ in range(100):
            writer.write_table(
                pa.table([rng.integers(0, 1 << 62, STEP), rng.random(STEP)], schema=schema)
            )

    def duckdb() -> Cost:
        clear(args.data / "run")
        script = """import duckdb, sys
limits = {"threads": 2, "memory_limit": "1GiB", "temp_directory": sys.argv[2] + ".tmp"}
db = duckdb.connect(config=limits)
db.read_parquet(sys.argv[1]).order("key").write_parquet(sys.argv[2])"""
        return timed([sys.executable, "-c", script, rows, out])

    shuffle = partial(
        run_plan,
        args,
        "sort.toml",
        "--memory",
        "512MiB",
        "--no-sync",
        input=rows,
        key="key",
        out=out,
    )
    costs = medians({"DuckDB": duckdb, "sort": shuffle}, args.repeat)
    print(f"  sort / DuckDB: {costs['sort'].seconds / costs['DuckDB'].seconds:.2f}")
    rows.unlink()


def string_ids(args: argparse.Namespace) -> None:
    """50M edges among 5M ids such as `user-1234567`, with skewed degrees."""
    edges, rng = args.data / "edges.csv", np.random.default_rng(0)
    schema = pa.schema({"from": pa.string(), "to": pa.string()})
    style = pa.csv.WriteOptions(include_header=False, quoting_style="none")
    with pa.csv.CSVWriter(edges, schema, write_options=style) as writer:
        for _ in range(50):
            numbers = [
                pa.array((rng.random(STEP) ** 2 * 5e6).astype(np.int64)).cast(pa.string())
                for _ in range(2)
            ]
            writer.write_table(
                pa.table(
                    [pc.binary_join_element_wise("user", n, "-") for n in numbers], schema=schema
                )
            )
    settings = {"edges": edges, "out": args.data / "run/out", "header": "false", "method": "random"}
    medians(
        {"edge list": partial(run_plan, args, "edge-list.toml", "--memory", "448MiB", **settings)},
        1,
    )
    edges.unlink()


if __name__ == "__main__":
    run_chosen(__doc__, tasks, sort, string_ids)
