"""A database's partitions, as DGL's servers and GraphStorm see them."""

import json

import numpy as np
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from conftest import ROOT, script
from dgl.data.utils import load_tensors

PARTITIONS = """
[stages.parts]
plan = "partitions"
inputs = { graph = "db", edge_features = "db.time_masks" }
params = { parts = 2, out = "${out}" }
"""


LINKS = """
version: 1.0
gsf:
  basic:
    model_encoder_type: rgcn
    node_feat_name: ["users:numerical", "products:numerical", "orders:numerical"]
    num_layers: 1
    hidden_size: 8
    fanout: "5"
    batch_size: 64
    num_epochs: 1
    lr: 0.01
  link_prediction:
    train_etype: ["orders,f2p_product,products"]
    eval_etype: ["orders,f2p_product,products"]
    lp_decoder_type: dot_product
    exclude_training_targets: false
    num_negative_edges: 4
    num_negative_edges_eval: 10
"""


@pytest.fixture
def out(run, tmp_path):
    described = (ROOT / "plans/database.toml").read_text().partition("[stages.pyg]")[0]
    (tmp_path / "plan.toml").write_text(described + PARTITIONS)
    run(tmp_path / "plan.toml", tables=ROOT / "plans/tables", out=tmp_path / "out")
    return tmp_path / "out"


def test_graphstorm_trains_on_a_database(out, tmp_path):
    (tmp_path / "links.yaml").write_text(LINKS)
    printed = script(
        "tests/dgl/train_graphstorm.py", out / "metadata.json", tmp_path / "links.yaml"
    )
    assert 0 < float(printed.split()[-1]) < 1


def test_dgl_serves_a_database_with_its_times_and_masks(out):
    assert "PASSED" in script("tests/dgl/serve_and_sample.py", out / "metadata.json")
    assert len(json.loads((out / "metadata.json").read_text())["etypes"]) == 4

    users = pyarrow.csv.read_csv(ROOT / "plans/tables/users.csv").to_pandas().set_index("id")
    names = pq.read_table(out / "raw_id_mappings/users")["orig"].to_numpy()
    placed = pyarrow.csv.read_csv(ROOT / "plans/tables/orders.csv")["placed"].to_numpy()
    late = 0
    for part in out.glob("part*"):
        own = users.loc[names[load_tensors(str(part / "orig_nids.dgl"))["users"]]]
        features = load_tensors(str(part / "node_feat.dgl"))
        joined = own["joined"].to_numpy().astype("datetime64[s]").astype(np.int64)
        assert features["users/time"].tolist() == joined.tolist()
        scores = (own["age"] - users["age"].mean()) / users["age"].std(ddof=0)
        assert np.allclose(features["users/numerical"][:, 0], scores, atol=1e-6)
        masks = load_tensors(str(part / "edge_feat.dgl"))
        late += masks["users:rev_f2p_user:orders/test_mask"].sum()
    assert late == (placed > np.datetime64("2024-11-15")).sum() > 0
