"""What interruptions cost: jobs that are killed again and again, and a host that is lost.

With `--baseline`, it also times the undisturbed jobs beside another build.
"""

import argparse
import hashlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measure import Cost, clear, graph, medians, parser, shop, timed, with_baseline

MOST_ATTEMPTS = 40

Job = Callable[[argparse.Namespace, Path], list[object]]
"""A job gives the arguments with which a binary runs it."""


def partition(args: argparse.Namespace, _: Path, shape: str = "products") -> list[object]:
    metadata = graph(args, shape) / "graph/metadata.json"
    return ["run", "partition", "--set", f"graph={metadata}", "--set", "out=out"]


def construct(args: argparse.Namespace, _: Path) -> list[object]:
    tables = shop(args)
    config = json.loads((tables / "config.json").read_text())
    for table in config["nodes"] + config["edges"]:
        table["files"] = [str(tables / name) for name in table["files"]]
    (args.data / "config.json").write_text(json.dumps(config))
    flags = "--graph-name shop --num-parts 4 --add-reverse-edges --output-dir out"
    return ["construct", "--conf-file", args.data / "config.json", *flags.split()]


def sort(args: argparse.Namespace, _: Path) -> list[object]:
    """100M rows of a random 64-bit key and a float, from Parquet to Parquet."""
    rows, rng = args.data / "rows.parquet", np.random.default_rng(0)
    if not rows.exists():
        schema = pa.schema({"key": pa.int64(), "value": pa.float64()})
        with pq.ParquetWriter(rows, schema, use_dictionary=False) as writer:
            for _step in range(100):
                columns = [rng.integers(0, 1 << 62, 10**6), rng.random(10**6)]
                writer.write_table(pa.table(columns, schema=schema))
    timed(["cat", rows])
    return ["run", "sort", "--set", f"input={rows}", "--set", "key=key", "--set", "out=out"]


def small_join(args: argparse.Namespace, _: Path) -> list[object]:
    """The shop's 20M purchases get the columns of their users, which every rank can hold."""
    return joining(args, shop(args) / "buys", shop(args) / "users")


def join(args: argparse.Namespace, _: Path) -> list[object]:
    """100M rows get a float from 30M rows, which no rank can hold."""
    left, right = args.data / "left.parquet", args.data / "right.parquet"
    rng, users = np.random.default_rng(0), 30 * 10**6
    if not right.exists():
        schema = pa.schema({"user": pa.int64(), "value": pa.float64()})
        with pq.ParquetWriter(left, schema, use_dictionary=False) as writer:
            for _step in range(100):
                columns = [rng.integers(0, users, 10**6), rng.random(10**6)]
                writer.write_table(pa.table(columns, schema=schema))
        table = pa.table({"id": rng.permutation(users), "score": rng.random(users)})
        pq.write_table(table, right, use_dictionary=False)
    timed(["cat", left, right])
    return joining(args, left, right)


def joining(args: argparse.Namespace, left: Path, right: Path) -> list[object]:
    (args.data / "join.toml").write_text(f"""version = 1
[stages]
buys = {{ op = "read", path = "{left}" }}
users = {{ op = "read", path = "{right}" }}
write = {{ op = "write", inputs.rows = "joined", out = "{args.data}/run/out" }}
[stages.joined]
op = "join"
inputs = {{ left = "buys", right = "users" }}
on = "user"
right_on = "id"
""")
    return ["run", args.data / "join.toml"]


def afresh(args: argparse.Namespace) -> None:
    clear(args.data / "run")
    os.chdir(args.data / "run")


def digest(folder: Path) -> str:
    total = hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        if path.is_file() and ".shuffle" not in path.relative_to(folder).parts:
            total.update(str(path.relative_to(folder)).encode())
            with path.open("rb") as file:
                while block := file.read(1 << 20):
                    total.update(block)
    return total.hexdigest()


