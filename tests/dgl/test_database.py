"""A database's partitions, as DGL's servers and GraphStorm see them."""

import json

import numpy as np
import pyarrow.csv
import pyarrow.parquet as pq
from conftest import ROOT, script
from dgl.data.utils import load_tensors

PARTITIONS = """
[stages.parts]
plan = "partitions"
inputs = { graph = "db", edge_features = "db.time_masks" }
params = { parts = 2, out = "${out}" }
"""


def test_dgl_serves_a_database_with_its_times_and_masks(run, tmp_path):
    described = (ROOT / "plans/database.toml").read_text().partition("[stages.pyg]")[0]
    (tmp_path / "plan.toml").write_text(described + PARTITIONS)
    out = tmp_path / "out"
    run(tmp_path / "plan.toml", tables=ROOT / "plans/tables", out=out)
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
