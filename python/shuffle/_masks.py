"""Which features are masks. Files hold them as numbers, which NumPy and PyG take for indices."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

SETS = {"train", "val", "valid", "validation", "test"}
LABEL = re.compile(r"(^|_)(labels?|class(es)?|targets?|y)$")


def is_split(name: str, listed: Collection[str]) -> bool:
    """Whether it is a mask of a split. The index has `listed` those with names of your own."""
    words = re.findall(r"[^\W\d_]+", name.lower().replace("mask", " mask "))
    return name in listed or ("mask" in words and not SETS.isdisjoint(words))


def is_flag(name: str, rows: NDArray[Any]) -> bool:
    """Whether it says yes or no of each row, as a bool does that DGL's files hold as a byte."""
    if rows.ndim != 1 or LABEL.search(name) or (rows.itemsize > 1 and "mask" not in name):
        return False
    return bool(np.all((rows == 0) | (rows == 1)))


def typed(name: str, rows: NDArray[Any], listed: Collection[str]) -> NDArray[Any]:
    """A mask or a flag as bool, and any other feature as it is."""
    if not is_split(name, listed):
        return rows.astype(np.bool_) if is_flag(name, rows) else rows
    if rows.shape[1:] == (1,):
        rows = rows[:, 0]
    # A null in a mask may have been written as NaN.
    return np.asarray((rows != 0) & ~np.isnan(rows))
