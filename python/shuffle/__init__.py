"""Runs shuffle's plans, and reads the partitions that they write."""

from ._command import Error, Progress
from ._partitions import Partition, Partitions
from ._run import run
from ._summary import Estimate, Stage, Summary

__all__ = ["Error", "Estimate", "Partition", "Partitions", "Progress", "Stage", "Summary", "run"]
