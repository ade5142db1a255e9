"""Stores what the release of format 2 makes of graphs from arrays, with features of integers.

    store_graphs.py BINARY

It writes 2-graphs.tar.gz beside itself, which is made once, like the archives of store.py.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

ROOT = Path("/tmp/shuffle-stored-2-graphs")


def plan(missing, edge_tables):
    ends = {"source": "0", "destination": "1", "features": {"w": ["2"]}}
    ends["transforms"] = {"v": {"columns": "2", "transform": "max_min_norm"}}
    ends["tasks"] = [{"task": "link_prediction"}]
    first = {"features": {"x": ["2", "1"], "label": ["1"]}, "transforms": {"t": {"columns": "1"}}}
    later = {"features": {"z": ["1"]}, "transforms": {"u": {"columns": "2"}}}
    graph = {
        "op": "build_graph",
        "missing": missing,
        "nodes": [{"path": "../n0.npy", **first}, {"path": "../n1.npy", **later}],
        "edges": [{"path": f"../e{at}.npy", **ends} for at in range(edge_tables)],
    }
    ports = "edges", "node_features", "edge_features", "ids"
    parts = {
        "plan": "partitions",
        "inputs": {port: f"graph.{port}" for port in ports},
        "params": {"parts": 2, "method": "range", "balance": "nodes", "out": "out"},
    }
    return {"version": 1, "stages": {"graph": graph, "parts": parts}}


def main():
    binary = Path(sys.argv[1]).resolve()
    ROOT.mkdir()
    rng = np.random.default_rng(0)
    for at in range(2):
        values = rng.integers(9, size=(20, 2))
        np.save(ROOT / f"n{at}.npy", np.column_stack([rng.permutation(20), values]))
        np.save(ROOT / f"e{at}.npy", rng.integers(20, size=(50, 3)))
    commands = {}
    for missing, edge_tables in ("error", 1), ("drop", 2), ("add", 2):
        folder = ROOT / missing
        folder.mkdir()
        (folder / "plan.json").write_text(json.dumps(plan(missing, edge_tables)))
        commands[missing] = ["run", "plan.json", "--work-dir", "work"]
        subprocess.run([binary, *commands[missing], "--ranks", "1"], cwd=folder, check=True)
    (ROOT / "commands.json").write_text(json.dumps(commands))
    options = ["--format=posix", "--pax-option=delete=atime,delete=ctime", "--sparse"]
    options += ["--owner=0", "--group=0", "--numeric-owner", "--sort=name"]
    archive = Path(__file__).with_name("2-graphs.tar.gz")
    subprocess.run(["tar", *options, "-czf", archive, "-C", ROOT, "."], check=True)
    shutil.rmtree(ROOT)


if __name__ == "__main__":
    main()
