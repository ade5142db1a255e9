#!/usr/bin/env python3
"""Stands in for the last of DGL's three ParMETIS steps: hands over the assignment of the first."""

import argparse
import shutil
import sys
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parmetis_output_file", required=True)
    parser.add_argument("--partitions_dir", type=Path, required=True)
    args, _ = parser.parse_known_args()

    assignment = Path(f"{args.parmetis_output_file}.shuffle", "assignment")
    marker = assignment / "partition_meta.json"
    if not marker.exists():
        sys.exit(f"{marker} is missing: run parmetis_preprocess.py, with this host as its first")
    args.partitions_dir.mkdir(parents=True, exist_ok=True)
    for path in [*assignment.glob("*.txt"), marker]:
        shutil.copy(path, args.partitions_dir)


if __name__ == "__main__":
    main()
