"""Real GraphStorm trains on our partitions. The comparisons with gconstruct's take minutes, so they
run only under `scripts/test-training`."""

import json
import os
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import ROOT, call, script
from constructed import load, ours, theirs

slow = pytest.mark.skipif("TRAINING" not in os.environ, reason="see scripts/test-training")

MASKS = "train_mask", "val_mask", "test_mask"
FLAGS = "--num-parts 2 --add-reverse-edges"


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    script("scripts/bench/make_tables.py", folder, "--scale", 0.005)
    ours(folder, FLAGS + " --part-method random")
    theirs(folder, FLAGS)
    return folder


def train(out, settings, *flags):
    settings = ROOT / "docs/graphstorm" / settings
    score = float(
        script("tests/dgl/train_graphstorm.py", out / "g.json", settings, *flags).split()[-1]
    )
    print(f"{settings.name} on {out.name} {' '.join(map(str, flags))}: {score}")
    return score


def links_of_all_relations(folder):
    """Without `train_etype`, GraphStorm trains on the reverse edges too."""
    lines = (ROOT / "docs/graphstorm/links.yaml").read_text().splitlines(keepends=True)
    settings = folder / "all-links.yaml"
    settings.write_text("".join(line for line in lines if "train_etype" not in line))
    return settings


def test_masks_that_come_as_columns_serve_training_with_and_without_train_etype(tmp_path):
    script("scripts/bench/make_tables.py", tmp_path, "--scale", 0.0001)
    buys = pq.read_table(tmp_path / "buys")
    sets = np.random.default_rng(0).choice(3, len(buys), p=[0.8, 0.1, 0.1])
    for at, name in enumerate(MASKS):
        buys = buys.append_column(name, pa.array(np.ones(len(buys)), mask=sets != at))
    pq.write_table(buys, tmp_path / "marked.parquet")
    config = json.loads((tmp_path / "config.json").read_text())
    config["edges"][0]["files"] = "marked.parquet"
    config["edges"][0]["features"] += [{"feature_col": name} for name in MASKS]
    config["edges"][0]["labels"][0]["split_pct"] = [0, 0, 0]
    (tmp_path / "config.json").write_text(json.dumps(config))
    out = ours(tmp_path, FLAGS)

    data = load(out).data
    for relation in "user:buys:item", "item:buys-rev:user":
        for at, name in enumerate(MASKS):
            expected = (sets == at).astype(np.int8)
            np.testing.assert_array_equal(data[f"{relation}/{name}"], expected, strict=True)
    assert "item:buys-rev:user/rating" not in data
    for settings in "links.yaml", links_of_all_relations(tmp_path):
        assert 0 < train(out, settings, "--num-epochs", 1) < 1


@slow
def test_nodes_are_classified_as_well_and_graphstorm_maps_the_predictions_back(shop):
    ours(shop, FLAGS, out="cut")
    expected = train(shop / "theirs", "classify.yaml")
    assert expected > 0.9 and abs(train(shop / "ours", "classify.yaml") - expected) < 0.02
    model, predictions = shop / "model", shop / "predictions"
    assert train(shop / "cut", "classify.yaml", "--save-model-path", model) > expected - 0.02

    restore = "--restore-model-path", model / "epoch-2", "--save-prediction-path", predictions
    train(shop / "cut", "classify.yaml", "--inference", *restore)
    remap = "graphstorm.gconstruct.remap_result"
    places = "--node-id-mapping", shop / "cut/raw_id_mappings", "--prediction-dir", predictions
    call(sys.executable, "-m", remap, *places, "--pred-ntypes", "user", "--with-shared-fs", "True")
    found = pq.read_table(sorted(map(str, predictions.glob("user/*.parquet")))).to_pydict()
    users = pq.read_table(shop / "users").to_pydict()
    segments = dict(zip(users["id"], users["segment"], strict=True))
    right = [
        segments[id] == np.argmax(row) for id, row in zip(found["nid"], found["pred"], strict=True)
    ]
    assert len(right) == load(shop / "cut").data["user/test_mask"].sum()
    assert np.mean(right) > expected - 0.03


@slow
def test_nodes_are_classified_from_graphbolts_files_alone(shop):
    out = ours(shop, FLAGS + " --use-graphbolt true", out="bolt")
    assert not list(out.glob("part*/graph.dgl"))
    assert train(out, "classify.yaml", "--use-graphbolt", "true") > 0.9


@slow
def test_links_are_predicted_without_the_test_edges_that_gconstructs_reverse_edges_give_away(shop):
    leaked = train(shop / "theirs", "links.yaml")
    # Among 100 negatives, a guess scores 0.05.
    for settings in "links.yaml", links_of_all_relations(shop):
        assert 0.07 < train(shop / "ours", settings) < 0.6 * leaked
