"""What a failure leaves, and what the next attempt finds."""

import asyncio
import operator
import threading
from typing import Annotated, TypedDict

import pytest
from langgraph.channels.delta import DeltaChannel
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import RetryPolicy

from berth.errors import CommandFailed
from graphs.rig import DAMAGE, State, chain, files, idle, on, side_by_side

RETRY = RetryPolicy(initial_interval=0, jitter=False, retry_on=CommandFailed)


@pytest.mark.parametrize(
    ("rig", "durability"),
    [
        ("sync-postgres", "async"),
        ("async-postgres", "async"),
        ("sync-memory", "exit"),
        pytest.param("async-memory", "sync", marks=pytest.mark.slow),
        pytest.param("sync-postgres", "sync", marks=pytest.mark.slow),
        pytest.param("sync-postgres", "exit", marks=pytest.mark.slow),
        pytest.param("async-postgres", "sync", marks=pytest.mark.slow),
        pytest.param("async-postgres", "exit", marks=pytest.mark.slow),
    ],
    indirect=["rig"],
)
def test_resuming_after_step_seven_of_ten_finds_the_workspace_as_after_step_six(rig, durability):
    nodes = {f"step{n}": rig.node(f"touch {n}; echo {n} >>/root-mark") for n in range(1, 11)}
    nodes["step7"] = rig.node(DAMAGE, "test ! -e /junk && ls && cat /root-mark && touch 7")
    rig.compile(chain(nodes))
    with pytest.raises(CommandFailed):
        rig.start(durability=durability)
    damaged = rig.sandbox()
    assert files(damaged) == ["junk"]

    assert rig.resume(durability=durability) == [*"123456", *"123456"]
    assert rig.sandbox().uid == damaged.uid
    assert files(damaged) == sorted(str(n) for n in range(1, 11))


def test_a_first_step_that_fails_starts_afresh(rig):
    rig.compile(chain({"work": rig.node(DAMAGE, "test ! -e /junk && ls")}))
    with pytest.raises(CommandFailed):
        rig.start()
    assert rig.resume() == []
    assert len(rig.made("sandboxes")) == 1


@pytest.mark.parametrize("way", ["named checkpoint", "new input", "skipping"])
def test_every_way_on_from_a_failure_undoes_it(rig, way):
    nodes = {"a": rig.node("touch a", "ls"), "b": rig.node(DAMAGE, "ls"), "c": rig.node("ls")}
    rig.compile(chain(nodes))
    with pytest.raises(CommandFailed):
        rig.start()
    if way == "named checkpoint":
        assert rig.resume(None, rig.state().config) == ["a", "a"]
    elif way == "new input":
        assert rig.start() == ["a", "a", "a"]
    else:
        assert rig.resume(None, rig.update(rig.config, {}, as_node="b")) == ["a"]
    assert len(rig.made("sandboxes")) == 1


@pytest.mark.slow
def test_a_resume_undoes_the_damage_even_if_no_node_asks_again(rig):
    attempts = [rig.node(DAMAGE), idle]
    rig.compile(chain({"a": rig.node("touch a"), "b": lambda state: attempts.pop(0)(state)}))
    with pytest.raises(CommandFailed):
        rig.start()
    rig.resume()
    assert files(rig.sandbox()) == ["a"]


@on("sync-memory", slow=["async-postgres"])
def test_each_attempt_of_a_retry_policy_starts_from_the_same_files(rig):
    builder = chain({"a": rig.node("touch a")})
    builder.add_node("b", rig.node(DAMAGE, DAMAGE, "ls"), retry_policy=RETRY).add_edge("a", "b")
    rig.compile(builder)
    assert rig.start() == ["a"]
    assert len(rig.made("snapshots")) == 1


def test_an_error_handler_sees_what_the_node_left(rig):
    builder = StateGraph(State).add_edge(START, "a")
    rig.compile(builder.add_node("a", rig.node(DAMAGE), error_handler=rig.node("ls; rm junk")))
    assert rig.start() == ["junk"]
    assert files(rig.snapshot()) == []


def run(rig, line):
    return {"log": rig.saver.sandbox().exec(line, check=True).text.split()}


@pytest.fixture
def stored(rig, monkeypatch):
    """Is set once the saver has been told the output of the node `good`."""
    event, put_writes = threading.Event(), rig.saver._coordinator.put_writes

    def noting(store, writes):
        put_writes(store, writes)
        if writes.task_path.endswith("good") and "log" in writes.channels:
            event.set()

    monkeypatch.setattr(rig.saver._coordinator, "put_writes", noting)
    return event


