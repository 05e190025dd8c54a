"""The limits of the back end for Deep Agents, each at its edge and just past it."""

import base64
import re
import time
from pathlib import Path

import pytest

from berth.deepagents import BerthBackend, _search

pytestmark = pytest.mark.slow

CAP = 512 << 20
"""For each service and host agent, as in `integration/tests/limits`."""

MEMBERS = ["gateway", "policy", "scheduler", "volume", "snapshot", "data-mount", "host-1"]


@pytest.fixture(autouse=True)
def capped(mesh):
    pids = {name: (mesh.directory / f"run/{name}.pid").read_text().strip() for name in MEMBERS}
    for pid in pids.values():
        # The mesh is shared, and this forgets the peaks of earlier tests.
        Path(f"/proc/{pid}/clear_refs").write_text("5")
    yield
    for name, pid in pids.items():
        peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) << 10
        assert peak <= CAP, f"{name} has had {peak >> 20} MiB resident"


@pytest.fixture
def backend(sandbox):
    return BerthBackend(sandbox)


@pytest.fixture
def unhurried(monkeypatch):
    """So that on a busy machine it is not time that cuts a search short."""
    monkeypatch.setattr(_search, "SECONDS", 120)


def resize(sandbox, name, size):
    sandbox.exec(["truncate", "-s", str(size), name])
    assert sandbox.path(name).stat().size == size


def test_a_picture_ends_at_500_kib(sandbox, backend):
    resize(sandbox, "a.png", 500 << 10)
    read = backend.read("/workspace/a.png")
    assert base64.b64decode(read.file_data["content"]) == bytes(500 << 10)
    resize(sandbox, "a.png", (500 << 10) + 1)
    assert "512000 bytes" in backend.read("/workspace/a.png").error


def test_an_edit_ends_at_64_mib_before_and_after(sandbox, backend):
    file = sandbox.path("large")
    file.write_text("old")
    resize(sandbox, "large", 64 << 20)
    assert backend.edit(str(file), "old", "new").occurrences == 1
    assert "64 MiB" in backend.edit(str(file), "new", "more").error
    assert "64 MiB" in backend.edit(str(file), "new", "néw").error
    assert file.stat().size == 64 << 20
    resize(sandbox, "large", (64 << 20) + 1)
    assert "64 MiB" in backend.edit(str(file), "new", "").error
    assert sandbox.exec(["head", "-c", "4", "large"]).text == "new\0"


@pytest.mark.usefixtures("unhurried")
def test_a_search_ends_at_ten_thousand_matches(sandbox, backend):
    sandbox.exec("cd /dev/shm && seq 10000 | xargs touch")
    for count in [10_000, 10_001]:
        sandbox.path("lines").write_text("needle\n" * count)
        sandbox.path(f"/dev/shm/{count}").write_text("")
        for found in [
            backend.glob("*", "/dev/shm"),
            backend.grep("needle"),
            backend.grep("needle", max_count=20_000),
        ]:
            assert (len(found.matches), found.truncated) == (10_000, count > 10_000)


@pytest.mark.usefixtures("unhurried")
def test_a_match_ends_at_8_kib_with_the_number_of_its_line(sandbox, backend):
    edge = "x" * ((8 << 10) - len("1:"))
    sandbox.path("lines").write_text(f"{edge}\n{edge}y\nx\n")
    assert [match["text"] for match in backend.grep("x").matches] == [edge, edge, "x"]


def test_a_search_ends_after_eight_seconds(sandbox, backend, monkeypatch):
    sandbox.exec(["rm", "/bin/find"])
    sandbox.path("/bin/find").write_text("#!/bin/sh\nexec sleep 987\n", mode=0o755)
    stream, timeouts = sandbox.stream, []

    def noting(*arguments, timeout, **options):
        timeouts.append(timeout)
        return stream(*arguments, timeout=timeout, **options)

    monkeypatch.setattr(sandbox, "stream", noting)
    start = time.monotonic()
    assert backend.glob("*").truncation_reason == "budget"
    # A guest has a clock of its own, and a busy machine may be late by any amount.
    assert time.monotonic() - start > 7.5
    assert max(timeouts) <= 8
