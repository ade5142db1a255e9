"""`k_core` and `components` agree with NetworkX, and edge weights steer the partitioner."""

import json
import random
from collections import Counter
from pathlib import Path

import dgl
import networkx as nx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from beside_duckdb import SETTINGS
from conftest import shuffle, snapshot

pytestmark = pytest.mark.usefixtures("here")

ENDS = {"source": "src", "destination": "dst"}
TYPES = {"source_type": "user", "destination_type": "item"}


def run(edges, jobs):
    """Each job's output is a folder of its name. The bytes are the same in every setting."""
    sources, destinations = zip(*edges, strict=True)
    rows = pa.table({"src": sources, "dst": destinations, "n": range(len(edges))})
    pq.write_table(rows, "edges.parquet", row_group_size=200)
    stages = {"edges": {"op": "read", "path": "edges.parquet"}}
    for name, job in jobs.items():
        stages[name] = {"inputs": {"rows": "edges"}, **ENDS, **job}
        stages[f"write_{name}"] = {"op": "write", "inputs": {"rows": name}, "out": f"out/{name}"}
    Path("plan.json").write_text(json.dumps({"version": 1, "stages": stages}))
    outputs = []
    for ranks, memory, hooks in SETTINGS:
        flags = "--work-dir", f"work{ranks}", "--memory", "48MiB" if hooks else memory
        shuffle("run", "plan.json", *flags, ranks=ranks, hooks=hooks)
        outputs.append(snapshot("out"))
    assert all(output == outputs[0] for output in outputs)


def read(folder):
    return pq.read_table(f"out/{folder}").to_pydict()


def skewed(rng, nodes, count):
    return [(int(rng.random() ** 2 * nodes), rng.randrange(nodes)) for _ in range(count)]


@pytest.mark.parametrize("seed", range(3))
def test_the_core_of_one_id_space(seed):
    rng = random.Random(seed)
    graph = nx.Graph(skewed(rng, 500, 1800))
    # A path is peeled from its ends, one round for each node.
    nx.add_path(graph, range(499, 700))
    graph.remove_edges_from(list(nx.selfloop_edges(graph)))
    graph = nx.relabel_nodes(graph, (lambda node: f"n{node}") if seed else (lambda node: -7 * node))
    edges = rng.sample(list(graph.edges), graph.number_of_edges())
    run(edges, {f"core{k}": {"op": "k_core", "k": k} for k in (0, 2, 4, 50)})
    for k in 0, 2, 4, 50:
        core = nx.k_core(graph, k)
        assert read(f"core{k}")["n"] == [n for n, ends in enumerate(edges) if core.has_edge(*ends)]
    assert 0 < len(read("core4")["n"]) < len(read("core2")["n"])


@pytest.mark.parametrize("seed", range(3))
def test_the_core_of_two_id_spaces_counts_repeated_rows(seed):
    rng = random.Random(seed)
    edges = [*skewed(rng, 300, 2000), (None, 1), (1, None), (None, None)]
    jobs = {"each": {"op": "k_core", "k": [6, 3]}, "both": {"op": "k_core", "k": 4, **TYPES}}
    run(edges, jobs)
    for name, least in ("each", [6, 3]), ("both", [4, 4]):
        kept, before = [n for n, ends in enumerate(edges) if None not in ends], None
        while kept != before:
            before = kept
            for end in 0, 1:
                degrees = Counter(edges[n][end] for n in kept)
                kept = [n for n in kept if degrees[edges[n][end]] >= least[end]]
        assert read(name)["n"] == kept != []


@pytest.mark.parametrize("seed", range(3))
def test_components(seed):
    rng = random.Random(seed)
    path = rng.sample(range(5000, 6000), 1000)
    edges = [*skewed(rng, 2500, 1300), *zip(path, path[1:], strict=False), (7000, 7000)]
    edges = [(f"n{a}", f"n{b}") if seed else (a, b) for a, b in rng.sample(edges, len(edges))]
    run(edges, {"one": {"op": "components"}, "two": {"op": "components", **TYPES}})
    typed = [(("two/user", a), ("two/item", b)) for a, b in edges]
    for graph in nx.Graph(typed), nx.Graph((("one", a), ("one", b)) for a, b in edges):
        members = {}
        for folder in {folder for folder, _ in graph}:
            for node, component, size in zip(*read(folder).values(), strict=True):
                members.setdefault((component, size), []).append((folder, node))
        expected = sorted(map(sorted, nx.connected_components(graph)))
        assert sorted(map(sorted, members.values())) == expected
        sizes = sorted(map(len, expected), reverse=True)
        assert sorted(members) == list(enumerate(sizes))
        assert all(len(nodes) == size for (_, size), nodes in members.items())


def test_ends_that_look_like_two_types_must_be_declared():
    Path("ratings.csv").write_text("userId,movieId\n1,2\n2,1\n")
    Path("plan.toml").write_text("""version = 1
        stages.edges = { op = "read", path = "ratings.csv" }
        [stages.core]
        op = "k_core"
        inputs.rows = "edges"
        source = "userId"
        destination = "movieId"
        k = 2""")
    shuffle("run", "plan.toml", code=3, says=["`source_type`", "homogeneous"])


def test_heavy_edges_are_not_cut():
    """Many light edges keep to a node's letter, and few heavy ones to its digit."""
    rng, lines = random.Random(0), ["src,dst,cost"]
    for at in range(20000):
        letters, digits = rng.choices("ab", k=2), rng.choices("01", k=2)
        is_heavy = at % 4 == 0
        letters, digits = (letters, digits[:1] * 2) if is_heavy else (letters[:1] * 2, digits)
        ends = [
            f"{one}{other}_{rng.randrange(300)}" for one, other in zip(letters, digits, strict=True)
        ]
        lines.append(f"{ends[0]},{ends[1]},{7.5 if is_heavy else 0.25}")
    Path("edges.csv").write_text("\n".join(lines))
    for weight, kept in ("", 0), ("cost", 1):
        for ranks in 1, 3:
            settings = {"edges": "edges.csv", "parts": 2, "weight": weight, "out": f"out{ranks}"}
            shuffle("run", "edge-list", "--work-dir", f"work{ranks}", ranks=ranks, **settings)
        assert snapshot("out1") == snapshot("out3")
        names = pq.read_table("out1/raw_id_mappings/_N").sort_by("new")["orig"].to_pylist()
        own = dgl.data.load_tensors("out1/part0/orig_nids.dgl")["_N"]
        assert max(Counter(names[n][kept] for n in own).values()) > 0.98 * len(own)

    Path("edges.csv").write_text("src,dst,cost\na,b,1\nb,c,-1\n")
    shuffle(
        "run", "edge-list", edges="edges.csv", parts=2, weight="cost", code=3, says=["`cost`", "-1"]
    )
