"""Times `shuffle construct` beside GraphStorm's gconstruct, and on ten times the tables."""

import argparse
import os
import sys

from measure import Cost, clear, medians, run_chosen, shop, size, timed

FLAGS = "--conf-file config.json --graph-name shop --num-parts 4"

# The METIS of DGL 2.3.0 from conda-forge fails, so gconstruct gets the easier job.
RANDOM = "--part-method", "random"


def construct(args: argparse.Namespace, scale: int, *command: object) -> Cost:
    # The configuration's paths are relative to its folder.
    os.chdir(shop(args, scale))
    clear(args.data / "run")
    flags = *FLAGS.split(), "--add-reverse-edges", "--output-dir", args.data / "run/out"
    return timed([*command, *flags], log=args.data / "last.log")


def ours(args: argparse.Namespace, scale: int) -> Cost:
    command = "mpirun", "-n", 2, args.shuffle, "construct", "--memory", "224MiB"
    return construct(args, scale, *command, *RANDOM)


def peer(args: argparse.Namespace) -> None:
    module = "graphstorm.gconstruct.construct_graph"
    theirs = construct(args, 1, sys.executable, "-m", module, "--num-processes", 2, *RANDOM)
    print(f"  gconstruct: {theirs}, {size(args.data / 'run/out') / 1e9:.2f} GB", flush=True)
    runs = {"defaults": lambda: construct(args, 1, "mpirun", "-n", 2, args.shuffle, "construct")}
    runs["random"] = lambda: ours(args, 1)
    for name, cost in medians(runs, args.repeat).items():
        print(f"  {name} is {theirs.seconds / cost.seconds:.1f} times as fast")


def growth(args: argparse.Namespace) -> None:
    runs = {"scale 1": lambda: ours(args, 1), "scale 10": lambda: ours(args, 10)}
    small, large = medians(runs, args.repeat).values()
    print(f"  ten times the tables take {large.seconds / small.seconds:.1f} times as long")


if __name__ == "__main__":
    run_chosen(__doc__, peer, growth)
