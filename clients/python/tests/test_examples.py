"""The programs in examples/ print what they should, and leave nothing behind."""

import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[3] / "examples"
OUTPUT = {
    "best_of_n.py": [
        "The attempts pass 3 4 1 of 4 checks.",
        "Merged larger.sh from the winner.",
        "The workspace passes 4, and has NOTES larger.sh.",
    ],
    "resume.py": [
        "After the failure, 6 steps are done and the notes say: ruined",
        "After resuming, 10 steps are done and the notes say: 1 2 3 4 5 6 7 8 9 10",
    ],
    "approval.py": ["The sandbox is paused.", "Publish the release? yes", "Published 1.4.2."],
    "approval.py no": [
        "The sandbox is paused.",
        "Publish the release? no",
        "Nothing was published.",
    ],
}


def run(tenant, line):
    program, *arguments = line.split()
    environment = tenant.environment | {"LANGSMITH_TRACING": "false"}
    command = [sys.executable, EXAMPLES / program, *arguments]
    return subprocess.check_output(command, env=environment, text=True).splitlines()


@pytest.mark.parametrize("program", sorted(path.name for path in EXAMPLES.glob("*.py")))
def test_an_example(tenant, client, program):
    assert run(tenant, program) == OUTPUT[program]
    assert [*client.sandboxes.list(), *client.volumes.list(), *client.snapshots.list()] == []


@pytest.mark.slow
@pytest.mark.parametrize("line", OUTPUT)
def test_an_example_runs_again(tenant, line):
    assert run(tenant, line) == run(tenant, line) == OUTPUT[line]
