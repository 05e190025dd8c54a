"""A step wrecks the workspace and fails, and the resumed run finds it as the step before left it.

Needs `berth dev`, and an image with a shell in BERTH_IMAGE.
"""

import os
import uuid
from typing import TypedDict

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, StateGraph

from berth import Berth
from berth.errors import CommandFailed
from berth.langgraph import BerthSaver, Tie

# Stands in for a model, whose seventh command is a bad one.
script = [f"echo {step} >>notes" for step in range(1, 11)]
script.insert(6, "echo ruined >notes; exit 1")
model = iter(script)


class State(TypedDict):
    steps: int


with Berth() as berth:
    saver = BerthSaver(InMemorySaver(), berth, image=os.environ["BERTH_IMAGE"], app="examples")

    def work(state: State) -> State:
        saver.sandbox().exec(next(model), check=True)
        return {"steps": state["steps"] + 1}

    builder = StateGraph(State).add_node(work).add_edge(START, "work")
    builder.add_conditional_edges("work", lambda state: "work" if state["steps"] < 10 else END)
    graph = builder.compile(checkpointer=saver)
    thread_id = str(uuid.uuid4())
    config: RunnableConfig = {"configurable": {"thread_id": thread_id}}

    def show(when: str) -> None:
        state = graph.get_state(config)
        tie = Tie.of(state.metadata)
        assert tie is not None
        notes = berth.sandboxes.get(tie.sandbox).path("notes").read_text()
        print(f"{when}, {state.values['steps']} steps are done and the notes say:", *notes.split())

    try:
        try:
            graph.invoke({"steps": 0}, config)
        except CommandFailed:
            show("After the failure")
        graph.invoke(None, config)
        show("After resuming")
    finally:
        saver.delete_thread(thread_id)
