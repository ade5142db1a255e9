"""DGL itself loads, checks and serves what shuffle writes."""

import json
import tomllib

import jsonschema
import pytest
from conftest import ROOT, script


def check(graph, assignment, out, form="coo"):
    flags = ["--graphbolt"] if form == "graphbolt" else []
    config = out / "metadata.json"
    assert "ok:" in script("tests/dgl/check_partitions.py", graph, assignment, config, *flags)
    assert "PASSED" in script("tests/dgl/serve_and_sample.py", config, *flags)


@pytest.mark.parametrize(
    ("shape", "form"),
    [
        ("mag", "coo"),
        ("mag", "csc"),
        ("mag", "graphbolt"),
        ("products", "coo,csr,csc"),
        ("products", "graphbolt"),
    ],
)
def test_dispatched_partitions_equal_the_input_and_are_served(run, graphs, tmp_path, shape, form):
    graph, assignment = graphs / shape / "graph/metadata.json", graphs / shape / "assignment"
    run("dispatch.toml", graph=graph, assignment=assignment, out="out", format=form)
    check(graph, assignment, tmp_path / "out", form)


def test_the_demo_is_served(run, tmp_path):
    run("demo.toml", nodes=2000, edges=10000, out="out")
    assert "PASSED" in script("tests/dgl/serve_and_sample.py", tmp_path / "out/metadata.json")


def test_the_schema_accepts_the_shipped_plans_and_refuses_a_wrong_one():
    schema = json.loads((ROOT / "schemas/plan.schema.json").read_text())
    for path in (ROOT / "plans").iterdir():
        plan = (json.loads if path.suffix == ".json" else tomllib.loads)(path.read_text())
        jsonschema.validate(plan, schema)
    with pytest.raises(jsonschema.ValidationError):
        wrong = {"version": 1, "stages": {"graph": {"op": "generate", "nodes": "many"}}}
        jsonschema.validate(wrong, schema)
