import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
os.environ.update(re.findall(r"(\w+)=(.*)", (ROOT / "scripts/one-host.env").read_text()))
os.environ["DGLBACKEND"] = "pytorch"


def call(*words, cwd=None):
    words = [str(word) for word in words]
    done = subprocess.run(
        words, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def script(path, *arguments):
    return call(sys.executable, ROOT / path, *arguments)


@pytest.fixture
def run(tmp_path):
    """Runs a shipped plan on three MPI ranks, in the test's own folder."""

    def run_plan(plan, **settings):
        sets = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
        binary = os.environ["SHUFFLE"]
        call("mpirun", "-n", 3, binary, "run", ROOT / "plans" / plan, *sets, cwd=tmp_path)

    return run_plan


@pytest.fixture(scope="session")
def graphs(tmp_path_factory):
    """A graph of several types with Parquet edges, and one of one type with text edges."""
    folder = tmp_path_factory.mktemp("graphs")
    for shape, scale, edges in ("mag", 0.002, "parquet"), ("products", 0.0003, "csv"):
        options = "--scale", scale, "--edges", edges, "--parts", 3
        script("scripts/bench/make_graph.py", shape, folder / shape, *options)
    return folder
