"""A partition as PyG's `HeteroData`."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch_geometric.data import HeteroData

from ._command import Error
from ._masks import is_split, typed

if TYPE_CHECKING:
    from ._partitions import Partition

Features = dict[str, NDArray[Any]]

# PyG's graphs and loaders set these themselves, and some would keep a feature in their place.
RESERVED = {"num_nodes", "edge_index", "n_id", "e_id"}


def node_features(partition: "Partition", with_halo: bool) -> list[Features]:
    """By type: a row for each local node."""
    names = partition.partitions.node_types
    parts, types, rows = partition.partitions._locate(partition.node_ids)
    of_types = [np.flatnonzero(types == type_id) for type_id in range(len(names))]
    stored = partition._stored_features("node")
    features = [
        {
            feature: np.zeros((len(nodes), *own.shape[1:]), own.dtype)
            for feature, own in stored[name].items()
        }
        for name, nodes in zip(names, of_types, strict=True)
    ]
    needs_others = with_halo and any(features)
    for part in np.unique(parts).tolist() if needs_others else [partition.number]:
        holder = partition if part == partition.number else partition.partitions[part]
        held = holder._stored_features("node")
        for name, nodes, filled in zip(names, of_types, features, strict=True):
            is_held = parts[nodes] == part
            for feature, values in filled.items():
                values[is_held] = held[name][feature][rows[nodes[is_held]]]
    return features


def for_torch(name: str, rows: NDArray[Any], masks: list[str]) -> NDArray[Any]:
    """Losses and embeddings take int64. Matrices of bytes, such as categories, stay small."""
    rows = typed(name, rows, masks)
    is_small = rows.itemsize == 1 and rows.ndim > 1
    if rows.dtype.kind in "iu" and not is_small and np.can_cast(rows.dtype, np.int64):
        return rows.astype(np.int64, copy=False)
    return rows


def store(storage: Any, type_name: str, features: Features, structure: Features) -> None:
    for name in features.keys() & {*structure, *RESERVED}:
        raise Error(f"the feature `{name}` of `{type_name}` has a name that PyG's graph needs", 3)
    for name, values in (features | structure).items():
        storage[name] = torch.from_numpy(np.require(values, requirements=["C", "W", "A"]))


def hetero_data(partition: "Partition", halo_features: bool) -> HeteroData:
    partitions = partition.partitions
    data = HeteroData()
    among_type = np.empty(len(partition.node_ids), np.int64)
    masks = partitions._masks("node")
    for type_id, stored in enumerate(node_features(partition, halo_features)):
        name = partitions.node_types[type_id]
        nodes = np.flatnonzero(partition.node_types == type_id)
        among_type[nodes] = np.arange(len(nodes))
        is_own = nodes < partition.own_nodes
        features = {key: for_torch(key, rows, masks) for key, rows in stored.items()}
        for key, rows in features.items():
            if is_split(key, masks):
                rows[~is_own] = False
        structure = {"global_id": partition.node_ids[nodes], "inner_node": is_own}
        store(data[name], name, features, structure)
        data[name].num_nodes = len(nodes)
    masks = partitions._masks("edge")
    for type_id, (name, stored) in enumerate(partition._stored_features("edge").items()):
        edges = slice(*np.searchsorted(partition.edge_types, [type_id, type_id + 1]))
        features = {key: for_torch(key, rows, masks) for key, rows in stored.items()}
        structure = {
            "edge_index": among_type[partition.edge_index[:, edges]],
            "global_id": np.arange(*partitions._edge_ranges[partition.number, type_id]),
        }
        store(data[tuple(name.split(":"))], name, features, structure)
    return data
