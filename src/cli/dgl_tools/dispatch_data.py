#!/usr/bin/env python3
"""Stands in for DGL's dispatch_data.py: hands all arguments to `shuffle dispatch`."""

import os
import sys

# The binary that wrote this file. If it has moved, the one on PATH is used.
BINARY: str = "@BINARY@"


def main() -> None:
    binary = BINARY if os.access(BINARY, os.X_OK) else "shuffle"
    try:
        # DGL's hosts may or may not share their folders, and the flag serves both.
        os.execvp(binary, [binary, "dispatch", "--local-disks", *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"cannot run {binary}: {error}")


if __name__ == "__main__":
    main()
