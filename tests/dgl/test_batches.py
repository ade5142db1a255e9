"""`map_batches`, and the text embeddings that are built on it."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import call, command, shuffle
from constructed import load, theirs

pytestmark = pytest.mark.usefixtures("here")
MODEL = "sentence-transformers/all-MiniLM-L6-v2"

# It notes each start and each row, so that a test sees what was computed.
NOTING = """
import os, time
import numpy as np

def note(file, values):
    with open(file, "a") as notes:
        notes.write("".join(f"{value}\\n" for value in values))

class Double:
    def __init__(self, pause=0):
        self.pause = pause
        note("starts", [f"{os.getpid()} {os.environ['SHUFFLE_LOCAL_RANK']}"])

    def __call__(self, batch):
        x = batch["x"].to_numpy()
        note("seen", x)
        print("a line for the log")
        time.sleep(self.pause)
        return {"twice": 2 * x, "pair": np.stack([x, -x], 1).astype(np.float32)}
"""


def plan(source=NOTING, name="Double", keys="", x=range(100)):
    Path("job.py").write_text(source)
    Path("plan.toml").write_text(f"""version = 1
        stages.rows = {{ op = "read", path = "rows.csv" }}
        stages.out = {{ op = "write", inputs.rows = "mapped", out = "out.parquet" }}
        [stages.mapped]
        op = "map_batches"
        inputs.rows = "rows"
        function = "job.py:{name}"
        columns = "x"
        batch_rows = 10
        {keys}""")
    save_rows(x)


def save_rows(x):
    Path("rows.csv").write_text(
        "row,x\n" + "".join(f"r{at},{value}\n" for at, value in enumerate(x))
    )


def take(file):
    lines = Path(file).read_text().splitlines() if Path(file).exists() else []
    Path(file).unlink(missing_ok=True)
    return lines


def assert_doubled(x):
    found = pq.read_table("out.parquet").to_pydict()
    assert list(found) == ["row", "x", "twice", "pair"] and found["x"] == list(x)
    assert found["twice"] == [2 * value for value in x]
    assert found["pair"] == [[value, -value] for value in x]


def is_running(process):
    status = Path(f"/proc/{process}/stat")
    return status.exists() and status.read_text().split()[2] != "Z"


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_class_is_made_once_a_rank_and_its_process_ends():
    plan()
    run = shuffle("run", "plan.toml", ranks=3, mpi=True, says=["a line for the log"])
    assert_doubled(range(100))
    processes, local_ranks = zip(*map(str.split, take("starts")), strict=True)
    assert sorted(local_ranks) == ["0", "1", "2"] and not any(map(is_running, processes))
    assert run.facts("mapped") == {"rows_computed": 100, "rows_reused": 0}


@pytest.mark.parametrize("seed", range(3))
def test_each_night_computes_just_the_values_that_are_new(seed):
    rng = np.random.default_rng(seed)
    hooks = {"batch": 256, "sharded": True, "wide_ids": True} if seed else None
    plan()
    known = set()
    for night in range(4):
        x = rng.integers(0, 150, rng.integers(1, 200)).tolist() if night != 2 else sorted(known)
        save_rows(x)
        shuffle("run", "plan.toml", ranks=1 + (seed + night) % 3, hooks=hooks)
        assert_doubled(x)
        assert sorted(map(int, take("seen"))) == sorted(set(x) - known)
        assert bool(take("starts")) == bool(set(x) - known)
        known = set(x)


def test_the_contents_of_the_function_and_of_watched_files_decide():
    plan(keys='watch = "weights"')
    for file, text, computed in [
        ("weights", "1", 100),
        ("job.py", NOTING, 0),
        ("weights", "1", 0),
        ("job.py", NOTING + "# Changed.", 100),
        ("weights", "2", 100),
    ]:
        Path(file).write_text(text)
        shuffle("run", "plan.toml")
        assert len(take("seen")) == computed
    # The rows' checkpoint has been freed, and the results have not.
    Path("out.parquet").unlink()
    call(os.environ["SHUFFLE"], "clean", "plan.toml")
    shuffle("run", "plan.toml")
    assert not take("seen")
    assert_doubled(range(100))


def test_damaged_results_are_computed_again():
    plan()
    shuffle("run", "plan.toml")
    take("seen")
    for pack in Path(".shuffle").rglob("memo/*.pack"):
        pack.write_bytes(b"\xff" * pack.stat().st_size)
    save_rows(range(101))
    shuffle("run", "plan.toml")
    assert len(take("seen")) == 101
    assert_doubled(range(101))


def test_a_kill_loses_a_batch_a_rank_and_leaves_no_process():
    plan(keys="arguments.pause = 0.2", x=range(200))
    run = subprocess.Popen(**command("run", "plan.toml"), stderr=subprocess.DEVNULL)
    wait_for(lambda: Path("seen").exists() and Path("seen").read_text().count("\n") >= 100)
    run.send_signal(signal.SIGKILL)
    run.wait()
    processes = [line.split()[0] for line in take("starts")]
    wait_for(lambda: not any(map(is_running, processes)))
    shuffle("run", "plan.toml", ranks=3)
    assert_doubled(range(200))
    assert 200 <= len(take("seen")) <= 220


FAULTY = """
import os, time
from helper import parse

def raises(batch):
    return {"y": [parse(x) for x in batch["x"].to_pylist()]}

def once(act):
    def function(batch):
        if 57 in batch["x"].to_pylist() and not os.path.exists("failed"):
            open("failed", "w").close()
            act()
        return batch
    return function

