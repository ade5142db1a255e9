"""Three hosts, each with its own disk."""

import contextlib
import os
import shutil
import signal
import subprocess
import time

import pytest
from conftest import ROOT, call, script

HOSTS = ROOT / "tests/three-hosts"


@pytest.fixture
def hosts(tmp_path):
    try:
        if subprocess.run([HOSTS, "up", tmp_path]).returncode:
            pytest.skip("network namespaces cannot be made here")
        yield
    finally:
        subprocess.run([HOSTS, "down", tmp_path])


def files(folder):
    public = (path for path in folder.rglob("*") if ".shuffle" not in path.parts)
    return {str(path.relative_to(folder)): path.read_bytes() for path in public if path.is_file()}


def wait_for(holds):
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_host_is_lost_with_its_disk_and_dgl_serves_what_each_holds(hosts, graphs, tmp_path):
    data = graphs / "mag"
    dispatch = [os.environ["SHUFFLE"], "dispatch", "--in-dir", data / "graph"]
    dispatch += ["--partitions-dir", data / "assignment", "--save-orig-nids", "--save-orig-eids"]
    call(*dispatch, "--out-dir", tmp_path / "expected")
    expected = files(tmp_path / "expected")

    (tmp_path / "list").write_text("10.77.0.1\n10.77.0.2\n10.77.0.3\n")
    on_hosts = [HOSTS, "run", tmp_path, *dispatch, "--ip-config", tmp_path / "list", "--ranks=6"]
    on_hosts += ["--out-dir", tmp_path / "own/out", "--local-disks"]
    (tmp_path / "hooks3").write_text('{"fault": [60, {"slow": 1000}]}')
    log = tmp_path / "log"
    with log.open("w") as errors:
        job = subprocess.Popen(on_hosts, stdin=subprocess.DEVNULL, stderr=errors, cwd=tmp_path)
    wait_for(lambda: "injected fault" in log.read_text() or job.poll() is not None)
    assert job.poll() is None, log.read_text()
    for process in call(HOSTS, "pids", tmp_path, 3).split():
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(process), signal.SIGKILL)
    assert job.wait(120) != 0
    wait_for(lambda: not any(call(HOSTS, "pids", tmp_path, host) for host in range(4)))
    shutil.rmtree(tmp_path / "disk3")
    (tmp_path / "hooks3").unlink()

    call(*on_hosts, cwd=tmp_path)
    for part in range(3):
        own = {k: v for k, v in expected.items() if k.startswith((f"part{part}/", "metadata"))}
        assert files(tmp_path / f"disk{part + 1}/out") == own
    configs = (tmp_path / f"disk{host}/out/metadata.json" for host in (1, 2, 3))
    assert "PASSED" in script("tests/dgl/serve_and_sample.py", *configs)
