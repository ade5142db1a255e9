"""`map_batches` on a trivial function, and `embed_text` beside a bare loop."""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measure import clear, medians, run_chosen, timed

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
BARE_LOOP = f"""
import sys, numpy, pyarrow.parquet
from sentence_transformers import SentenceTransformer
texts = pyarrow.parquet.read_table(sys.argv[1])["x"].to_pylist()
model = SentenceTransformer("{MODEL}")
starts = range(0, len(texts), 1024)
numpy.save(sys.argv[2], numpy.concatenate([model.encode(texts[at : at + 1024]) for at in starts]))
"""

os.environ.update(SHUFFLE_PYTHON=sys.executable, USE_TF="0")


def write_plan(args: argparse.Namespace, stage: str) -> Path:
    plan: Path = args.data / "batches.toml"
    plan.write_text(f"""version = 1
        stages.rows = {{ op = "read", path = "batches.parquet" }}
        stages.mapped = {{ inputs.rows = "rows", {stage} }}""")
    return plan


def command(args: argparse.Namespace, plan: Path, ranks: int) -> list[object]:
    flags = "--ranks", ranks, "--json", "--no-sync", "--log-level", "error"
    return [args.shuffle, "run", plan, "--work-dir", args.data / "run/work", *flags]


def stage_of(args: argparse.Namespace, plan: Path, ranks: int) -> Any:
    timed(command(args, plan, ranks), log=args.data / "last.log")
    return json.loads((args.data / "last.log").read_text().splitlines()[-1])["stages"][1]


def trivial(args: argparse.Namespace) -> None:
    rows = 40_000_000
    pq.write_table(pa.table({"x": np.arange(rows)}), args.data / "batches.parquet")
    (args.data / "trivial.py").write_text('def same(batch):\n    return {"y": batch["x"]}\n')
    for batch_rows in 1024, 65536:
        stage = f'op = "map_batches", function = "trivial.py:same", batch_rows = {batch_rows}'
        for ranks in 1, 2:
            seconds = []
            for _ in range(args.repeat):
                clear(args.data / "run")
                seconds.append(stage_of(args, write_plan(args, stage), ranks)["seconds"])
            rate = rows / np.median(seconds) / ranks / 1e6
            print(f"  batches of {batch_rows} on {ranks}: {rate:.1f}M rows a second a rank")


def embeddings(args: argparse.Namespace) -> None:
    rng = np.random.default_rng(0)
    words = "red green small large cotton steel kitchen garden lamp chair with for and the".split()
    texts = [" ".join(rng.choice(words, rng.integers(5, 30))) for _ in range(8192)]
    table = args.data / "batches.parquet"
    pq.write_table(pa.table({"x": texts}), table)
    plan = write_plan(args, 'op = "embed_text", column = "x"')

    # Each process has one thread, so that the bare loop and a rank are alike.
    os.environ["OMP_NUM_THREADS"] = "1"

    def fresh(*words: object) -> Any:
        clear(args.data / "run")
        return timed(words, log=args.data / "last.log")

    runs = {
        "bare loop": lambda: fresh(sys.executable, "-c", BARE_LOOP, table, args.data / "run/x.npy"),
        "1 rank": lambda: fresh(*command(args, plan, 1)),
        "2 ranks": lambda: fresh(*command(args, plan, 2)),
    }
    bare, *ours = medians(runs, args.repeat).values()
    print(f"  throughput: {' and '.join(f'{bare.seconds / one.seconds:.2f}' for one in ours)}")
    for row in range(0, len(texts), 100):
        texts[row] += " changed"
    pq.write_table(pa.table({"x": texts}), table)
    print(f"  after 1% have changed: {stage_of(args, plan, 2)['facts']}")


if __name__ == "__main__":
    run_chosen(__doc__, trivial, embeddings)