@on("sync-memory", slow=["async-postgres"])
def test_a_node_that_ended_before_its_neighbour_began_to_fail_is_kept(rig, stored):
    lines = [DAMAGE, "ls"]

    def bad(state):
        assert stored.wait(120)
        return run(rig, lines.pop(0))

    rig.compile(side_by_side({"good": rig.node("echo >>good; echo done"), "bad": bad}))
    with pytest.raises(CommandFailed):
        rig.start()
    assert rig.state().next == ("bad",)
    assert rig.resume() == ["good", "done"]
    assert rig.sandbox().path("good").read_text() == "\n"


class DeltaState(TypedDict):
    log: Annotated[list, DeltaChannel(lambda log, writes: sum(writes, log))]


@on("sync-postgres", slow=["async-memory"])
def test_a_node_that_shared_the_sandbox_with_one_that_failed_runs_again(rig, stored):
    began, lines, outputs = threading.Event(), [DAMAGE, "true"], ["lost", "kept"]

    def good(state):
        assert began.wait(120)
        return run(rig, f"echo >>good; echo {outputs.pop(0)}")

    def bad(state):
        rig.saver.sandbox()
        began.set()
        assert stored.wait(120)
        return run(rig, lines.pop(0))

    builder = StateGraph(DeltaState).add_node(good).add_node(bad)
    rig.compile(builder.add_edge(START, "good").add_edge(START, "bad"))
    with pytest.raises(CommandFailed):
        rig.start()
    assert sorted(rig.state().next) == ["bad", "good"]
    stored.clear()
    began.clear()
    assert rig.resume() == ["kept"]
    assert rig.state().values["log"] == ["kept"]
    assert (files(rig.snapshot()), rig.sandbox().path("good").read_text()) == (["good"], "\n")


@pytest.mark.slow
def test_a_node_that_never_asked_for_the_sandbox_is_kept_when_its_neighbour_fails(rig, stored):
    lines, outputs = [DAMAGE, "ls"], ["once"]

    def bad(state):
        rig.saver.sandbox()
        assert stored.wait(120)
        return run(rig, lines.pop(0))

    rig.compile(side_by_side({"good": lambda _: {"log": [outputs.pop()]}, "bad": bad}))
    with pytest.raises(CommandFailed):
        rig.start()
    assert rig.resume() == ["once"]


@pytest.mark.slow
def test_a_retry_takes_nothing_from_a_neighbour_that_shares_the_sandbox(rig, stored):
    began, lines = threading.Event(), ["touch first; exit 1", "ls"]

    def good(state):
        assert began.wait(120)
        return run(rig, "touch good")

    def bad(state):
        rig.saver.sandbox()
        began.set()
        assert stored.wait(120)
        return run(rig, lines.pop(0))

    builder = side_by_side({"good": good}).add_node(bad, retry_policy=RETRY)
    rig.compile(builder.add_edge(START, "bad"))
    assert rig.start() == ["first", "good"]


@pytest.mark.slow
@on("async-postgres")
def test_more_sync_nodes_than_the_loop_has_threads_all_get_their_turn(rig):
    names = [f"n{n:02}" for n in range(40)]
    rig.compile(side_by_side({it: lambda _, it=it: run(rig, f"touch {it}") for it in names}))
    rig.start()
    assert files(rig.snapshot()) == names


@pytest.mark.parametrize(
    ("rig", "durability", "checkpointer"),
    [
        ("sync-postgres", "async", None),
        ("async-memory", "exit", None),
        pytest.param("async-postgres", "async", True, marks=pytest.mark.slow),
    ],
    indirect=["rig"],
)
def test_a_subgraph_resumes_with_the_files_of_its_own_last_step(rig, durability, checkpointer):
    inner = chain({"x": rig.node("echo >>x"), "y": rig.node(DAMAGE, "ls; wc -l <x")})
    nodes = {"a": rig.node("touch a"), "inner": inner.compile(checkpointer=checkpointer)}
    rig.compile(chain(nodes))
    with pytest.raises(CommandFailed):
        rig.start(durability=durability)
    assert files(rig.snapshot()) == ["a"]
    assert rig.resume(durability=durability) == ["a", "x", "1"]
    assert files(rig.snapshot()) == ["a", "x"]


@pytest.mark.slow
def test_a_node_around_a_subgraph_also_finds_that_subgraphs_last_step(rig):
    inner = chain({"x": rig.node("touch x"), "y": rig.node(DAMAGE, "true")}).compile()

    def outer(state):
        sandbox = rig.saver.sandbox()
        found = files(sandbox)
        inner.invoke({"log": []})
        sandbox.exec("touch after", check=True)
        return {"log": found}

    rig.compile(chain({"outer": outer}))
    with pytest.raises(CommandFailed):
        rig.start()
    assert rig.resume() == ["x"]
    assert files(rig.snapshot()) == ["after", "x"]


