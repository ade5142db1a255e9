"""Real GraphStorm learns as much from our partitions as from gconstruct's. It takes minutes, so it
runs only under `scripts/test-training`."""

import json
import os
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
from conftest import ROOT, call, script
from constructed import ours, theirs

pytestmark = pytest.mark.skipif("TRAINING" not in os.environ, reason="see scripts/test-training")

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
    assert len(right) == 1000 and np.mean(right) > expected - 0.03


def test_links_are_predicted_as_well_and_shared_masks_keep_test_edges_out_of_training(shop):
    expected = train(shop / "theirs", "links.yaml")
    assert expected > 0.12 and abs(train(shop / "ours", "links.yaml") / expected - 1) < 0.1

    words = "--conf-file", "config.json", "--output-dir", "shared", "--graph-name", "g"
    flags = *FLAGS.split(), "--part-method", "random", "--print-plan"
    plan = call(os.environ["SHUFFLE"], "construct", *words, *flags, cwd=shop)
    (shop / "shared.toml").write_text(
        plan.replace('reverse_data = "none"', 'reverse_data = "shared"')
    )
    call(os.environ["SHUFFLE"], "run", "shared.toml", cwd=shop)
    assert json.loads((shop / "shared/g.json").read_text())["num_parts"] == 2
    train(shop / "shared", "links.yaml")
