"""Every example of the README and the docs runs as written, in the order of its page."""

import importlib.util
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT, examples

BLOCK = re.compile(r"^```(sh|python|toml)\n(.*?)^```", re.DOTALL | re.MULTILINE)
NEEDS_A_CLUSTER = re.compile(r"--hostfile|#SBATCH|s3://")
# These pages need the Python that has PyG's sampler, and the others the one that has DGL.
WITH_SAMPLER = {"README.md", "database.md"}
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (page.name in WITH_SAMPLER) == bool(importlib.util.find_spec("pyg_lib"))
]


def here_document(file, text):
    return f"cat > {file} <<'END_OF_EXAMPLE'\n{text}END_OF_EXAMPLE\n"


def script_of(page):
    """One shell script for a page. Its Python examples build on each other, so they run as one."""
    script, python = "", ""
    for number, (language, text) in enumerate(BLOCK.findall(page.read_text())):
        if NEEDS_A_CLUSTER.search(text):
            continue
        if language == "sh":
            script += text
        elif language == "python":
            python += text
        else:
            verb = "validate" if "[inputs]" in text else "run"
            script += here_document(f"plan{number}.toml", text)
            script += f"shuffle {verb} plan{number}.toml\n"
    if python:
        script += here_document("example.py", python) + "python example.py\n"
    return script


def lay_out_a_checkout():
    """The checkout's scripts and docs, seen from this folder, so that examples write only here."""
    for folder in "scripts", "schemas", "docs":
        Path(folder).mkdir()
    for name in "tests", "scripts/bench", "docs/graphstorm":
        Path(name).symlink_to(ROOT / name)
    for script in ROOT.glob("scripts/*"):
        if script.is_file():
            # The Rust tests run beside these.
            is_rust_tests = script.name in ("test", "test-quick")
            target = "true" if is_rust_tests else shlex.quote(str(script))
            shim = Path("scripts", script.name)
            shim.write_text(f'#!/bin/sh\nexec {target} "$@"\n')
            shim.chmod(0o755)


def lay_out_the_users_data(mag):
    """What the pages call G, A and config.json."""
    Path("G").symlink_to(mag / "graph")
    Path("A").symlink_to(mag / "assignment")
    Path("config.json").write_text(examples("docs/construct.md", "json")[0])
    users = "".join(f"u{n},{20 + n % 50},{n % 3}\n" for n in range(200))
    Path("users.csv").write_text(f"id,age,plan\n{users}")
    follows = "".join(f"u{n % 200},u{n * 7 % 199}\n" for n in range(1000))
    Path("follows.csv").write_text(f"src,dst\n{follows}")


@pytest.mark.parametrize("page", [page for page in PAGES if script_of(page)], ids=lambda p: p.name)
def test_the_examples_run_as_written(page, mag, tmp_path):
    lay_out_a_checkout()
    lay_out_the_users_data(mag)
    home = Path.home()
    environment = {
        "XDG_CACHE_HOME": home / ".cache",
        "CARGO_HOME": home / ".cargo",
        "RUSTUP_HOME": home / ".rustup",
        **os.environ,
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        # The examples that build find the build that these tests have made.
        "PROFILE": "dev",
        "CARGO_PROFILE_DEV_OPT_LEVEL": "1",
    }
    script = script_of(page)
    if "~/" in script:
        environment["HOME"] = tmp_path
    # torch's store would listen on every interface, so it gets a network of its own.
    isolation = []
    if "torch.distributed" in script:
        isolation = ["unshare", "--map-root-user", "--net"]
        script = f"ip link set lo up\nexport GLOO_SOCKET_IFNAME=lo\n{script}"
    done = subprocess.run(
        [*isolation, "bash", "-euxo", "pipefail", "-c", script],
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-6000:]