fails, hangs, dies = once(lambda: 1 / 0), once(lambda: time.sleep(600)), once(lambda: os._exit(7))
short = lambda batch: {"y": [1]}
nothing = lambda batch: None
fickle = lambda batch: {"y": [x / 2 if x > 80 else x for x in batch["x"].to_pylist()]}
"""


@pytest.mark.parametrize(
    "name, keys, says",
    [
        ("raises", "", ["rows.csv, line 52", "rows 50 to 59", 'job.py", line 6', "ValueError: 57"]),
        ("fails", "", ["ZeroDivisionError"]),
        ("hangs", "timeout = 4", ["rows 50 to 59", "timed out after 4 s"]),
        ("dies", "", ["rows 50 to 59", "exit status: 7"]),
        ("short", "", ["1 rows of `y` for a batch of 10"]),
        ("nothing", "", ["it returned NoneType"]),
        ("fickle", "", ["rows 80 to 89", "`y` as float64", "`adds`"]),
        ("fickle", 'adds.z = "int64"', ["the columns `y`, not `z`"]),
        ("absent", "", ["job.py has no function or class `absent`"]),
    ],
)
def test_a_failure_names_its_rows_and_its_cause(name, keys, says):
    Path("helper.py").write_text(
        "def parse(x):\n    if x == 57:\n        raise ValueError(x)\n    return x\n"
    )
    plan(FAULTY, name, keys)
    shuffle("run", "plan.toml", code=8, says=says)
    assert not Path("out.parquet").exists()


@pytest.mark.parametrize("name", ["fails", "hangs", "dies"])
def test_a_retry_gets_past_a_failure(name):
    Path("helper.py").write_text("parse = None")
    plan(FAULTY, name, "retries = 1\ntimeout = 4")
    shuffle("run", "plan.toml", says=["is tried again"])
    assert pq.read_table("out.parquet")["x"].to_pylist() == list(range(100))


def test_a_dry_run_looks_past_declared_columns_alone():
    plan()
    assert json.loads(shuffle("run", "plan.toml", "--dry-run").stdout)["estimate"]["unknown"]
    plan(keys='adds = { twice = "float64", pair = "float16[2]" }', x=[])
    assert not json.loads(shuffle("run", "plan.toml", "--dry-run").stdout)["estimate"]["unknown"]
    assert not take("starts")
    save_rows(range(100))
    shuffle("run", "plan.toml")
    types = pq.read_schema("out.parquet").types[2:]
    assert types[0] == pa.float64() and types[1].value_type == pa.float16()


def test_a_table_without_rows_still_gets_the_columns():
    plan()
    pq.write_table(pa.table({"x": pa.array([], pa.int64())}), "rows.parquet")
    Path("plan.toml").write_text(Path("plan.toml").read_text().replace("rows.csv", "rows.parquet"))
    shuffle("run", "plan.toml")
    assert pq.read_schema("out.parquet").names == ["x", "twice", "pair"]


def titles(count):
    rng = np.random.default_rng(0)
    words = "tea jam ink pen naïve 東京 green old very small".split()
    return [" ".join(rng.choice(words, rng.integers(1, 30))) + f" {row}" for row in range(count)]


def test_bert_hf_gives_gconstructs_vectors(here):
    ids = [f"n{n:02}" for n in range(60)]
    pq.write_table(pa.table({"id": ids, "title": titles(60)}), "nodes.parquet")
    pq.write_table(pa.table({"a": ids, "b": ids[::-1]}), "edges.parquet")
    transform = {"name": "bert_hf", "bert_model": MODEL, "max_seq_length": "16"}
    features = [{"feature_col": "title", "feature_name": "bert", "transform": transform}]
    nodes = {"node_type": "n", "node_id_col": "id", "files": "nodes.parquet", "features": features}
    edges = {
        "relation": ["n", "to", "n"],
        "source_id_col": "a",
        "dest_id_col": "b",
        "files": "edges.parquet",
    }
    blocks = {"nodes": [nodes], "edges": [edges, edges | {"relation": ["n", "also", "n"]}]}
    parquet = {"format": {"name": "parquet"}}
    config = {key: [block | parquet for block in all] for key, all in blocks.items()}
    Path("config.json").write_text(json.dumps(config))
    shuffle(
        "construct", *"--conf-file config.json --graph-name g --output-dir ours".split(), ranks=1
    )
    ours_bert, their_bert = (load(out).data["n/bert"] for out in (here / "ours", theirs(here)))
    assert ours_bert.shape == (60, 384) and ours_bert.dtype == their_bert.dtype
    np.testing.assert_allclose(ours_bert, their_bert, atol=1e-5)
    saved = json.loads(Path("ours/data_transform_new.json").read_text())["nodes"][0]["features"][0]
    assert saved["transform"]["name"] == "bert_hf" and saved["feature_dim"] == [384]


def test_a_database_embeds_just_the_texts_that_have_changed():
    from sentence_transformers import SentenceTransformer

    Path("plan.toml").write_text("""version = 1
        stages.db = { op = "database", tables.goods = { path = "goods.parquet", embed = "title" } }
        stages.pyg = { op = "write_pyg", inputs.graph = "db", out = "out" }""")
    texts = titles(100)
    for computed in 100, 1:
        texts[7] = f"a title of {computed}"
        pq.write_table(pa.table({"title": texts}), "goods.parquet")
        assert shuffle("run", "plan.toml", ranks=1).facts("db")["rows_computed"] == computed
    expected = SentenceTransformer(MODEL, device="cpu").encode(texts)
    np.testing.assert_allclose(np.load("out/nodes/goods/embedding.npy"), expected, atol=1e-5)
