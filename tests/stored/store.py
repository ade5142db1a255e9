"""Stores what a release makes of every shipped plan, finished and half finished.

    store.py FORMAT_VERSION BINARY

It writes FORMAT_VERSION.tar.gz beside itself. An archive is made once, with the binary of that
release, and never changed. Keys hold paths and times, so the tests unpack it where it was made.
"""

import json
import os
import random
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

HERE = Path(__file__).parent
GRAPH = "--set graph=../data/G/metadata.json"
ASSIGNED = f"{GRAPH} --set assignment=../data/A"
# Each task notes that it ran, and takes a number that no second run would give it.
TASK = json.dumps(["sh", "-c", 'echo "$1" >> started; echo $$', "sh", "{rate}"])

# By name: the first format version that has it, and its command.
CASES = {
    "demo": (1, "run demo.toml --set nodes=60 --set edges=200 --set parts=2 --set out=out"),
    "dispatch": (1, f"run dispatch.toml {ASSIGNED} --set out=out"),
    "degrees": (1, f"run degrees.toml {ASSIGNED} --set out=out --set format=graphbolt"),
    "partition": (1, f"run partition.toml {GRAPH} --set parts=2 --set out=out"),
    "edge-list": (
        1,
        "run edge-list.toml --set edges=../data/follows.csv --set parts=2 --set out=out "
        "--set header=true --set split=[0.6,0.2,0.2]",
    ),
    "purchases": (2, "run purchases.toml --set tables=../data/shop --set parts=2 --set out=out"),
    "restore-order": (
        1,
        "run restore-order.toml --set partitions=../dispatch-finished/out --set type=user "
        "--set rows=../data/learned.npy --set out=out/rows.npy",
    ),
    "verify": (1, f"run verify.toml {ASSIGNED} --set out=../dispatch-finished/out"),
    "sort": (1, "run sort.toml --set input=../data/shop/buys --set key=item --set out=out"),
    "sum": (1, "run sum.toml --set input=../data/learned.npy --set out=out/total.npy"),
    "sweep": (
        1,
        "run sweep.json --set table=../data/arguments.csv --set out=out/results.csv "
        f"--set {shlex.quote('command=' + TASK)}",
    ),
    "columns": (1, "run ../data/columns.toml --set out=out"),
    "features": (2, "run ../data/features.toml --set out=out"),
    "dispatch-command": (
        1,
        "dispatch --in-dir ../data/G --partitions-dir ../data/A --out-dir out --save-orig-nids",
    ),
    "construct": (
        2,
        "construct --conf-file ../data/config.json --output-dir out --graph-name shop "
        "--num-parts 2 --add-reverse-edges --output-format DistDGL DGL",
    ),
}

COLUMNS = """version = 1
params.out = "out"
[stages]
buys = { op = "read", path = "shop/buys" }
users = { op = "read", path = "shop/users" }
found = { op = "lookup", inputs = { rows = "buys", table = "users" }, id = "user", columns = "age" }
summed = { op = "scan", inputs.rows = "found", column = "age", into = "ages" }
spread = { op = "shuffle", inputs.rows = "summed", by = "hash", key = "item", buckets = 3 }
write = { op = "write", inputs.rows = "spread", out = "${out}" }
"""

FEATURES = """version = 1
params.out = "out"
[stages]
buys = { op = "read", path = "shop/buys" }
once = { op = "distinct", inputs.rows = "buys", by = "user" }
state = { op = "fit", inputs.rows = "once", features.rating.transform = "max_min_norm" }
features = { op = "transform", inputs = { rows = "once", state = "state" }, keep_columns = "user" }
saved = { op = "write_state", inputs.state = "state", out = "${out}/state.json" }
write = { op = "write", inputs.rows = "features", out = "${out}/rows.parquet" }
"""


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def write_table(folder, **columns):
    folder.mkdir(parents=True)
    pq.write_table(pa.table(columns), folder / "0.parquet")


