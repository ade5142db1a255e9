import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MPI_SETTINGS = dict(re.findall(r"(\w+)=(.*)", (ROOT / "scripts/one-host.env").read_text()))
os.environ.update(MPI_SETTINGS, DGLBACKEND="pytorch")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def mag(tmp_path_factory):
    """A small graph of several types, and an assignment to three partitions."""
    folder = tmp_path_factory.mktemp("graphs") / "mag"
    make = [sys.executable, ROOT / "scripts/bench/make_graph.py", "mag", folder]
    subprocess.run([*make, "--scale=0.001", "--parts=3"], check=True)
    return folder


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
