import tarfile
from datetime import timedelta
from itertools import takewhile

import pytest

from berth import Change, MergeConflictInfo, errors
from berth.types import Part, SandboxEvent
from harness import IMAGE


def test_fork_three_ways_then_diff_and_merge(berth, name):
    labels = {"test": name}
    with berth.sandboxes.create(name, image=IMAGE, labels=labels) as base:
        (base.workspace / "plan.txt").write_text("draft\n")
        with base.fork(f"{name}-try", count=3, labels=labels) as forks:
            assert [fork.id for fork in forks] == [f"{name}-try-{n}" for n in (1, 2, 3)]
            assert Part.PART_WORKSPACE in forks[0].carried.copied
            for n, fork in enumerate(forks):
                fork.exec(f"echo {n} >plan.txt; echo new >only-{n}", check=True)
            changes = list(base.diff(forks[1], patch=True))
            assert [(change.kind, change.path) for change in changes] == [
                ("added", "only-1"),
                ("modified", "plan.txt"),
            ]
            assert changes[1].patch.endswith(b"-draft\n+1\n")
            assert base.patch(forks[1].id) == b"".join(change.patch for change in changes)
            assert [it.path for it in base.diff(forks[1], exclude="only-1")] == ["plan.txt"]

            merged = base.merge(forks[1])
            assert Change("added", "only-1") in merged.changes
            assert (base.workspace / "plan.txt").read_text() == "1\n"
            with pytest.raises(errors.MergeConflict):
                base.merge(forks[2])
            conflicts = base.merge(forks[2], dry_run=True).conflicts
            assert conflicts == [MergeConflictInfo("text", "plan.txt")]
            base.merge(forks[2], take="plan.txt")
            assert (base.workspace / "plan.txt").read_text() == "2\n"
    assert list(berth.sandboxes.list(labels=labels)) == []
    assert [volume.id for volume in berth.volumes.list() if name in volume.id] == []


def test_a_snapshot_is_read_restored_and_forked(berth, name, tmp_path):
    with berth.sandboxes.create(name, image=IMAGE) as sandbox:
        notes = sandbox.workspace / "notes"
        notes.write_text("first")
        with sandbox.snapshot(name, labels={"test": name}) as snapshot:
            notes.write_text("second")
            snapshot.wait(durable=True)
            assert snapshot.refresh().durable and not snapshot.has_memory
            assert snapshot.read_text("notes") == "first"
            assert b"".join(snapshot.iter_bytes("notes", offset=1, limit=3)) == b"irs"
            assert [info.name for info in snapshot.scandir()] == ["notes"]
            snapshot.export(tmp_path / "out.tar")
            with tarfile.open(tmp_path / "out.tar") as tar:
                assert tar.extractfile("notes").read() == b"first"
            assert [it.uid for it in berth.snapshots.list(labels={"test": name})] == [snapshot.uid]

            with pytest.raises(errors.InvalidArgument, match="ambiguous"):
                list(sandbox.diff(name))
            sandbox.restore(snapshot)
            assert notes.read_text() == "first"
            with snapshot.fork() as child:
                assert child.exec("cat notes").text == "first"
        with pytest.raises(errors.NotFound):
            snapshot.refresh()


def test_processes_outlive_a_pause_and_not_a_stop(berth):
    with berth.sandboxes.create(image=IMAGE, env={"WHO": "me"}) as sandbox:
        process = sandbox.spawn('read word; echo "$word $WHO"', stdin=True)
        sandbox.pause()
        assert sandbox.state == "paused"
        with pytest.raises(errors.SandboxPaused):
            process.poll()
        with pytest.raises(TimeoutError):
            sandbox.wait("running", timeout=0.05)
        sandbox.resume()
        process.write("hello\n")
        assert process.attach().result().text == "hello me\n"

        sandbox.stop()
        sandbox.wait("stopped")
        with pytest.raises(errors.SandboxNotRunning):
            sandbox.exec(["true"])
        sandbox.start()
        assert (sandbox.state, list(sandbox.processes.list())) == ("running", [])


def test_an_update_changes_only_what_it_names(berth):
    with berth.sandboxes.create(image=IMAGE, labels={"a": "1"}, idle_timeout=3600) as sandbox:
        etag = sandbox.info.etag
        sandbox.update(time_limit=timedelta(hours=2), idle_timeout=None, etag=etag)
        assert sandbox.labels == {"a": "1"}
        assert sandbox.info.time_limit.seconds == 7200
        assert not sandbox.info.HasField("idle_timeout")
        with pytest.raises(errors.Conflict):
            sandbox.update(labels={}, etag=etag)
        with pytest.raises(TypeError, match="lables"):
            sandbox.update(lables={})


def test_with_keeps_a_volume_that_was_there_before(berth, name):
    with berth.volumes.create(name, size_bytes=64 << 20) as volume:
        with (
            pytest.raises(ZeroDivisionError),
            berth.sandboxes.create(image=IMAGE, volume=volume) as sandbox,
        ):
            (sandbox.workspace / "kept").write_text("still here")
            raise ZeroDivisionError
        with pytest.raises(errors.NotFound):
            sandbox.refresh()
        volume.update(size_bytes=128 << 20)
        volume.wait()
        assert volume.refresh().info.size_bytes == 128 << 20
        with volume.fork() as copy:
            assert b"still here" in b"".join(copy.read_tar())


def test_a_watch_has_no_gap_or_repeat_across_cuts(relayed, relay, client, name):
    with relayed.sandboxes.watch() as watch:
        assert next(watch).kind == SandboxEvent.KIND_CAUGHT_UP
        relay.cut()
        client.sandboxes.create(name, image=IMAGE).delete(with_volume=True)
        events = []
        while not events or events[-1].kind != SandboxEvent.KIND_DELETED:
            event = next(watch)
            assert event.kind != SandboxEvent.KIND_CAUGHT_UP
            if event.sandbox.endswith(name):
                events.append(event)
                relay.cut()
    with client.sandboxes.watch(from_start=True) as past:
        kept = takewhile(lambda event: event.kind != SandboxEvent.KIND_CAUGHT_UP, past)
        assert events == [event for event in kept if event.sandbox.endswith(name)]


def test_wrong_choices_are_named(berth, box):
    with pytest.raises(ValueError, match="'docker' is not one of gvisor, firecracker"):
        berth.sandboxes.create(image=IMAGE, runtime="docker")
    with pytest.raises(ValueError, match="count"):
        box.fork(count=0)
    with pytest.raises(errors.NotFound, match="nothing"):
        box.merge("nothing")


def test_a_block_deletes_a_new_snapshot_and_never_the_earlier_one(berth):
    with berth.sandboxes.create(image=IMAGE) as box, box.snapshot() as earlier:
        with box.snapshot(unless_same_as=earlier) as same:
            assert same.uid == earlier.uid
        earlier.refresh()

        box.path("new").write_text("")
        with box.snapshot(unless_same_as=earlier) as later:
            assert later.uid != earlier.uid
        with pytest.raises(errors.NotFound):
            later.refresh()
