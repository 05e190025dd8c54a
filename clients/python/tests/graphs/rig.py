"""Graphs whose nodes follow a script, driven in the same way whether they are sync or async."""

import asyncio
import itertools
import operator
import threading
import uuid
from contextlib import contextmanager
from typing import Annotated, TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph

from berth.langgraph import BerthSaver, Tie
from harness import IMAGE

DAMAGE = "rm -f /workspace/* /root-mark; touch junk /junk; exit 1"


class State(TypedDict):
    log: Annotated[list, operator.add]


def chain(nodes, state=State):
    builder = StateGraph(state).add_sequence(list(nodes.items()))
    return builder.add_edge(START, next(iter(nodes)))


def side_by_side(nodes):
    builder = StateGraph(State)
    for name, node in nodes.items():
        builder.add_node(name, node).add_edge(START, name)
    return builder


def idle(state):
    return {}


def files(snapshot_or_sandbox):
    """The names in /workspace."""
    if hasattr(snapshot_or_sandbox, "workspace"):
        return sorted(path.name for path in snapshot_or_sandbox.workspace.iterdir())
    snapshot_or_sandbox.wait(durable=True)
    return sorted(entry.name for entry in snapshot_or_sandbox.scandir())


@contextmanager
def background_loop():
    """Gives a function that runs a coroutine to its end, always on the same loop."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield lambda call: asyncio.run_coroutine_threadsafe(call, loop).result()
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


class Rig:
    """One thread on one saver. With `wait`, every call is the async one."""

    def __init__(self, client, inner, wait=None, **options):
        self.client, self.inner, self.wait = client, inner, wait
        self.saver = BerthSaver(inner, client, **{"image": IMAGE} | options)
        self.thread_id = f"thread {uuid.uuid4()}"
        self.config = {"configurable": {"thread_id": self.thread_id}}
        self._before = self._everything()

    def node(self, *script, **asking):
        """Runs the script's next line each time, or at its end the last again, and logs it."""
        lines = itertools.chain(script, itertools.repeat(script[-1]))

        def node(state):
            result = self.saver.sandbox(**asking).exec(next(lines), check=True)
            return {"log": result.text.split()}

        async def async_node(state):
            sandbox = await self.saver.asandbox(**asking)
            return {"log": (await sandbox.exec(next(lines), check=True)).text.split()}

        return async_node if self.wait else node

    def compile(self, builder, **options):
        self.graph = builder.compile(checkpointer=self.saver, **options)

    def call(self, target, method, *args, **options):
        if self.wait:
            return self.wait(getattr(target, f"a{method}")(*args, **options))
        return getattr(target, method)(*args, **options)

    def start(self, config=None, **options):
        return self.resume({"log": []}, config, **options)

    def resume(self, input=None, config=None, **options):
        return self.call(self.graph, "invoke", input, config or self.config, **options)["log"]

    def state(self, config=None, **options):
        return self.call(self.graph, "get_state", config or self.config, **options)

    def update(self, config, values, **options):
        return self.call(self.graph, "update_state", config, values, **options)

    def history(self):
        async def gather():
            return [state async for state in self.graph.aget_state_history(self.config)]

        return self.wait(gather()) if self.wait else list(self.graph.get_state_history(self.config))

    def before(self, node):
        """The oldest checkpoint from which `node` runs."""
        return [state for state in self.history() if node in state.next][-1]

    def sandbox(self, state=None):
        return self.client.sandboxes.get(Tie.of((state or self.state()).metadata).sandbox)

    def snapshot(self, state=None):
        return self.client.snapshots.get(Tie.of((state or self.state()).metadata).snapshot)

    def made(self, kind=""):
        """What the tenant has gained since the test began: all, or its `snapshots` and so on."""
        return {name for name in self._everything() - self._before if name.startswith(kind)}

    def _everything(self):
        kinds = self.client.sandboxes, self.client.volumes, self.client.snapshots
        return {it.name for kind in kinds for it in kind.list()}


class CompleteSaver(InMemorySaver):
    """Has the optional methods that LangGraph's own savers lack."""

    def copy_thread(self, source_thread_id, target_thread_id):
        for namespace, checkpoints in self.storage[source_thread_id].items():
            self.storage[target_thread_id][namespace] = dict(checkpoints)
        for table in self.writes, self.blobs:
            for (thread_id, *rest), value in list(table.items()):
                if thread_id == source_thread_id:
                    table[target_thread_id, *rest] = dict(value) if table is self.writes else value

    def delete_for_runs(self, run_ids):
        for run_id in run_ids:
            self._drop(list(self.list(None, filter={"run_id": run_id})))

    def prune(self, thread_ids, *, strategy="keep_latest"):
        for thread_id in thread_ids:
            for namespace in list(self.storage[thread_id]):
                config = {"configurable": {"thread_id": thread_id, "checkpoint_ns": namespace}}
                self._drop(list(self.list(config))[strategy == "keep_latest" :])

    def _drop(self, checkpoints):
        for saved in checkpoints:
            where = saved.config["configurable"]
            key = where["thread_id"], where["checkpoint_ns"], where["checkpoint_id"]
            del self.storage[key[0]][key[1]][key[2]]
            self.writes.pop(key, None)

    async def acopy_thread(self, source_thread_id, target_thread_id):
        self.copy_thread(source_thread_id, target_thread_id)

    async def adelete_for_runs(self, run_ids):
        self.delete_for_runs(run_ids)

    async def aprune(self, thread_ids, *, strategy="keep_latest"):
        self.prune(thread_ids, strategy=strategy)


def on(*flavours, slow=()):
    """Runs a test with each of these as its `rig`."""
    marked = [pytest.param(flavour, marks=pytest.mark.slow) for flavour in slow]
    return pytest.mark.parametrize("rig", [*flavours, *marked], indirect=True)
