"""`union`, `sort`, `limit`, `window`, full joins, aggregates and functions give DuckDB's rows."""

import json
import math
import random
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from beside_duckdb import KINDS, check, table
from conftest import shuffle

SIZES = [(2500, 1500), (600, 4), (0, 1)]


def stage(op, **parameters):
    return {"op": op, "inputs": {"rows": "a"}, **parameters}


def some_order(rng, names):
    return ", ".join(name + rng.choice(["", " ASC", " DESC"]) for name in names)


def plan(**stages):
    Path("plan.json").write_text(json.dumps({"version": 1, "stages": stages}))
    return "plan.json"


def of_file(job):
    write = {"op": "write", "inputs": {"rows": "job"}, "out": "out.parquet"}
    return plan(a={"op": "read", "path": "a.parquet"}, job=job, write=write)


@pytest.mark.parametrize(("rows", "distinct"), SIZES)
def test_sort_and_limit(tmp_path, rows, distinct):
    rng, cases = random.Random(rows), []
    for _ in range(6):
        by, *names = rng.sample(list(KINDS), rng.randint(2, 4))
        order, count = some_order(rng, names), rng.choice([1, 3, 40])
        cases.append((stage("sort", key=order), f"FROM a ORDER BY {order}, n"))
        first = f"FROM a ORDER BY {order}, n LIMIT {count}"
        cases.append((stage("limit", first=count, order=order), first))
        place = f"row_number() OVER (PARTITION BY {by} ORDER BY {order}, n)"
        from_end = f"count(*) OVER (PARTITION BY {by}) - {place} + 1"
        for end, number in ("first", place), ("last", from_end):
            query = f"FROM a QUALIFY {number} <= {count} ORDER BY {by}, {order}, n"
            cases.append((stage("limit", by=by, order=order, **{end: count}), query))
    for count in 0, 77, 10**6:
        cases.append((stage("limit", first=count), f"FROM a WHERE n < {count} ORDER BY n"))
        cases.append((stage("limit", last=count), f"FROM a WHERE n >= {rows - count} ORDER BY n"))
    check(tmp_path, {"a": table(rng, rows, distinct)}, cases)


@pytest.mark.parametrize(("rows", "distinct"), SIZES)
def test_window(tmp_path, rows, distinct):
    rng, cases = random.Random(rows), []
    for keys in 0, 1, 1, 1, 2:
        names = rng.sample(list(KINDS), keys + rng.randint(1, 2))
        by, order = names[:keys], some_order(rng, names[keys:])
        partition = f"PARTITION BY {', '.join(by)}" if by else ""
        ties = f"OVER ({partition} ORDER BY {order})"
        frame = f"OVER ({partition} ORDER BY {order}, n ROWS UNBOUNDED PRECEDING)"
        results = {
            "row_number": f"row_number() {frame}",
            "rank": f"rank() {ties}",
            "dense_rank()": f"dense_rank() {ties}",
            "count(s)": f"count(s) {frame}",
            **{total: f"{total} {frame}" for total in ("min(j)", "max(g)")},
            **{sum: f"coalesce({sum} {frame}, 0)" for sum in ("sum(i)", "sum(g * 2)", "sum(m)")},
        }
        compute = {f"c{at}": formula for at, formula in enumerate(results)}
        columns = ", ".join(f"{results[formula]} AS {name}" for name, formula in compute.items())
        query = f"SELECT *, {columns} FROM a ORDER BY {', '.join([*by, order])}, n"
        cases.append((stage("window", by=by, order=order, compute=compute), query))
    check(tmp_path, {"a": table(rng, rows, distinct)}, cases)


@pytest.mark.parametrize(("rows", "distinct"), SIZES)
def test_aggregates(tmp_path, rows, distinct):
    formulas = ["count(DISTINCT s)", "count(DISTINCT f)", "count(DISTINCT i % 3)", "avg(i * g)"]
    formulas += ["stddev(i)", "stddev_pop(g)", "variance(j)", "var_pop(g + 1)", "max(length(s))"]
    formulas += ["min(d + 1)", "count(CASE WHEN b THEN 1 END)"]
    compute = {f"c{at}": formula for at, formula in enumerate(formulas)}
    results = ", ".join(f"{formula} AS {name}" for name, formula in compute.items())
    cases = [(stage("reduce", compute=compute), f"SELECT {results} FROM a")]
    for key in "s", "j", "b, d":
        query = f"SELECT {key}, {results} FROM a GROUP BY {key} ORDER BY {key}"
        cases.append((stage("reduce", compute=compute, by=key), query))
    check(tmp_path, {"a": table(random.Random(rows), rows, distinct)}, cases, digits=9)


