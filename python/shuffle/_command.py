"""Calls the `shuffle` command, and turns its messages into events and exceptions."""

import functools
import importlib.metadata
import json
import logging
import os
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ._summary import Summary, summary_of

log = logging.getLogger("shuffle")


class Error(Exception):
    """Something was refused, or failed."""

    def __init__(self, message: str, exit_code: int = 1, summary: Summary | None = None) -> None:
        super().__init__(message)
        self.exit_code = exit_code
        """As the command's; negative if a signal killed it."""
        self.summary = summary
        """How far a run came."""


@dataclass(frozen=True)
class Progress:
    """One message of a run."""

    message: str
    stage: str | None
    """The stage that is running."""
    stages_passed: int
    stages: int | None
    """Of the plan, once the first has begun."""
    fraction: float | None
    """Of the stage's present phase, where the message tells it."""

    def __str__(self) -> str:
        return self.message


@functools.cache
def program() -> str:
    """The command that was installed with this module, whether or not it is on PATH."""
    files = importlib.metadata.files("shuffle-gnn") or []
    return next(str(file.locate()) for file in files if file.parts[-2:] == ("bin", "shuffle"))


def objects_in(text: str) -> list[dict[str, Any]]:
    """A launcher may print lines of its own among the command's, and put labels before those."""
    found = []
    for line in text.split("\n"):
        try:
            found.append(json.loads(line[line.index("{") :]))
        except ValueError:
            continue
    return found


class Listener:
    def __init__(self, progress: Callable[[Progress], object] | None) -> None:
        self.progress = progress
        self.stage_start: dict[str, Any] = {}
        self.failure: dict[str, Any] = {}
        self.other_lines: deque[str] = deque(maxlen=40)

    def hear(self, line: str) -> None:
        event = next((found for found in objects_in(line) if "level" in found), None)
        if event is None:
            self.other_lines.append(line)
        elif event["level"] == "ERROR" or "exit_code" in event:
            self.failure = self.failure or event
        else:
            log.log(logging.WARNING if event["level"] == "WARN" else logging.INFO, event["message"])
            self.tell(event)

    def tell(self, event: dict[str, Any]) -> None:
        if "position" in event:
            self.stage_start = event
        if self.progress:
            start = self.stage_start
            fraction = event["done"] / event["total"] if "done" in event else None
            place = start.get("stage"), start.get("position", 0), start.get("stages")
            self.progress(Progress(event["message"], *place, fraction))


def call(
    arguments: Sequence[str],
    launcher: Sequence[str] = (),
    progress: Callable[[Progress], object] | None = None,
) -> dict[str, Any]:
    """Returns the object that the command prints."""
    listener = Listener(progress)
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as output:
        with subprocess.Popen(
            [*launcher, program(), "--log-format=json", *arguments],
            env={"SHUFFLE_PYTHON": sys.executable, **os.environ},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
        ) as process:
            try:
                for line in process.stderr or ():
                    listener.hear(line)
            except BaseException:
                # The run must have let go of its folders before the caller goes on.
                process.terminate()
                process.communicate()
                raise
        output.seek(0)
        # A label may fall inside a long line too. Every line of a rank has the same.
        text = output.read()
        label = text.partition("{")[0].rpartition("\n")[2]
        printed = objects_in(text.replace(label, ""))
    if process.returncode == 0 and printed:
        return printed[-1]
    ending = f"shuffle ended with status {process.returncode}, and no result"
    raise Error(
        listener.failure.get("message") or "".join(listener.other_lines).strip() or ending,
        listener.failure.get("exit_code") or process.returncode or 1,
        summary_of(printed[-1]) if printed else None,
    )
