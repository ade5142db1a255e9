"""A whole graph as PyG's `FeatureStore` and `GraphStore`, over read-only maps."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import torch
from torch_geometric.data import EdgeAttr, FeatureStore, GraphStore, TensorAttr

from ._command import Error
from ._partitions import Array

if TYPE_CHECKING:
    from ._graph import Graph

# PyG's loaders set these themselves.
RESERVED = {"num_nodes", "n_id", "batch", "batch_size", "input_id", "seed_time", "time", "tf"}


def tensor(array: Array) -> torch.Tensor:
    """It shares the array's memory, and so must not be written to."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(array)


def read_only(*_: Any) -> NoReturn:
    raise NotImplementedError("a graph's stores are read-only")


def rows_of(array: Array, nodes: Any) -> torch.Tensor:
    """Losses and embeddings take int64. Matrices of bytes, such as categories, stay small."""
    rows = array if nodes is None else array.take(np.asarray(nodes), axis=0)
    is_small = rows.itemsize == 1 and rows.ndim > 1
    if rows.dtype.kind in "iu" and not is_small and np.can_cast(rows.dtype, np.int64):
        rows = rows.astype(np.int64, copy=False)
    return tensor(rows)


def own_numbers(count: int, nodes: Any) -> torch.Tensor:
    return torch.arange(count) if nodes is None else torch.as_tensor(nodes)


class NodeStore(FeatureStore):  # type: ignore[misc]
    """Each node type has `n_id`, its features, and any `time`. A database's table has `tf`."""

    def __init__(self, graph: "Graph", impute: bool) -> None:
        super().__init__()
        self.graph, self.impute = graph, impute
        self.fetchers: dict[tuple[str, str], Callable[[Any], Any]] = {}
        for node_type in graph.node_types:
            # PyG knows a type only by its attributes, so each needs one.
            self.fetchers[node_type, "n_id"] = partial(own_numbers, graph.num_nodes(node_type))
            if (times := graph.times(node_type)) is not None:
                self.fetchers[node_type, "time"] = partial(rows_of, times)
            for name, array in graph.node_features(node_type).items():
                if name in RESERVED:
                    raise Error(f"the feature `{name}` of `{node_type}` has a name of PyG's", 3)
                self.fetchers[node_type, name] = partial(rows_of, array)
        for table in graph._tables():
            from ._frames import Frame

            self.fetchers[table, "tf"] = Frame(graph, table, impute).rows

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """Another process maps the files again."""
        return NodeStore, (self.graph, self.impute)

    def get_all_tensor_attrs(self) -> list[TensorAttr]:
        return [TensorAttr(node_type, name) for node_type, name in self.fetchers]

    def _get_tensor(self, attr: TensorAttr) -> Any:
        fetch = self.fetchers.get((attr.group_name, attr.attr_name))
        nodes = attr.index
        if isinstance(nodes, slice):
            nodes = np.arange(*nodes.indices(self.graph.num_nodes(attr.group_name)))
        return fetch(nodes) if fetch else None

    def _get_tensor_size(self, attr: TensorAttr) -> tuple[int]:
        return (self.graph.num_nodes(attr.group_name),)

    _put_tensor = _remove_tensor = read_only


class EdgeStore(GraphStore):  # type: ignore[misc]
    """Each edge type as compressed sparse columns, with every list in time order."""

    def __init__(self, graph: "Graph") -> None:
        super().__init__()
        self.graph = graph
        self.arrays = {}
        for edge_type in graph.edge_types:
            colptr, row = graph.csc(edge_type)
            self.arrays[edge_type] = tensor(row), tensor(colptr)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return EdgeStore, (self.graph,)

    def get_all_edge_attrs(self) -> list[EdgeAttr]:
        count = self.graph.num_nodes
        return [EdgeAttr(own, "csc", size=(count(own[0]), count(own[2]))) for own in self.arrays]

    def _get_edge_index(self, attr: EdgeAttr) -> tuple[torch.Tensor, torch.Tensor] | None:
        return self.arrays.get(attr.edge_type) if attr.layout.value == "csc" else None

    _put_edge_index = _remove_edge_index = read_only
