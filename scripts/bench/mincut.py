"""Whole jobs with the min-cut: `construct` on the shop, and `partition` on `mag` and `products`.

Each runs with its defaults, and with the nodes alone balanced. `--baseline` adds another build,
with its own defaults.
"""

import argparse
import re
import subprocess
from functools import partial
from pathlib import Path

from kills import Job, afresh, construct, partition
from measure import Cost, medians, parser, timed, with_baseline


def construct_nodes(args: argparse.Namespace, binary: Path) -> list[object]:
    """Only the nodes and the training masks are balanced."""
    command = [binary, *construct(args, binary), "--print-plan"]
    plan = subprocess.check_output(list(map(str, command)), cwd=args.data / "run", text=True)
    heading = "[stages.parts.params]\n"
    (args.data / "nodes.toml").write_text(plan.replace(heading, heading + 'balance = "nodes"\n'))
    return ["run", args.data / "nodes.toml"]


def run(args: argparse.Namespace, job: Job, binary: Path, *flags: str) -> Cost:
    afresh(args)
    log = args.data / "last.log"
    cost = timed(["mpirun", "-n", 2, binary, *job(args, binary), *flags, *args.flags], log=log)
    cuts = re.findall(r"edge cut [\d.]+", log.read_text())
    print(f"    {cost}; {cuts[0]}")
    return cost


def compare(args: argparse.Namespace, name: str) -> None:
    job: Job = construct if name == "shop" else partial(partition, shape=name)
    runs = {"defaults": partial(run, args, job, args.shuffle)}
    if name == "shop":
        runs["nodes alone"] = partial(run, args, construct_nodes, args.shuffle)
    else:
        runs["nodes alone"] = partial(run, args, job, args.shuffle, "--set", "balance=nodes")
    if args.baseline:
        runs["baseline"] = partial(run, args, job, args.baseline)
    default, alone, *others = (cost.seconds for cost in medians(runs, args.repeat).values())
    print(f"  defaults / nodes alone: {default / alone:.2f}")
    for other in others:
        print(f"  baseline / defaults: {other / default:.2f}; / nodes alone: {other / alone:.2f}")


def main() -> None:
    names = ["shop", "mag", "products"]
    options = with_baseline(parser(__doc__))
    options.add_argument("--only", nargs="*", choices=names, default=names)
    options.add_argument("--flags", type=str.split, default="")
    args = options.parse_args()
    for name in args.only:
        print(name, flush=True)
        compare(args, name)
    afresh(args)


if __name__ == "__main__":
    main()
