"""Saved states as GraphStorm applies them, and values that would mislead a model."""

import json
import os
import subprocess

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import call
from constructed import flags, load, ours
from graphstorm.gconstruct.transform import parse_feat_ops, process_features
from scipy.special import erfinv
from scipy.stats import rankdata

STATE = "data_transform_new.json"
ROWS = 60


def configure(folder, columns, node=(), edge=(), ends=None, form="parquet"):
    """The ids are 0, 1, 2 and so on. Without `ends` each node has a loop."""
    count = len(next(iter(columns.values())))
    table = pa.table({"id": np.arange(count), **columns})
    if form == "json":
        lines = (json.dumps(row) + "\n" for row in table.to_pylist())
        (folder / "nodes.json").write_text("".join(lines))
    else:
        pq.write_table(table, folder / "nodes.parquet")
    pq.write_table(pa.table(ends or {"a": table["id"], "b": table["id"]}), folder / "to.parquet")
    nodes = {"node_type": "n", "node_id_col": "id", "format": {"name": form}}
    edges = {"relation": ["n", "to", "n"], "source_id_col": "a", "dest_id_col": "b"}
    config = {
        "nodes": [nodes | {"files": f"nodes.{form}"} | dict(node)],
        "edges": [edges | {"format": {"name": "parquet"}, "files": "to.parquet"} | dict(edge)],
    }
    (folder / "config.json").write_text(json.dumps(config))


def feature(columns, transform):
    entry = {"feature_col": columns, "feature_name": "f", "transform": {"name": transform}}
    return {"features": [entry]}


def applied_by_graphstorm(state, columns):
    """As its real-time inference does it."""
    operators, *_ = parse_feat_ops(json.loads(state.read_text())["nodes"][0]["features"])
    return process_features(columns, operators)[0]["f"]


def gauss(values):
    return erfinv(np.clip((rankdata(values) - 1) / (len(values) - 1) * 2 - 1, -1 + 1e-6, 1 - 1e-6))


@pytest.mark.parametrize("transform", ["standard", "max_min_norm"])
def test_graphstorm_gets_our_values_from_the_state_of_several_columns(tmp_path, transform):
    rng = np.random.default_rng(0)
    columns = {"x": rng.random(ROWS), "y": 100 + 50 * rng.random(ROWS)}
    configure(tmp_path, columns, feature(["x", "y"], transform))
    out = ours(tmp_path)
    rows = load(out).data["_N/f"]
    for count in 1, 2, ROWS:
        some = {name: values[:count] for name, values in columns.items()}
        found = applied_by_graphstorm(out / STATE, some)
        np.testing.assert_allclose(found, rows[:count], 1e-5, 1e-8)


@pytest.mark.parametrize("transform", ["standard", "max_min_norm"])
def test_graphstorm_cannot_misapply_a_plans_state_that_differs_by_column(tmp_path, transform):
    columns = {"x": np.array([1.0, 3.0]), "y": np.array([100.0, 300.0])}
    configure(tmp_path, columns)

    def run(saved):
        (tmp_path / "plan.toml").write_text(f"""version = 1
            [stages.graph]
            op = "build_graph"
            edges = [{{ path = "to.parquet" }}]
            {saved}
            [[stages.graph.nodes]]
            path = "nodes.parquet"
            transforms.f = {{ columns = ["x", "y"], transform = "{transform}" }}
            [stages]
            rows = {{ op = "write", inputs.rows = "graph.node_features", out = "f.npy" }}
            state = {{ op = "write_state", inputs.state = "graph.state", out = "new.json" }}""")
        call(os.environ["SHUFFLE"], "run", "plan.toml", cwd=tmp_path)
        return np.load(tmp_path / "f.npy").tolist()

    low, high = (0.25, 0.75) if transform == "standard" else (0, 1)
    assert run("") == [[low, low], [high, high]]
    state = (tmp_path / "new.json").rename(tmp_path / "state.json")
    with pytest.raises((AssertionError, TypeError), match="max_val and min_val|NoneType"):
        applied_by_graphstorm(state, columns)
    configure(tmp_path, {"x": [3.0, 3.0], "y": [100.0, 100.0]})
    assert run('saved = "state.json"') == [[high, low]] * 2


def test_rank_gauss_hides_the_order_of_rows_and_keeps_its_scale_next_month(tmp_path):
    noise = np.random.default_rng(0).integers(0, 4, ROWS) * 1.0
    noise[-1] = 9
    configure(tmp_path, {"x": noise}, feature("x", "rank_gauss"))
    out = ours(tmp_path)
    np.testing.assert_allclose(load(out).data["_N/f"][:, 0], gauss(noise), 1e-6)
    configure(tmp_path, {"x": [9.0, 20.0, noise[0]]})
    later = load(ours(tmp_path, config=out / STATE, out="later")).data["_N/f"][:, 0]
    np.testing.assert_allclose(later, gauss(noise)[[-1, -1, 0]], 1e-6)


def test_dropped_edges_count_in_no_rank_and_no_quantile(tmp_path):
    weights = np.arange(ROWS, dtype=float)
    ends = {"a": np.arange(ROWS), "b": np.zeros(ROWS, int), "w": weights}
    configure(tmp_path, {"x": weights[:20]}, edge=feature("w", "rank_gauss"), ends=ends)
    out = ours(tmp_path, "--skip-nonexist-edges")
    again = ours(tmp_path, "--skip-nonexist-edges", config=out / STATE, out="again")
    for graph in load(out), load(again):
        np.testing.assert_allclose(graph.data["_N:_E:_N/f"][:, 0], gauss(weights[:20]), 1e-6)


def test_a_negative_class_is_in_no_mask(tmp_path):
    classes = np.arange(ROWS) % 4 - 1
    label = {"label_col": "y", "task_type": "classification", "split_pct": [1, 0, 0]}
    configure(tmp_path, {"y": classes}, {"labels": [label]})
    data = load(ours(tmp_path)).data
    assert data["_N/train_mask"].tolist() == (classes >= 0).tolist()
    assert data["_N/y"][classes >= 0].tolist() == classes[classes >= 0].tolist()


def test_a_short_vector_in_json_is_refused_unless_padding_is_asked_for(tmp_path):
    columns = {"x": [[1.0, 2.0], [3.0, 4.0], [5.0]]}
    configure(tmp_path, columns, {"features": [{"feature_col": "x"}]}, form="json")
    words = [os.environ["SHUFFLE"], "construct", *flags("config.json", "out", "")]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 3 and "nodes.json, line 3" in done.stderr and "`pad`" in done.stderr
    configure(tmp_path, columns, {"features": [{"feature_col": "x", "pad": True}]}, form="json")
    assert load(ours(tmp_path)).data["_N/x"].tolist() == [[1, 2], [3, 4], [5, 0]]
