"""Partitions as NumPy and Arrow arrays, in whichever format they were written."""

import contextlib
import json
import operator
import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ._command import Error, call
from ._masks import typed

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

Array = NDArray[Any]
Ids = NDArray[np.int64]


def mapped(place: dict[str, Any]) -> Array:
    dtype = np.dtype("<" + place["dtype"])
    shape = tuple(place["shape"])
    if 0 in shape:
        return np.empty(shape, dtype)
    return np.asarray(np.memmap(place["path"], dtype, "r", place["offset"], shape))


def read_index(file: Path) -> dict[str, Any] | None:
    """None for another kind of file."""
    try:
        index = json.loads(file.read_bytes())
    except ValueError:
        return None
    except OSError as cause:
        raise Error(f"{file}: {cause.strerror}", 3) from cause
    return index if isinstance(index, dict) and {"num_parts", "ntypes"} <= index.keys() else None


def find_index(path: Path) -> tuple[Path, dict[str, Any]]:
    files = sorted(path.glob("*.json")) if path.is_dir() else [path]
    found = [(file, index) for file in files if (index := read_index(file))]
    if len(found) != 1:
        names = " and ".join(file.name for file, _ in found)
        cause = f"it has {names}; name one" if found else "there is no index of partitions"
        raise Error(f"{path}: {cause}", 3)
    return found[0]


def stamp(file: Path) -> tuple[int, int] | None:
    with contextlib.suppress(FileNotFoundError):
        status = file.stat()
        return status.st_ino, status.st_mtime_ns
    return None


class Partitions:
    """An output folder on a file system. Index it or iterate over it for each `Partition`.

    `path` is the folder, or its index: `metadata.json`, or the `NAME.json` of `construct`.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if os.fspath(path).startswith("s3://"):
            raise Error(f"{path}: partitions are mapped from files; copy them from S3 first", 3)
        self._index_file, self.metadata = find_index(Path(path).absolute())
        self._stamp = stamp(self._index_file)
        self.node_types: list[str] = self._by_id("ntypes")
        self.edge_types: list[str] = self._by_id("etypes")
        """As `source:relation:destination`."""

    def _by_id(self, key: str) -> list[str]:
        return sorted(self.metadata[key], key=self.metadata[key].get)

    def _masks(self, kind: str) -> list[str]:
        """The masks of tasks that have other names than the usual three."""
        return list(self.metadata.get("shuffle", {}).get(f"{kind}_masks", []))

    def _check_unchanged(self) -> None:
        """A run removes the index before it replaces any other file."""
        if stamp(self._index_file) != self._stamp:
            raise Error(f"{self._index_file} has been replaced or removed; open it again", 3)

    def __len__(self) -> int:
        return int(self.metadata["num_parts"])

    @overload
    def __getitem__(self, number: int) -> "Partition": ...

    @overload
    def __getitem__(self, number: slice) -> list["Partition"]: ...

    def __getitem__(self, number: int | slice) -> "Partition | list[Partition]":
        if isinstance(number, slice):
            return [self[each] for each in range(len(self))[number]]
        if not -len(self) <= operator.index(number) < len(self):
            raise IndexError(f"there are {len(self)} partitions, and so no number {number}")
        return Partition(self, number % len(self))

    def __iter__(self) -> Iterator["Partition"]:
        return (self[number] for number in range(len(self)))

    def __repr__(self) -> str:
        return f"<{len(self)} partitions in {self._index_file.parent}>"

    def id_map(self, node_type: str) -> pa.Table:
        """For a graph from tables: your ids as `orig`, beside the input ids as `new`, by those."""
        folder = self._index_file.parent / "raw_id_mappings" / node_type
        if node_type not in self.node_types:
            raise Error(f"no node type `{node_type}` among {', '.join(self.node_types)}", 3)
        if not folder.is_dir():
            raise Error(f"there is no {folder}: the graph was not built from tables", 3)
        self._check_unchanged()
        return pq.read_table(folder, partitioning=None).sort_by("new")

    def _ranges(self, key: str, types: list[str]) -> Ids:
        """The start and the end of the new ids, by partition and type."""
        by_type = np.array([self.metadata[key][name] for name in types], np.int64)
        return by_type.reshape(len(types), len(self), 2).transpose(1, 0, 2)

    @cached_property
    def _node_ranges(self) -> Ids:
        return self._ranges("node_map", self.node_types)

    @cached_property
    def _edge_ranges(self) -> Ids:
        return self._ranges("edge_map", self.edge_types)

    def _locate(self, node_ids: Ids) -> tuple[Ids, Ids, Ids]:
        """Each node's partition, its type, and its row among the nodes that share both."""
        starts, ends = self._node_ranges.reshape(-1, 2).T
        groups = np.searchsorted(ends, node_ids, side="right")
        parts, types = np.divmod(groups, len(self.node_types))
        return parts, types, node_ids - starts[groups]


