"""Times the steps of one endless run: `graph.py tied|plain IMAGE`, and then a JSON command a line.

The node waits for its turn, so a step lasts from there until the node is next called. That covers
the command, all that the saver does, and LangGraph's own work.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any, TypedDict

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.graph import START, StateGraph
from psycopg.conninfo import make_conninfo

from berth import Berth, Sandbox
from berth.langgraph import BerthSaver


class State(TypedDict):
    start: float | None


def run(saver: BaseCheckpointSaver[Any], sandbox: Callable[[], Sandbox]) -> None:
    def work(state: State) -> State:
        if state["start"] is not None:
            print(time.perf_counter() - state["start"], flush=True)
        argv = json.loads(input())
        start = time.perf_counter()
        sandbox().exec(argv, check=True)
        return {"start": start}

    graph = StateGraph(State).add_node(work).add_edge(START, "work").add_edge("work", "work")
    graph.compile(saver).invoke(
        State(start=None),
        {"configurable": {"thread_id": "bench"}, "recursion_limit": 1000},
        durability="sync",
    )


if __name__ == "__main__":
    side, image = sys.argv[1:]
    database = make_conninfo(os.environ["DATABASE_URL"], dbname=side)
    with Berth() as berth, PostgresSaver.from_conn_string(database) as postgres:
        postgres.setup()
        if side == "tied":
            saver = BerthSaver(postgres, berth, image=image)
            run(saver, saver.sandbox)
        else:
            own = berth.sandboxes.create(image=image)
            run(postgres, lambda: own)
