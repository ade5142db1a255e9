"""The dispatch beside DGL's pipeline and beside the disk's floor, with 2 ranks and 4 partitions.

Run it with the Python of scripts/python-env.
"""

import argparse
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

from measure import (
    Cost,
    clear,
    dispatch,
    graph,
    medians,
    of_baseline,
    parser,
    size,
    timed,
    warm,
    with_baseline,
)

RANKS = 2


def floor(args: argparse.Namespace, byte_count: int, writers: int, *operands: str) -> Cost:
    """Writes and syncs as many bytes as the output holds, in a file for each writer."""
    clear(args.data / "run")
    blocks = f"count={byte_count // writers >> 22}", "bs=4M"
    command = "dd", "if=/dev/zero", *blocks, "conv=fsync", "status=none", *operands
    return timed(*([*command, f"of={args.data}/run/{writer}"] for writer in range(writers)))


def baseline(args: argparse.Namespace, data: Path) -> Cost:
    """Another build, with the plan that it ships."""
    folder = args.data / "baseline"
    clear(folder)
    subprocess.run([args.baseline, "init", "dispatch"], cwd=folder, check=True, capture_output=True)
    return dispatch(of_baseline(args), data, "--no-sync", plan=folder / "dispatch.toml")


def peer(args: argparse.Namespace, data: Path) -> Cost:
    warm(data)
    clear(args.data / "run")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    shared = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "GLOO_SOCKET_IFNAME": "lo",
        "DGLBACKEND": "pytorch",
    }
    options = {
        "world-size": RANKS,
        "input-dir": data / "graph",
        "partitions-dir": data / "assignment",
        "graph-name": "g",
        "schema": "metadata.json",
        "num-parts": 4,
        "output": args.data / "run",
        "process-group-timeout": 600,
        "log-level": "warning",
    }
    command = [
        sys.executable,
        args.dgl_tools / "distpartitioning/data_proc_pipeline.py",
        "--save-orig-nids",
        "--save-orig-eids",
    ]
    command += [f"--{name}={value}" for name, value in options.items()]
    envs = [shared | {"RANK": str(rank)} for rank in range(RANKS)]
    return timed(*[command] * RANKS, envs=envs, log=args.data / "last.log")


def compare(args: argparse.Namespace, shape: str) -> None:
    data = graph(args, shape)
    dispatch(args, data, "--no-sync")
    output = size(args.data / "run/out")
    print(f"{shape}: {output / 1e9:.2f} GB out")
    floors = {
        "1 dd": partial(floor, args, output, 1),
        "4 dd": partial(floor, args, output, 4),
        "4 direct dd": partial(floor, args, output, 4, "oflag=direct"),
    }
    in_parquet = data / "graph/parquet.json"
    runs = {
        "synced": partial(dispatch, args, data),
        "no-sync": partial(dispatch, args, data, "--no-sync"),
        "Parquet features": partial(dispatch, args, data, "--no-sync", graph=in_parquet),
    }
    if args.baseline:
        runs["baseline"] = partial(baseline, args, data)
    times = {name: cost.seconds for name, cost in medians(floors | runs, args.repeat).items()}
    bound = max(times["no-sync"], min(times[name] for name in floors))
    print(f"  synced / the larger of no-sync and the floor: {times['synced'] / bound:.2f}")
    print(f"  Parquet features / NumPy: {times['Parquet features'] / times['no-sync']:.2f}")
    if args.baseline:
        print(f"  baseline / no-sync: {times['baseline'] / times['no-sync']:.2f}")
    if args.dgl_tools:
        theirs = medians({"DGL": partial(peer, args, data)}, 1)["DGL"]
        for name in "synced", "no-sync":
            print(f"  DGL / {name}: {theirs.seconds / times[name]:.1f}", flush=True)


def main() -> None:
    options = with_baseline(parser(__doc__))
    options.add_argument("--dgl-tools", type=Path, help="the `tools` folder of DGL 2.3.0")
    options.add_argument("--shapes", nargs="*", default=["mag", "products"])
    args = options.parse_args()
    for shape in args.shapes:
        compare(args, shape)
    clear(args.data / "run")


if __name__ == "__main__":
    main()
