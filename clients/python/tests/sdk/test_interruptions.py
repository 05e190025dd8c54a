"""Cancellation and Ctrl-C leave nothing behind. The relay holds a reply, so that each comes at the
worst moment: when the server has done the work and the client has not heard."""

import asyncio
import signal
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from berth import errors
from berth.proto.snapshot.v1.manifest_pb2 import Manifest
from harness import IMAGE, async_eventually, eventually

CALLS = {
    "create": "berth.sandboxes.create(name, image='busybox')",
    "fork": "box.fork(name, count=2)",
    "snapshot": "box.snapshot(name)",
    "volume": "berth.volumes.create(name)",
    "key": "berth.keys.create(name)",
    "preview": "berth.previews.create(name, sandbox=box, port=8000)",
    "manifest": "berth.manifests.create(name, source=box)",
    "replay": "berth.manifests.replay(manifest, name)",
    "exec": "box.exec(['sleep', '1000'], labels={'test': name})",
    "spawn": "box.spawn(['sleep', '1000'], labels={'test': name})",
}


@pytest.fixture
def left(client, shared, name):
    """Lists what a test has made that is still there, or still runs."""

    def left():
        kinds = "sandboxes", "volumes", "snapshots", "keys", "previews", "manifests"
        things = [it for kind in kinds for it in getattr(client, kind).list() if name in it.name]
        processes = shared.processes.list(labels={"test": name})
        return things + [it for it in processes if not it.poll()]

    return left


@pytest.fixture
def manifest(call, client, shared):
    """What a replay needs. Given its name, it would first make a call that the relay holds."""
    if call != "replay":
        yield Manifest()
        return
    manifest = client.manifests.create(source=shared)
    yield manifest
    client.manifests.delete(manifest.name)


@pytest.fixture
def program(tenant, shared, name):
    """Runs a script that has `box_id` and `name`, and checks that a KeyboardInterrupt ends it."""

    @contextmanager
    def program(script, endpoint):
        prelude = f"""
            import asyncio, signal
            from berth import AsyncBerth, Berth
            signal.signal(signal.SIGINT, signal.default_int_handler)
            box_id, name = {shared.id!r}, {name!r}
        """
        command = [sys.executable, "-c", textwrap.dedent(prelude) + textwrap.dedent(script)]
        environment = tenant.environment | {"BERTH_ENDPOINT": endpoint}
        with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as child:
            try:
                yield child
                said = child.communicate(timeout=60)[1]
            finally:
                child.kill()
        assert child.returncode == -signal.SIGINT, said

    return program


@pytest.mark.parametrize(
    "call",
    [pytest.param(it, marks=pytest.mark.slow) if it == "replay" else it for it in CALLS],
)
async def test_a_cancelled_call_is_undone(call, tenant, relay, shared, name, manifest, left):
    async with tenant.async_client(relay.endpoint) as berth:
        relay.hold()
        box = berth.sandboxes.named(shared.id)
        scope = {"berth": berth, "box": box, "name": name, "manifest": manifest}
        task = asyncio.create_task(eval(CALLS[call], scope))
        await async_eventually("it is done", lambda: relay.holding.is_set() and left())
        task.cancel()
        relay.release()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert left() == []


@pytest.mark.parametrize(
    "call",
    [it if it == "exec" else pytest.param(it, marks=pytest.mark.slow) for it in CALLS],
)
def test_a_call_that_ctrl_c_interrupts_is_undone(call, program, relay, manifest, left):
    relay.hold()
    script = f"""
        from berth.proto.snapshot.v1.manifest_pb2 import Manifest
        manifest = Manifest.FromString({manifest.SerializeToString()!r})
        berth = Berth(); box = berth.sandboxes.named(box_id); {CALLS[call]}
    """
    with program(script, relay.endpoint) as child:
        eventually("it is done", lambda: relay.holding.is_set() and left())
        child.send_signal(signal.SIGINT)
        eventually("it asks again", lambda: relay.calls > 1)
        relay.release()
    assert left() == []


async def test_a_clean_up_that_cannot_reach_berth_warns(tenant, relay, client, name, left, caplog):
    async with tenant.async_client(relay.endpoint, retry_for=0) as berth:
        relay.hold()
        task = asyncio.create_task(berth.keys.create(name))
        await async_eventually("it is done", lambda: relay.holding.is_set() and left())
        task.cancel()
        relay.refusing = True
        relay.cut()
        with pytest.raises(asyncio.CancelledError):
            await task
    [warning] = [it for it in caplog.records if (it.name, it.levelname) == ("berth", "WARNING")]
    assert "left something behind" in warning.message and left()
    client.keys.delete(name)


async def test_a_fork_that_is_cancelled_while_it_is_made_is_undone(tenant, shared, name, left):
    async with tenant.async_client() as berth:
        with shared.berth.sandboxes.watch() as events:
            task = asyncio.create_task(berth.sandboxes.named(shared.id).fork(name, count=3))
            await asyncio.to_thread(next, (event for event in events if name in event.sandbox))
        # Cancelled again and again, as under anyio, it leaves the rest to the client's closing.
        while task.cancel():
            await asyncio.sleep(0)
    assert task.cancelled()
    assert left() == []


