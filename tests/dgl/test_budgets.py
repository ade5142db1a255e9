"""DuckDB's large pages are refused with the budget that will do, and that budget does."""

import json
import os
import re
import subprocess
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

ROWS = 16_384
WIDTH = 768
# What is left of the 64 MiB beyond the budget once the program itself is loaded.
BEYOND_THE_BUDGET_MIB = 36


def test_embeddings_from_duckdb(tmp_path: Path) -> None:
    embeddings = np.random.default_rng(0).random((ROWS, WIDTH), dtype=np.float32)
    ids = np.arange(ROWS)
    lists = pa.FixedSizeListArray.from_arrays(embeddings.ravel(), WIDTH)
    table = pa.table({"id": ids, "emb": lists.cast(pa.list_(pa.float32()))})
    duckdb.from_arrow(table).write_parquet(str(tmp_path / "nodes.parquet"))
    pq.write_table(pa.table({"src": ids, "dst": np.roll(ids, 1)}), tmp_path / "edges.parquet")
    (tmp_path / "plan.toml").write_text("""
        version = 1
        [stages.graph]
        op = "build_graph"
        nodes = [{ path = "nodes.parquet", id = "id", features = ["emb"] }]
        edges = [{ path = "edges.parquet" }]
        [stages.write]
        op = "write"
        inputs.rows = "graph.node_features"
        out = "emb.npy"
    """)

    def run(budget_mib: int) -> subprocess.CompletedProcess[str]:
        options = ["--json", "--ranks", "1", "--memory", f"{budget_mib}MiB"]
        command = [os.environ["SHUFFLE"], "run", "plan.toml", *options]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    refusal = run(16)
    assert refusal.returncode == 7, refusal.stderr
    assert all(stage["status"] != "ran" for stage in json.loads(refusal.stdout)["stages"])
    budget_mib = int(re.findall(r"--memory (\d+)MiB", refusal.stderr)[-1])
    done = run(budget_mib)
    assert done.returncode == 0, done.stderr
    stages = json.loads(done.stdout)["stages"]
    peaks_mib = [stage["peak_memory"] >> 20 for stage in stages if stage["peak_memory"]]
    # The least peak is that of the idle program, whose size depends on the build.
    assert budget_mib / 2 < max(peaks_mib) - min(peaks_mib) <= budget_mib + BEYOND_THE_BUDGET_MIB
    np.testing.assert_array_equal(np.load(tmp_path / "emb.npy"), embeddings)