def attempts(command: list[object], patience: float | None) -> list[float]:
    """Kills the command after `patience` seconds, until it ends in time. Gives each run's time."""
    seconds: list[float] = []
    while len(seconds) < MOST_ATTEMPTS:
        with open("../last.log", "a" if seconds else "w") as log:
            start = time.perf_counter()
            process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log)
            try:
                process.wait(patience)
            except subprocess.TimeoutExpired:
                process.kill()
            code = process.wait()
            seconds.append(time.perf_counter() - start)
        if code == 0:
            return seconds
        if code > 0:
            sys.exit(f"failed: {command}; see last.log")
    sys.exit(f"no end after {MOST_ATTEMPTS} runs: {command}")


def killed(args: argparse.Namespace, job: Job) -> None:
    ratios = []
    for _ in range(args.repeat):
        afresh(args)
        command = [args.shuffle, *job(args, args.shuffle), "--ranks", 2, *args.flags]
        [whole] = attempts(command, None)
        expected = digest(Path("out"))
        afresh(args)
        seconds = attempts(command, whole / 4)
        if digest(Path("out")) != expected:
            sys.exit("the bytes differ")
        ratios.append(sum(seconds) / whole)
        print(f"  {whole:.1f} s; killed: {sum(seconds):.1f} s in {len(seconds)} runs", flush=True)
    print(f"  the same bytes, in {statistics.median(ratios):.2f} times the time")


def undisturbed(args: argparse.Namespace, job: Job) -> None:
    def run(binary: Path) -> Cost:
        afresh(args)
        command = ["mpirun", "-n", 2, binary, *job(args, binary), *args.flags]
        return timed(command, log=args.data / "last.log")

    runs = {"baseline": partial(run, args.baseline), "shuffle": partial(run, args.shuffle)}
    before, now = medians(runs, args.repeat).values()
    print(f"  shuffle takes {now.seconds / before.seconds:.2f} times as long")


def on_hosts(args: argparse.Namespace, hosts: str, *more: str) -> dict[str, float]:
    """Partitions `products` with a rank in each folder. Gives each stage's CPU time, if it ran."""
    # Each rank's working directory stands for its host's disk.
    own = ["--set", "out=/proc/self/cwd/out", "--work-dir", "/proc/self/cwd/work", "--local-disks"]
    job = [args.shuffle, *partition(args, args.shuffle)[:-2], *own, "--json", *args.flags, *more]
    command: list[object] = ["mpirun"]
    for host in hosts:
        Path(host).mkdir(exist_ok=True)
        command += ["-n", 1, "-wdir", Path(host).absolute(), *job, ":"]
    printed = subprocess.check_output(list(map(str, command[:-1])), stderr=subprocess.DEVNULL)
    ran = [stage for stage in json.loads(printed)["stages"] if stage["status"] == "ran"]
    return {stage["name"]: sum(stage["busy_seconds"]) for stage in ran}


def lost_host(args: argparse.Namespace) -> None:
    """The next run goes to the end. Its time in stages that had finished is work done again."""
    for until in ["owners", "halo", None]:
        afresh(args)
        finished = on_hosts(args, "abc", *(["--until", until] if until else []))
        shutil.rmtree("b")
        again = {name: time for name, time in on_hosts(args, "adc").items() if name in finished}
        redone, total = sum(again.values()), sum(finished.values())
        print(f"  after {until or 'all'}: {redone:.1f} of {total:.1f} s, {redone / total:.2f}")
        print(f"    again: {', '.join(again)}", flush=True)


def main() -> None:
    jobs: list[Job] = [partition, construct, sort, join, small_join]
    benchmarks = {f"killed_{job.__name__}": partial(killed, job=job) for job in jobs}
    for job in jobs:
        benchmarks[f"undisturbed_{job.__name__}"] = partial(undisturbed, job=job)
    benchmarks["lost_host"] = partial(lost_host)
    options = with_baseline(parser(__doc__))
    options.add_argument("--only", nargs="*", choices=benchmarks, default=list(benchmarks))
    options.add_argument("--flags", type=str.split, default="--memory 512MiB --no-sync")
    args = options.parse_args()
    for name in args.only:
        if args.baseline or not name.startswith("undisturbed"):
            print(name, flush=True)
            benchmarks[name](args)
    afresh(args)


if __name__ == "__main__":
    main()
