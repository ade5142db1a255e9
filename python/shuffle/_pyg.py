"""A partition as PyG's `HeteroData`."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch_geometric.data import HeteroData

from ._command import Error

if TYPE_CHECKING:
    from ._partitions import Partition

Features = dict[str, NDArray[Any]]


def node_features(partition: "Partition", with_halo: bool) -> list[Features]:
    """By type: a row for each local node."""
    names = partition.partitions.node_types
    parts, types, rows = partition.partitions._locate(partition.node_ids)
    of_types = [np.flatnonzero(types == type_id) for type_id in range(len(names))]
    features = [
        {
            feature: np.zeros((len(nodes), *own.shape[1:]), own.dtype)
            for feature, own in partition.node_features[name].items()
        }
        for name, nodes in zip(names, of_types, strict=True)
    ]
    needs_others = with_halo and any(features)
    for part in np.unique(parts).tolist() if needs_others else [partition.number]:
        holder = partition if part == partition.number else partition.partitions[part]
        for name, nodes, filled in zip(names, of_types, features, strict=True):
            is_held = parts[nodes] == part
            for feature, values in filled.items():
                values[is_held] = holder.node_features[name][feature][rows[nodes[is_held]]]
    return features


def store(storage: Any, type_name: str, features: Features, structure: Features) -> None:
    for name in features.keys() & {*structure, "num_nodes", "edge_index"}:
        raise Error(f"the feature `{name}` of `{type_name}` has a name that PyG's graph needs", 3)
    for name, values in (features | structure).items():
        storage[name] = torch.from_numpy(np.require(values, requirements=["C", "W", "A"]))


def hetero_data(partition: "Partition", halo_features: bool) -> HeteroData:
    data = HeteroData()
    among_type = np.empty(len(partition.node_ids), np.int64)
    features = node_features(partition, halo_features)
    for type_id, name in enumerate(partition.partitions.node_types):
        nodes = np.flatnonzero(partition.node_types == type_id)
        among_type[nodes] = np.arange(len(nodes))
        structure = {"n_id": partition.node_ids[nodes], "inner_node": nodes < partition.own_nodes}
        store(data[name], name, features[type_id], structure)
        data[name].num_nodes = len(nodes)
    for type_id, name in enumerate(partition.partitions.edge_types):
        edges = slice(*np.searchsorted(partition.edge_types, [type_id, type_id + 1]))
        structure = {"edge_index": among_type[partition.edge_index[:, edges]]}
        store(data[tuple(name.split(":"))], name, partition.edge_features[name], structure)
    return data