class Partition:
    """One partition. Its local nodes are its own, by type, and then its halo.

    Features and input ids are read-only maps of the files, and cost memory only where read.
    Masks are bool copies.
    """

    def __init__(self, partitions: Partitions, number: int) -> None:
        self.partitions = partitions
        self.number = number
        self._places = call(["arrays", "--", str(partitions._index_file), str(number)])
        partitions._check_unchanged()
        ranges = partitions._node_ranges[number]
        self._own_ids = range(int(ranges[0, 0]), int(ranges[-1, 1]))

    def __repr__(self) -> str:
        return f"<partition {self.number}, which owns {self.own_nodes} nodes>"

    def _arrays(self, key: str) -> dict[str, Array]:
        self.partitions._check_unchanged()
        return {name: mapped(place) for name, place in self._places[key].items()}

    def _stored_features(self, kind: str) -> dict[str, dict[str, Array]]:
        types = self.partitions.node_types if kind == "node" else self.partitions.edge_types
        features: dict[str, dict[str, Array]] = {name: {} for name in types}
        for name, rows in self._arrays(f"{kind}_features").items():
            type_name, feature = name.split("/", 1)
            features[type_name][feature] = rows
        return features

    def _features(self, kind: str) -> dict[str, dict[str, Array]]:
        masks = self.partitions._masks(kind)
        return {
            type_name: {name: typed(name, rows, masks) for name, rows in features.items()}
            for type_name, features in self._stored_features(kind).items()
        }

    def _input_ids(self, kind: str) -> dict[str, Ids]:
        if not self._places[f"input_{kind}_ids"]:
            folder = self.partitions._index_file.parent
            raise Error(f"{folder} was written without `save_orig_{kind[0]}ids`", 3)
        return self._arrays(f"input_{kind}_ids")

    @property
    def own_nodes(self) -> int:
        """How many of the local nodes are the partition's own."""
        return len(self._own_ids)

    @cached_property
    def node_ids(self) -> Ids:
        """The new id of each local node."""
        stored = self._arrays("structure")
        if "node_ids" in stored:
            return stored["node_ids"]
        return np.concatenate([np.arange(self._own_ids.start, self._own_ids.stop), stored["halo"]])

    @cached_property
    def node_types(self) -> Ids:
        """For each local node, a position in `Partitions.node_types`."""
        return self.partitions._locate(self.node_ids)[1]

    @cached_property
    def edge_types(self) -> Ids:
        """For each edge, a position in `Partitions.edge_types`. They ascend."""
        starts, ends = self.partitions._edge_ranges[self.number].T
        return np.repeat(np.arange(len(starts)), ends - starts)

    @cached_property
    def edge_index(self) -> Ids:
        """The sources and the destinations as local nodes, 2 x edges, in the features' order."""
        stored = self._arrays("structure")
        if "sources" in stored:
            return np.stack([stored["sources"], stored["destinations"]])
        if "csc_positions" in stored:
            grouped = np.stack([stored["csc_sources"], stored["csc_destinations"]], dtype=np.int64)
            return np.asarray(grouped[:, stored["csc_positions"]])
        matrix = "csc" if "csc_pointers" in stored else "csr"
        degrees = np.diff(stored[f"{matrix}_pointers"])
        groups = np.repeat(np.arange(len(degrees)), degrees)
        edge_index = np.empty((2, len(groups)), np.int64)
        edge_index[:, stored[f"{matrix}_edges"]] = (
            stored.get(f"{matrix}_sources", groups),
            stored.get(f"{matrix}_destinations", groups),
        )
        return edge_index

    @cached_property
    def node_features(self) -> dict[str, dict[str, Array]]:
        """By type and name: a row for each of the partition's own nodes of the type."""
        return self._features("node")

    @cached_property
    def edge_features(self) -> dict[str, dict[str, Array]]:
        """By type and name: a row for each edge of the type."""
        return self._features("edge")

    @cached_property
    def input_node_ids(self) -> dict[str, Ids]:
        """By type: the id before partitioning of each of the partition's own nodes."""
        return self._input_ids("node")

    @cached_property
    def input_edge_ids(self) -> dict[str, Ids]:
        """By type: each edge's row in the input."""
        return self._input_ids("edge")

    def raw_ids(self, node_type: str) -> pa.ChunkedArray:
        """For a graph from tables: your id of each of the partition's own nodes of the type."""
        return self.partitions.id_map(node_type)["orig"].take(self.input_node_ids[node_type])

    def to_pyg(self, halo_features: bool = True) -> "HeteroData":
        """A copy for PyG. Each type also has `global_id`, the new ids, and nodes have `inner_node`.

        Masks are bool, and false on the halo. Classes are int64. The halo's features are read from
        the other partitions. Without `halo_features` they are zeros, and only this partition's
        files are needed.
        """
        try:
            from ._pyg import hetero_data
        except ModuleNotFoundError as missing:
            raise ModuleNotFoundError(f"{missing}; install shuffle-gnn[pyg]") from missing
        return hetero_data(self, halo_features)
