"""LangGraph's own suite for checkpointers, and the methods that it does not cover."""

from contextlib import nullcontext
from typing import Annotated, TypedDict

import pytest
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from berth.langgraph import BerthSaver
from graphs.rig import CompleteSaver, chain, on
from harness import IMAGE

REQUIRED = {"put", "put_writes", "get_tuple", "list", "delete_thread"}


@pytest.mark.parametrize(
    ("opened", "optional"),
    [
        pytest.param(lambda _: nullcontext(InMemorySaver()), set(), id="memory"),
        pytest.param(AsyncPostgresSaver.from_conn_string, {"prune"}, id="postgres"),
        pytest.param(
            lambda _: nullcontext(CompleteSaver()),
            {"prune", "copy_thread", "delete_for_runs"},
            id="complete",
        ),
    ],
)
async def test_the_wrapped_saver_conforms(client, postgres, opened, optional):
    @checkpointer_test(name="BerthSaver")
    async def wrapped():
        async with opened(postgres) as saver:
            yield BerthSaver(saver, client, image=IMAGE)

    results = (await validate(wrapped)).results
    assert [failure for result in results.values() for failure in result.failures] == []
    assert {name for name, result in results.items() if result.passed} == REQUIRED | optional


class Chat(TypedDict):
    log: Annotated[list, TranscriptChannel(list)]


@on("sync-memory", "async-memory")
def test_a_transcript_is_read_from_the_wrapped_saver(rig):
    rig.compile(chain({"talk": lambda _: {"log": ["hello"]}}, Chat))
    rig.start()
    assert [message.content for message in rig.start()] == ["hello", "hello"]


def test_an_allowlist_reaches_the_wrapped_saver_and_nodes_can_ask_the_original(client):
    inner = InMemorySaver(serde=JsonPlusSerializer(allowed_msgpack_modules=None))
    saver = BerthSaver(inner, client, image=IMAGE)
    clone = saver.with_allowlist([("some", "Type")])
    assert clone.serde is clone.saver.serde is not inner.serde

    graph = chain({"work": lambda _: {"log": [saver.sandbox().state]}}).compile(clone)
    assert graph.invoke({}, {"configurable": {"thread_id": "1"}}) == {"log": ["running"]}
    saver.delete_thread("1")
