"""Every operator's peak resident size on `products`, beside its budget."""

import argparse
import json
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
from measure import graph, parser, run_plan

OVERHEAD_MIB = 64


def excess_by_operator(args: argparse.Namespace, data: Path, budget: int) -> dict[str, int]:
    """In MiB above the budget. A plan that needs more runs in the least that it asks for."""
    peaks: dict[str, int] = {}
    out, kept = args.data / "run/out", args.data / "partitions"
    chunked = {"graph": data / "graph/metadata.json", "out": out}
    given = chunked | {"assignment": data / "assignment"}

    def run(plan: str | Path, **settings: Any) -> None:
        def summary(*flags: str) -> Any:
            run_plan(args, plan, "--json", "--no-sync", "--log-level", "error", *flags, **settings)
            return json.loads((args.data / "last.log").read_text())

        given = max(budget, summary("--dry-run")["estimate"]["memory"] >> 20)
        stages = summary("--memory", f"{given}MiB")["stages"]
        own = [(stage["peak_memory"] >> 20, stage["op"]) for stage in stages]
        print(
            f"  {Path(plan).name} {settings.get('format', '')} in {given}: {max(own)}", flush=True
        )
        for peak, op in own:
            peaks[op] = max(peak - given, peaks.get(op, -given))

    run("dispatch.toml", **given, format="graphbolt")
    run("degrees.toml", **given, format="coo,csr,csc")
    run("partition.toml", **chunked)
    run("edge-list.toml", edges=data / "graph/*.csv", out=out, method="random")
    run(Path(__file__).with_name("tables.toml"), **chunked)
    run("dispatch.toml", **given)
    shutil.rmtree(kept, ignore_errors=True)
    out.rename(kept)
    run("verify.toml", **given | {"out": kept})
    # The features stand in for a model's results, which come in one file or in one a partition.
    rows = kept / "results.npy"
    np.save(rows, np.concatenate([np.load(path) for path in data.glob("graph/*-feat-*.npy")]))
    run("restore-order.toml", partitions=kept, rows=rows, out=f"{out}.npy")
    shutil.rmtree(kept)
    return peaks


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--budgets", type=int, nargs="*", default=[32, 256], help="in MiB")
    args = options.parse_args()
    data, kept = graph(args, "products"), True
    for budget in args.budgets:
        print(f"{budget} MiB")
        peaks = excess_by_operator(args, data, budget)
        print("  " + ", ".join(f"{op} {peak:+}" for op, peak in sorted(peaks.items())))
        kept &= max(peaks.values()) < OVERHEAD_MIB
    shutil.rmtree(args.data / "run")
    sys.exit(None if kept else "an operator went over its budget")


if __name__ == "__main__":
    main()
