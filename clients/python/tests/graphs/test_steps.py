"""Which snapshot each checkpoint gets."""

import gc
import threading
import weakref

import pytest
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from berth.errors import InvalidArgument, NotFound
from berth.langgraph import BerthSaver, Tie
from berth.langgraph._run import Run
from graphs.rig import Rig, chain, files, idle, on
from harness import IMAGE


def test_a_checkpoint_that_is_stored_late_has_the_files_of_its_own_step(rig, monkeypatch):
    ended = threading.Event()

    def late(method):
        def call(*args):
            assert ended.wait(120)
            return method(*args)

        return call

    monkeypatch.setattr(rig.saver, "put", late(rig.saver.put))
    monkeypatch.setattr(rig.saver, "put_writes", late(rig.saver.put_writes))
    nodes = {"a": rig.node("touch a"), "think": idle, "b": rig.node("touch b")}
    rig.compile(chain(nodes | {"c": rig.node("touch c"), "end": lambda _: ended.set()}))
    rig.start(rig.config | {"max_concurrency": 32}, durability="async")

    found = {node: files(rig.snapshot(rig.before(node))) for node in ("think", "b", "c", "end")}
    assert found == {"think": ["a"], "b": ["a"], "c": ["a", "b"], "end": ["a", "b", "c"]}


@on("sync-memory", "async-postgres")
def test_a_step_that_leaves_the_sandbox_alone_or_only_reads_makes_no_snapshot(rig):
    look = rig.node("cat /outside", read_only=True)
    nodes = {"a": rig.node("touch a"), "think": idle, "b": rig.node("echo root >/outside")}
    rig.compile(chain(nodes | {"look": look, "end": idle}))
    assert rig.start() == ["root"]

    assert len(rig.made("snapshots")) == 2
    assert rig.snapshot(rig.before("b")).uid == rig.snapshot(rig.before("think")).uid
    last = rig.snapshot()
    last.wait(durable=True)
    assert last.read_text("/outside") == "root\n"


@on("sync-memory", slow=["async-postgres"])
def test_a_step_that_might_have_written_and_did_not_makes_no_snapshot(rig):
    serve = rig.node("test -e pid || { sleep 1000 & echo $! >pid; }")
    check = rig.node("kill -0 $(cat pid) && echo alive")
    rig.compile(chain({"serve": serve, "check": check, "again": check}))
    for _ in range(2):
        assert rig.start()[-2:] == ["alive", "alive"]
        assert rig.made("snapshots") == {rig.snapshot().name}


def test_a_graph_that_never_asks_for_the_sandbox_makes_nothing(rig):
    rig.compile(chain({"think": idle}))
    rig.start()
    assert Tie.of(rig.state().metadata).snapshot is None
    assert rig.made() == set()


@on("sync-memory", slow=["async-postgres"])
def test_a_run_that_stores_only_at_exit_keeps_one_snapshot(rig):
    rig.compile(chain({name: rig.node(f"touch {name}") for name in "abc"}))
    rig.start(durability="exit")
    assert rig.made("snapshots") == {rig.snapshot().name}
    assert files(rig.snapshot()) == ["a", "b", "c"]


def test_the_next_run_finds_the_processes_and_what_was_put_there_between(rig):
    rig.compile(chain({"work": rig.node("sleep 1000 & echo $! >pid", "kill -0 $(cat pid) && ls")}))
    rig.start()
    rig.sandbox().path("upload").write_text("")
    assert rig.start() == ["pid", "upload"]


@pytest.mark.slow
def test_a_sandbox_that_was_stopped_or_deleted_between_runs_comes_back(rig):
    rig.compile(chain({"work": rig.node("touch a", "ls")}))
    rig.start()
    rig.sandbox().stop()
    assert rig.start() == ["a"]
    rig.sandbox().delete()
    assert rig.start() == ["a", "a"]
    rig.sandbox().delete()


