"""Times the reading of text into a checkpoint, perhaps beside another build of shuffle."""

import argparse
import json
from functools import partial
from pathlib import Path

import duckdb
from measure import Cost, clear, medians, of_baseline, parser, run_plan, timed, with_baseline

ROWS = 5_000_000

# By file: its columns, as expressions of a random number `h`.
TABLES = {
    "numbers.csv": "h % 1000000 AS user, h % 977 AS item, (h % 100000) / 100 AS price",
    "words.csv": "'user-' || h % 1000000 AS user, md5(h::VARCHAR)[:12] AS item, h % 5 AS stars",
    "dates.csv": """h % 1000000 AS user, DATE '2020-01-01' + (h % 2000)::INT AS day,
        TIMESTAMP '2020-01-01' + to_seconds(h % 100000000) AS seen""",
    "words.jsonl": "'user-' || h % 1000000 AS user, h % 977 AS item, (h % 100000) / 100 AS price",
    "edges.csv": "h % 1000000 AS src, h % 999983 AS dst",
}


def make(path: Path) -> None:
    numbers = f"SELECT (hash(range) >> 1)::BIGINT AS h FROM range({ROWS})"
    duckdb.execute(f"COPY (SELECT {TABLES[path.name]} FROM ({numbers})) TO ?", [str(path)])


def read(args: argparse.Namespace, path: Path) -> Cost:
    timed(["cat", path])
    stage: dict[str, object] = {"op": "read", "path": path.name, "keep": True}
    last = "rows"
    if path.stem == "edges":
        stage = {"op": "build_graph", "edges": [{"path": path.name}]}
        last = "rows.edges0_ids"
    plan = args.data / "text.json"
    plan.write_text(json.dumps({"version": 1, "stages": {"rows": stage}}))
    return run_plan(args, plan, "--until", last, "--memory", "512MiB", "--no-sync")


def main() -> None:
    options = with_baseline(parser(__doc__))
    args = options.parse_args()
    args.data.mkdir(exist_ok=True)
    for name in TABLES:
        path = args.data / name
        if not path.exists():
            make(path)
        print(f"{name}, {path.stat().st_size / 1e6:.0f} MB", flush=True)
        runs = {"shuffle": partial(read, args, path)}
        if args.baseline:
            runs["baseline"] = partial(read, of_baseline(args), path)
        ours, *others = medians(runs, args.repeat).values()
        for other in others:
            print(f"  shuffle / baseline: {ours.seconds / other.seconds:.2f}")
    clear(args.data / "run")


if __name__ == "__main__":
    main()
