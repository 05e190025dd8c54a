"""The only host loses its disk, and comes back empty."""

import subprocess
from contextlib import contextmanager

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from berth.errors import CommandFailed, HostLost, NotDurable
from graphs.rig import Rig, chain, files
from harness import IMAGE, Mesh, eventually, programs

pytestmark = pytest.mark.slow


@pytest.fixture
def mesh():
    with Mesh.start() as mesh:
        yield mesh


@pytest.fixture
def client(own_tenant):
    with own_tenant.client() as client:
        client.images.wait(IMAGE)
        yield client


@pytest.fixture
def witness(client):
    """Runs, so that it is recovered as soon as the host is back."""
    sandbox = client.sandboxes.create(image=IMAGE)
    sandbox.snapshot(durable=True)
    return sandbox


@contextmanager
def host_destroyed(mesh, witness):
    dev = [programs() / "berth", "dev", "--dir", mesh.directory]
    subprocess.run([*dev, "--destroy-host", "host-1"], check=True)
    yield
    subprocess.run([*dev, "--bring-up", "host-1"], check=True)
    eventually("the host is back", lambda: witness.refresh().info.HasField("last_recovery"))


@contextmanager
def never_uploaded(mesh, witness):
    """The store is down during the block, and until the host has been destroyed after it."""
    store, aside = mesh.directory / "objects", mesh.directory / "aside"
    store.rename(aside)
    store.touch()
    yield
    with host_destroyed(mesh, witness):
        store.unlink()
        aside.rename(store)


def test_a_durable_thread_goes_on_with_its_files_and_paused_processes(mesh, client, witness):
    rig = Rig(client, InMemorySaver(), durable=True)
    serve, check = rig.node("sleep 1000 & echo $! >pid"), rig.node("kill -0 $(cat pid) && ls")
    rig.compile(chain({"serve": serve, "ask": lambda _: interrupt("May I?"), "check": check}))
    rig.start()
    with host_destroyed(mesh, witness):
        pass
    assert rig.resume(Command(resume={"log": []})) == ["pid"]


@pytest.mark.parametrize("stopped", [False, True])
def test_a_checkpoint_whose_snapshot_was_lost_fails_and_an_earlier_one_works(
    mesh, client, witness, stopped
):
    rig = Rig(client, InMemorySaver())
    nodes = {"a": rig.node("touch a"), "b": rig.node("touch b"), "c": rig.node("ls")}
    rig.compile(chain(nodes))
    rig.start(interrupt_before=["b"])
    rig.snapshot().wait(durable=True)

    with never_uploaded(mesh, witness):
        rig.resume(interrupt_before=["c"])
        if stopped:
            rig.sandbox().stop()

    with pytest.raises(NotDurable):
        rig.resume()
    assert rig.resume(None, rig.before("b").config) == ["a", "b"]


@pytest.mark.parametrize("stopped", [False, True])
def test_a_sandbox_that_went_back_is_restored_before_a_node_gets_it(mesh, client, witness, stopped):
    rig = Rig(client, InMemorySaver(), durable=True)
    rig.compile(chain({"a": rig.node("touch a"), "b": rig.node("ls")}))
    rig.start(interrupt_before=["b"])
    sandbox = rig.sandbox()
    sandbox.exec("mv a older", check=True)
    sandbox.snapshot(durable=True)

    # It ends as the checkpoint left it, label and all, but its durable point has other files.
    with never_uploaded(mesh, witness):
        sandbox.restore(rig.snapshot())
        if stopped:
            sandbox.stop()
    if not stopped:
        eventually("it is back", lambda: sandbox.refresh().info.HasField("last_recovery"))
        assert files(sandbox) == ["older"]

    assert rig.resume() == ["a"]


def test_a_sandbox_with_no_durable_point_fails_runs_until_it_is_deleted(mesh, client, witness):
    rig = Rig(client, InMemorySaver(), durable=True)
    rig.compile(chain({"a": rig.node("touch a"), "b": rig.node("touch junk; exit 1", "ls")}))
    rig.start(interrupt_before=["b"])
    rig.sandbox().delete(with_volume=True)

    # The step forks a sandbox, and fails so that the thread stays at its durable checkpoint.
    with never_uploaded(mesh, witness), pytest.raises(CommandFailed):
        rig.resume()

    with pytest.raises(HostLost):
        rig.resume()
    rig.sandbox().delete()
    assert rig.resume() == ["a"]