@pytest.mark.parametrize(("left", "right"), [(700, 30), (25, 900), (0, 9), (9, 0)])
def test_full_join_and_union(tmp_path, left, right):
    rng, cases = random.Random(left), []
    for key in "s", "i", "d", "j, b":
        names = key.split(", ")
        equal = " AND ".join(f"a.{name} = b.{name}" for name in names)
        merged = ", ".join(f"coalesce(a.{name}, b.{name}) AS {name}" for name in names)
        query = f"""SELECT a.* REPLACE ({merged}), b.n AS b_n FROM a FULL JOIN b ON {equal}
            ORDER BY a.n, b.n"""
        join = {"op": "join", "inputs": {"left": "a", "right": "b"}, "how": "full", "on": key}
        cases.append((join | {"columns": "n", "prefix": "b_"}, query))
    other = table(rng, right, 50, ["s", "j", "g"]).rename_columns(["n", "s", "i", "new"])
    query = """SELECT * EXCLUDE (side) FROM (SELECT 0 AS side, * FROM a UNION ALL BY NAME
        SELECT 1 AS side, * FROM c UNION ALL BY NAME SELECT 2 AS side, * FROM b) ORDER BY side, n"""
    cases.append(({"op": "union", "inputs": {"rows": ["a", "c", "b"]}}, query))
    check(tmp_path, {"a": table(rng, left, 200), "b": table(rng, right, 200), "c": other}, cases)


def test_functions(tmp_path):
    rng = random.Random(0)
    rows = table(rng, 300, 200, ["s", "d", "t"])
    stamps = [f"{rng.randint(1, 28):02}/{rng.randint(1, 12)}/2024 07:05" for _ in range(298)]
    rows = rows.append_column("stamp", pa.array([*stamps, "31/2/2024 07:05", None]))
    parts = "year quarter month week day hour minute second".split()
    texts = [f"date_diff('{part}', {ends})" for part in parts for ends in ("d, t", "t, d")]
    texts += [
        r"regexp_matches(s, '^key-\d$')",
        r"regexp_matches(s, '^\w+$')",
        "regexp_matches(s, 'a b', 'i')",
        r"regexp_extract(s, '\d+')",
        "regexp_extract(s, '(k)(x)?(.y)', 2)",
        "regexp_extract(s, '(k)(x)?(.y)', 3)",
        "try_strptime(stamp, '%d/%m/%Y %H:%M')",
        "strptime(d::VARCHAR, '%Y-%m-%d')",
    ]
    cases = [
        (stage("select", columns=[f"{text} AS x"]), f"SELECT {text} AS x FROM a ORDER BY n")
        for text in texts
    ]
    check(tmp_path, {"a": rows}, cases)


def test_a_hash_depends_on_the_value_alone_and_spreads_evenly(here):
    pq.write_table(pa.table({"n": range(8000)}), "a.parquet")
    columns = ["hash(n) AS a", "hash(n::INTEGER) AS b", "hash(n::VARCHAR) AS c"]
    shuffle("run", of_file(stage("select", columns=columns)))
    found = pq.read_table("out.parquet")
    assert found["a"] == found["b"] == found["c"] and len(found["a"].unique()) == 8000
    assert abs(np.bincount((found["a"].to_numpy() % 10).astype(int)) - 800).max() < 120


def test_sums_of_floats_are_rounded_once(here):
    rng = np.random.default_rng(0)
    keys, values = (
        rng.integers(0, 3, 30000),
        rng.normal(size=30000) * 10.0 ** rng.integers(-9, 9, 30000),
    )
    pq.write_table(pa.table({"key": keys, "x": values}), "a.parquet", row_group_size=1000)
    job = stage("reduce", by="key", compute={"sum": "sum(x)"})
    expected = [math.fsum(values[keys == key]) for key in range(3)]
    for ranks in 1, 3:
        shuffle("run", of_file(job), "--work-dir", ranks, ranks=ranks, hooks={"batch": 1 << 14})
        assert pq.read_table("out.parquet")["sum"].to_pylist() == pytest.approx(expected, rel=3e-16)


@pytest.mark.parametrize("job", [{"op": "reduce", "compute": {"x": "sum(x)"}}, {"op": "distinct"}])
def test_the_rows_of_a_hot_key_do_not_travel(here, job):
    rng, written = np.random.default_rng(0), {}
    for share in 0, 0.95:
        keys = np.where(rng.random(400_000) < share, 0, rng.integers(1, 400_000, 400_000))
        rows = pa.table({"key": keys, "x": rng.random(400_000)})
        pq.write_table(rows, "a.parquet", row_group_size=50_000)
        done = shuffle("run", of_file(stage(by="key", **job)), ranks=4, hooks={"sharded": True})
        written[share] = done.stage("job")["bytes_written_by_rank"]
    assert sum(written[0.95]) < sum(written[0]) / 5
    assert max(written[0.95]) < 1.5 * np.mean(written[0.95])


@pytest.mark.parametrize(
    ("job", "code", "words"),
    [
        (stage("limit"), 2, "`first` and `last`"),
        (stage("limit", first=1, order="m DESC"), 2, "`m`"),
        (stage("window", compute={"x": "median(n)"}), 2, "`row_number`"),
        (stage("window", compute={"x": "rank"}), 2, "needs an `order`"),
        (stage("window", compute={"n": "row_number"}), 2, "`n`"),
        (stage("reduce", compute={"x": "sum(n +)"}), 2, "n +"),
        (stage("select", where="regexp_matches(s, '(')"), 2, "no regular expression"),
        (stage("select", columns=["strptime(s, '%Y') AS t"]), 3, "try_strptime"),
    ],
)
def test_mistakes_are_named(here, job, code, words):
    pq.write_table(pa.table({"n": [1], "s": ["a"]}), "a.parquet")
    shuffle("run", of_file(job), code=code, says=[words])
