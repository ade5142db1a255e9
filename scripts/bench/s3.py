"""`mag` from S3 to S3, beside a plain download of its input and upload of its output.

The server is MinIO on loopback, with its files in memory. The plain transfer is curl, with eight
objects at a time. Neither side hashes what it uploads, as under TLS.
"""

import argparse
import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from measure import ROOT, Command, Cost, clear, dispatch, graph, medians, parser, size, timed

KEYS = {"AWS_ACCESS_KEY_ID": "benchmark", "AWS_SECRET_ACCESS_KEY": "benchmark"}
DELAY = 0.03


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return int(free.getsockname()[1])


@contextlib.contextmanager
def serving(command: Command, port: int) -> Iterator[None]:
    with subprocess.Popen([str(word) for word in command]) as server:
        try:
            probe = ["curl", "-sf", f"http://127.0.0.1:{port}/minio/health/cluster"]
            while subprocess.run(probe).returncode and server.poll() is None:
                time.sleep(0.1)
            yield
        finally:
            server.kill()


def curl(port: int, flag: str, files: dict[str, Path]) -> Cost:
    """Moves files, by their keys. `flag` is -o to download, and -T to upload."""
    command = ["curl", "--fail", "--no-progress-meter", "--parallel", "--parallel-max", "8"]
    command += ["--parallel-immediate", "--aws-sigv4", "aws:amz:us-east-1:s3"]
    command += ["--user", ":".join(KEYS.values()), "-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
    for key, path in sorted(files.items(), key=lambda file: -file[1].stat().st_size):
        command += [flag, str(path), f"http://127.0.0.1:{port}/data/{key.replace(':', '%3A')}"]
    return timed(command)


def files_below(root: Path, *folders: str) -> dict[str, Path]:
    found = (path for folder in folders for path in (root / folder).rglob("*") if path.is_file())
    return {str(path.relative_to(root)): path for path in found if ".shuffle" not in path.parts}


def plain(port: int, inputs: dict[str, Path], outputs: dict[str, Path]) -> Cost:
    down = curl(port, "-o", dict.fromkeys(inputs, Path(os.devnull)))
    up = curl(port, "-T", outputs)
    return Cost(down.seconds + up.seconds, up.peak_mib)


def ours(args: argparse.Namespace, port: int, work: str | Path, memory: str) -> Cost:
    places = "--in-dir=s3://data/graph", "--partitions-dir=s3://data/assignment"
    flags = "--out-dir=s3://data/ours", "--save-orig-nids", "--save-orig-eids", "--no-sync"
    binary, where = args.shuffle.absolute(), f"--work-dir={work}"
    command = ["mpirun", "-n", 2, binary, "dispatch", *places, *flags, where, "--memory", memory]
    endpoint = [{"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}"}]
    cost = timed(command, envs=endpoint, log=args.data / "last.log")
    timed([binary, "clean", "--all", where], envs=endpoint)
    return cost


def tidily(store: str, run: Callable[..., Cost], *arguments: object) -> Cost:
    """MinIO keeps what a run replaces or deletes for minutes, which would fill the memory."""
    cost = run(*arguments)
    for deleted in Path(store, ".minio.sys/tmp/.trash").iterdir():
        shutil.rmtree(deleted, ignore_errors=True)
    return cost


def main() -> None:
    args = parser(__doc__).parse_args()
    os.environ.update(KEYS, AWS_UNSIGNED_PAYLOAD="true")
    data = graph(args, "mag")
    dispatch(args, data, "--no-sync")
    inputs, outputs = files_below(data, "graph", "assignment"), files_below(args.data, "run/out")
    # The features' copies in Parquet are no part of this job.
    inputs = {key: path for key, path in inputs.items() if path.suffix != ".parquet"}
    read = sum(path.stat().st_size for path in inputs.values())
    print(f"{read / 1e9:.2f} GB in, {size(args.data / 'run/out') / 1e9:.2f} GB out")
    direct, delayed = free_port(), free_port()
    proxy = [sys.executable, Path(__file__).with_name("delay_proxy.py"), delayed, direct, DELAY]
    with tempfile.TemporaryDirectory(dir="/dev/shm") as store:
        Path(store, "data").mkdir()
        with serving([ROOT / "scripts/s3-server", store, direct], direct), serving(proxy, delayed):
            curl(direct, "-T", inputs)
            for title, port in ("no delay", direct), (f"{DELAY} s a request", delayed):
                print(title)
                local, bucket = args.data / "run/work", "s3://data/work"
                through_port = partial(tidily, store, ours, args, port)
                runs = {
                    "plain": partial(tidily, store, plain, port, inputs, outputs),
                    "local work directory": partial(through_port, local, "1GiB"),
                    "work directory in S3": partial(through_port, bucket, "1GiB"),
                }
                costs = medians(runs, args.repeat)
                if port == direct:
                    for memory in "256MiB", "32MiB":
                        run = partial(through_port, bucket, memory)
                        costs |= medians({f"in S3, in {memory}": run}, 1)
                floor = costs.pop("plain").seconds
                for name, cost in costs.items():
                    print(f"  {name} / plain: {cost.seconds / floor:.2f}", flush=True)
    clear(args.data / "run")


if __name__ == "__main__":
    main()
