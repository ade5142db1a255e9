"""Times `shuffle construct` on a small table with 300, 600 and 1,200 features."""

import argparse
import json
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measure import Cost, clear, medians, parser, timed

ROWS = 1000


def make(folder: Path, features: int) -> None:
    clear(folder)
    rng = np.random.default_rng(0)
    columns = {f"f{at}": rng.random(ROWS) for at in range(features)}
    pq.write_table(pa.table({"id": np.arange(ROWS), **columns}), folder / "users.parquet")
    ends = {end: rng.integers(ROWS, size=5 * ROWS) for end in ("src", "dst")}
    pq.write_table(pa.table(ends), folder / "follows.parquet")
    users = {
        "node_type": "user",
        "node_id_col": "id",
        "format": {"name": "parquet"},
        "files": str(folder / "users.parquet"),
        "features": [{"feature_col": c, "transform": {"name": "max_min_norm"}} for c in columns],
    }
    follows = {
        "relation": ["user", "follows", "user"],
        "source_id_col": "src",
        "dest_id_col": "dst",
        "format": {"name": "parquet"},
        "files": str(folder / "follows.parquet"),
    }
    (folder / "config.json").write_text(json.dumps({"nodes": [users], "edges": [follows]}))


def construct(args: argparse.Namespace, folder: Path) -> Cost:
    clear(args.data / "run")
    command = args.shuffle, "construct", "--conf-file", folder / "config.json", "--graph-name", "g"
    flags = "--num-parts", 2, "--output-dir", args.data / "run/out"
    return timed(["mpirun", "-n", 2, *command, *flags], log=args.data / "last.log")


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--features", type=int, nargs="+", default=[300, 600, 1200])
    args = options.parse_args()
    runs = {}
    for features in args.features:
        folder = args.data / f"features-{features}"
        make(folder, features)
        runs[f"{features} features"] = partial(construct, args, folder)
    for (fewer, small), (more, large) in pairwise(medians(runs, args.repeat).items()):
        print(f"  {more} take {large.seconds / small.seconds:.2f} times as long as {fewer}")
    clear(args.data / "run")


if __name__ == "__main__":
    main()
