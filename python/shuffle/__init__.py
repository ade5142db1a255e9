"""Runs shuffle's plans, and reads the partitions and the graphs that they write."""

from ._command import Error, Progress
from ._graph import Graph, Seeds
from ._partitions import Partition, Partitions
from ._run import rows, run
from ._summary import Estimate, Stage, Summary

__all__ = [
    "Error",
    "Estimate",
    "Graph",
    "Partition",
    "Partitions",
    "Progress",
    "Seeds",
    "Stage",
    "Summary",
    "rows",
    "run",
]
