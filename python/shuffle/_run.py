"""Running a plan, and getting a stage's rows."""

import json
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence

import pyarrow as pa

from ._command import Progress, call
from ._summary import Summary, summary_of

StrPath = str | os.PathLike[str]


def as_text(value: object) -> str:
    if isinstance(value, str | os.PathLike):
        return os.fsdecode(value)
    return json.dumps(value, default=os.fspath)


def flags_of(params: Mapping[str, object] | None, options: Mapping[str, object]) -> list[str]:
    return [
        *(f"--set={name}={as_text(value)}" for name, value in (params or {}).items()),
        *(f"--{name}={as_text(value)}" for name, value in options.items() if value is not None),
    ]


def run(
    plan: StrPath,
    params: Mapping[str, object] | None = None,
    *,
    work_dir: StrPath | None = None,
    ranks: int | None = None,
    memory: int | str | None = None,
    until: str | None = None,
    force: str | Sequence[str] = (),
    sync: bool = True,
    dry_run: bool = False,
    launcher: Sequence[str] = (),
    progress: Callable[[Progress], object] | None = None,
) -> Summary:
    """Runs what is not done of a plan, as `shuffle run` does, or raises `Error`.

    Ctrl-C, or an exception from `progress`, ends the run first and is then raised. The same call
    goes on from there.

    Args:
        plan: A file, or the name of a shipped plan such as "edge-list".
        params: Values for the plan's parameters.
        work_dir: Where checkpoints go; by default `.shuffle/<plan name>`.
        ranks: Threads to run as ranks; by default one a core.
        memory: Of one rank, in bytes or as text such as "2GB".
        until: Run only this stage and what it needs.
        force: Run these stages again, and those that depend on them.
        sync: Without it, results survive kills but not power cuts.
        dry_run: Only say what would run, and estimate it.
        launcher: What starts MPI ranks, such as ["mpirun", "-n", "64"].
        progress: Is called with each message; `print` will do. The logger "shuffle" gets them too.
    """
    if isinstance(launcher, str):
        raise TypeError('launcher is a list of words, such as ["mpirun", "-n", "64"]')
    options = {"work-dir": work_dir, "ranks": ranks, "memory": memory, "until": until}
    switches = {"json": True, "no-sync": not sync, "dry-run": dry_run}
    flags = [
        *flags_of(params, options),
        *(f"--force={stage}" for stage in ([force] if isinstance(force, str) else force)),
        *(f"--{name}" for name, is_on in switches.items() if is_on),
    ]
    return summary_of(call(["run", *flags, "--", as_text(plan)], launcher, progress))


def rows(
    plan: StrPath,
    stage: str,
    params: Mapping[str, object] | None = None,
    *,
    table: str | None = None,
    work_dir: StrPath | None = None,
    ranks: int | None = None,
    memory: int | str | None = None,
    progress: Callable[[Progress], object] | None = None,
) -> pa.Table:
    """All rows of a stage, which is run if it must be. They are mapped from a temporary file.

    Args:
        plan: A file, or the name of a shipped plan.
        stage: Its name, or "stage.output".
        params: Values for the plan's parameters.
        table: Which of several tables, such as a node type.
        work_dir: As for `run`, and so are `ranks`, `memory` and `progress`.
    """
    with tempfile.TemporaryDirectory() as folder:
        file = os.path.join(folder, "rows.arrow")
        options = {"table": table, "work-dir": work_dir, "ranks": ranks, "memory": memory}
        flags = flags_of(params, options | {"arrow": file, "rows": 0})
        call(["show", *flags, "--json", "--", as_text(plan), stage], progress=progress)
        return pa.ipc.open_file(pa.memory_map(file)).read_all()
