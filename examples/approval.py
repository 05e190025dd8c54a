"""A graph waits for approval with its sandbox paused, and a process there then carries on.

Needs `berth dev`, and an image with a shell in BERTH_IMAGE. Any argument but `yes` refuses.
"""

import os
import sys
import uuid
from typing import TypedDict

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from berth import Berth
from berth.langgraph import BerthSaver, Tie

# The release is only in this process's memory until it is told what to do with it.
RELEASER = 'release=1.4.2; read answer; [ "$answer" = yes ] && echo "$release" >released'


class State(TypedDict, total=False):
    process: str
    answer: str
    outcome: str


with Berth() as berth:
    # With a PostgresSaver, another program could give the answer, days later.
    saver = BerthSaver(InMemorySaver(), berth, image=os.environ["BERTH_IMAGE"], app="examples")

    def prepare(state: State) -> State:
        return {"process": saver.sandbox().spawn(RELEASER, stdin=True).id}

    def approve(state: State) -> State:
        return {"answer": interrupt("Publish the release?")}

    def publish(state: State) -> State:
        sandbox = saver.sandbox()
        releaser = sandbox.processes.get(state["process"])
        releaser.write(state["answer"] + "\n")
        if not releaser.wait().ok:
            return {"outcome": "Nothing was published."}
        return {"outcome": f"Published {sandbox.path('released').read_text().strip()}."}

    builder = StateGraph(State).add_sequence([prepare, approve, publish]).add_edge(START, "prepare")
    graph = builder.compile(checkpointer=saver)
    thread_id = str(uuid.uuid4())
    config: RunnableConfig = {"configurable": {"thread_id": thread_id}}

    try:
        graph.invoke(State(), config)
        waiting = graph.get_state(config)
        tie = Tie.of(waiting.metadata)
        assert tie is not None
        print(f"The sandbox is {berth.sandboxes.get(tie.sandbox).state}.")

        answer = sys.argv[1] if sys.argv[1:] else "yes"
        print(waiting.interrupts[0].value, answer)
        print(graph.invoke(Command(resume=answer), config)["outcome"])
    finally:
        saver.delete_thread(thread_id)
