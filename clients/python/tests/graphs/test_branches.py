"""Going back to a checkpoint, and editing state."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from graphs.rig import chain, files, idle, on

SERVE = "sleep 1000 & echo $! >/pid"
ALIVE = "kill -0 $(cat /pid)"


@pytest.mark.parametrize(
    ("rig", "durability"),
    [("sync-postgres", "async"), ("async-memory", "async"), ("sync-memory", "exit")],
    indirect=["rig"],
)
def test_going_back_forks_the_sandbox_and_leaves_the_first_branch_alone(rig, durability):
    b = rig.node(f"touch first; {SERVE}", "ls; touch second")
    rig.compile(chain({"a": rig.node("touch a"), "think": idle, "b": b}))
    rig.start()
    first = rig.state()

    assert rig.resume(None, rig.before("think").config, durability=durability) == ["a"]
    assert files(rig.sandbox()) == files(rig.snapshot()) == ["a", "second"]
    assert files(rig.sandbox(first)) == files(rig.snapshot(first)) == ["a", "first"]
    assert rig.sandbox(first).exec(ALIVE).ok


def test_each_branch_goes_on_in_its_own_sandbox(rig):
    work = rig.node(f"touch first; {SERVE}", "touch second", f"{ALIVE} && ls")
    rig.compile(chain({"work": work}))
    rig.start()
    first = rig.state()
    rig.resume(None, rig.before("work").config)

    assert rig.start(first.config) == ["first"]
    assert rig.sandbox().uid == rig.sandbox(first).uid
    assert len(rig.made("sandboxes")) == 2


@pytest.mark.slow
@on("sync-postgres")
def test_branches_from_one_checkpoint_can_run_at_once(rig):
    def b(state):
        name = state["log"][-1]
        return {"log": rig.saver.sandbox().exec(f"touch {name}; ls", check=True).text.split()}

    rig.compile(chain({"a": rig.node("touch a; echo first"), "b": b}))
    rig.start()
    fork = rig.before("b").config
    configs = [rig.update(fork, {"log": [name]}, as_node="a") for name in "xyz"]
    with ThreadPoolExecutor() as pool:
        logs = list(pool.map(lambda config: rig.resume(None, config), configs))
    assert logs == [["first", name, "a", name] for name in "xyz"]


@on("sync-memory", "async-postgres")
def test_reading_and_editing_state_call_berth_for_nothing(rig, monkeypatch):
    rig.compile(chain({"a": rig.node("touch a"), "b": rig.node("touch b")}))
    rig.start()
    with monkeypatch.context() as patch:
        patch.setattr(rig.client._link, "_closed", True)
        for state in rig.history():
            rig.state(state.config, subgraphs=True)
        edited = rig.update(rig.before("b").config, {"log": ["edit"]}, as_node="a")
    assert files(rig.snapshot(rig.state(edited))) == ["a"]


def test_an_edit_of_the_latest_checkpoint_keeps_the_sandbox_and_its_processes(rig):
    nodes = {"a": rig.node(SERVE), "b": rig.node(f"{ALIVE} && echo alive")}
    rig.compile(chain(nodes), interrupt_before=["b"])
    rig.start()
    assert rig.resume(None, rig.update(rig.config, {"log": ["edit"]})) == ["edit", "alive"]


@pytest.mark.slow
@on("sync-postgres")
def test_a_copy_of_a_checkpoint_has_that_checkpoints_files(rig):
    nodes = {"a": rig.node("touch a"), "b": rig.node("touch b"), "c": rig.node("touch c", "ls")}
    rig.compile(chain(nodes))
    rig.start()
    first = rig.state()
    copy = rig.update(rig.before("c").config, None, as_node="__copy__")
    assert rig.resume(None, copy) == ["a", "b"]
    assert files(rig.sandbox(first)) == ["a", "b", "c"]


def test_going_back_into_a_subgraph_gets_the_files_of_that_checkpoint(rig):
    inner = chain({"x": rig.node("echo >>x"), "y": rig.node("touch y", "ls; wc -l <x")})
    rig.compile(chain({"a": rig.node("touch a"), "inner": inner.compile(checkpointer=True)}))
    rig.start()
    first = rig.state()
    inside = {"configurable": {"thread_id": rig.thread_id, "checkpoint_ns": "inner"}}
    [before_y] = [it for it in rig.graph.get_state_history(inside) if it.next == ("y",)]

    assert rig.resume(None, before_y.config) == ["a", "x", "1"]
    assert files(rig.sandbox(first)) == ["a", "x", "y"]


@pytest.mark.slow
def test_a_thread_from_before_the_saver_was_wrapped_goes_on(rig):
    chain({"work": lambda _: {"log": ["old"]}}).compile(rig.inner).invoke({}, rig.config)
    rig.compile(chain({"work": rig.node("echo new")}))
    assert rig.start() == ["old", "new"]
