"""One table gives DuckDB's results, in whichever way it is saved."""

import dataclasses
import datetime
import json
import os
import random
import tarfile
import zipfile

import duckdb
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from conftest import call

WORDS = ["ann", "Émile", "two words", 'say "hi"', "a,b;c", "Nan", "x|y"]
START = datetime.datetime(2023, 12, 25)


def orders(rng, rows):
    """A tenth of the values are null, but for the ids."""

    def column(data_type, value):
        return pa.array([None if rng.random() < 0.1 else value() for _ in range(rows)], data_type)

    def moment():
        return START + datetime.timedelta(seconds=rng.randrange(10**7))

    return pa.table(
        {
            "id": pa.array(rng.sample(range(1, 10**4), rows), pa.int64()),
            "buyer": column(pa.string(), lambda: rng.choice(WORDS)),
            "zip": column(pa.string(), lambda: f"{rng.randrange(20) * 701:05}"),
            "amount": column(pa.float64(), lambda: rng.randrange(-400, 10**7) / 4),
            "units": column(pa.int64(), lambda: rng.randrange(-3, 900)),
            "day": column(pa.date32(), lambda: moment().date()),
            "seen": column(pa.timestamp("us"), moment),
            "paid": column(pa.bool_(), lambda: rng.random() < 0.5),
        }
    )


@dataclasses.dataclass
class Text:
    """A way to save a table as delimited text."""

    delimiter: str = ","
    null: str = ""
    date: str = "%Y-%m-%d"
    time: str = " %H:%M:%S"
    group: str = ""
    point: str = "."
    flags: tuple = ("false", "true")
    pad: str = ""
    quotes_all: bool = False
    line_end: str = "\n"
    encoding: str = "utf-8"
    title: str = ""
    is_psql: bool = False

    def cell(self, value):
        if value is None:
            text = self.null
        elif isinstance(value, bool):
            text = self.flags[value]
        elif isinstance(value, float):
            text = f"{value:,.2f}".translate({ord(","): self.group, ord("."): self.point})
        elif isinstance(value, datetime.datetime):
            text = value.strftime(self.date + self.time)
        elif isinstance(value, datetime.date):
            text = value.strftime(self.date)
        else:
            text = str(value)
        if self.quotes_all or '"' in text or self.delimiter in text:
            return '"' + text.replace('"', '""') + '"'
        return self.pad + text + self.pad

    def __call__(self, table, path):
        rows = [table.column_names, *(row.values() for row in table.to_pylist())]
        lines = [self.delimiter.join(map(self.cell, row)) for row in rows]
        if self.is_psql:
            lines.insert(1, "+".join("-" * 6 for _ in table.column_names))
            lines.append(f"({len(table)} rows)")
        lines = [*self.title.splitlines(), *lines, ""]
        path.write_bytes(self.line_end.join(lines).encode(self.encoding))


def records(table):
    return [json.dumps(row, default=str) for row in table.to_pylist()]


def json_lines(table, path):
    path.write_text("\n".join(records(table)))


def json_array(table, path):
    path.write_text("[\n" + ",\n".join(records(table)) + "\n]")


def zipped(table, path):
    Text()(table, path.with_suffix(".csv"))
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(path.with_suffix(".csv"), "rows.csv")


def tarred(table, path):
    Text()(table, path.with_suffix(".csv"))
    with tarfile.open(path, "w:gz") as archive:
        archive.add(path.with_suffix(".csv"), "rows.csv")


def in_parts(table, path):
    """The second part has its columns in another order, and the third is Parquet."""
    path.mkdir()
    third = len(table) // 3
    Text()(table.slice(0, third), path / "0.csv")
    Text()(table.slice(third, third).select(table.column_names[::-1]), path / "1.csv")
    pq.write_table(table.slice(2 * third), path / "2.parquet")


WAYS = {
    "parquet": pq.write_table,
    "feather": pyarrow.feather.write_feather,
    "json-lines": json_lines,
    "json-array": json_array,
    "zip": zipped,
    "tar": tarred,
    "parts": in_parts,
    "plain": Text(),
    "mysql": Text("\t", null="\\N", time="T%H:%M:%S"),
    "sql-server": Text(null="NULL", flags=("False", "True"), line_end="\r\n", encoding="utf-8-sig"),
    "psql": Text("|", flags=("f", "t"), pad=" ", is_psql=True),
    "german": Text(";", date="%d.%m.%Y", group=".", point=",", encoding="windows-1252"),
    "american": Text(date="%m/%d/%Y", time=" %I:%M:%S %p", group=",", flags=("FALSE", "TRUE")),
    "unicode-text": Text("\t", date="%d-%b-%Y", flags=("no", "yes"), encoding="utf-16"),
    "report": Text(title="Orders of the year\n\n", date="%Y/%m/%d", quotes_all=True),
    "double-colons": Text("::", flags=("N", "Y"), time="T%H:%M:%S"),
}

