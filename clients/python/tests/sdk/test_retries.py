"""Broken connections and lost replies, through a relay in front of the real gateway."""

import os
import socket
import threading

import pytest

from berth import errors
from berth.proto.common.v1.quota_pb2 import Quota
from berth.types import Event
from harness import IMAGE, eventually


@pytest.fixture
def far(relayed, shared):
    return relayed.sandboxes.named(shared.id)


def test_what_is_made_is_made_once_though_replies_are_lost(relayed, relay, name):
    labels = {"test": name}
    relay.lose_replies(2)
    with relayed.sandboxes.create(image=IMAGE, labels=labels) as sandbox:
        relay.lose_replies(2)
        with sandbox.fork(labels=labels) as child:
            assert [it.id for it in relayed.sandboxes.list(labels=labels)] == [sandbox.id, child.id]
        relay.lose_replies(2)
        with sandbox.snapshot(labels=labels) as snapshot:
            assert [it.id for it in relayed.snapshots.list(labels=labels)] == [snapshot.id]
            relay.lose_replies(2)
    assert relay.cuts == 8


@pytest.mark.slow
def test_a_restore_merge_and_step_take_effect_once_though_replies_are_lost(relayed, relay):
    with relayed.sandboxes.create(image=IMAGE) as sandbox, sandbox.snapshot() as empty:
        sandbox.path("work").write_text("")
        with sandbox.snapshot() as worked:
            relay.lose_replies(2)
            sandbox.restore(empty)
            with worked.fork() as child:
                child.path("more").write_text("")
                relay.lose_replies(2)
                # A second merge would find nothing left to change.
                assert "more" in [change.path for change in sandbox.merge(child).changes]
        with sandbox.sessions.begin() as session:
            session.ack()
            relay.lose_replies(2)
            session.step("Once")
        kinds = [event.kind for event in sandbox.volume.events.list()]
    once = Event.KIND_RESTORE, Event.KIND_MERGE, Event.KIND_STEP
    assert ([kinds.count(kind) for kind in once], relay.cuts) == ([1, 1, 1], 6)


def test_a_command_runs_once_though_replies_are_lost(far, relay, here):
    relay.lose_replies(3)
    assert far.exec("echo ran >>log; cat log", cwd=here).text == "ran\n"
    relay.lose_replies(3)
    far.path(here, "log").rename(here / "moved")
    assert ((here / "moved").read_text(), relay.cuts) == ("ran\n", 6)


def test_a_request_id_of_your_own_carries_across_clients(far, box, here, name):
    for sandbox in far, box:
        assert sandbox.exec("echo x >>log; cat log", cwd=here, request_id=name).text == "x\n"


def test_output_has_no_gap_or_repeat_across_cuts(far, relay):
    relay.cut_every = 2 << 20
    result = far.exec("seq 1000000; seq 500000 >&2")
    assert result.text == "".join(f"{n}\n" for n in range(1, 1000001))
    assert result.stderr_text == "".join(f"{n}\n" for n in range(1, 500001))
    assert relay.cuts >= 3


def test_input_has_no_gap_or_repeat_across_cuts(far, relay):
    data = os.urandom(12 << 20)
    relay.cut_every = 2500 << 10
    assert far.exec(["cat"], input=data).stdout == data
    assert relay.cuts >= 4


def test_input_whose_acknowledgement_is_lost_arrives_once(far, relay):
    process = far.spawn(["cat"], stdin=True)
    relay.lose_replies(2)
    process.write("once", offset=0)
    process.close_input()
    assert (process.attach().result().text, relay.cuts) == ("once", 2)


def test_a_copy_that_is_cut_starts_over(far, relay, here, tmp_path):
    def cut_once(copied):
        if copied > 2 << 20 and not relay.cuts:
            relay.cut()

    (tmp_path / "source").write_bytes(data := os.urandom(24 << 20))
    file = far.path(here, "file")
    for copy, local in (file.upload, "source"), (file.download, "back"):
        relay.cuts, calls = 0, relay.calls
        copy(tmp_path / local, progress=cut_once)
        assert relay.calls - calls >= (2 if local == "source" else 3)
    assert (tmp_path / "back").read_bytes() == data


def test_what_cannot_be_read_again_is_not_sent_again(far, relay, here):
    (here / "file").write_text("old")
    relay.cut_every = 2 << 20
    with pytest.raises(errors.Unavailable):
        far.path(here, "file").write_bytes(bytes(1 << 20) for _ in range(8))
    assert ((here / "file").read_text(), relay.cuts) == ("old", 1)


def test_a_download_that_never_ends_well_leaves_its_target(
    connect, tenant, relay, shared, here, tmp_path
):
    (here / "file").write_bytes(bytes(4 << 20))
    (tmp_path / "file").write_text("old")
    relay.cut_every = 2 << 20
    for source, target in (here / "file", tmp_path / "file"), (here, tmp_path):
        far = connect(relay.endpoint, tenant.token, retry_for=0).sandboxes.named(shared.id)
        with pytest.raises(errors.Unavailable):
            far.path(source).download(target)
        assert [(it.name, it.read_text()) for it in tmp_path.iterdir()] == [("file", "old")]
    assert relay.cuts == 2


def test_an_outage_is_waited_out(far, relay):
    def recover():
        eventually("it has tried for a while", lambda: relay.refused >= 4)
        relay.refusing = False

    with far.stream("read word; echo $word", stdin=True) as execution:
        relay.refusing = True
        relay.cut()
        threading.Thread(target=recover).start()
        execution.process.write("back\n")
        assert execution.result().text == "back\n"


def test_a_gateway_that_was_never_reached_is_named_at_once(connect):
    # Bound and not listening: it refuses, and nobody else can take the port.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(errors.Unavailable, match=address):
            connect(address, "token", retry_for=3600).tenant()


def test_a_rate_limit_is_waited_out(mesh, connect):
    with mesh.tenant(image=False, quota=Quota(requests_per_second=5)) as tenant:
        hasty = connect(tenant.endpoint, tenant.token, retry_for=0)
        with pytest.raises(errors.RateLimited) as refusal:
            while hasty.tenant():
                pass
        assert refusal.value.retry_after > 0
        patient = connect(tenant.endpoint, tenant.token)
        assert {patient.tenant().name for _ in range(3)} == {f"tenants/{tenant.id}"}
