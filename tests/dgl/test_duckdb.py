"""`select`, `join`, `reduce` and `distinct` give DuckDB's rows, in the order that they promise."""

import datetime
import decimal
import json
import os
import random

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from beside_duckdb import KINDS, check, table
from conftest import call

# For each type of expression: its leaves, and its forms with the types of their operands.
GRAMMAR = {
    "int": (
        ["i", "j::BIGINT", "3", "-2", "0"],
        [
            "{int} + {int}",
            "{int} - {int}",
            "{int} * j",
            "{int} // NULLIF({int}, 0)",
            "{int} % 4",
            "-({int})",
            "abs({int})",
            "length({text})",
            "CAST(g AS INTEGER)",
            "CAST(m AS BIGINT)",
            "{date} - {date}",
            "year({date})",
            "dayofweek({date})",
            "week({time})",
            "EXTRACT(hour FROM {time})",
            "CASE {int} WHEN 1 THEN {int} WHEN -2 THEN 7 END",
            "CASE WHEN j <> 0 THEN i // j ELSE {int} END",
            "TRY_CAST(s AS INT)",
            "date_diff('month', {date}, {time})",
        ],
    ),
    "real": (
        ["f", "g::DOUBLE", "1.5e0", "m::DOUBLE"],
        [
            "{real} + {int}",
            "{real} * {real}",
            "{int} / {int}",
            "floor({real})",
            "round({real}, 1)",
            "sqrt(abs({real}))",
            "epoch({time})",
            "(m * m - j)::DOUBLE",
        ],
    ),
    "text": (
        ["s", "'a'", "'it''s'"],
        [
            "{text} || {text}",
            "upper({text})",
            "trim({text})",
            "substring({text}, j, 2)",
            "replace({text}, 'a', {text})",
            "split_part({text}, '-', j)",
            "concat({text}, {int})",
            "CAST({date} AS VARCHAR)",
            "CAST({time} AS VARCHAR)",
        ],
    ),
    "date": (["d", "DATE '2024-02-29'"], ["{date} + j", "{date} - 30", "CAST({time} AS DATE)"]),
    "time": (
        ["t", "TIMESTAMP '2024-01-31 12:00:00'"],
        [
            "{date} + INTERVAL 1 MONTH",
            "{time} - INTERVAL '1 year 2 hours'",
            "date_trunc('quarter', {time})",
            "date_trunc('week', {time})",
        ],
    ),
    "truth": (
        ["b", "n < 40", "n >= 333", "u > 5", "g = -2.25", "m <= 0.75", "d > '2024-03-01'", "f > 9"],
        [
            "{truth} AND {truth}",
            "{truth} OR {truth}",
            "NOT {truth}",
            "{truth} IS NOT TRUE",
            "{int} < {real}",
            "{real} = {real}",
            "{real} >= {real}",
            "{int} <> u",
            "{text} > {text}",
            "{date} <= {time}",
            "{time} - t > INTERVAL 3 DAY",
            "{int} BETWEEN {int} AND 9",
            "{int} NOT IN (1, {int}, -2)",
            "{int} IN (0, 1, 2, 3, 5, 8, 13, 21, 34, NULL)",
            "s IN ('a', 'b', 'c', 'd', 'e', 'f', 'g', '12', 'key-20')",
            "{text} LIKE 'a_%'",
            "{text} NOT ILIKE '%B\\%'",
            "{text} LIKE '%!%' ESCAPE '!'",
            "starts_with({text}, {text})",
            "{date} IS NULL",
            "s IS NOT NULL",
            "{text} IS DISTINCT FROM {text}",
        ],
    ),
}
FOR_ANY = ["CASE WHEN {truth} THEN {0} ELSE {0} END", "coalesce({0}, NULL, {0})", "least({0}, {0})"]


def expression(rng, kind, depth):
    leaves, forms = GRAMMAR[kind]
    if depth == 0:
        return rng.choice(leaves)
    form = rng.choice(forms + FOR_ANY).replace("{0}", f"{{{kind}}}")
    first, *rest = form.split("{")
    operands = (part.split("}") for part in rest)
    return first + "".join(
        f"({expression(rng, inner, rng.randrange(depth))}){after}" for inner, after in operands
    )


@pytest.mark.parametrize("seed", range(3))
def test_select(tmp_path, seed):
    rng, cases = random.Random(seed), []
    for _ in range(25):
        condition = expression(rng, "truth", rng.randrange(4))
        columns = ["n", *(f'{expression(rng, kind, 3)} AS "{kind}"' for kind in GRAMMAR)]
        stage = {"op": "select", "inputs": {"rows": "a"}, "where": condition, "columns": columns}
        cases.append((stage, f"SELECT {', '.join(columns)} FROM a WHERE {condition} ORDER BY n"))
    check(tmp_path, {"a": table(rng, 400, 30)}, cases)


