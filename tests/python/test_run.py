"""`shuffle.run`."""

import json
import pickle
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import shuffle

SMALL = {"nodes": 500, "edges": 3000}


def test_a_run_is_summed_up_and_the_next_reuses_it():
    told = []
    params = SMALL | {"out": Path("-a b=c"), "parts": 3}
    summary = shuffle.run("demo", params, work_dir=Path("w"), ranks=2, progress=told.append)
    assert (summary.ranks, summary.exit_code, summary.error) == (2, 0, None)
    assert summary.stage("publish").status == "ran" and summary.estimate.output_bytes > 0
    assert 0 < summary.stage("quality").facts["quality"]["edge_cut"]["value"] < 1
    assert len(shuffle.Partitions("-a b=c")) == 3

    starts = [event for event in told if ": running (" in str(event)]
    assert [event.stage for event in starts] == [stage.name for stage in summary.stages]
    assert [event.stages_passed for event in starts] == list(range(starts[0].stages))

    again = shuffle.run("demo", params, work_dir="w", force="publish", sync=False)
    assert [stage.name for stage in again.stages if stage.status == "ran"] == ["publish"]


def test_a_dry_run_writes_nothing_and_until_stops_early():
    assert shuffle.run("demo", SMALL, dry_run=True).stage("graph").status == "pending"
    assert not Path("demo-partitions").exists()
    summary = shuffle.run("demo", SMALL, until="graph", memory=256 << 20)
    assert [stage.name for stage in summary.stages if stage.status == "ran"] == ["graph"]


def test_values_keep_their_types_and_warnings_are_logged(caplog):
    Path("e.csv").write_text("a,b\nx,y\ny,z\nz,\n")
    params = {"edges": "e.csv", "header": True, "reverse": True, "split": (0.5, 0.5, 0), "parts": 1}
    summary = shuffle.run("edge-list", params | {"missing": "drop"})
    assert shuffle.Partitions("partitions").metadata["num_edges"] == 4
    warnings = [warning for stage in summary.stages for warning in stage.warnings]
    assert warnings and all(warning in caplog.text for warning in warnings)


@pytest.mark.parametrize("launcher", [(), ("mpirun", "-n", "2")])
def test_failures_are_exceptions_with_the_commands_message_and_code(launcher):
    Path("e.csv").write_text("src,dst\n1,2\n3\n")
    for arguments, code, words in [
        ({"params": {"edges": "e.csv"}}, 3, "e.csv, line 3"),
        ({"params": {"part": 2}}, 2, "no parameter `part`"),
        ({"memory": "lots"}, 2, "invalid value 'lots'"),
    ]:
        with pytest.raises(shuffle.Error, match=words) as caught:
            shuffle.run("edge-list", launcher=launcher, **arguments)
        error = pickle.loads(pickle.dumps(caught.value))
        assert error.exit_code == code
        if code == 3:
            assert [stage.status for stage in error.summary.stages].count("failed") == 1


@pytest.mark.parametrize("flags", [[], ["--tag-output"]])
def test_a_launcher_makes_the_ranks(flags):
    told = []
    launcher = ["mpirun", "-n", "3", *flags]
    assert shuffle.run("demo", SMALL, launcher=launcher, progress=told.append).ranks == 3
    assert told[-1].stage == "publish"


def test_an_exception_from_the_callback_ends_the_run_which_then_goes_on():
    def give_up(event):
        if event.stage == "owners":
            raise LookupError

    with pytest.raises(LookupError):
        shuffle.run("demo", progress=give_up)
    summary = shuffle.run("demo", until="owners")
    assert summary.stage("graph").status == "reused"


def test_ctrl_c_ends_the_run_and_its_tasks():
    command = ["sh", "-c", "echo $$ > started; mv started pid; exec sleep 1000"]
    stages = {"tasks": {"op": "map", "values": [{"n": 1}], "command": command}}
    Path("plan.json").write_text(json.dumps({"version": 1, "stages": stages}))
    # A shell starts its background jobs with Ctrl-C ignored.
    code = "import signal, shuffle; signal.signal(2, signal.default_int_handler); "
    code += "shuffle.run('plan.json')"
    python = subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.PIPE, text=True)
    while not Path("pid").exists():
        assert python.poll() is None, python.stderr.read()
        time.sleep(0.05)
    python.send_signal(signal.SIGINT)
    assert python.communicate(timeout=60)[1].endswith("KeyboardInterrupt\n")
    task = Path("/proc", Path("pid").read_text().strip(), "cmdline")
    assert not task.exists() or task.read_bytes() == b""


def test_a_stages_rows_come_as_arrow():
    Path("a.csv").write_text("n,word\n1,x\n2,\n3,z\n")
    Path("plan.toml").write_text("""version = 1
        params.least = 0
        stages.a = { op = "read", path = "a.csv" }
        stages.some = { op = "select", inputs.rows = "a", where = "n >= ${least}" }""")
    rows = shuffle.rows("plan.toml", "some", {"least": 2})
    assert rows.to_pydict() == {"n": [2, 3], "word": [None, "z"]}
    assert shuffle.run("plan.toml").stage("some").rows == 3
    with pytest.raises(shuffle.Error, match="`some`"):
        shuffle.rows("plan.toml", "sone")
