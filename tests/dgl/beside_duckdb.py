"""Random tables, and a check that stages give the rows of DuckDB's queries."""

import datetime
import decimal
import json
import os

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from conftest import call

START = datetime.datetime(2023, 12, 25)
WORDS = ["", "a", "A b", "a_c", "a%", "b\\c", "Émile", " pad ", "12", "-7", "x" * 70]
FLOATS = [0.0, -0.0, 0.5, 2.5, -3.25, 1e6, 0.1, float("inf"), float("nan")]

# Each kind of column: its type, and its value for a number.
KINDS = {
    "i": (pa.int64(), lambda n: n - 5),
    "j": (pa.int16(), lambda n: n % 7 - 2),
    "u": (pa.uint64(), lambda n: 2**64 - 1 if n == 1 else n),
    "f": (pa.float64(), lambda n: FLOATS[n] if n < len(FLOATS) else n / 8),
    "g": (pa.float32(), lambda n: n / 4 - 3),
    "s": (pa.string(), lambda n: WORDS[n] if n < len(WORDS) else f"key-{n}"),
    "b": (pa.bool_(), lambda n: n % 2 == 0),
    "d": (pa.date32(), lambda n: START.date() + datetime.timedelta(days=9 * n)),
    "t": (pa.timestamp("us"), lambda n: START + datetime.timedelta(minutes=7211 * n)),
    "m": (pa.decimal128(9, 2), lambda n: decimal.Decimal(n * 125 - 300) / 100),
}

# Ranks, memory, and switches that make small tables take the paths of huge ones.
SETTINGS = [
    (1, "64MiB", {}),
    (3, "6MiB", {"batch": 2048, "sharded": True}),
    (4, "6MiB", {"batch": 4096}),
]


def table(rng, rows, distinct, kinds=KINDS):
    """A tenth of the values are null, and a third are the same one."""

    def draw(value):
        chance = rng.random()
        return None if chance < 0.1 else value(3 if chance < 0.4 else rng.randrange(distinct))

    columns = {name: [draw(KINDS[name][1]) for _ in range(rows)] for name in kinds}
    columns = {name: pa.array(values, KINDS[name][0]) for name, values in columns.items()}
    return pa.table({"n": pa.array(range(rows), pa.int64()), **columns})


def plain(value, digits):
    if isinstance(value, (float, decimal.Decimal)):
        return "nan" if value != value else float(f"{float(value):.{digits}g}")
    return value


def rows_of(found, digits):
    return [[plain(value, digits) for value in row.values()] for row in found.to_pylist()]


def check(tmp_path, tables, cases, digits=12):
    """Each case is a stage, and the query that must give the same rows."""
    database = duckdb.connect()
    stages = {}
    for name, rows in tables.items():
        pq.write_table(rows, tmp_path / f"{name}.parquet", row_group_size=max(len(rows) // 7, 1))
        database.register("given", rows)
        database.execute(f"CREATE TABLE {name} AS FROM given")
        stages[name] = {"op": "read", "path": f"{name}.parquet"}
    for at, (stage, _) in enumerate(cases):
        stages[f"case{at}"] = stage
        write = {"op": "write", "inputs": {"rows": f"case{at}"}, "out": f"out/{at}.parquet"}
        stages[f"write{at}"] = write
    outputs = []
    for ranks, memory, hooks in SETTINGS:
        # A table that is kept is read from its checkpoint, and the others from their files.
        stages |= {name: stages[name] | {"keep": ranks == 4} for name in tables}
        (tmp_path / "plan.json").write_text(json.dumps({"version": 1, "stages": stages}))
        start = ["env", f"SHUFFLE_TEST={json.dumps(hooks)}", os.environ["SHUFFLE"], "run"]
        flags = ["--ranks", ranks, "--memory", memory, "--work-dir", f"work{ranks}", "--no-sync"]
        call(*start, "plan.json", *flags, cwd=tmp_path)
        outputs.append([(tmp_path / f"out/{at}.parquet").read_bytes() for at in range(len(cases))])
    for at, (_, query) in enumerate(cases):
        expected = database.sql(query).to_arrow_table()
        for output in outputs:
            found = pq.read_table(pa.BufferReader(output[at]))
            assert found.column_names == expected.column_names, query
            assert rows_of(found, digits) == rows_of(expected, digits), query
            assert output[at] == outputs[0][at], query
