"""The wheel in clean environments, for a user who is not root and has no tools on PATH."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from conftest import MPI_SETTINGS, ROOT, examples

NOBODY = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
SMALL_DEMO = "run demo --set nodes=2000 --set edges=10000 --json".split()


class Home:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.bin = self.folder / "venv/bin"
        if NOBODY:
            os.chown(folder, NOBODY["user"], NOBODY["group"])
        # The system's Python is one that every user may run.
        self.call("/usr/bin/python3", "-m", "venv", "--without-pip", "venv")

    def install(self, extras=""):
        [wheel] = Path(os.environ["WHEELS"]).glob("*.whl")
        pip = [sys.executable, "-m", "pip", "--python", self.bin / "python"]
        subprocess.run([*pip, "install", "--quiet", f"{wheel}{extras}"], check=True)
        return self

    def attempt(self, *words, **variables):
        return subprocess.run(
            words,
            cwd=self.folder,
            env={"PATH": str(self.bin), "HOME": str(self.folder), **variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
            **NOBODY,
        )

    def call(self, *words, **variables):
        done = self.attempt(*words, **variables)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def partitions(self, name):
        files = (self.folder / name).glob("part*/*")
        return {path.relative_to(self.folder / name): path.read_bytes() for path in files}

    def demo(self, out, *launcher, **variables):
        words = *launcher, self.bin / "shuffle", *SMALL_DEMO, f"--set=out={self.folder / out}"
        return json.loads(self.call(*words, **variables))["ranks"], self.partitions(out)


@pytest.fixture(scope="module")
def home():
    with tempfile.TemporaryDirectory() as folder:
        yield Home(folder).install()


@pytest.fixture(scope="module")
def expected(home):
    ranks, partitions = home.demo("on-threads")
    assert ranks >= 1 and len(partitions) >= 8
    return partitions


def test_the_command_links_only_to_what_every_linux_has(home):
    linked = home.call("/usr/bin/ldd", home.bin / "shuffle")
    names = {Path(line.split()[0]).name.split(".")[0] for line in linked.splitlines()}
    usual = {"linux-vdso", "libc", "libm", "libgcc_s", "libdl", "libpthread", "librt"}
    assert "libc" in names and all(name.startswith("ld-linux") for name in names - usual)


def test_the_first_screen_of_the_readme_works(home):
    _, _, database, edge_list, *_ = examples("README.md", "sh")
    home.call("/bin/sh", "-ec", database + edge_list, PATH=f"{home.bin}:/bin")
    printed = home.call("python", "-c", examples("README.md", "python")[1])
    assert "ann" in printed or "bob" in printed


def test_the_systems_mpi_starts_it(home, expected):
    mpirun = shutil.which("mpirun"), "-n", "3"
    assert home.demo("by-system", *mpirun, **MPI_SETTINGS, PATH="/usr/bin") == (3, expected)


def test_the_mpi_of_the_extra_starts_it(home, expected):
    home.install("[mpi]")
    mpirun = "mpirun", "-iface", "lo", "-n", "3"
    assert home.demo("by-extra", *mpirun, UCX_TLS="self,sm") == (3, expected)


@pytest.mark.skipif(not NOBODY, reason="hosts are network namespaces, which need root")
def test_the_same_install_runs_on_three_hosts(home, expected, tmp_path):
    home.install("[mpi]")
    hosts = ROOT / "tests/three-hosts"
    mpirun = [home.bin / "mpirun", "-hosts", "10.77.0.1,10.77.0.2,10.77.0.3", "-n", "6"]
    mpirun += ["-genv", "UCX_NET_DEVICES", "eth0", "-genv", "UCX_TLS", "self,tcp"]
    demo = [home.bin / "shuffle", *SMALL_DEMO, f"--set=out={home.folder}/on-hosts"]
    try:
        if subprocess.run([hosts, "up", tmp_path]).returncode:
            pytest.skip("network namespaces cannot be made here")
        command = [hosts, "run", tmp_path, *mpirun, *demo]
        printed = subprocess.check_output(command, stdin=subprocess.DEVNULL, timeout=120)
    finally:
        subprocess.run([hosts, "down", tmp_path])
    assert json.loads(printed)["ranks"] == 6 and home.partitions("on-hosts") == expected
    assert len((tmp_path / "ssh.log").read_text().splitlines()) == 3