FILTER = "day >= '2024-02-01' AND buyer IS NOT NULL AND (paid OR amount > 1000000.5)"
COLUMNS = ["id", "buyer", "zip", "amount * 2 AS twice", "day + 1 AS due", "hour(seen) AS hour"]
SUMS = {"n": "count(units)", "total": "sum(amount)", "last": "max(day)", "first": "min(seen)"}
RESULTS = ", ".join(f"{formula} AS {name}" for name, formula in SUMS.items())
LINKS = "FROM (FROM a WHERE zip IS NOT NULL) JOIN b USING (zip) ORDER BY n"

# By output: its stage, and the query that must give the same rows.
CASES = {
    "chosen": (
        {"op": "select", "inputs": {"rows": "a"}, "where": FILTER, "columns": COLUMNS},
        f"SELECT {', '.join(COLUMNS)} FROM a WHERE {FILTER} ORDER BY n",
    ),
    "joined": (
        {"op": "join", "inputs": {"left": "a", "right": "b"}, "on": "zip"},
        f"SELECT * EXCLUDE (n, m) {LINKS}",
    ),
    "summed": (
        {"op": "reduce", "inputs": {"rows": "a"}, "by": "buyer", "compute": SUMS},
        f"SELECT buyer, {RESULTS} FROM a GROUP BY buyer ORDER BY buyer",
    ),
    "sorted": (
        {"op": "sort", "inputs": {"rows": "a"}, "key": "paid,day,amount"},
        "SELECT * EXCLUDE (n) FROM a ORDER BY paid, day, amount, n",
    ),
    "graph.edges": (None, f"SELECT n AS src, m AS dst {LINKS}"),
    "graph.node_features": (
        None,
        "SELECT coalesce(amount, 0) AS amount, coalesce(units, 0) AS units FROM a ORDER BY n",
    ),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_table_gives_duckdbs_results_however_it_is_saved(tmp_path, way):
    rng = random.Random(way)
    zips = [f"{number * 701:05}" for number in range(15)]
    areas = {"zip": [*zips, None], "area": [f"area {number}" for number in range(16)]}
    tables = {"a": orders(rng, 300), "b": pa.table(areas)}
    tables["zips"] = tables["b"].slice(0, 15)
    database = duckdb.connect()
    for (name, table), position in zip(tables.items(), "nmm", strict=True):
        WAYS[way](table, tmp_path / name)
        database.register(name, table.append_column(position, pa.array(range(len(table)))))

    given = {"encoding": "windows-1252"} if way == "german" else {}
    stages = {name: {"op": "read", "path": name, **given} for name in "ab"}
    ends = {"source": "id", "destination": "zip"}
    types = {"source_type": "order", "destination_type": "area"}
    stages["graph"] = {
        "op": "build_graph",
        "missing": "drop",
        "fill_nulls": 0,
        "nodes": [
            {"type": "order", "path": "a", "id": "id", "features": ["amount", "units"], **given},
            {"type": "area", "path": "zips", "id": "zip", **given},
        ],
        "edges": [{"path": "a", **ends, **types, **given}],
    }
    for at, (name, (stage, _)) in enumerate(CASES.items()):
        stages |= {name: stage} if stage else {}
        stages[f"write{at}"] = {"op": "write", "inputs": {"rows": name}, "out": f"out/{at}.parquet"}
    stages["write5"]["table"] = "order"
    (tmp_path / "plan.json").write_text(json.dumps({"version": 1, "stages": stages}))
    hooks = f"SHUFFLE_TEST={json.dumps({'batch': 2048})}"
    flags = ["--ranks", rng.randrange(1, 4), "--no-sync"]
    call("env", hooks, os.environ["SHUFFLE"], "run", "plan.json", *flags, cwd=tmp_path)

    for at, (_, query) in enumerate(CASES.values()):
        expected = database.sql(query).to_arrow_table()
        assert len(expected) > 5, query
        found = pq.read_table(tmp_path / f"out/{at}.parquet")
        assert found.to_pylist() == expected.to_pylist(), query