def make_data(data):
    draw = random.Random(1)
    users, items, buys = 20, 8, 160
    pairs = [(at % users, draw.randrange(items)) for at in range(buys)]
    write(data / "G/buys.txt", "".join(f"{user} {item}\n" for user, item in pairs))
    np.save(data / "G/feat.npy", np.arange(users * 3, dtype="float32").reshape(users, 3))
    np.save(data / "G/train_mask.npy", np.arange(users, dtype="uint8") % 2)
    np.save(data / "G/rating.npy", np.arange(buys, dtype="float32"))
    np.save(data / "learned.npy", np.arange(users * 2, dtype="float64").reshape(users, 2))

    def array(name):
        return {"format": {"name": "numpy"}, "data": [f"{name}.npy"]}

    relation = "user:buys:item"
    metadata = {
        "graph_name": "shop",
        "node_type": ["user", "item"],
        "num_nodes_per_type": [users, items],
        "edge_type": [relation],
        "num_edges_per_type": [buys],
        "edges": {relation: {"format": {"name": "csv", "delimiter": " "}, "data": ["buys.txt"]}},
        "node_data": {"user": {name: array(name) for name in ["feat", "train_mask"]}},
        "edge_data": {relation: {"rating": array("rating")}},
    }
    write(data / "G/metadata.json", json.dumps(metadata))
    write(data / "A/user.txt", "".join(f"{at % 2}\n" for at in range(users)))
    write(data / "A/item.txt", "".join(f"{at % 2}\n" for at in range(items)))
    meta = {"algo_name": "random", "num_parts": 2, "version": "1.0.0"}
    write(data / "A/partition_meta.json", json.dumps(meta))

    follows = "".join(f"u{at},u{draw.randrange(30)}\n" for at in range(30))
    write(data / "follows.csv", f"src,dst\n{follows}")
    write(data / "arguments.csv", "rate\n" + "".join(f"{at}e-3\n" for at in range(1, 9)))
    write(data / "columns.toml", COLUMNS)
    write(data / "features.toml", FEATURES)

    shop = data / "shop"
    write_table(
        shop / "buys",
        user=[user for user, _ in pairs],
        item=[item for _, item in pairs],
        rating=[float(draw.randrange(1, 6)) for _ in pairs],
        day=np.array(["2025-06-01"] * buys, dtype="datetime64[D]"),
    )
    ages = [draw.randrange(20, 25) for _ in range(users)]
    write_table(shop / "users", id=range(users), age=ages, kind=[at % 3 for at in range(users)])
    write_table(shop / "spend", id=range(users), spend=[at / 2 for at in range(users)])
    write_table(shop / "items", id=range(items))

    def block(table, **keys):
        return {"format": {"name": "parquet"}, "files": str(shop / table / "0.parquet"), **keys}

    shares = {"split_pct": [0.6, 0.2, 0.2]}
    config = {
        "nodes": [
            block(
                "users",
                node_type="user",
                node_id_col="id",
                features=[{"feature_col": "age", "transform": {"name": "rank_gauss"}}],
                labels=[{"label_col": "kind", "task_type": "classification", **shares}],
            ),
            block("items", node_type="item", node_id_col="id"),
        ],
        "edges": [
            block(
                "buys",
                relation=relation.split(":"),
                source_id_col="user",
                dest_id_col="item",
                labels=[{"task_type": "link_prediction", **shares}],
            )
        ],
    }
    write(data / "config.json", json.dumps(config))


def run(binary, folder, arguments, **hooks):
    """Runs a case in a new folder. The first release knows shipped plans only as files."""
    folder.mkdir()
    if arguments[0] == "run" and "/" not in arguments[1]:
        name = Path(arguments[1]).stem
        subprocess.run([binary, "init", name], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    environment = {**os.environ, "SHUFFLE_TEST": json.dumps({"piece": 96, **hooks})}
    return subprocess.run([binary, *arguments], cwd=folder, env=environment).returncode


def kill_halfway(binary, folder, arguments):
    """Kills a run amid its tasks or its features, if it has any, and else in its middle."""
    trace = folder.with_name("trace")
    trace.mkdir()
    assert run(binary, folder, arguments, trace=str(trace)) == 0
    log = (trace / "log").read_text().splitlines()
    journal = [line for line in log if "journal" in line]
    lines = journal if len(journal) > 8 else log
    operation = json.loads(lines[len(lines) // 2])[0]
    shutil.rmtree(trace)
    shutil.rmtree(folder)
    assert run(binary, folder, arguments, fault=[operation, {"signal": 9}]) == -9


def main():
    version, binary = int(sys.argv[1]), Path(sys.argv[2]).resolve()
    root = Path(f"/tmp/shuffle-stored-{version}")
    make_data(root / "data")
    commands = {}
    for name, (since, command) in CASES.items():
        if since > version:
            continue
        commands[name] = [*shlex.split(command), "--work-dir", "work"]
        assert run(binary, root / f"{name}-finished", [*commands[name], "--ranks", "2"]) == 0
        ranks = "1" if name == "sweep" else "2"
        kill_halfway(binary, root / f"{name}-half", [*commands[name], "--ranks", ranks])
    write(root / "commands.json", json.dumps(commands, indent=1))
    # Only this format of tar keeps the nanoseconds of a time.
    options = ["--format=posix", "--pax-option=delete=atime,delete=ctime", "--sparse"]
    options += ["--owner=0", "--group=0", "--numeric-owner", "--sort=name"]
    archive = HERE / f"{version}.tar.gz"
    subprocess.run(["tar", *options, "-czf", archive, "-C", root, "."], check=True)
    shutil.rmtree(root)


if __name__ == "__main__":
    main()
