"""A question pauses the sandbox. `test_processes.py` answers one from another process."""

import threading

import pytest
from langgraph.types import Command, interrupt

from berth.errors import CommandFailed
from graphs.rig import DAMAGE, chain, files, on, side_by_side

SERVE = "sleep 1000 & echo $! >/pid"
ALIVE = "kill -0 $(cat /pid) && echo alive"


def ask(state):
    return {"log": [interrupt("May I?")]}


@pytest.mark.parametrize(
    ("rig", "durability"), [("async-postgres", "async"), ("sync-memory", "exit")], indirect=["rig"]
)
def test_the_sandbox_is_paused_until_the_answer(rig, durability):
    rig.compile(chain({"serve": rig.node(SERVE), "ask": ask}))
    rig.start(durability=durability)
    assert rig.sandbox().state == "paused"

    assert rig.resume(Command(resume="yes"), durability=durability) == ["yes"]
    assert rig.sandbox().state == "running"
    assert rig.sandbox().exec(ALIVE).ok


@on("sync-postgres")
def test_a_node_finds_its_own_work_after_each_of_its_questions(rig):
    def work(state):
        sandbox = rig.saver.sandbox()
        sandbox.exec(f"echo >>runs; test -e /pid || {{ {SERVE}; }}", check=True)
        answers = [interrupt("First?"), interrupt("Second?")]
        return {"log": answers + sandbox.exec(f"{ALIVE}; wc -l <runs").text.split()}

    rig.compile(chain({"work": work}))
    rig.start()
    rig.resume(Command(resume="one"))
    assert [it.value for it in rig.state().interrupts] == ["Second?"]
    assert rig.sandbox().state == "paused"
    assert rig.resume(Command(resume="two")) == ["one", "two", "alive", "3"]


def test_a_question_waits_for_its_neighbour_before_it_pauses(rig, monkeypatch):
    began, asked, put_writes = threading.Event(), threading.Event(), rig.inner.put_writes

    def noting(config, writes, *task):
        put_writes(config, writes, *task)
        if writes[0][0] == "__interrupt__":
            asked.set()

    def work(state):
        sandbox = rig.saver.sandbox()
        sandbox.exec(SERVE, check=True)
        began.set()
        assert asked.wait(120)
        return {"log": [sandbox.berth.sandboxes.get(sandbox.id).state]}

    def later(state):
        assert began.wait(120)
        return ask(state)

    monkeypatch.setattr(rig.inner, "put_writes", noting)
    builder = side_by_side({"ask": later, "work": work}).add_node("check", rig.node(ALIVE))
    rig.compile(builder.add_edge(["ask", "work"], "check"))
    rig.start()
    assert rig.sandbox().state == "paused"
    assert rig.resume(Command(resume="yes")) == ["yes", "running", "alive"]


@pytest.mark.slow
def test_a_question_in_a_subgraph_pauses_it_too_and_an_edit_keeps_the_processes(rig):
    inner = chain({"serve": rig.node(SERVE), "ask": ask, "check": rig.node(ALIVE)}).compile()
    rig.compile(chain({"inner": inner}))
    rig.start()
    assert rig.sandbox().state == "paused"
    rig.update(rig.state(subgraphs=True).tasks[0].state.config, {"log": ["edit"]}, as_node="ask")
    assert rig.resume() == ["edit", "alive"]


@pytest.mark.slow
def test_a_failure_after_the_answer_goes_back_to_the_question(rig):
    lines = [DAMAGE, "ls"]

    def work(state):
        sandbox = rig.saver.sandbox()
        if not (sandbox.workspace / "draft").exists():
            sandbox.exec("touch draft", check=True)
        interrupt("May I?")
        return {"log": sandbox.exec(lines.pop(0), check=True).text.split()}

    rig.compile(chain({"work": work}))
    rig.start()
    with pytest.raises(CommandFailed):
        rig.resume(Command(resume="yes"))
    assert rig.resume(Command(resume="yes")) == ["draft"]


@pytest.mark.slow
def test_another_answer_to_an_old_question_is_a_branch(rig):
    def act(state):
        rig.saver.sandbox().path(state["log"][-1]).write_text("")

    rig.compile(chain({"a": rig.node("touch a"), "ask": ask, "act": act}))
    rig.start()
    question = rig.state()
    rig.resume(Command(resume="yes"))
    first = rig.state()

    rig.resume(None, question.config)
    rig.resume(Command(resume="no"))
    assert (files(rig.sandbox(first)), files(rig.sandbox())) == (["a", "yes"], ["a", "no"])


def test_a_sandbox_that_cannot_be_paused_runs_on_and_the_question_is_asked(rig, caplog):
    hold = f"exec 3>gone; rm gone; {SERVE}"
    rig.compile(chain({"serve": rig.node(hold), "ask": ask, "check": rig.node(ALIVE)}))
    rig.start()
    assert rig.sandbox().state == "running"
    assert "cannot pause" in caplog.text
    assert rig.resume(Command(resume="yes")) == ["yes", "alive"]
