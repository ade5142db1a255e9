"""TPC-H as a temporal graph, beside DuckDB. It needs the Python of scripts/pyg-env."""

import argparse
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
from measure import Cost, Watched, clear, medians, parser, run_plan, size, timed

HERE = Path(__file__).parent.absolute()


def tpch(args: argparse.Namespace, scale: int) -> Path:
    """The tables, made if they are not there yet, and read into the page cache."""
    folder: Path = args.data / f"tpch-{scale}"
    if not (folder / "lineitem.parquet").exists():
        timed([Path(sys.executable).with_name("tpchgen-cli"), "parquet", "-s", scale, "-o", folder])
    timed(["cat", *folder.glob("*.parquet")])
    return folder


def duckdb(args: argparse.Namespace, scale: int) -> Cost:
    clear(args.data / "run")
    clear(args.data / "duckdb")
    script = HERE / "duckdb_graph.py", HERE / "tpch.toml"
    return timed([sys.executable, *script, tpch(args, scale), args.data / "duckdb"])


def shuffle(args: argparse.Namespace, scale: int, without: str) -> Cost:
    out, tables = args.data / "run/out", tpch(args, scale)
    flags = "--memory", "256MiB", *args.flags
    with Watched(args.data / "run/work") as work:
        cost = run_plan(args, HERE / "tpch.toml", *flags, tables=tables, out=out, without=without)
    print(
        f"  {cost}; scratch {work.peak / 1e9:.2f} GB, output {size(out) / 1e9:.2f} GB", flush=True
    )
    return cost


def compare(args: argparse.Namespace) -> None:
    arrays = list((args.data / "duckdb").glob("*/*/*.npy"))
    for theirs in arrays:
        ours = args.data / "run/out/pyg" / theirs.relative_to(args.data / "duckdb")
        if not np.array_equal(np.load(ours, mmap_mode="r"), np.load(theirs, mmap_mode="r")):
            sys.exit(f"{ours} differs")
    print(f"  all {len(arrays)} arrays are DuckDB's", flush=True)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--scales", type=int, nargs="+", default=[1, 10])
    options.add_argument("--flags", type=str.split, default="--no-sync")
    args = options.parse_args()
    for scale in args.scales:
        print(f"scale {scale}", flush=True)
        runs = {
            "DuckDB": partial(duckdb, args, scale),
            "both writers": partial(shuffle, args, scale, ""),
            "write_pyg": partial(shuffle, args, scale, "relbench"),
        }
        peer, both, alone = medians(runs, args.repeat if scale == 1 else 1).values()
        ratios = (f"{cost.seconds / peer.seconds:.2f}" for cost in (both, alone))
        print(f"  they take {' and '.join(ratios)} times DuckDB's time", flush=True)
        compare(args)
        sample = [sys.executable, HERE / "sample_graph.py", args.data / "run/out/pyg"]
        subprocess.run(list(map(str, [*sample, "customer", "1997-01-01"])), check=True)
    clear(args.data / "run")
    clear(args.data / "duckdb")


if __name__ == "__main__":
    main()
