#!/usr/bin/env python3
"""Runs GraphStorm's gpartition with the tools in this folder, and needs no host list."""

import os
import runpy
import sys
import tempfile
from pathlib import Path


def main() -> None:
    # gpartition starts a process for each partition, however few cores there are.
    os.environ.setdefault("OMPI_MCA_rmaps_base_oversubscribe", "1")
    with tempfile.TemporaryDirectory() as scratch:
        hosts = Path(scratch, "hosts.txt")
        hosts.write_text("localhost\n")
        tools = Path(__file__).resolve().parent
        # The user's own flags come later, and win.
        sys.argv[1:1] = ["--ip-config", str(hosts), "--dgl-tool-path", str(tools)]
        runpy.run_module("graphstorm.gpartition.dist_partition_graph", run_name="__main__")


if __name__ == "__main__":
    main()
