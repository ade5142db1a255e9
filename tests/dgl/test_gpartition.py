"""GraphStorm's own gpartition, on the stand-ins for DGL's tools."""

import json
import os
import shutil

import pytest
from conftest import call, script


@pytest.mark.parametrize("algorithm", ["random", "parmetis"])
def test_gpartition_needs_no_host_list(graphs, tmp_path, monkeypatch, algorithm):
    binary, graph, out = os.environ["SHUFFLE"], tmp_path / "graph", tmp_path / "out"
    shutil.copytree(graphs / "mag/graph", graph)
    call(binary, "init", "dgl-tools", tmp_path / "tools")
    (tmp_path / "local/bin").mkdir(parents=True)
    (tmp_path / "local/bin/pm_dglpart").symlink_to(tmp_path / "tools/pm_dglpart")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    paths = "--input-path", graph, "--output-path", out
    options = "--num-parts=3", f"--partition-algorithm={algorithm}"
    script(tmp_path / "tools/gpartition.py", *paths, *options)

    assignment = out / "partition_assignment"
    script("tests/dgl/serve_and_sample.py", out / "dist_graph/metadata.json")
    assert json.loads((out / "dist_graph/metadata.json").read_text())["num_parts"] == 3
    call(binary, "init", "partition")
    settings = f"graph={graph}/metadata.json", "parts=3", "out=ours"
    call(binary, "run", "partition.toml", "--until=assignment", *(f"--set={s}" for s in settings))
    ours = (tmp_path / "ours/assignment/paper.txt").read_bytes()
    assert ((assignment / "paper.txt").read_bytes() == ours) == (algorithm == "parmetis")
