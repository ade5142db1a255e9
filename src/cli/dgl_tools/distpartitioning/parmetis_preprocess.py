#!/usr/bin/env python3
"""Stands in for the first of DGL's three ParMETIS steps, and does the work of all: the processes
that mpirun has started become the ranks of shuffle's min-cut."""

import argparse
import json
import os
import sys
from pathlib import Path

# The binary that wrote this file. If it has moved, the one on PATH is used.
BINARY: str = "@BINARY@"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag in ("--input_dir", "--schema_file", "--output_dir"):
        parser.add_argument(flag, type=Path, required=True)
    parser.add_argument("--num_parts", type=int, required=True)
    args = parser.parse_args()

    metadata = args.input_dir / args.schema_file
    name = json.loads(metadata.read_bytes())["graph_name"]
    # GraphStorm copies this file for ParMETIS.
    (args.output_dir / f"{name}_stats.txt").touch()
    result = args.output_dir / f"{name}_part.{args.num_parts}.shuffle"
    settings = {"graph": metadata, "parts": args.num_parts, "out": result}

    binary = BINARY if os.access(BINARY, os.X_OK) else "shuffle"
    command = [binary, "run", str(Path(__file__).with_name("partition.toml")), "--local-disks"]
    command += ["--until=assignment", f"--work-dir={result / 'work'}"]
    try:
        os.execvp(binary, command + [f"--set={key}={value}" for key, value in settings.items()])
    except OSError as error:
        sys.exit(f"cannot run {binary}: {error}")


if __name__ == "__main__":
    main()
