"""A database's table as PyTorch Frame's tensors and statistics.

The files are smaller than those tensors: codes are narrow, and a time is one number. So rows are
widened as they are fetched.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch_frame import TensorFrame, stype
from torch_frame.data import MultiEmbeddingTensor, MultiNestedTensor, StatType

from ._command import Error
from ._partitions import Array, Ids

if TYPE_CHECKING:
    from ._graph import Graph

NEVER = np.iinfo(np.int64).max
DAY = 24 * 60 * 60
CONSTANT = {
    "name": "__const__",
    "stype": "numerical",
    "numbers": {"mean": 1.0, "std": 0.0, "quantiles": [1.0] * 5},
}
"""RelBench gives this column to a table without features."""
READERS: dict[str, Callable[[str], Any]] = {
    "string": str,
    "integer": int,
    "float": float,
    "bool": lambda word: word == "true",
}


def calendar(seconds: Ids) -> torch.Tensor:
    """Adds a dimension of year, month, day, weekday, hour, minute and second, or of seven -1."""
    is_missing = seconds == NEVER
    days, within = np.divmod(np.where(is_missing, 0, seconds), DAY)
    months = days.astype("datetime64[D]").astype("datetime64[M]")
    years, month = np.divmod(months.astype(np.int64), 12)
    day = days - months.astype("datetime64[D]").astype(np.int64)
    thursday = 3
    clock = within // 3600, within // 60 % 60, within % 60
    fields = np.stack([years + 1970, month, day, (days + thursday) % 7, *clock], axis=-1)
    fields[is_missing] = -1
    return torch.from_numpy(fields)


def statistics_of(column: dict[str, Any]) -> dict[StatType, Any]:
    if categories := column.get("categories"):
        values = list(map(READERS[categories["kind"]], categories["words"]))
        is_one = column["stype"] == "categorical"
        return {StatType.COUNT if is_one else StatType.MULTI_COUNT: (values, categories["counts"])}
    if column["stype"] == "embedding":
        return {StatType.EMB_DIM: column["width"]}
    if column["stype"] == "numerical":
        numbers = column.get("numbers", {})
        return {
            StatType.MEAN: numbers.get("mean", np.nan),
            StatType.STD: numbers.get("std", np.nan),
            StatType.QUANTILES: numbers.get("quantiles", [np.nan] * 5),
        }
    # The encoder needs some time to stand in for nulls, even in a column of nothing else.
    times = column.get("times") or {}
    seconds = [times.get(key, 0) for key in ("first", "oldest", "median", "newest")]
    first, oldest, median, newest = calendar(np.array(seconds))
    return {
        StatType.YEAR_RANGE: [int(first[0]), int(newest[0])],
        StatType.OLDEST_TIME: oldest,
        StatType.MEDIAN_TIME: median,
        StatType.NEWEST_TIME: newest,
    }


class Frame:
    """The maps of one table's tensors."""

    def __init__(self, graph: "Graph", table: str, impute: bool = False) -> None:
        entry = graph._nodes(table)
        if "frame" not in entry:
            raise Error(f"{graph.path}: `{table}` is no table of a database", 2)
        self.count: int = entry["count"]
        self.impute = impute
        self.arrays = graph._arrays(entry["tensors"])
        self.times = graph.times(table)
        columns = list(entry["frame"]["columns"])
        if self.times is not None:
            columns.append(
                {"name": "time", "stype": "timestamp", "times": entry["frame"].get("time")}
            )
        self.columns: dict[stype, list[dict[str, Any]]] = {}
        for column in sorted(columns or [CONSTANT], key=lambda column: column["name"]):
            self.columns.setdefault(stype(column["stype"]), []).append(column)
        self.names = {kind: [own["name"] for own in some] for kind, some in self.columns.items()}

    def statistics(self) -> dict[str, dict[StatType, Any]]:
        return {own["name"]: statistics_of(own) for some in self.columns.values() for own in some}

    def rows(self, nodes: Any) -> TensorFrame:
        rows = np.arange(self.count) if nodes is None else np.asarray(nodes, np.int64)
        fetchers: dict[stype, Callable[[Ids], Any]] = {
            stype.numerical: self.numbers,
            stype.categorical: self.categories,
            stype.timestamp: self.timestamps,
            stype.embedding: self.embeddings,
            stype.multicategorical: self.lists,
        }
        return TensorFrame({kind: fetchers[kind](rows) for kind in self.columns}, self.names)

    def take(self, name: str, rows: Ids) -> Array:
        return self.arrays[name].take(rows, axis=0)

    def numbers(self, rows: Ids) -> torch.Tensor:
        if "numerical" not in self.arrays:
            return torch.ones(len(rows), 1)
        numbers = self.take("numerical", rows)
        if self.impute:
            means = [own.get("numbers", {}).get("mean", 0) for own in self.columns[stype.numerical]]
            numbers = np.where(np.isfinite(numbers), numbers, np.array(means, np.float32))
        return torch.from_numpy(numbers)

    def categories(self, rows: Ids) -> torch.Tensor:
        return torch.from_numpy(self.take("categorical", rows).astype(np.int64))

    def timestamps(self, rows: Ids) -> torch.Tensor:
        seconds = np.empty((len(rows), 0), np.int64)
        if "timestamp" in self.arrays:
            seconds = self.take("timestamp", rows)
        if self.times is not None:
            place = self.names[stype.timestamp].index("time")
            seconds = np.insert(seconds, place, self.times[rows], axis=1)
        return calendar(seconds)

    def embeddings(self, rows: Ids) -> MultiEmbeddingTensor:
        widths = [own["width"] for own in self.columns[stype.embedding]]
        values = torch.from_numpy(self.take("embedding", rows))
        offset = torch.tensor([0, *widths]).cumsum(0)
        return MultiEmbeddingTensor(len(rows), len(widths), values, offset)

    def lists(self, rows: Ids) -> MultiNestedTensor:
        """The cells follow each other row by row."""
        names = [f"multicategorical{at}" for at in range(len(self.columns[stype.multicategorical]))]
        starts = np.stack([self.take(f"{name}.offsets", rows) for name in names], axis=1)
        ends = np.stack([self.take(f"{name}.offsets", rows + 1) for name in names], axis=1)
        lengths = (ends - starts).ravel()
        offset = np.concatenate([[0], np.cumsum(lengths)])
        cells = np.repeat(np.arange(len(lengths)), lengths)
        positions = starts.ravel()[cells] + np.arange(len(cells)) - offset[cells]
        values = np.empty(len(cells), np.int64)
        for at, name in enumerate(names):
            is_own = cells % len(names) == at
            values[is_own] = self.take(f"{name}.values", positions[is_own])
        return MultiNestedTensor(len(rows), len(names), *map(torch.from_numpy, [values, offset]))
