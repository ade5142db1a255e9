"""The object that `--json` prints."""

from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Estimate:
    memory: int
    """The least `memory` for a rank, in bytes."""
    scratch_bytes: int
    output_bytes: int
    unknown: bool
    """Whether the figures leave out what only a run can tell."""


@dataclass(frozen=True)
class Stage:
    name: str
    op: str
    status: Literal["ran", "reused", "pending", "failed"]
    reason: str
    rows: int | None
    """The sum over its tables, once that is known."""
    seconds: float
    bytes_read: int
    bytes_written: int
    busy_seconds: list[float]
    """By rank: CPU time outside waiting."""
    bytes_written_by_rank: list[int]
    bytes_sent: int
    messages_sent: int
    files_created: int
    peak_memory: int
    estimate: Estimate | None
    warnings: list[str]
    facts: dict[str, Any]


@dataclass(frozen=True, repr=False)
class Summary:
    stages: list[Stage]
    ranks: int
    seconds: float
    busy_seconds: list[float]
    bytes_read_by_rank: list[int]
    estimate: Estimate | None
    exit_code: int
    error: str | None

    def stage(self, name: str) -> Stage:
        by_name = {stage.name: stage for stage in self.stages}
        if name not in by_name:
            raise KeyError(f"no stage `{name}` among {', '.join(by_name)}")
        return by_name[name]

    def __repr__(self) -> str:
        ran = sum(stage.status == "ran" for stage in self.stages)
        return f"<Summary: {ran} of {len(self.stages)} stages ran, in {self.seconds:.2f} s>"


def summary_of(printed: dict[str, Any]) -> Summary:
    def with_estimate(fields: dict[str, Any]) -> dict[str, Any]:
        return fields | {"estimate": fields["estimate"] and Estimate(**fields["estimate"])}

    stages = [Stage(**with_estimate(stage)) for stage in printed["stages"]]
    return Summary(**with_estimate(printed | {"stages": stages}))
