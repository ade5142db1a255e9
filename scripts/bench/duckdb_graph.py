"""A database as a temporal graph, with DuckDB and NumPy: duckdb_graph.py PLAN TABLES OUT

It reads the description in the plan's stage `db`. It is the benchmark's peer, and the oracle of
the tests. It encodes no feature, and has no statistics. It writes:

  db/<table>.parquet    `row_id`, each foreign key as a row number, `time`, and the features
  nodes/<table>/time.npy and edges/<source>__<relation>__<destination>/{colptr,row}.npy
"""

import sys
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

Ids = NDArray[np.int64]
BATCH = 1 << 20


@dataclass(frozen=True)
class Table:
    path: Path
    key: list[str]
    time: str | None
    foreign_keys: dict[str, tuple[list[str], str]]
    """The columns of each, and the table that it refers to."""
    features: list[str]
    text: list[str]

    @property
    def source(self) -> str:
        time = f", {self.time} AS _time" if self.time else ""
        return f"(SELECT *{time} FROM read_parquet('{self.path}', file_row_number = true))"

    @property
    def order(self) -> str:
        return "_time NULLS LAST, file_row_number" if self.time else "file_row_number"


def listed(columns: str | list[str]) -> list[str]:
    return [columns] if isinstance(columns, str) else columns


def load_table(spec: dict[str, Any], folder: Path) -> Table:
    path, key = folder / Path(spec["path"]).name, listed(spec.get("key", []))
    foreign = spec.get("foreign_keys", {}).items()
    links = {name: (listed(link["columns"]), link["table"]) for name, link in foreign}
    unused = {spec.get("time"), *key, *spec.get("drop", [])}
    unused.update(column for columns, _ in links.values() for column in columns)
    features = [column for column in pq.read_schema(path).names if column not in unused]
    return Table(path, key, spec.get("time"), links, features, spec.get("text", []))


def load(plan: Path, folder: Path) -> dict[str, Table]:
    tables = tomllib.loads(plan.read_text())["stages"]["db"]["tables"]
    return {name: load_table(spec, folder) for name, spec in tables.items()}


def number(sql: duckdb.DuckDBPyConnection, name: str, table: Table) -> None:
    key = ", ".join(f'"{column}" AS k{at}' for at, column in enumerate(table.key))
    row = f"row_number() OVER (ORDER BY {table.order}) - 1" if table.time else "file_row_number"
    sql.execute(f"CREATE TABLE ids_{name} AS SELECT {key}, {row} AS row_id FROM {table.source}")


def feature(column: pa.Field) -> str:
    """It gets a type that RelBench can use."""
    cast = ""
    if pa.types.is_decimal(column.type):
        cast = "::DOUBLE"
    elif pa.types.is_temporal(column.type):
        cast = "::TIMESTAMP_NS"
    return f't."{column.name}"{cast} AS "{column.name}"'


def reindex(sql: duckdb.DuckDBPyConnection, name: str, table: Table, out: Path) -> None:
    lookups, columns, joins = table.foreign_keys, [], ""
    if table.key and table.time:
        lookups = {"row_id": (table.key, name), **lookups}
    elif table.key:
        columns.append("file_row_number AS row_id")
    for join, (result, (key, target)) in enumerate(lookups.items()):
        columns.append(f'j{join}.row_id AS "{result}"')
        equal = (f't."{column}" = j{join}.k{at}' for at, column in enumerate(key))
        joins += f" LEFT JOIN ids_{target} j{join} ON {' AND '.join(equal)}"
    if table.time:
        columns.append('_time::TIMESTAMP_NS AS "time"')
    schema = pq.read_schema(table.path)
    columns += [feature(schema.field(column)) for column in table.features]
    query = f"SELECT {', '.join(columns)} FROM {table.source} t{joins} ORDER BY {table.order}"
    sql.execute(f"COPY ({query}) TO '{out}'")


def batches(sql: duckdb.DuckDBPyConnection, query: str) -> Iterator[Ids]:
    for batch in sql.sql(query).to_arrow_reader(BATCH):
        yield batch.column(0).to_numpy()


def save(path: Path, length: int, pieces: Iterable[Ids]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    header = {"descr": "<i8", "fortran_order": False, "shape": (int(length),)}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)  # type: ignore[no-untyped-call]
        for piece in pieces:
            piece.tofile(file)


def offsets(is_linked: NDArray[np.bool_]) -> Iterator[Ids]:
    sums = np.zeros(1, np.int64)
    yield sums
    for start in range(0, len(is_linked), BATCH):
        sums = sums[-1] + np.cumsum(is_linked[start : start + BATCH], dtype=np.int64)
        yield sums


def write_edges(keys: Iterable[Ids], rows: int, targets: int, forward: Path, reverse: Path) -> None:
    """Rows ascend by time, so one sort of (target, row) puts every list in time order."""
    pairs, is_linked = np.empty(rows, np.int64), np.empty(rows, np.bool_)
    seen = edges = 0
    for some in keys:
        is_linked[seen : seen + len(some)] = some >= 0
        found = np.flatnonzero(some >= 0)
        pairs[edges : edges + len(found)] = some[found] << 32 | found + seen
        seen, edges = seen + len(some), edges + len(found)
    linked, starts = pairs[:edges], range(0, edges, BATCH)
    save(reverse / "row.npy", edges, (linked[at : at + BATCH] >> 32 for at in starts))
    save(reverse / "colptr.npy", rows + 1, offsets(is_linked))
    linked.sort()
    save(forward / "row.npy", edges, (linked[at : at + BATCH] & 0xFFFFFFFF for at in starts))
    np.save(forward / "colptr.npy", np.searchsorted(linked, np.arange(targets + 1) << 32))


def build(tables: dict[str, Table], out: Path) -> None:
    (out / "db").mkdir(parents=True)
    config: dict[str, Any] = {"threads": 2, "memory_limit": "6GB"}
    config["temp_directory"] = str(out / "spill")
    referred = {target for table in tables.values() for _, target in table.foreign_keys.values()}
    with duckdb.connect(config=config) as sql:
        for name, table in tables.items():
            if name in referred or (table.key and table.time):
                number(sql, name, table)
        for name, table in tables.items():
            reindex(sql, name, table, out / f"db/{name}.parquet")
    rows = {name: pq.read_metadata(table.path).num_rows for name, table in tables.items()}
    with duckdb.connect(config=config) as sql:
        for name, table in tables.items():
            file = out / f"db/{name}.parquet"
            if table.time:
                seconds = f"coalesce(floor(epoch(time))::BIGINT, {np.iinfo(np.int64).max})"
                times = batches(sql, f"SELECT {seconds} FROM '{file}'")
                save(out / f"nodes/{name}/time.npy", rows[name], times)
            for column, (_, target) in table.foreign_keys.items():
                keys = batches(sql, f"SELECT coalesce(\"{column}\", -1) FROM '{file}'")
                forward = out / f"edges/{name}__f2p_{column}__{target}"
                reverse = out / f"edges/{target}__rev_f2p_{column}__{name}"
                write_edges(keys, rows[name], rows[target], forward, reverse)


if __name__ == "__main__":
    plan, folder, out = map(Path, sys.argv[1:])
    build(load(plan, folder), out)
