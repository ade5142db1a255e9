"""A build on the last output, beside one from nothing: its time, and its cut after many nights."""

import argparse
import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from make_tables import SEGMENTS, names, purchases
from measure import Cost, clear, medians, parser, shop, timed

FLAGS = "--graph-name shop --num-parts 4 --add-reverse-edges --keep-graph"
NIGHTS = 30


def add_a_night(tables: Path, folder: Path) -> Path:
    """Writes 1% more users and purchases, and returns the configuration that has them too."""
    rng = np.random.default_rng(1)
    users = pq.read_table(tables / "users")
    count = len(users) // 100 // SEGMENTS * SEGMENTS
    late = users.slice(0, count).set_column(0, "id", names("late", np.arange(count)))
    items = pq.read_table(tables / "items", columns=["id"])["id"].combine_chunks()
    rows = sum(pq.read_metadata(file).num_rows for file in tables.glob("buys/*")) // 100
    # Half of the purchases are the new users'.
    buyers = late["id"].combine_chunks(), users["id"].combine_chunks()
    buys = pa.concat_tables([purchases(rng, rows // 2, some, items) for some in buyers])
    config = json.loads((tables / "config.json").read_text())
    for block, table, name in (
        (config["nodes"][0], late, "users"),
        (config["edges"][0], buys, "buys"),
    ):
        pq.write_table(table, folder / f"{name}.parquet")
        # The files are read in the order of their paths.
        block["files"].append(str(folder / f"{name}.parquet"))
    (folder / "config.json").write_text(json.dumps(config))
    return folder / "config.json"


def construct(args: argparse.Namespace, config: Path, out: str, *flags: object) -> Cost:
    run = args.data / "run"
    places = "--conf-file", config, "--output-dir", run / out, "--work-dir", run / "work"
    command = "mpirun", "-n", 2, args.shuffle, "construct", *FLAGS.split(), *args.flags
    os.sync()
    return timed([*command, *places, *flags], log=args.data / "last.log")


def shop_refresh(args: argparse.Namespace) -> None:
    tables = shop(args)
    os.chdir(tables)
    clear(args.data / "tonight")
    tonight = add_a_night(tables, args.data / "tonight")

    def full() -> Cost:
        clear(args.data / "run")
        return construct(args, tonight, "new")

    def refresh() -> Cost:
        clear(args.data / "run")
        construct(args, tables / "config.json", "old")
        return construct(args, tonight, "new", "--previous", args.data / "run/old")

    whole, nightly = medians({"full": full, "refresh": refresh}, args.repeat).values()
    print(f"  the refresh takes {nightly.seconds / whole.seconds:.2f} of the time")
    for line in re.findall(
        r"\d+ (?:\w+ added and|of \d+ old).*", (args.data / "last.log").read_text()
    ):
        print(f"  {line}")
    shutil.rmtree(args.data / "tonight")


def partition(
    args: argparse.Namespace, out: str, parts: int, **settings: object
) -> dict[str, float]:
    run = args.data / "run"
    settings |= {
        "edges": run / "edges.parquet",
        "out": run / out,
        "parts": parts,
        "format": "numpy",
    }
    sets = [f"--set={key}={value}" for key, value in settings.items()]
    command = args.shuffle, "run", "edge-list", "--work-dir", run / "work", "--no-sync", "--json"
    timed([*command, *sets, "--log-level", "error"], log=run / "summary.json")
    stages = {one["name"]: one for one in json.loads((run / "summary.json").read_text())["stages"]}
    index = json.loads((run / out / "metadata.json").read_text())
    found = {
        "moved": stages["owners"]["facts"].get("nodes_moved", 0) / index["num_nodes"],
        "cut": 0,
    }
    sizes = {kind: np.diff(*index[f"{kind}_map"].values())[:, 0] for kind in ("node", "edge")}
    for part, own in enumerate(sizes["node"]):
        sources = np.load(run / out / index[f"part-{part}"]["edge_index"])[0]
        found["cut"] += (sources >= own).sum() / index["num_edges"]
    return found | {kind: each.max() / each.mean() for kind, each in sizes.items()}


def drift(args: argparse.Namespace, file: Path, parts: int) -> None:
    """The nodes arrive in a random order, each with its edges to the earlier ones."""
    lines = (line.split() for line in file.read_text().splitlines() if line[0] not in "#%")
    _, ends = np.unique([(words[0], words[-1]) for words in lines], return_inverse=True)
    ends = ends.reshape(-1, 2)
    arrival = np.random.default_rng(0).permutation(ends.max() + 1)[ends].max(axis=1)
    ends = ends[np.argsort(arrival, kind="stable")]
    clear(args.data / "run")
    nights = []
    for night in range(NIGHTS + 1):
        known = ends[: round(len(ends) / 1.01 ** (NIGHTS - night))]
        table = pa.table({"src": known[:, 0], "dst": known[:, 1]})
        pq.write_table(table, args.data / "run/edges.parquet")
        previous = args.data / f"run/{night - 1}" if night else ""
        nights.append(partition(args, str(night), parts, previous=previous))
    fresh = [partition(args, f"fresh{seed}", parts, seed=seed) for seed in range(3)]
    cut, last = np.mean([one["cut"] for one in fresh]), nights[-1]
    worst = {key: max(night[key] for night in nights[1:]) for key in ("moved", "node", "edge")}
    print(
        f"  {file.name}, {parts} parts: cut {last['cut']:.4f}, {last['cut'] / cut:.3f} times a "
        f"fresh one's; in the worst night {worst['moved']:.2%} moved, nodes {worst['node']:.3f} "
        f"and edges {worst['edge']:.3f} times the mean",
        flush=True,
    )


def main() -> None:
    options = parser(__doc__)
    options.add_argument(
        "--edge-lists", type=Path, nargs="*", default=[], help="in place of the shop"
    )
    options.add_argument("--parts", type=int, nargs="+", default=[8])
    options.add_argument("--flags", type=str.split, default="")
    args = options.parse_args()
    if not args.edge_lists:
        shop_refresh(args)
    for file in args.edge_lists:
        for parts in args.parts:
            drift(args, file, parts)
    clear(args.data / "run")


if __name__ == "__main__":
    main()
