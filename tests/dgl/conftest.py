import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
os.environ.update(re.findall(r"(\w+)=(.*)", (ROOT / "scripts/one-host.env").read_text()))
os.environ.update(DGLBACKEND="pytorch", USE_TF="0")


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


class Outcome:
    """A finished call of the command with `--json`."""

    def __init__(self, done):
        self.code, self.log, self.stdout = done.returncode, done.stderr, done.stdout

    def stage(self, name):
        return next(one for one in json.loads(self.stdout)["stages"] if one["name"] == name)

    def facts(self, name):
        return self.stage(name)["facts"]


def command(*words, ranks=2, mpi=False, hooks=None, **settings):
    """The arguments and the environment of a call, with `settings` for the plan."""
    sets = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
    words = [os.environ["SHUFFLE"], *words, *sets, "--json", "--no-sync"]
    words = ["mpirun", "-n", ranks, *words] if mpi else [*words, "--ranks", ranks]
    variables = {"SHUFFLE_PYTHON": sys.executable}
    if hooks:
        variables["SHUFFLE_TEST"] = json.dumps(hooks)
    return {"args": [str(word) for word in words], "env": os.environ | variables}


def shuffle(*words, code=0, says=(), **options):
    """Runs the command in the working directory."""
    done = subprocess.run(
        **command(*words, **options),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == code, done.stderr
    for words in says:
        assert words in done.stderr, done.stderr
    return Outcome(done)


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def snapshot(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    named = ((path.relative_to(folder), path) for path in files)
    return {str(name): path.read_bytes() for name, path in named if ".shuffle" not in name.parts}
