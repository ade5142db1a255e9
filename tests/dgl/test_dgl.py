"""DGL itself loads, checks and serves what shuffle writes."""

import json
import os
import tomllib

import jsonschema
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import ROOT, call, script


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


@pytest.mark.parametrize(("shape", "fanout"), [("mag", [2, 5]), ("products", [3, 1, 2])])
def test_the_remote_rows_of_a_batch_are_those_of_dgls_sampler(tmp_path, shape, fanout):
    script("scripts/bench/make_graph.py", shape, tmp_path / shape, "--scale", 0.01)
    options = "--graphs", tmp_path / shape / "graph", "--parts", 3, "--batch-size", 100
    binary = "--shuffle", os.environ["SHUFFLE"]
    printed = script("scripts/bench/fetches.py", tmp_path, *binary, *options, "--fanout", *fanout)
    assert "the worst estimate" in printed


def test_the_demo_is_served(run, tmp_path):
    run("demo.toml", nodes=2000, edges=10000, out="out")
    assert "PASSED" in script("tests/dgl/serve_and_sample.py", tmp_path / "out/metadata.json")


def test_the_schema_accepts_the_shipped_plans_and_refuses_a_wrong_one():
    schema = json.loads((ROOT / "schemas/plan.schema.json").read_text())
    for path in [*ROOT.glob("plans/*.toml"), *ROOT.glob("plans/*.json")]:
        plan = (json.loads if path.suffix == ".json" else tomllib.loads)(path.read_text())
        # Editors check the dates of TOML as strings.
        jsonschema.validate(json.loads(json.dumps(plan, default=str)), schema)
    with pytest.raises(jsonschema.ValidationError):
        wrong = {"version": 1, "stages": {"graph": {"op": "generate", "nodes": "many"}}}
        jsonschema.validate(wrong, schema)


def test_graphstorm_can_call_the_stand_in_for_dispatch_data(graphs, tmp_path):
    call(os.environ["SHUFFLE"], "init", "dgl-tools", tmp_path / "tools")
    data, out = graphs / "mag", tmp_path / "out"
    folders = "--in-dir", data / "graph", "--partitions-dir", data / "assignment", "--out-dir", out
    flags = "--save-orig-nids", "--save-orig-eids", "--use-graphbolt", "--store-eids"
    extras = "--store-inner-node", "--store-inner-edge"
    script(tmp_path / "tools/dispatch_data.py", *folders, *flags, *extras)
    assert sorted(path.name for path in out.glob("part*")) == ["part0", "part1", "part2"]
    check(data / "graph/metadata.json", data / "assignment", out, "graphbolt")


def test_a_computed_assignment_is_served(run, graphs, tmp_path):
    graph = graphs / "mag/graph/metadata.json"
    run("partition.toml", graph=graph, parts=3, out="out", coarsest_nodes=300)
    check(graph, tmp_path / "out/assignment", tmp_path / "out")


def test_a_rare_featured_relation_is_served_or_refused(run, tmp_path):
    """Three cliques, of which only the first has the relation `rare`."""
    cliques = [(a, b) for a in range(30) for b in range(30) if a // 10 == b // 10]
    edges = {"n:links:n": cliques, "n:rare:n": [(0, 1), (0, 2), (0, 3)]}

    def group(name, array):
        np.save(tmp_path / name, array)
        return {"format": {"name": "numpy"}, "data": [name]}

    metadata = {
        "graph_name": "rare",
        "node_type": ["n"],
        "num_nodes_per_type": [30],
        "edge_type": list(edges),
        "num_edges_per_type": [len(pairs) for pairs in edges.values()],
        "edges": {name: group(f"{len(pairs)}.npy", pairs) for name, pairs in edges.items()},
        "node_data": {},
        "edge_data": {"n:rare:n": {"weight": group("weight.npy", np.float32([1, 2, 3]))}},
    }
    graph = tmp_path / "graph.json"
    graph.write_text(json.dumps(metadata))
    run("partition.toml", graph=graph, parts=3, out="out")
    assert "PASSED" in script("tests/dgl/serve_and_sample.py", tmp_path / "out/metadata.json")

    run("dispatch.toml", graph=graph, assignment="out/assignment", out="again")
    assert (tmp_path / "again/part2/edge_feat.dgl").read_bytes() == (
        tmp_path / "out/part2/edge_feat.dgl"
    ).read_bytes()
    (tmp_path / "out/assignment/n.txt").write_text("".join(f"{n // 10}\n" for n in range(30)))
    with pytest.raises(AssertionError, match="`n:rare:n` has features, but no member in .* 1, 2"):
        run("dispatch.toml", graph=graph, assignment="out/assignment", out="refused")
    assert not (tmp_path / "refused/metadata.json").exists()


def test_triples_with_string_ids_are_served(run, tmp_path):
    lines = (f"e{n % 97}\t/rel/{n % 3}\te{n * 7 % 101}\n" for n in range(900))
    (tmp_path / "triples.tsv").write_text("".join(lines))
    columns = {"header": "false", "relation_column": 1, "destination": 2}
    run("edge-list.toml", edges="triples.tsv", parts=2, out="out", split=[0.8, 0.1, 0.1], **columns)
    assert "PASSED" in script("tests/dgl/serve_and_sample.py", tmp_path / "out/metadata.json")


def test_a_parquet_page_that_fails_its_checksum_is_refused(run, tmp_path):
    table, path = pa.table({"key": range(1000)}), tmp_path / "rows.parquet"
    pq.write_table(table, path, compression=None, use_dictionary=False, write_page_checksum=True)
    run("sort.toml", input=path, out="sorted")
    damaged = bytearray(path.read_bytes())
    damaged[4000] ^= 1
    path.write_bytes(damaged)
    with pytest.raises(AssertionError, match="rows.parquet.*checksum"):
        run("sort.toml", input=path, out="sorted")
