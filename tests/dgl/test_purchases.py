"""The worked plan: filters and joins that end in partitions."""

import datetime
import json
import os
import random
import re
import shutil
import subprocess

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import ROOT, script
from dgl.data.utils import load_tensors

SETTINGS = {"tables": "shop", "today": "2026-01-01", "parts": 2, "out": "out"}


@pytest.fixture(autouse=True)
def shop(tmp_path):
    rng, users = random.Random(0), [f"user-{n}" for n in range(150)]
    days = [datetime.date(2026, 1, 1) - datetime.timedelta(n) for n in range(700)]
    buys = {
        "user": rng.choices(users, k=1500),
        "item": [f"sku-{rng.randrange(60)}" for _ in range(1500)],
        "rating": [rng.random() for _ in range(1500)],
        "day": rng.choices(days, k=1500),
    }
    ages = {"id": users, "age": [rng.randrange(18, 90) for _ in users]}
    spend = {"id": users[::-2], "spend": [rng.random() for _ in users[::-2]]}
    for name, columns in ("buys", buys), ("users", ages), ("spend", spend):
        (tmp_path / "shop" / name).mkdir(parents=True)
        pq.write_table(pa.table(columns), tmp_path / "shop" / name / "0.parquet", 200)


def test_dgl_serves_the_users_and_purchases_that_duckdb_keeps(run, tmp_path):
    run("purchases.toml", **SETTINGS)
    out = tmp_path / "out"
    assert "PASSED" in script("tests/dgl/serve_and_sample.py", out / "metadata.json")
    query = f"""SELECT id, age, count(*), coalesce(spend, 0)
        FROM '{tmp_path}/shop/buys/*.parquet' b
        JOIN '{tmp_path}/shop/users/*.parquet' ON b.user = id
        LEFT JOIN '{tmp_path}/shop/spend/*.parquet' USING (id)
        WHERE day > DATE '2025-01-01' GROUP BY ALL HAVING count(*) >= 5"""
    expected = {user: profile for user, *profile in duckdb.sql(query).fetchall()}
    names = pq.read_table(out / "raw_id_mappings/user")["orig"].to_pylist()
    found, purchases = {}, 0
    for part in out.glob("part*"):
        ids = load_tensors(str(part / "orig_nids.dgl"))["user"].tolist()
        profiles = load_tensors(str(part / "node_feat.dgl"))["user/profile"]
        found |= {
            names[node]: profile for node, profile in zip(ids, profiles.tolist(), strict=True)
        }
        purchases += len(load_tensors(str(part / "edge_feat.dgl"))["user:buys:item/rating"])
    assert found == expected and 20 < len(found) < 130
    assert purchases == sum(count for _, count, _ in expected.values())


def test_after_a_kill_in_each_stage_it_resumes_to_the_same_bytes(tmp_path):
    def start(*flags, **hooks):
        sets = [word for key, value in SETTINGS.items() for word in ("--set", f"{key}={value}")]
        command = [os.environ["SHUFFLE"], "run", ROOT / "plans/purchases.toml", *sets, *flags]
        command.append("--no-sync")
        env = os.environ | {"SHUFFLE_TEST": json.dumps(hooks)}
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    def files():
        paths = (path for path in (tmp_path / "out").rglob("*") if ".shuffle" not in path.parts)
        return {path: path.read_bytes() for path in paths if path.is_file()}

    (tmp_path / "trace").mkdir()
    stages = json.loads(start("--json", "--ranks=1", trace="trace").stdout)["stages"]
    operations = (tmp_path / "trace/log").read_text().splitlines()
    expected = files()
    # A macro has a line in the summary, but no manifest.
    for turn, name in enumerate(stage["name"] for stage in stages if stage["op"] != "build_graph"):
        shutil.rmtree(tmp_path / "out")
        shutil.rmtree(tmp_path / ".shuffle")
        rename = rf"Rename.*/{re.escape(name)}\.[0-9a-f]+/manifest.json"
        commit = next(line for line in operations if re.search(rename, line))
        killed = start("--ranks=1", fault=[json.loads(commit)[0], {"signal": 9}])
        assert killed.returncode == -9, killed.stderr
        assert re.findall(r"(\S+): running \(", killed.stderr)[-1] == name
        resumed = start(f"--ranks={1 + turn % 3}")
        assert resumed.returncode == 0, resumed.stderr
        assert files() == expected, name
    assert len(stages) > 30
