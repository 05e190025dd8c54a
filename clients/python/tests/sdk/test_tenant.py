"""The rest of what a tenant can do. What needs a world outside is in sealed.py."""

import asyncio
import json
import os
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import islice

import pytest

from berth import errors
from berth._async import link as async_link
from berth._sync import link as sync_link
from berth.types import EgressRule, Event, Policy
from harness import IMAGE, busybox, eventually


def test_lists_page_by_themselves_and_only_as_far_as_they_are_read(
    relayed, relay, name, monkeypatch
):
    for link in async_link, sync_link:
        monkeypatch.setattr(link, "PAGE_SIZE", 2)
    made = [relayed.secrets.set(f"{name}-{n}", "value", labels={"test": name}) for n in range(5)]
    calls, secrets = relay.calls, relayed.secrets.list(labels={"test": name})
    assert (list(islice(secrets, 3)), relay.calls - calls) == (made[:3], 2)
    relay.lose_replies()
    assert list(secrets) == made[3:]


def test_secrets_are_rotated_and_the_audit_log_says_so(berth, name):
    with berth.audit.watch() as changes:
        berth.secrets.set(name, "first")
        berth.secrets.set(name, b"second\xff")
        assert berth.secrets.get(name).version == 2
        berth.secrets.delete(name)
        seen = list(islice((event for event in changes if event.target.endswith(name)), 3))
    assert [event for event in berth.audit.list() if event.target.endswith(name)] == seen


def test_policies_are_applied_from_text_a_file_or_a_message(berth, name, tmp_path):
    berth.policies.apply(f"name: {name}\negress: [{{host: one.test}}]")
    (tmp_path / "policy").write_text(json.dumps({"name": name, "scope": {"read_only": ["tests"]}}))
    berth.policies.apply(tmp_path / "policy")
    assert not berth.policies.check_path(name, "tests/a", write=True).allowed
    latest = berth.policies.apply(Policy(name=name, egress=[EgressRule(host="two.test")]))
    assert berth.policies.check_url(name, "https://two.test/").allowed
    assert berth.policies.get(name, version=1).egress[0].host == "one.test"
    assert latest in list(berth.policies.list())
    berth.policies.delete(name)
    with pytest.raises(errors.InvalidArgument) as refusal:
        berth.policies.apply("name: a\nnonsense: 1")
    assert refusal.value.metadata["line"] == "2"


def test_a_key_may_be_bound_to_a_sandbox(berth, box, connect, tenant, name):
    tomorrow = datetime.now(UTC).replace(microsecond=0) + timedelta(days=1)
    made = berth.keys.create(name, sandbox=box, expires=tomorrow)
    assert berth.keys.get(name).expire_time.ToDatetime(UTC) == tomorrow
    assert made.key in list(berth.keys.list())
    bound = connect(tenant.endpoint, made.token)
    assert bound.sandboxes.get(box.id).exec("echo hi").text == "hi\n"
    with pytest.raises(errors.NotAllowed):
        list(bound.volumes.list())
    berth.keys.delete(name)


def test_a_name_of_another_kind_or_tenant_is_not_taken_for_its_id(berth, shared):
    for name in f"snapshots/{shared.id}", f"tenants/other/sandboxes/{shared.id}":
        with pytest.raises((errors.InvalidArgument, errors.NotFound)):
            berth.sandboxes.named(name).exec("true")


def test_an_image_is_loaded_from_a_file(berth, name, tmp_path):
    (tmp_path / "root.tar").write_bytes(busybox())
    image = berth.images.load(name, tmp_path / "root.tar", labels={"test": name})
    assert image.digest == berth.images.get(IMAGE).digest
    assert berth.images.wait(name).durability.HasField("durable_time")
    assert [it.uid for it in berth.images.list(labels={"test": name})] == [image.uid]
    berth.images.delete(name)
    with pytest.raises(errors.BadArchive):
        berth.images.load(name, b"no archive" * 100)


