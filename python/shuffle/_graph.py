"""A whole graph from `write_pyg`, as maps of its files."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ._command import Error
from ._masks import is_split, typed
from ._partitions import Array, Ids, stamp

if TYPE_CHECKING:
    from torch_frame import TensorFrame
    from torch_geometric.data import FeatureStore, GraphStore

EdgeType = tuple[str, str, str]
INDEX = "graph.json"
FORMAT = 1


@dataclass(frozen=True)
class Seeds:
    """One split of a forecast. Each of its rows is an entity at a seed time."""

    node_type: str
    nodes: Ids
    times: Ids
    labels: Array
    """One for each row. For a recommendation: the linked nodes of all rows, end to end."""
    offsets: Ids | None
    """For a recommendation: where each row's linked nodes start, and then their end."""
    linked_type: str | None

    def __len__(self) -> int:
        return len(self.nodes)

    def to_pyg(self) -> dict[str, Any]:
        """The arguments by which a `NeighborLoader` samples each row at its time."""
        from ._stores import tensor

        nodes = self.node_type, tensor(self.nodes)
        return {"input_nodes": nodes, "input_time": tensor(self.times), "time_attr": "time"}


class Graph:
    """An output folder of `write_pyg` on a file system. Nothing is read before it is used."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if os.fspath(path).startswith("s3://"):
            raise Error(f"{path}: a graph is mapped from files; copy it from S3 first", 3)
        self.path = Path(path).absolute()
        self._stamp = stamp(self.path / INDEX)
        try:
            self.metadata: dict[str, Any] = json.loads((self.path / INDEX).read_bytes())
            version = self.metadata["shuffle_graph"]
        except OSError as cause:
            raise Error(f"{self.path / INDEX}: {cause.strerror}", 3) from cause
        except (ValueError, KeyError, TypeError) as cause:
            raise Error(f"{self.path / INDEX}: it is no index of `write_pyg`", 3) from cause
        if version != FORMAT:
            raise Error(f"{self.path}: its format is {version}, and this release reads {FORMAT}", 3)
        self._edges = {tuple(entry["type"]): entry for entry in self.metadata["edges"]}
        self.node_types: list[str] = list(self.metadata["nodes"])
        self.edge_types: list[EdgeType] = list(self._edges)
        self.tasks: list[str] = list(self.metadata["tasks"])

    def __repr__(self) -> str:
        nodes = sum(entry["count"] for entry in self.metadata["nodes"].values())
        edges = sum(entry["count"] for entry in self.metadata["edges"])
        return f"<{nodes} nodes and {edges} edges in {self.path}>"

    def _entry(self, known: dict[Any, Any], name: object, what: str) -> dict[str, Any]:
        if name not in known:
            raise Error(f"{self.path} has no {what} {name!r}; it has {list(known)}", 2)
        entry: dict[str, Any] = known[name]
        return entry

    def _nodes(self, node_type: str) -> dict[str, Any]:
        return self._entry(self.metadata["nodes"], node_type, "node type")

    def _check_unchanged(self) -> None:
        """A run removes the index before it replaces any other file."""
        if stamp(self.path / INDEX) != self._stamp:
            raise Error(f"{self.path} has been replaced or removed; open it again", 3)

    def _array(self, file: str) -> Array:
        try:
            return np.asarray(np.load(self.path / file, mmap_mode="r"))
        except (OSError, ValueError) as cause:
            raise Error(f"{self.path / file}: {cause}", 3) from cause
        finally:
            self._check_unchanged()

    def _arrays(self, files: dict[str, str]) -> dict[str, Array]:
        return {name: self._array(file) for name, file in files.items()}

    def num_nodes(self, node_type: str) -> int:
        return int(self._nodes(node_type)["count"])

    def times(self, node_type: str) -> Ids | None:
        """Each node's time in seconds since 1970, if its type has any."""
        file = self._nodes(node_type).get("time")
        return self._array(file) if file else None

    def csc(self, edge_type: EdgeType) -> tuple[Ids, Ids]:
        """`colptr` and `row`: the sources of node `n` are `row[colptr[n]:colptr[n + 1]]`."""
        entry = self._entry(self._edges, edge_type, "edge type")
        return self._array(entry["colptr"]), self._array(entry["row"])

    def node_features(self, node_type: str) -> dict[str, Array]:
        """The features of a `build_graph`. Masks are bool."""
        entry = self._nodes(node_type)
        features = self._arrays(entry["features"])
        for name, rows in features.items():
            if is_split(name, entry["masks"]):
                features[name] = typed(name, rows, entry["masks"])
        return features

    def edge_features(self, edge_type: EdgeType) -> dict[str, Array]:
        """They are in the order of `row`, to which a batch's `e_id` refers."""
        return self._arrays(self._entry(self._edges, edge_type, "edge type")["features"])

    def edge_seeds(self, edge_type: EdgeType, mask: str) -> Ids:
        """The sources and the destinations of the edges that a mask marks, in two rows."""
        seeds = self._entry(self._edges, edge_type, "edge type")["seeds"]
        return self._array(str(self._entry(seeds, mask, "mask"))).T

    def seeds(self, task: str, split: str) -> Seeds:
        """A forecast's labels for `train`, `val` or `test`."""
        entry = self._entry(self.metadata["tasks"], task, "task")
        arrays = self._arrays(self._entry(entry["splits"], split, "split"))
        labels = arrays["label.values" if entry["linked"] else "label"]
        nodes, times, offsets = arrays["entity"], arrays["time"], arrays.get("label.offsets")
        return Seeds(entry["entity"], nodes, times, labels, offsets, entry["linked"])

    def raw_ids(self, node_type: str, nodes: Any = None) -> pa.ChunkedArray:
        """The keys of these nodes, or of all. A key of several columns is a struct."""
        files = self._nodes(node_type).get("ids")
        if not files:
            raise Error(f"{self.path}: the nodes of `{node_type}` have no keys", 2)
        tables = [pq.ParquetFile(self.path / file).read() for file in files]
        self._check_unchanged()
        ids = pa.concat_tables(tables)["orig"]
        return ids if nodes is None else ids.take(np.asarray(nodes, np.int64))

    def node_ids(self, node_type: str, raw_ids: Any) -> Ids:
        """The nodes with these keys, or -1 for an unknown one. Several columns are a tuple."""
        known = self.raw_ids(node_type)
        if not isinstance(raw_ids, pa.Array | pa.ChunkedArray):
            raw_ids = pa.array(raw_ids, known.type if known.type.num_fields else None)
        sides = [pa.table({"key": keys.cast(known.type)}).flatten() for keys in (raw_ids, known)]
        numbered = [
            side.append_column(name, pa.array(np.arange(len(side))))
            for side, name in zip(sides, ["place", "node"], strict=True)
        ]
        found = numbered[1].join(numbered[0], sides[0].column_names, join_type="inner")
        nodes = np.full(len(sides[0]), -1, np.int64)
        nodes[found["place"].to_numpy()] = found["node"].to_numpy()
        return nodes

    def _tables(self) -> list[str]:
        return [name for name, entry in self.metadata["nodes"].items() if "frame" in entry]

    def frame(self, table: str, nodes: Any = None, impute: bool = False) -> "TensorFrame":
        """Some rows of a database's table, or all, for PyTorch Frame."""
        from ._frames import Frame

        return Frame(self, table, impute).rows(nodes)

    def col_names(self) -> dict[str, dict[Any, list[str]]]:
        """Each table's `col_names_dict`."""
        from ._frames import Frame

        return {table: Frame(self, table).names for table in self._tables()}

    def col_stats(self) -> dict[str, dict[str, dict[Any, Any]]]:
        """Each table's `col_stats`, fitted on what was known at the validation time."""
        from ._frames import Frame

        return {table: Frame(self, table).statistics() for table in self._tables()}

    def to_pyg_stores(self, impute: bool = False) -> tuple["FeatureStore", "GraphStore"]:
        """The pair for PyG's loaders. With `impute`, a missing number is its column's mean."""
        from ._stores import EdgeStore, NodeStore

        return NodeStore(self, impute), EdgeStore(self)
