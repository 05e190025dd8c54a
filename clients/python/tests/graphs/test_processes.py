"""Runs that end with their process, and go on in another."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from berth.langgraph import Tie
from graphs.rig import on

pytestmark = on("sync-postgres")
STEPS = ["left", "right", "serve"]


@pytest.fixture
def program(rig, tenant, postgres):
    def run(action, fatal="nowhere"):
        command = [sys.executable, "-m", "graphs.program", postgres, rig.thread_id, action, fatal]
        tests = Path(__file__).parents[1]
        ended = subprocess.run(command, cwd=tests, env=tenant.environment, stdout=subprocess.PIPE)
        assert ended.returncode == (0 if fatal == "nowhere" else -signal.SIGKILL)
        return json.loads(ended.stdout or "null")

    return run


def test_another_process_answers_and_the_sandboxs_processes_carry_on(rig, program):
    program("start")
    tie = Tie.of(rig.saver.get_tuple(rig.config).metadata)
    assert rig.client.sandboxes.get(tie.sandbox).state == "paused"
    assert program("answer") == ["left", "right", "yes", "alive", *STEPS]


@pytest.mark.parametrize(
    ("fatal", "snapshots", "outputs"),
    [
        ("after the snapshot", 2, 0),
        pytest.param("in the step", 1, 0, marks=pytest.mark.slow),
        pytest.param("between the outputs", 2, 0, marks=pytest.mark.slow),
        pytest.param("before the checkpoint", 2, 2, marks=pytest.mark.slow),
    ],
)
def test_a_kill_leaves_no_checkpoint_without_its_snapshot_and_no_step_done_twice(
    rig, program, fatal, snapshots, outputs
):
    program("start", fatal)
    latest = rig.saver.get_tuple(rig.config)
    assert latest.metadata["step"] == 1
    assert len({task for task, _, _ in latest.pending_writes}) == outputs
    assert len(rig.made("snapshots")) == snapshots
    snapshot = rig.client.snapshots.get(Tie.of(latest.metadata).snapshot)
    snapshot.wait(durable=True)
    assert snapshot.read_text("steps") == "serve\n"

    assert program("resume") == ["left", "right"]
    sandbox = rig.client.sandboxes.get(Tie.of(latest.metadata).sandbox)
    assert sorted(sandbox.path("steps").read_text().split()) == STEPS