def test_a_port_carries_bytes_both_ways(berth, box):
    with pytest.raises(errors.PortClosed):
        box.connect(9)

    def connected():
        try:
            return box.connect(7000)
        except errors.PortClosed:
            return None

    data = os.urandom(6 << 20)
    with box.spawn("nc -l -p 7000 -e cat"), eventually("it listens", connected) as connection:
        with ThreadPoolExecutor() as pool:
            echo = pool.submit(b"".join, connection)
            connection.send(data)
            connection.send_eof()
            assert echo.result() == data
        assert connection.receive() == b""


def test_a_preview_is_made_and_revoked(berth, box, name):
    made = berth.previews.create(name, sandbox=box, port=8000, ttl=60)
    assert made.url.startswith("http://")
    assert list(berth.previews.list()) == [berth.previews.get(name)] == [made.preview]
    berth.previews.delete(name)
    assert list(berth.previews.list()) == []


def test_a_volumes_log_is_followed_across_cuts(relayed, relay):
    with relayed.volumes.create() as volume, volume.events.watch() as watch:
        for text in "abc":
            volume.events.note(text)
            assert next(event.text for event in watch if event.kind == Event.KIND_NOTE) == text
            relay.cut()
        [last] = volume.events.list(last=1)
        assert volume.events.verify().hash == last.hash
        assert volume.promote() is None


def test_closing_a_watch_ends_a_loop_over_it_elsewhere(berth):
    with berth.volumes.create() as volume, ThreadPoolExecutor() as pool:
        seen = []
        with volume.events.watch() as watch:
            loop = pool.submit(lambda: [seen.append(event.text) for event in watch])
            volume.events.note("only")
            eventually("it has the note", lambda: "only" in seen)
        assert len(loop.result()) == len(seen)


async def test_a_watch_goes_on_after_a_timeout(async_client):
    async with await async_client.volumes.create() as volume:
        first = await volume.events.note("first")
        async with await volume.events.watch(after=first.sequence) as watch:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(watch), 0.05)
            await volume.events.note("second")
            assert (await anext(watch)).text == "second"


@pytest.mark.slow
def test_a_session_is_linted_recorded_and_replayed(berth, name):
    with berth.sandboxes.create(image=IMAGE) as sandbox:
        (sandbox.workspace / "PROGRESS.md").write_text("Next: the parser.\n")
        with sandbox.sessions.begin() as session:
            assert session.handoff == "Next: the parser.\n"
            assert not sandbox.exec("touch early").ok
            session.ack()
            sandbox.exec("ln -s /etc/passwd outside", check=True)
            step = session.step("Add a link")
            assert list(session.end().drift.paths) == [b"outside"]
        assert sandbox.sessions.latest().info.steps == 1
        assert ("outside_link", "outside") in [
            (it.problem, it.path) for it in sandbox.lint().findings
        ]

        manifest = berth.manifests.create(name, source=step.snapshot, model="scripted")
        assert [it.uid for it in berth.manifests.list()] == [manifest.uid]
        replay = berth.manifests.replay(name, strict=True)
        with replay.sandbox as again:
            assert (again.path("outside").is_symlink(), replay.differences) == (True, [])
        berth.manifests.delete(name)


def test_a_workflow_is_registered_and_ended(berth):
    with berth.sandboxes.create(image=IMAGE) as sandbox:
        workflow = sandbox.workflow.register("results: {shipped: {calls: [deploy]}}")
        assert [list(way.calls) for way in workflow.ways] == [[f"{sandbox.id}:deploy"]]
        assert sandbox.workflow.get().uid == workflow.uid
        with pytest.raises(errors.InvalidArgument, match="waits for no edit"):
            sandbox.workflow.settle(done=True)
        sandbox.workflow.delete()
        with pytest.raises(errors.NotFound):
            sandbox.workflow.get()


def test_usage_meters_and_regions_are_read(berth, shared):
    assert shared.id in [meter.sandbox_id for meter in berth.meters().meters]
    assert [region.reachable for region in berth.regions()] == [True]
    last_year = datetime.now(UTC) - timedelta(days=365)
    assert berth.usage(start=last_year, end=last_year + timedelta(days=1), period="day") == []
