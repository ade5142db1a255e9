"""`show`, the progress bar, what a run ends with, and the report's page on the graph."""

import json
import os
import pty
import re
import subprocess
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import call, shuffle

pytestmark = pytest.mark.usefixtures("here")

PLAN = """version = 1
    [stages]
    rows = { op = "read", path = "rows.parquet" }
    odd = { op = "select", inputs.rows = "rows", where = "n % 2 = 1" }
    sorted = { op = "sort", inputs.rows = "odd", key = "n DESC" }
    write = { op = "write", inputs.rows = "sorted", out = "out.parquet" }"""


def plain(*words):
    return call(os.environ["SHUFFLE"], *words)


def shown(*words):
    return json.loads(plain("show", *words, "--json"))


@pytest.fixture
def rows(here):
    table = pa.table({"n": range(2500), "word": [f"w{n}" if n % 3 else None for n in range(2500)]})
    pq.write_table(table, "rows.parquet", row_group_size=300)
    Path("plan.toml").write_text(PLAN)
    return table


def test_a_table_is_shown_with_its_types_and_leaves_nothing_behind(rows):
    found = shown("rows.parquet", "-n", 4)
    assert found["rows"] == 2500 and found["head"] == rows.slice(0, 4).to_pylist()
    assert [column["name"] for column in found["columns"]] == ["n", "word"]
    Path("a.csv").write_text("day,note\n2025-01-31,\x1b[2Jgone\n")
    text = plain("show", "a.csv")
    assert "DATE" in text.upper() and "2025-01-31" in text and "\x1b" not in text
    assert sorted(os.listdir()) == ["a.csv", "plan.toml", "rows.parquet"]


def test_a_stage_is_shown_after_running_just_what_it_needs(rows):
    assert shown("plan.toml", "odd")["rows"] == 1250
    found = shown("plan.toml", "sorted", "-n", 2)
    assert [row["n"] for row in found["head"]] == [2499, 2497] and not Path("out.parquet").exists()
    done = shuffle("run", "plan.toml")
    assert done.stage("sorted")["status"] == "reused"
    assert [done.stage(name)["rows"] for name in ("rows", "sorted", "write")] == [2500, 1250, 1250]
    assert shown("plan.toml", "odd")["rows"] == 1250
    shuffle("show", "plan.toml", "sortd", code=2, says=["`sorted`"])
    shuffle("show", "plan.toml", code=2, says=["name one of its stages"])


def on_a_terminal(*words):
    ours, theirs = pty.openpty()
    variables = os.environ | {"TERM": "xterm"}
    process = subprocess.Popen([os.environ["SHUFFLE"], *words], stderr=theirs, env=variables)
    os.close(theirs)
    written = b""
    try:
        while chunk := os.read(ours, 1 << 16):
            written += chunk
    except OSError:
        # Linux says so when the other end is closed.
        pass
    os.close(ours)
    assert process.wait() == 0, written
    return written.decode()


def test_a_terminal_gets_a_bar_and_a_pipe_whole_lines():
    drawn = on_a_terminal("run", "demo", "--no-sync", "--set", "out=a")
    assert re.search(r"\[\d+/\d+\] .* +\d+%, \w+ left", drawn)
    piped = shuffle("run", "demo", out="b").log
    assert "\r" not in piped and "\x1b" not in piped


def test_a_run_ends_with_what_it_built():
    plain("init", "recommender")
    run = [os.environ["SHUFFLE"], "run", "recommender.toml"]
    log = subprocess.run(run, capture_output=True, text=True, check=True).stderr
    closing = log[log.index("\nstage ") :]
    graph = shown("partitions")
    metadata = json.loads(Path("partitions/metadata.json").read_text())
    assert sum(graph["nodes"].values()) == metadata["num_nodes"]
    assert sum(graph["edges"].values()) == metadata["num_edges"]
    for name, count in (graph["nodes"] | graph["edges"]).items():
        assert re.search(rf"^{name} +{count:,}\b", closing, re.MULTILINE), closing
    users = graph["nodes"]["user"]
    assert graph["masks"]["user:buys:item"]["test_mask"] == users
    assert f"test_mask ({users} set)" in closing and "output: " in closing
    assert re.search(r"core: \d+ rows dropped", closing)
    assert re.search("^graph ", closing, re.MULTILINE) and "graph.link" not in closing
    log = subprocess.run(
        [*run, "--log-level=debug", "--force=graph"], capture_output=True, text=True
    ).stderr
    assert re.search(r"^graph\.link ", log, re.MULTILINE)


def test_the_report_leads_with_the_graph_and_keeps_names_as_text():
    Path("users.csv").write_text(
        "id,<b>age,plan\n" + "".join(f"u{n},{n + 18 if n % 4 else ''},{n % 3}\n" for n in range(80))
    )
    Path("follows.csv").write_text("src,dst\n" + "".join(f"u{n},u{n // 9}\n" for n in range(80)))
    Path("plan.toml").write_text("""version = 1
        [stages.parts]
        plan = "partitions"
        inputs.graph = "graph"
        params = { parts = 2, out = "out" }
        [stages.graph]
        op = "build_graph"
        edges = [{ path = "follows.csv", relation = "follows" }]
        [[stages.graph.nodes]]
        path = "users.csv"
        id = "id"
        transforms."<b>age" = { keep_nan = true }
        tasks = [{ task = "classification", column = "plan" }]""")
    shuffle("run", "plan.toml")
    plain("report")
    page = Path("report.html").read_text()
    assert "<b>age" not in page and "&lt;b&gt;age" in page
    text = re.sub(r"\s+", " ", re.sub("<[^>]*>", " ", page))
    assert "80 nodes and 80 edges in 2 partitions" in text
    assert text.index("follows") < text.index("Busy seconds")
    assert re.search(r"age .{0,40} 19 .{0,20}97 .{0,30}25(\.0)?%", text), text


def test_a_database_is_shown_and_reported_with_its_times():
    plain("init", "database")
    shuffle("run", "database.toml")
    orders = len(Path("tables/orders.csv").read_text().splitlines()) - 1
    assert shown("out/pyg")["nodes"]["orders"] == orders
    assert shown("out/relbench", "--table", "orders")["rows"] == orders
    plain("report")
    page = Path("report.html").read_text()
    assert f"{orders:,}" in page and "over time" in page.lower()