@pytest.mark.slow
@pytest.mark.parametrize("way", ["stores nothing", "is replayed"])
def test_a_subgraph_that_starts_over_gets_the_files_that_it_began_with(rig, way):
    inner = chain({"x": rig.node("echo >>x"), "y": rig.node(DAMAGE, "wc -l <x")})
    inner = inner.compile(checkpointer=False if way == "stores nothing" else None)
    rig.compile(chain({"a": rig.node("touch a"), "inner": inner}))
    with pytest.raises(CommandFailed):
        rig.start()
    assert rig.resume(None, rig.state().config if way == "is replayed" else None) == ["1"]


@pytest.mark.slow
@pytest.mark.parametrize(("named", "lines"), [(False, "2"), (True, "1")])
def test_new_input_keeps_a_failed_subgraphs_steps_unless_it_names_the_checkpoint(rig, named, lines):
    inner = chain({"x": rig.node("echo >>x"), "y": rig.node(DAMAGE, "wc -l <x")})
    rig.compile(chain({"inner": inner.compile()}))
    with pytest.raises(CommandFailed):
        rig.start()
    assert rig.start(rig.state().config if named else None) == [lines]


def test_retrying_a_subgraph_undoes_all_of_its_steps(rig):
    inner = chain({"x": rig.node("echo >>x"), "y": rig.node(DAMAGE, "ls; wc -l <x")}).compile()
    builder = StateGraph(State).add_node("inner", inner, retry_policy=RETRY)
    rig.compile(builder.add_edge(START, "inner"))
    assert rig.start() == ["x", "1"]


def test_each_task_of_the_functional_api_takes_effect_once(rig):
    lines = {"a": ["echo >>a"] * 2, "b": [DAMAGE, "ls; wc -l <a"]}

    @task
    def work(name):
        return run(rig, lines[name].pop(0))["log"]

    @entrypoint(checkpointer=rig.saver)
    def workflow(_):
        return {"log": operator.add(work("a").result(), work("b").result())}

    rig.graph = workflow
    with pytest.raises(CommandFailed):
        rig.start()
    assert rig.resume() == ["a", "1"]


@pytest.mark.slow
def test_a_subgraphs_snapshot_has_what_a_parallel_node_has_written_by_then(rig):
    wrote, stepped = threading.Event(), threading.Event()

    def x(state):
        assert wrote.wait(120)
        return run(rig, "touch x")

    def y(state):
        rig.saver.sandbox()
        stepped.set()

    def other(state):
        sandbox = rig.saver.sandbox()
        sandbox.exec("touch early", check=True)
        wrote.set()
        assert stepped.wait(120)
        sandbox.exec("touch late", check=True)

    rig.compile(side_by_side({"inner": chain({"x": x, "y": y}).compile(), "other": other}))
    rig.start()
    [after_x] = [
        it for it in rig.saver.list(rig.config, filter={"step": 1}) if it.metadata["parents"]
    ]
    assert files(rig.snapshot(after_x)) == ["early", "x"]
    assert files(rig.snapshot()) == ["early", "late", "x"]


@on("async-postgres")
def test_a_run_that_is_cancelled_resumes_like_one_that_failed(rig):
    damaged = asyncio.Event()

    async def b(state):
        sandbox = await rig.saver.asandbox()
        if not damaged.is_set():
            await sandbox.exec(DAMAGE)
            damaged.set()
            await sandbox.exec("sleep 1000")
        return {"log": (await sandbox.exec("ls")).text.split()}

    async def cancel():
        running = asyncio.create_task(rig.graph.ainvoke({"log": []}, rig.config))
        await damaged.wait()
        running.cancel()
        await asyncio.wait([running])
        return running.cancelled()

    rig.compile(chain({"a": rig.node("touch a"), "b": b}))
    assert rig.wait(cancel())
    assert rig.resume() == ["a"]


@pytest.mark.slow
def test_retrying_an_entrypoint_undoes_the_tasks_that_it_then_calls_again(rig):
    lines = [DAMAGE, "ls; wc -l <a"]

    @task
    def append():
        run(rig, "echo >>a")

    @entrypoint(checkpointer=rig.saver, retry_policy=RETRY)
    def workflow(_):
        rig.saver.sandbox()
        append().result()
        return run(rig, lines.pop(0))

    rig.graph = workflow
    assert rig.start() == ["a", "1"]
