"""How evenly many ranks share few partitions of `products`.

Two cores cannot show wall time at scale, so this measures the critical path: the sum over the
stages of the busiest rank's CPU time outside waiting. Efficiency is one rank's total divided by the
ranks, over that path.
"""

import argparse
import json
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from measure import dispatch, graph, run_chosen, run_plan, size

FLAGS = "--json", "--no-sync", "--log-level=error"


@dataclass
class Figures:
    stages: list[dict[str, Any]]
    output_bytes: int

    def critical_path(self) -> float:
        return float(sum(max(stage["busy_seconds"]) for stage in self.stages))

    def evenness(self) -> float:
        """Efficiency against this run's own total, which leaves out the cost of sharing cores."""
        means = (statistics.mean(stage["busy_seconds"]) for stage in self.stages)
        return float(sum(means) / self.critical_path())

    def evenness_without_root(self) -> float:
        """The most that taking work off rank 0 could give."""
        others = [stage["busy_seconds"][1:] for stage in self.stages]
        return float(sum(map(statistics.mean, others)) / sum(map(max, others)))

    def total(self, field: str) -> int:
        return int(sum(stage[field] for stage in self.stages))

    def most_written_over_mean(self) -> float:
        by_rank = np.sum([stage["bytes_written_by_rank"] for stage in self.stages], axis=0)
        return float(by_rank.max() / by_rank.mean())


def last_run(args: argparse.Namespace) -> Figures:
    summary = json.loads((args.data / "last.log").read_text())
    # A macro has an entry beside those of its members, without any work of its own.
    ran = [stage for stage in summary["stages"] if stage["busy_seconds"]]
    return Figures(ran, size(args.data / "run/out"))


def steady(runs: list[Figures]) -> Figures:
    """Each rank's median in each stage, which leaves out the times when the host took its core."""
    stages = []
    for repeats in zip(*(run.stages for run in runs), strict=True):
        busy = np.median([stage["busy_seconds"] for stage in repeats], axis=0)
        stages.append({"busy_seconds": busy.tolist()})
    return Figures(stages, runs[0].output_bytes)


def report(name: str, ranks: int, runs: list[Figures], alone: list[Figures]) -> None:
    path, whole = (statistics.median(run.critical_path() for run in of) for of in (runs, alone))
    last = runs[-1]
    sent = last.total("bytes_sent")
    print(
        f"  {name} on {ranks}: path {path:.3f} s of {whole:.2f} s, "
        f"efficiency {whole / ranks / path:.2f}; "
        f"evenness {statistics.median(run.evenness() for run in runs):.2f}, without rank 0 "
        f"{statistics.median(run.evenness_without_root() for run in runs):.2f}, "
        f"of each rank's medians {steady(runs).evenness():.2f}; "
        f"most written {last.most_written_over_mean():.2f} of the mean; "
        f"sent {sent / 1e6:.0f} MB ({sent / last.output_bytes:.1%} of the output) "
        f"in {last.total('messages_sent')} messages; {last.total('files_created')} files"
    )
    for stage, lone in zip(last.stages, alone[-1].stages, strict=True):
        busy = [1000 * seconds for seconds in stage["busy_seconds"]]
        print(
            f"    {stage['name']}: busiest {max(busy):.1f} ms, mean {statistics.mean(busy):.1f}, "
            f"fair share {1000 * lone['busy_seconds'][0] / ranks:.1f}",
            flush=True,
        )


def random_assignment(data: Path, parts: int) -> Path:
    folder = data / f"assignment-{parts}"
    if not folder.exists():
        folder.mkdir()
        meta = json.loads((data / "graph/metadata.json").read_text())
        draws = np.random.default_rng(0)
        for name, count in zip(meta["node_type"], meta["num_nodes_per_type"], strict=True):
            np.savetxt(folder / f"{name}.txt", draws.integers(parts, size=count), fmt="%d")
        (folder / "partition_meta.json").write_text(json.dumps({"num_parts": parts}))
    return folder


def dispatching(args: argparse.Namespace) -> None:
    data = graph(args, "products")
    for parts, counts in (2, [4, 16, 64]), (8, [64]):
        assignment = random_assignment(data, parts)
        runs: dict[int, list[Figures]] = {ranks: [] for ranks in [1, *counts]}
        for _ in range(args.repeat):
            for ranks, done in runs.items():
                dispatch(args, data, *FLAGS, "--memory=256MiB", ranks=ranks, assignment=assignment)
                done.append(last_run(args))
        for ranks in counts:
            report(f"{parts} partitions", ranks, runs[ranks], runs[1])


def on_sixteen(args: argparse.Namespace, plan: str, **settings: object) -> None:
    runs: dict[int, list[Figures]] = {1: [], 16: []}
    flags = *FLAGS, "--memory=512MiB"
    out = args.data / "run/out"
    for _ in range(args.repeat):
        for ranks, done in runs.items():
            run_plan(args, plan, *flags, ranks=ranks, parts=2, out=out, **settings)
            done.append(last_run(args))
    report(plan, 16, runs[16], runs[1])


def partitioning(args: argparse.Namespace) -> None:
    on_sixteen(args, "partition.toml", graph=graph(args, "products") / "graph/metadata.json")


def edge_list(args: argparse.Namespace) -> None:
    on_sixteen(args, "edge-list.toml", edges=graph(args, "products") / "graph/*.csv")


if __name__ == "__main__":
    run_chosen(__doc__, dispatching, partitioning, edge_list)
