"""One run of a graph on Postgres, in a process of its own, which may kill itself on the way.

Its arguments: the database's URL, the thread's id, `start`, `resume` or `answer`, and where to die.
"""

import json
import os
import signal
import sys
import threading

from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.types import Command, interrupt

from berth import Berth
from berth.langgraph import BerthSaver
from graphs.rig import chain

url, thread_id, action, fatal = sys.argv[1:]
both = threading.Barrier(2)
storing = threading.Lock()
outputs = set()


def passing(point):
    if point == fatal:
        os.kill(os.getpid(), signal.SIGKILL)


class Mortal(PostgresSaver):
    """Dies while it stores the step in which `left` and `right` run."""

    def put_writes(self, config, writes, task_id, task_path=""):
        if not task_path.endswith(("left", "right")):
            super().put_writes(config, writes, task_id, task_path)
            return
        with storing:
            if task_id not in outputs:
                passing("between the outputs" if outputs else "after the snapshot")
            super().put_writes(config, writes, task_id, task_path)
            outputs.add(task_id)
            if len(outputs) == 2:
                passing("before the checkpoint")

    def put(self, config, checkpoint, metadata, new_versions):
        if metadata["step"] == 2 and fatal not in ("nowhere", "in the step"):
            threading.Event().wait()
        return super().put(config, checkpoint, metadata, new_versions)


def run(line):
    return {"log": saver.sandbox().exec(line, check=True).text.split()}


def parallel(name):
    def node(state):
        run(f"echo {name} >>steps")
        both.wait()
        passing("in the step")
        return {"log": [name]}

    return node


builder = chain({"serve": lambda _: run("echo serve >>steps; sleep 1000 & echo $! >/pid")})
for side in "left", "right":
    builder.add_node(side, parallel(side)).add_edge("serve", side)
builder.add_node("ask", lambda _: {"log": [interrupt("May I?")]}).add_edge(["left", "right"], "ask")
builder.add_node("check", lambda _: run("kill -0 $(cat /pid) && echo alive; sort steps"))
builder.add_edge("ask", "check")

with Berth() as berth, Mortal.from_conn_string(url) as postgres:
    saver = BerthSaver(postgres, berth, image=os.environ["BERTH_IMAGE"])
    given = {"start": {"log": []}, "resume": None, "answer": Command(resume="yes")}[action]
    config = {"configurable": {"thread_id": thread_id}}
    print(json.dumps(builder.compile(saver).invoke(given, config, durability="sync")["log"]))
