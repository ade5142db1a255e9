"""What the benchmarks share: timing commands, and the graphs that they run on."""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
Command = Sequence[object]

os.environ.update(re.findall(r"(\w+)=(.*)", (ROOT / "scripts/one-host.env").read_text()))


@dataclass
class Cost:
    seconds: float
    peak_mib: float
    """The peak resident size of the largest process."""

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.peak_mib:.0f} MiB"


def parser(description: str | None) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description)
    made.add_argument("data", type=lambda path: Path(path).absolute(), help="a scratch folder")
    made.add_argument(
        "--shuffle",
        type=lambda path: Path(path).absolute(),
        default=ROOT / "target/release/shuffle",
    )
    made.add_argument("--repeat", type=int, default=3)
    return made


def with_baseline(options: argparse.ArgumentParser) -> argparse.ArgumentParser:
    options.add_argument(
        "--baseline", type=lambda path: Path(path).absolute(), help="another build of shuffle"
    )
    return options


def of_baseline(args: argparse.Namespace) -> argparse.Namespace:
    """The same arguments, for the other build."""
    return argparse.Namespace(**vars(args) | {"shuffle": args.baseline})


def timed(
    *commands: Command, envs: Sequence[Mapping[str, str]] = (), log: Path | None = None
) -> Cost:
    """Runs the commands side by side."""
    # A process starts with its parent's peak, so a small one in between does the measuring.
    with open(log or os.devnull, "w") as output, tempfile.NamedTemporaryFile("r") as peaks:
        measured = ["/usr/bin/time", "--format=%M", "--append", f"--output={peaks.name}"]
        start = time.perf_counter()
        processes = [
            subprocess.Popen(
                [*measured, *map(str, command)],
                env={**os.environ, **(envs[at] if envs else {})},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output if log else None,
            )
            for at, command in enumerate(commands)
        ]
        if any([process.wait() for process in processes]):
            sys.exit(f"failed: {commands[0]}" + (f"; see {log}" if log else ""))
        return Cost(time.perf_counter() - start, max(map(int, peaks)) / 1024)


def clear(folder: Path) -> None:
    """Empties a folder, and lets the disk come to rest."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    os.sync()


def medians(runs: Mapping[str, Callable[[], Cost]], repeat: int) -> dict[str, Cost]:
    """Takes turns among the runs, so that drift touches all alike. Memory is the worst seen."""
    rounds = [{name: run() for name, run in runs.items()} for _ in range(repeat)]
    result = {}
    for name in runs:
        seconds = [costs[name].seconds for costs in rounds]
        result[name] = Cost(statistics.median(seconds), max(c[name].peak_mib for c in rounds))
        print(
            f"  {name}: {result[name]} (from {min(seconds):.2f} to {max(seconds):.2f} s)",
            flush=True,
        )
    return result


def run_plan(
    args: argparse.Namespace, plan: str | Path, *flags: object, ranks: int = 2, **settings: object
) -> Cost:
    """Runs a plan from nothing, in `run` below the scratch folder."""
    scratch = args.data / "run"
    clear(scratch)
    sets = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
    command = [
        args.shuffle.absolute(),
        "run",
        ROOT / "plans" / plan,
        "--work-dir",
        scratch / "work",
        *sets,
    ]
    return timed(["mpirun", "-n", ranks, *command, *flags], log=args.data / "last.log")


def dispatch(
    args: argparse.Namespace,
    data: Path,
    *flags: object,
    ranks: int = 2,
    plan: str | Path = "dispatch.toml",
    **settings: object,
) -> Cost:
    paths = {
        "graph": warm(data) / "graph/metadata.json",
        "assignment": data / "assignment",
        "out": args.data / "run/out",
    }
    return run_plan(args, plan, *flags, ranks=ranks, **(paths | settings))


def graph(args: argparse.Namespace, shape: str, scale: int = 1) -> Path:
    """A benchmark graph, made if it is not there yet, and read into the page cache."""
    folder: Path = args.data / (shape if scale == 1 else f"{shape}-x{scale}")
    if not (folder / "assignment/partition_meta.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        make = Path(__file__).with_name("make_graph.py")
        options = ["--scale", scale, "--chunks", 4 * scale] + ["--parquet-too"] * (scale == 1)
        timed([sys.executable, make, shape, folder, *options])
    return warm(folder)


def shop(args: argparse.Namespace, scale: int = 1) -> Path:
    """A shop's tables, made if they are not there yet, and read into the page cache."""
    folder: Path = args.data / f"shop-x{scale}"
    if not (folder / "config.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        make = Path(__file__).with_name("make_tables.py")
        timed([sys.executable, make, folder, "--scale", scale])
    timed(["cat", *folder.glob("*/*.parquet")])
    return folder


def warm(folder: Path) -> Path:
    """Reads a graph into the page cache, which may have let it go since the last run."""
    timed(["cat", *folder.glob("graph/*"), *folder.glob("assignment/*")])
    return folder


def size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


class Watched:
    """Finds the most space that a folder's files take while its `with` block runs."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.peak = folder, 0
        self.is_done = threading.Event()
        self.watcher = threading.Thread(target=self.watch, daemon=True)

    def __enter__(self) -> "Watched":
        self.watcher.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.is_done.set()
        self.watcher.join()

    def watch(self) -> None:
        while not self.is_done.wait(0.1):
            total = 0
            for parent, _, names in os.walk(self.folder):
                for name in names:
                    # Packs have holes, so their blocks count and not their lengths.
                    with suppress(FileNotFoundError):
                        total += 512 * os.stat(os.path.join(parent, name)).st_blocks
            self.peak = max(self.peak, total)


def run_chosen(description: str | None, *benchmarks: Callable[[argparse.Namespace], None]) -> None:
    by_name = {benchmark.__name__: benchmark for benchmark in benchmarks}
    options = parser(description)
    options.add_argument("--only", nargs="*", choices=by_name, default=list(by_name))
    args = options.parse_args()
    for name in args.only:
        print(name, flush=True)
        by_name[name](args)
    clear(args.data / "run")
