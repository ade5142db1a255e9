"""The dispatch beside DGL's pipeline and beside the disk's floor, with 2 ranks and 4 partitions.

Run it with the Python of scripts/python-env.
"""

import argparse
import socket
import sys
from functools import partial
from pathlib import Path

from measure import Cost, clear, dispatch, graph, medians, parser, size, timed, warm

RANKS = 2


def floor(args: argparse.Namespace, byte_count: int) -> Cost:
    """Writes and syncs as many bytes as the output holds."""
    clear(args.data / "run")
    operands = [f"of={args.data}/run/zeros", f"count={byte_count >> 20}", "bs=1M", "conv=fsync"]
    return timed(["dd", "if=/dev/zero", *operands, "status=none"])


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


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--dgl-tools", type=Path, help="the `tools` folder of DGL 2.3.0")
    args = options.parse_args()
    for shape in "mag", "products":
        data = graph(args, shape)
        dispatch(args, data, "--no-sync")
        output = size(args.data / "run/out")
        print(f"{shape}: {size(data / 'graph') / 1e9:.2f} GB in, {output / 1e9:.2f} GB out")
        runs = {
            "floor": partial(floor, args, output),
            "synced": partial(dispatch, args, data),
            "no-sync": partial(dispatch, args, data, "--no-sync"),
        }
        costs = medians(runs, args.repeat)
        print(f"  synced / floor: {costs['synced'].seconds / costs['floor'].seconds:.2f}")
        if args.dgl_tools:
            theirs = medians({"DGL": partial(peer, args, data)}, 1)["DGL"]
            for name in "synced", "no-sync":
                print(f"  DGL / {name}: {theirs.seconds / costs[name].seconds:.1f}", flush=True)
    clear(args.data / "run")


if __name__ == "__main__":
    main()