@on("sync-memory", "async-memory")
def test_a_models_tool_calls_share_the_sandbox(rig):
    @tool
    def shell(command: str) -> str:
        """Runs a command."""
        return rig.saver.sandbox().exec(command, check=True).text

    def calling(*commands):
        calls = [{"name": "shell", "args": {"command": it}, "id": it} for it in commands]
        return AIMessage("", tool_calls=calls)

    model = GenericFakeChatModel(
        messages=iter([calling("touch a", "touch b"), calling("ls"), "done"])
    )
    builder = StateGraph(MessagesState).add_node("tools", ToolNode([shell]))
    builder.add_node("model", lambda state: {"messages": model.invoke(state["messages"])})
    builder.add_edge(START, "model").add_edge("tools", "model")
    rig.compile(builder.add_conditional_edges("model", tools_condition))

    state = rig.call(rig.graph, "invoke", {"messages": "go"}, rig.config)
    assert [it.content for it in state["messages"][-2:]] == ["a\nb\n", "done"]
    assert files(rig.snapshot()) == ["a", "b"]


@pytest.mark.slow
def test_threads_can_start_from_a_snapshot_and_have_durable_ones_with_memory(client, sandbox):
    sandbox.exec("touch prepared", check=True)
    with sandbox.snapshot() as base:
        options = {"image": None, "snapshot": base.id, "durable": True, "memory": True}
        rig = Rig(client, InMemorySaver(), **options)
        work = rig.node("exit 1", "kill -0 $(cat pid) && ls")
        rig.compile(chain({"serve": rig.node("sleep 1000 & echo $! >pid"), "work": work}))
        with pytest.raises(Exception, match="code 1"):
            rig.start()
        assert rig.snapshot().durable
        assert rig.resume() == ["pid", "prepared"]
        rig.saver.delete_thread(rig.thread_id)
        assert rig.made() == set()
        base.refresh()


@pytest.mark.slow
def test_the_sandbox_gets_the_savers_settings(client):
    rig = Rig(client, InMemorySaver(), env={"WHO": "agent"})
    rig.compile(chain({"work": rig.node("echo $WHO")}))
    assert rig.start() == ["agent"]
    rig.saver.delete_thread(rig.thread_id)


def test_a_step_whose_snapshot_fails_is_not_stored(rig):
    def lose(state):
        rig.saver.sandbox().delete(with_volume=True)
        return {"log": ["lost"]}

    rig.compile(chain({"a": rig.node("touch a"), "lose": lose, "b": rig.node("touch b")}))
    with pytest.raises(NotFound):
        rig.start()
    state = rig.state()
    assert (state.next, state.values["log"], files(rig.snapshot())) == (("lose",), [], ["a"])


def test_a_saver_keeps_nothing_of_a_run_that_has_ended(rig):
    runs = weakref.WeakSet()

    def note(state):
        alive = (it for it in gc.get_objects() if type(it) is Run)
        runs.update(it for it in alive if it.thread.id == rig.thread_id)
        return {"log": [len(runs)]}

    rig.compile(chain({"note": note}))
    assert rig.start() == [1]
    gc.collect()
    assert not runs


async def test_misuse_is_named(client, async_client):
    saver = BerthSaver(InMemorySaver(), client, image=IMAGE)
    with pytest.raises(InvalidArgument, match="give BerthSaver an AsyncBerth"):
        await saver.asandbox()
    with pytest.raises(InvalidArgument, match="must be a Berth"):
        BerthSaver(InMemorySaver(), async_client, image=IMAGE)
    with pytest.raises(RuntimeError, match="only a node"):
        saver.sandbox()
    other = chain({"work": lambda _: saver.sandbox()}).compile(checkpointer=InMemorySaver())
    with pytest.raises(RuntimeError, match="has this BerthSaver as its checkpointer"):
        other.invoke({}, {"configurable": {"thread_id": "1"}})
    with pytest.raises(InvalidArgument, match="either an image or a snapshot"):
        BerthSaver(InMemorySaver(), client)
    with pytest.raises(InvalidArgument, match="cpus"):
        BerthSaver(InMemorySaver(), client, snapshot="base", cpus=1)
    with pytest.raises(TypeError, match="'cpu'"):
        BerthSaver(InMemorySaver(), client, image=IMAGE, cpu=1)
