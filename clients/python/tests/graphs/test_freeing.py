"""Pruning, copying and deleting. The `rig` fixture checks each test's thread's deletion."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from berth.langgraph import BerthSaver
from graphs.rig import Rig, chain, files, on
from harness import IMAGE


def thread(thread_id):
    return {"configurable": {"thread_id": thread_id}}


def test_any_text_is_a_thread_id_and_deleting_one_thread_spares_the_others(rig):
    ids = ["../a b/ü\n" + "x" * 500, "../a b/ü\n" + "x" * 499 + "y"]
    rig.compile(chain({"work": rig.node("touch a", "touch b", "ls")}))
    for thread_id in ids:
        rig.start(thread(thread_id))
    rig.saver.delete_thread(ids[0])
    assert len(rig.made()) == 3
    assert rig.start(thread(ids[1])) == ["b"]
    rig.saver.delete_thread(ids[1])


def test_another_app_has_its_own_threads(rig):
    rig.compile(chain({"work": rig.node("touch a")}))
    rig.start()
    BerthSaver(InMemorySaver(), rig.client, image=IMAGE, app="other").delete_thread(rig.thread_id)
    assert files(rig.snapshot()) == files(rig.sandbox()) == ["a"]


@pytest.mark.slow
def test_a_saver_that_has_forgotten_a_thread_starts_afresh_and_still_frees_it(rig):
    forgetful = Rig(rig.client, InMemorySaver())
    forgetful.compile(chain({"work": forgetful.node("touch old")}))
    forgetful.start(rig.config)
    rig.compile(chain({"work": rig.node("ls")}))
    assert rig.start() == []


@on("sync-postgres", slow=["async-postgres"])
def test_pruning_frees_older_snapshots_and_other_branches(rig):
    rig.compile(chain({"a": rig.node("touch a", "ls"), "b": rig.node("touch b", "touch c")}))
    rig.start()
    rig.resume(None, rig.before("b").config)
    rig.call(rig.saver, "prune", [rig.thread_id])
    sandbox = rig.sandbox()
    assert rig.made() == {rig.snapshot().name, sandbox.name, sandbox.volume.name}
    assert rig.start() == ["a", "c"]

    rig.call(rig.saver, "prune", [rig.thread_id], strategy="delete")
    assert rig.made() == set()


@on("sync-postgres")
def test_pruning_spares_the_work_of_a_run_in_progress(rig):
    nodes = {"a": rig.node("touch a"), "b": rig.node("touch b")}
    rig.compile(chain(nodes | {"prune": lambda _: rig.saver.prune([rig.thread_id])}))
    rig.start(durability="exit")
    assert files(rig.snapshot()) == files(rig.sandbox()) == ["a", "b"]


@pytest.mark.slow
@on("sync-postgres")
def test_a_prune_that_is_refused_frees_nothing(rig):
    rig.compile(chain({"a": rig.node("touch a"), "b": rig.node("touch b")}))
    rig.start()
    with pytest.raises(ValueError, match="strategy"):
        rig.saver.prune([rig.thread_id], strategy="most")
    assert len(rig.made("snapshots")) == 2


@on("sync-complete", slow=["async-complete"])
def test_a_copy_has_its_own_sandbox_and_keeps_the_snapshots_that_it_shares(rig):
    rig.compile(chain({"a": rig.node("touch a", "touch copied"), "b": rig.node("ls")}))
    rig.start()
    rig.call(rig.saver, "copy_thread", rig.thread_id, "copy")
    assert rig.start(thread("copy")) == ["a", "a", "copied"]
    assert files(rig.sandbox()) == ["a"]

    rig.call(rig.saver, "copy_thread", "copy", "copy of copy")
    early = rig.before("b").config["configurable"] | {"thread_id": "copy of copy"}
    for thread_id in rig.thread_id, "copy", "copy":
        rig.call(rig.saver, "delete_thread", thread_id)
    assert (len(rig.made("snapshots")), rig.made("sandboxes")) == (2, set())
    assert rig.resume(None, {"configurable": early}) == ["a"]

    rig.call(rig.saver, "delete_thread", "copy of copy")
    assert rig.made() == set()


@pytest.mark.slow
@on("sync-complete")
def test_deleting_a_copy_spares_its_source(rig):
    rig.compile(chain({"a": rig.node("touch a")}))
    rig.start()
    rig.saver.copy_thread(rig.thread_id, "copy")
    rig.saver.delete_thread("copy")
    assert files(rig.snapshot()) == files(rig.sandbox()) == ["a"]


@on("async-complete", slow=["sync-complete"])
def test_deleting_a_run_frees_its_snapshots_and_the_thread_goes_on_without_its_changes(rig):
    rig.compile(chain({"work": rig.node("touch a", "touch b", "ls")}))
    for run_id in "first", "second":
        rig.start(rig.config | {"metadata": {"run_id": run_id}})
    rig.call(rig.saver, "delete_for_runs", ["second"])
    assert rig.made("snapshots") == {rig.snapshot().name}
    assert rig.start() == ["a"]