@pytest.mark.parametrize(("left", "right"), [(700, 30), (25, 1500), (150, 170), (0, 9), (9, 0)])
def test_join(tmp_path, left, right):
    rng, cases = random.Random(left), []
    keys = [(name, name) for name in KINDS if name != "b"]
    keys += [("i", "j"), ("u", "i"), ("g", "i"), ("d", "t"), ("s,i", "s,i"), ("b,f,d", "b,f,d")]
    for how in "inner", "left", "semi", "anti":
        for ours, theirs in rng.sample(keys, 4):
            pairs = zip(ours.split(","), theirs.split(","), strict=True)
            equal = " AND ".join(f"a.{one} = b.{other}" for one, other in pairs)
            sides = {"left": "a", "right": "b"}
            stage = {"op": "join", "inputs": sides, "on": ours, "right_on": theirs, "how": how}
            query = f"SELECT a.* FROM a {how} JOIN b ON {equal} ORDER BY a.n"
            if how in ("inner", "left"):
                stage |= {"columns": ["n", "s"], "prefix": "b_"}
                query = query.replace("a.*", "a.*, b.n AS b_n, b.s AS b_s") + ", b.n"
            cases.append((stage, query))
    check(tmp_path, {"a": table(rng, left, 200), "b": table(rng, right, 200)}, cases)


@pytest.mark.parametrize(("rows", "distinct"), [(3000, 2000), (600, 4), (0, 1)])
def test_grouping(tmp_path, rows, distinct):
    rng, cases = random.Random(rows), []
    formulas = ["count(*)", "count(s)", "sum(i)", "sum(g)", "mean(j)", "min(g)", "max(u)"]
    formulas += ["min(s)", "max(d)", "min(t)", "max(m)"]
    compute = {f"c{at}": formula for at, formula in enumerate(formulas)}
    results = ", ".join(
        f"coalesce({formula}, 0) AS {name}" if "sum" in formula else f"{formula} AS {name}"
        for name, formula in compute.items()
    )
    reduce = {"op": "reduce", "inputs": {"rows": "a"}, "compute": compute}
    cases.append((reduce, f"SELECT {results} FROM a"))
    for key in [*KINDS, "s, i", "b, f, t"]:
        query = f"SELECT {key}, {results} FROM a GROUP BY {key} ORDER BY {key}"
        cases.append((reduce | {"by": key}, query))
    for key in "s", "f", "d, j":
        query = f"FROM a QUALIFY n = min(n) OVER (PARTITION BY {key}) ORDER BY n"
        cases.append(({"op": "distinct", "inputs": {"rows": "a"}, "by": key}, query))
    check(tmp_path, {"a": table(rng, rows, distinct)}, cases)


def test_a_small_right_side_leaves_room_for_duckdbs_large_pages(tmp_path):
    rows = "SELECT range AS id, repeat(md5(range::VARCHAR), 32) AS text FROM range(20000)"
    duckdb.sql(f"COPY ({rows}) TO '{tmp_path}/left.parquet'")
    pq.write_table(pa.table({"id": [7, 19999]}), tmp_path / "right.parquet")
    sides = {"left": "left", "right": "right"}
    stages = {side: {"op": "read", "path": f"{side}.parquet"} for side in sides}
    stages["joined"] = {"op": "join", "inputs": sides, "on": "id"}
    stages["write"] = {"op": "write", "inputs": {"rows": "joined"}, "out": "out.parquet"}
    (tmp_path / "plan.json").write_text(json.dumps({"version": 1, "stages": stages}))
    call(os.environ["SHUFFLE"], "run", "plan.json", "--ranks=1", "--memory=128MiB", cwd=tmp_path)
    assert pq.read_table(tmp_path / "out.parquet")["id"].to_pylist() == [7, 19999]


def test_expressions_that_are_easily_got_wrong(tmp_path):
    instants = ["2024-03-10 06:59", "2024-03-10 07:00", "2024-11-03 05:30", "2024-06-30 23:30"]
    local = ["2024-03-10 02:30", "2024-11-03 01:30", "2024-01-01 00:00", "2024-06-30 23:30"]
    instants, local = ([datetime.datetime.fromisoformat(t) for t in ts] for ts in (instants, local))
    prices = map(decimal.Decimal, ["19.99", "0.29", "-1.15", "1234567.89"])
    rows = {
        "n": range(4),
        "price": pa.array(prices, pa.decimal128(10, 2)),
        "real": [1e16, 1.5e-7, 100.0, float("-inf")],
        "word": ["\tstraße ", "\u00a0ǆ\u3000", "İstanbul\n", " ΟΔΟΣ "],
        "stamp": ["2024-01-15 23:30:00-05:00", "2024-01-15T00:30:00+09:00", "2024-01-15", None],
        "instant": pa.array(instants, pa.timestamp("us", "UTC")),
        "wall": pa.array(local, pa.timestamp("us")),
    }
    expressions = [
        "floor(price * 100.0)",
        "price * 1.1 = 21.989",
        "price + 0.01",
        "price IN (19.99, 0.29)",
        "real::VARCHAR",
        "'x' || real",
        "trim(word)",
        "ltrim(word)",
        "upper(word)",
        "lower(word)",
        "stamp::DATE",
        "stamp::TIMESTAMP",
        "instant AT TIME ZONE 'America/New_York'",
        "(instant AT TIME ZONE 'Asia/Tokyo')::DATE",
        "epoch(wall AT TIME ZONE 'America/New_York')",
    ]
    cases = []
    for text in expressions:
        stage = {"op": "select", "inputs": {"rows": "a"}, "columns": [f"{text} AS x"]}
        cases.append((stage, f"SELECT {text} AS x FROM a ORDER BY n"))
    check(tmp_path, {"a": pa.table(rows)}, cases)