async def test_a_cancelled_create_never_deletes_what_had_its_name(tenant, relay, shared):
    async with tenant.async_client(relay.endpoint) as berth:
        relay.hold()
        task = asyncio.create_task(berth.sandboxes.create(shared.id, image=IMAGE))
        await async_eventually("it is refused", relay.holding.is_set)
        task.cancel()
        relay.release()
        with pytest.raises(asyncio.CancelledError):
            await task
    assert shared.refresh().state == "running"


async def test_a_cancelled_snapshot_never_deletes_the_one_that_it_was_the_same_as(
    tenant, relay, client
):
    with client.volumes.create() as volume, volume.snapshot() as earlier:
        assert volume.snapshot(unless_same_as=earlier).uid == earlier.uid
        async with tenant.async_client(relay.endpoint) as berth:
            relay.hold()
            again = berth.volumes.named(volume.id).snapshot(unless_same_as=earlier.id)
            task = asyncio.create_task(again)
            await async_eventually("it is answered", relay.holding.is_set)
            task.cancel()
            relay.release()
            with pytest.raises(asyncio.CancelledError):
                await task
        assert client.snapshots.get(earlier.id).uid == earlier.uid


async def test_a_timeout_kills_the_whole_tree_and_leaves_no_task(async_client, shared, name):
    box, before = async_client.sandboxes.named(shared.id), asyncio.all_tasks()

    script = f"setsid tail -F {name} & cat"

    async def silent():
        await asyncio.Event().wait()
        yield b""

    def found():
        return f"\0-F\0{name}\0" in shared.exec("cat /proc/*/cmdline").text

    with pytest.raises(TimeoutError):
        async with asyncio.timeout(None) as limit, asyncio.TaskGroup() as group:
            group.create_task(box.exec(script, input=silent()))
            await async_eventually("it runs", found)
            limit.reschedule(0)
    assert not found()
    assert asyncio.all_tasks() == before


WITH_BLOCKS = {
    "sync": """
        with Berth() as berth, berth.sandboxes.create(name, image='busybox') as box:
            with box.fork(name, count=2):
                berth.sandboxes.named(box_id).exec('sleep 1000', labels={'test': name})
    """,
    "async": """
        async def main():
            async with AsyncBerth() as berth:
                box = await berth.sandboxes.create(name, image='busybox')
                async with box, await box.fork(name, count=2):
                    await berth.sandboxes.named(box_id).exec('sleep 1000', labels={'test': name})
        asyncio.run(main())
    """,
    "threads": """
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(2) as pool, Berth() as berth:
            box = berth.sandboxes.named(box_id)
            runs = [pool.submit(box.exec, 'sleep 1000', labels={'test': name}) for _ in range(50)]
            runs[0].result()
    """,
}


@pytest.mark.parametrize("form", WITH_BLOCKS)
def test_ctrl_c_unwinds_a_program(form, program, tenant, shared, name, left):
    with program(WITH_BLOCKS[form], tenant.endpoint) as child:
        eventually("it runs", lambda: list(shared.processes.list(labels={"test": name})))
        child.send_signal(signal.SIGINT)
    assert left() == []


def test_ctrl_c_inside_one_of_grpcs_locks_hangs_nothing(client, shared, name):
    def interrupt(frame, event, _):
        if event == "call" and frame.f_code is threading.Condition.__exit__.__code__:
            sys.setprofile(None)
            raise KeyboardInterrupt

    box = client.sandboxes.get(shared.id)
    with pytest.raises(KeyboardInterrupt):
        sys.setprofile(interrupt)
        box.exec(["true"])
    with pytest.raises(errors.PortClosed):
        box.connect(9)
    box.path(name).write_text("sent by gRPC's threads")
    with ThreadPoolExecutor() as pool:
        assert pool.submit(box.path(name).read_text).result() == "sent by gRPC's threads"


async def test_a_cancelled_copy_leaves_both_sides_as_they_were(
    async_client, shared, name, tmp_path
):
    file = async_client.sandboxes.named(shared.id).path(name, "file")
    await file.write_bytes(bytes(8 << 20))
    (tmp_path / "local").write_bytes(b"x" * (32 << 20))
    for copy in file.upload, file.download:
        task = asyncio.create_task(copy(tmp_path / "local", progress=lambda _: task.cancel()))  # noqa: B023
        with pytest.raises(asyncio.CancelledError):
            await task
    assert (await file.stat()).size == 8 << 20
    assert [(it.name, it.stat().st_size) for it in tmp_path.iterdir()] == [("local", 32 << 20)]


async def test_closing_a_client_ends_the_blocks_of_tasks_that_run_on(tenant, name, left):
    inside = asyncio.Event()

    async def attempt():
        async with (
            await berth.volumes.create(name) as volume,
            await berth.sandboxes.create(name, image=IMAGE, volume=volume),
        ):
            inside.set()
            await asyncio.Event().wait()

    async with tenant.async_client() as berth:
        task = asyncio.create_task(attempt())
        await inside.wait()
    assert left() == []
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


def test_closing_a_client_kills_what_it_follows_and_not_what_it_spawned(berth, box, shared, name):
    spawned = box.spawn(["sleep", "1000"])
    followed = box.stream(["sleep", "1000"]).process
    berth.close()
    with shared.processes.get(spawned.id) as process:
        assert process.poll() is None
    assert shared.processes.get(followed.id).poll().cause == "killed"
    with pytest.raises(RuntimeError, match="closed"):
        box.exec("true")
